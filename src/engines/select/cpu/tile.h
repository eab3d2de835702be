/* The keys of a batch of neighbouring rows, in whichever layout a kernel wants, on the CPU. */
#pragma once

#include "cpu/isa.h"
#include "engines/select/cpu/source.h"

#define rfi_make_key_tile RFI_THIS_ISA(rfi_make_key_tile)

/* Rows are neighbours along the last of the dimensions that number them, which must exist. */
RFI_INLINE int64_t neighbour_count(const rfi_rows *rows) {
    return rows->extent[rows->dims - 1];
}

RFI_INLINE int64_t neighbour_stride(const rfi_rows *rows, const rfi_operand *operand) {
    return operand->row_stride[rows->dims - 1];
}

typedef struct row_batch {
    int64_t first;
    int32_t count;
} row_batch;

RFI_INLINE int64_t batch_count(const rfi_rows *rows, int64_t most_rows) {
    return rows->count / neighbour_count(rows) * rfi_divide_up(neighbour_count(rows), most_rows);
}

RFI_INLINE row_batch batch_at(const rfi_rows *rows, int64_t most_rows, int64_t index) {
    int64_t neighbours = neighbour_count(rows), batches = rfi_divide_up(neighbours, most_rows);
    int64_t before = index % batches * most_rows;
    return (row_batch){index / batches * neighbours + before,
                       (int32_t)rfi_min(neighbours - before, most_rows)};
}

enum { MOST_TILE_LINES = 128 };

/* A tile has `lines` lines of `length` elements, whose keys go `pitch` bytes apart. */
typedef struct key_tile {
    int32_t lines, length;
    int64_t line_stride, pitch;
} key_tile;

/* `source->x` is the tile's first line. The keys need room for both sizes rounded up to whole
 * vectors, and what lands in that margin means nothing. */
void rfi_make_key_tile(const scan_source *source, const key_tile *tile, char *keys);
