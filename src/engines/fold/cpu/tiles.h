/* The inner loops of the folds on the CPU. Each instruction set has its own copy of them. */
#pragma once

#include "cpu/chunks.h"

#define rfi_fold_along  RFI_THIS_ISA(rfi_fold_along)
#define rfi_fold_across RFI_THIS_ISA(rfi_fold_across)

/* The elements of each row are contiguous, and the rows are `stride` bytes apart. */
typedef struct rfi_chunk_rows {
    const char *first;
    int64_t stride;
    int32_t count, length;
} rfi_chunk_rows;

/* Returns whether rfi_fold_along takes such a row as it lies. It widens 16-bit floats by whole
 * vectors. */
RFI_INLINE bool rfi_folds_in_place(rfi_type type, int64_t step, rfi_type work, int64_t length) {
    enum { MOST_LANES = 16 };
    bool widens = rfi_is_float(type) && rfi_size_of(type) == 2 && work == RFI_FLOAT32;
    return step == rfi_size_of(type) && (type == work || (widens && length >= MOST_LANES));
}

/* Folds each row to a working element. `positions`, unless it is NULL, gets each row's first winner
 * as an integer of the same size. Rows are read fastest when many are given at once. */
void rfi_fold_along(rfi_op op, rfi_type type, const rfi_chunk_rows *rows, char *values,
                    char *positions);

/* Each column has an accumulator. For max and min it may also have the position of its winner as
 * an integer of the same size. Both arrays have room for whole vectors. */
typedef struct rfi_column_accumulators {
    char *values, *positions;
    int32_t width;
    uint32_t rows_folded; /* This is the position of the next row. */
    bool fresh;           /* The arrays hold nothing yet. */
} rfi_column_accumulators;

typedef struct rfi_row_batch {
    const char *const *rows;
    int32_t count;
    int64_t onward; /* The next batch's rows lie this many bytes on, or 0 if that is unknown. */
} rfi_row_batch;

/* Folds more rows into the accumulators, column by column. */
void rfi_fold_across(rfi_op op, rfi_type work, const rfi_row_batch *batch,
                     rfi_column_accumulators *totals);
