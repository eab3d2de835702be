/* 16-byte vectors over a row that may start and end anywhere.
 *
 * A span numbers a row's elements from the 16-byte boundary at or before its start, so that vector
 * v holds elements v * per_vector onwards. Elements outside the row are never read. */
#pragma once

#include "cuda/device/pack.cuh"
#include "cuda/device/warp.cuh"

enum { VECTOR_BYTES = 16, LINE_BYTES = 128 };

typedef struct vector {
    __align__(VECTOR_BYTES) uint32_t words[4];
} vector;

typedef struct span {
    const char *origin; /* of element 0 */
    int64_t step;       /* in bytes */
    uint32_t begin;     /* the row's first element; 0 unless the row is contiguous */
    uint32_t end;
} span;

RFI_INLINE uint32_t per_vector(int32_t size) {
    return VECTOR_BYTES / size;
}

RFI_INLINE span span_of(int32_t size, const char *first, int64_t step, uint32_t length) {
    uint32_t lead = step == size ? (uint32_t)(uintptr_t)first % VECTOR_BYTES : 0;
    span row = {first - lead, step, lead / size, lead / size + length};
    return row;
}

/* Numbers the same elements from the 128-byte line at or before them. TMA loads that start on one
 * are up to half as fast again. */
RFI_INLINE span from_line(int32_t size, span row) {
    uint32_t lead = row.step == size ? (uint32_t)(uintptr_t)row.origin % LINE_BYTES : 0;
    return {row.origin - lead, row.step, row.begin + lead / size, row.end + lead / size};
}

/* Returns the first vector that lies wholly at or after the row's start. */
RFI_INLINE uint32_t first_whole_vector(int32_t size, const span *row) {
    return (row->begin + per_vector(size) - 1) / per_vector(size);
}

RFI_INLINE bool in_span(const span *row, uint32_t element) {
    return element >= row->begin && element < row->end;
}

/* Tells whether `count` elements from `first` all belong to the row and lie side by side. */
RFI_INLINE bool is_solid(int32_t size, const span *row, uint32_t first, uint32_t count) {
    return row->step == size && first >= row->begin && first + count <= row->end;
}

/* `index` must be a constant, or the vector goes to local memory. */
RFI_INLINE uint64_t vector_element(int32_t size, const vector *from, int32_t index) {
    return element_in_words(size, from->words, index);
}

/* Loads vector `index` of a contiguous span, with zeros outside the row. That takes one load,
 * except at the edges. */
RFI_INLINE vector load_vector(int32_t size, const span *row, uint32_t index) {
    uint32_t first = index * per_vector(size);
    if (is_solid(size, row, first, per_vector(size)))
        return ((const vector *)row->origin)[index];
    vector gathered = {};
#pragma unroll
    for (uint32_t i = 0; i < per_vector(size); i++) {
        uint64_t bits = 0;
        if (in_span(row, first + i))
            bits = rfi_load_bits(size, row->origin + (uint64_t)first * size + i * size);
        put_in_words(size, gathered.words, i, bits);
    }
    return gathered;
}

/* A whole warp calls this, half of it for each end of a contiguous row. `shared` is to hold `count`
 * elements from `first`, and gets those of them that lie in the row's two partial vectors. */
RFI_INLINE void load_edges(int32_t size, const span *row, uint32_t first, uint32_t count,
                           char *shared) {
    uint32_t per = per_vector(size), offset = lane_index() % 16;
    uint32_t head = row->begin / per, tail = row->end / per;
    bool is_head = lane_index() < 16, has_head = row->begin % per > 0;
    uint32_t element = (is_head ? head : tail) * per + offset;
    bool is_partial = is_head ? has_head : !has_head || tail > head;
    if (is_partial && offset < per && in_span(row, element) && element - first < count)
        rfi_store_bits(size, shared + (element - first) * size,
                       rfi_load_bits(size, row->origin + (uint64_t)element * size));
    __syncwarp();
}

RFI_INLINE void prefetch_line(const char *address) {
    asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

/* The warp asks L2 for the lines at `first` and every 128 bytes on. */
RFI_INLINE void prefetch_lines(const char *first, uint32_t bytes) {
    RFI_ROLLED
    for (uint32_t offset = lane_index() * LINE_BYTES; offset < bytes;
         offset += WARP_SIZE * LINE_BYTES)
        prefetch_line(first + offset);
}
