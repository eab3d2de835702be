/* The problem of folding along rows, and its kernels' settings, for host and device. */
#pragma once

#include "core/segments.h"
#include "engines/fold/partial.h"
#include "engines/fold/tiling.h"

typedef struct reduce_problem {
    fold_spec spec;
    fold_ending ending;
    rfi_segments segments;
    rfi_operand x, mask, out, indices; /* argmax and argmin have no `out` */
} reduce_problem;

/* Whole rows in one dimension, which a kernel finds with a multiply. */
RFI_INLINE bool reduce_is_plain(const reduce_problem *problem) {
    return problem->segments.rows.dims <= 1 && !problem->segments.windowed;
}

RFI_INLINE rfi_line reduce_line(bool plain, const reduce_problem *problem,
                                const rfi_operand *operand, int64_t row, int64_t start) {
    if (!plain)
        return rfi_line_of(&problem->segments.rows, operand, row, start);
    rfi_line line = {operand->data + row * operand->row_stride[0] + start * operand->step,
                     operand->step, operand->size};
    return line;
}

enum { REDUCE_MAX_THREADS = 512, REDUCE_RAGGED_THREADS = 256 };

/* How a kernel reads a segment: as whole vectors, as vectors between two edges, or by elements. */
enum { REDUCE_READ_ALIGNED, REDUCE_READ_VECTORS, REDUCE_READ_ELEMENTS, REDUCE_READ_MASKED };

RFI_INLINE bool reads_vectors(int32_t read) {
    return read <= REDUCE_READ_VECTORS;
}

enum {
    REDUCE_FINISH,  /* a team folds a row */
    REDUCE_PARTS,   /* a team folds a part of a row into the workspace, */
    REDUCE_JOIN,    /* and in the next launch a team joins them */
    REDUCE_CLUSTER, /* a block folds a part, and its cluster joins them */
    REDUCE_JOIN_X,  /* x holds the partials, which another engine has made */
};

RFI_INLINE bool joins_partials(int32_t stage) {
    return stage == REDUCE_JOIN || stage == REDUCE_JOIN_X;
}

typedef struct reduce_rows_settings {
    uint32_t lanes,
        lane_bits; /* a team's threads, within a warp or a whole block, and their log2 */
    uint32_t parts, part_length;
} reduce_rows_settings;

typedef struct reduce_ragged_settings {
    fold_tiling tiling;
    uint32_t lanes, lane_bits; /* this many lanes take a segment, */
    uint32_t short_length;     /* unless it is longer than this: then their whole warp does */
    int64_t units;             /* segments, tiles or groups */
    int64_t partials_offset;   /* in the workspace, one for each slot */
} reduce_ragged_settings;
