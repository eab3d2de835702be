/* A warp's row in warp.cu, and the chunk of it that is staged in shared memory.
 *
 * An element's index is its place in reading order, counted from the first vector. When later
 * positions win ties the row is read backwards, so a lower index always wins. Whatever is absent,
 * by the mask or beyond the row's ends, is staged as the worst value that there is. */
#pragma once

#include "cuda/device/cp_async.cuh"
#include "engines/select/gpu/compare.cuh"
#include "engines/select/gpu/results.cuh"

/* These are the kernel's constants. topk_warp_shape explains them. */
typedef topk_warp_shape shape;

typedef struct warp_row {
    const topk_problem *problem;
    topk_segment segment;
    span indices; /* Its `origin` serves only a row that is staged in vectors. */
    bool has_vectors, is_backwards;
    char *chunk, *list;
    uint32_t first, tiles; /* The chunk starts at this index, and has so many tiles. */
} warp_row;

RFI_INLINE uint32_t lane_elements(shape of) {
    return of.vectors * per_vector(rfi_size_of(of.type));
}

RFI_INLINE uint32_t tile_length(shape of) {
    return WARP_SIZE * lane_elements(of);
}

/* `shared` is the memory of the warp that selects from this row. */
RFI_INLINE warp_row open_row(shape of, const topk_problem *problem, const rfi_context *context,
                             int64_t number, bool reports, char *shared) {
    int32_t size = rfi_size_of(of.type);
    bool plain = of.form == TOPK_PLAIN;
    warp_row row = {problem, open_segment(size, plain, problem, context, number, reports)};
    const rfi_line *x = &row.segment.x;
    row.is_backwards = !plain && problem->later_wins;
    row.has_vectors =
        of.form != TOPK_COLUMNS && x->step == size && !row.segment.mask.size && !row.is_backwards;
    row.indices = span_of(size, x->first, row.has_vectors ? size : 0, row.segment.length);
    row.list = shared;
    row.chunk = shared + topk_warp_list_bytes(of);
    return row;
}

RFI_INLINE uint32_t position_at(const warp_row *row, uint32_t index) {
    return row->is_backwards ? row->segment.length - 1 - index : index - row->indices.begin;
}

/* An element of an earlier chunk is read again from global memory. */
RFI_INLINE uint64_t bits_at(shape of, const warp_row *row, uint32_t index) {
    int32_t size = rfi_size_of(of.type);
    const char *address = row->chunk + (index - row->first) * size;
    if (of.extent == TOPK_MANY_CHUNKS && index < row->first)
        address = rfi_at(row->segment.x, position_at(row, index));
    return rfi_load_bits(size, address);
}

/* Among the smallest, NaN is worse than the padding. */
RFI_INLINE uint64_t worst_bits(rfi_type type, const topk_problem *problem) {
    return rfi_is_float(type) && problem->flip ? rfi_all_bits(type) : problem->padding;
}

RFI_INLINE void stage_vectors(shape of, const warp_row *row) {
    int32_t size = rfi_size_of(of.type), per = per_vector(size);
    const span *indices = &row->indices;
    pack worst = filled_pack(size, worst_bits(of.type, row->problem));
    const vector *from = (const vector *)indices->origin + row->first / per + lane_index();
    vector *to = (vector *)row->chunk + lane_index();
    RFI_ROLLED
    for (uint32_t first = 0; first < row->tiles * of.vectors * WARP_SIZE;
         first += of.vectors * WARP_SIZE) {
#pragma unroll
        for (uint32_t i = 0; i < of.vectors; i++) {
            uint32_t v = first + i * WARP_SIZE, index = row->first + (v + lane_index()) * per;
            if (index >= indices->begin && index + per <= indices->end)
                cp_async(to + v, from + v);
            else
                store_pack(size, per, (char *)(to + v), &worst);
        }
    }
    cp_async_commit();
    if (indices->begin > 0 || indices->end % per > 0) {
        __syncwarp();
        load_edges(size, indices, row->first, row->tiles * tile_length(of), row->chunk);
    }
    cp_async_wait(0);
}

/* Any 32 threads do this together, of which this one is `member`. */
RFI_INLINE void stage_elements(shape of, const warp_row *row, uint32_t member) {
    enum { MOST_IN_FLIGHT = 32 };
    int32_t size = rfi_size_of(of.type);
    const topk_segment *segment = &row->segment;
    uint64_t worst = worst_bits(of.type, row->problem);
    int64_t stride = segment->x.step * (row->is_backwards ? -WARP_SIZE : WARP_SIZE);
    const char *from = rfi_at(segment->x, (int32_t)position_at(row, row->first + member));
    RFI_ROLLED
    for (uint32_t at = member; at < row->tiles * tile_length(of); at += tile_length(of)) {
        uint64_t bits[MOST_IN_FLIGHT];
        int32_t left = segment->length - row->first - at;
#pragma unroll
        for (int32_t i = 0; i < lane_elements(of); i++, from += stride)
            bits[i] = i * WARP_SIZE < left ? rfi_load_bits(size, from) : worst;
        uint32_t absent = 0;
#pragma unroll 4
        for (int32_t i = 0; segment->mask.size && i < lane_elements(of); i++)
            if (i * WARP_SIZE < left)
                absent |= !*rfi_at(segment->mask, position_at(row, row->first + at + i * WARP_SIZE))
                          << i;
#pragma unroll
        for (int32_t i = 0; i < lane_elements(of); i++)
            rfi_store_bits(size, row->chunk + (at + i * WARP_SIZE) * size, bits[i]);
        while (absent)
            rfi_store_bits(size, row->chunk + (at + take_hit(&absent) * WARP_SIZE) * size, worst);
    }
}

/* Each lane has a run of neighbours in a tile, so the hits come in the order of the lanes. */
RFI_INLINE uint32_t lane_run(shape of, uint32_t tile) {
    return (tile * WARP_SIZE + lane_index()) * lane_elements(of);
}

RFI_INLINE uint32_t keep_present(shape of, const warp_row *row, uint32_t first, uint32_t hits) {
    uint32_t begin = max(row->indices.begin, first) - first;
    uint32_t end = min(max(row->indices.end, first) - first, WARP_SIZE);
    hits &= (uint32_t)((1ull << end) - 1) >> begin << begin;
    for (uint32_t left = row->segment.mask.size ? hits : 0; left;) {
        uint32_t bit = take_hit(&left);
        hits ^= !*rfi_at(row->segment.mask, position_at(row, first + bit)) << bit;
    }
    return hits;
}

/* Returns a bit for each element of this lane's run that is present and reaches the bound. */
RFI_INLINE uint32_t hits_in_run(shape of, const warp_row *row, uint32_t tile, uint64_t bound) {
    uint64_t flip = row->problem->flip;
    uint32_t run = lane_run(of, tile);
    lane_vectors mine = {(const vector *)(row->chunk + run * rfi_size_of(of.type)),
                         (uint32_t)of.vectors, 1};
    if (can_compare_floats(of.type, bound, flip) && can_compare_floats(of.type, bound - 1, flip))
        return compare_floats(of.type, mine, flip, floats_of_key(of.type, bound, flip));
    /* The worst value may reach this bound. */
    return keep_present(of, row, row->first + run, compare_keys(of.type, mine, flip, bound));
}
