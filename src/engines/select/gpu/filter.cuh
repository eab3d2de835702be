/* Finding the elements of a tile whose rank key reaches a threshold: the inner loop of selection.
 *
 * Each lane owns up to 32 elements of the tile and gets a bit for each that passes. Within a tile
 * the tie-break almost always falls on one side of the threshold's, so a key compare is enough, and
 * for the common floats that is one float compare on the raw bits. Whole rank keys are built
 * only for hits. */
#pragma once

#include "engines/select/geometry.h"
#include "engines/select/gpu/compare.cuh"

/* This holds all that is needed to make the rank keys of a row. */
typedef struct ranked_row {
    span elements;
    uint64_t flip;
    tie_rule ties;
    /* This points at position 0's flag, or is NULL when all elements are present. */
    const char *mask;
    int64_t mask_step;
} ranked_row;

typedef struct tile {
    const char *slot;
    uint32_t first; /* The tile starts at this element of the row's span. */
} tile;

RFI_INLINE uint32_t row_length(const ranked_row *row) {
    return row->elements.end - row->elements.begin;
}

RFI_INLINE bool is_present(const ranked_row *row, uint32_t position) {
    return !row->mask || row->mask[position * row->mask_step];
}

RFI_INLINE rank rank_element(rfi_type type, const ranked_row *row, uint64_t bits,
                             uint32_t position) {
    return make_rank(is_wide(type), quick_key(type, bits, row->flip), tie_at(row->ties, position));
}

RFI_INLINE uint32_t tile_elements(rfi_type type) {
    return rfi_tile_bytes(type) / rfi_size_of(type);
}

RFI_INLINE uint32_t vectors_per_lane(rfi_type type) {
    return rfi_tile_bytes(type) / (WARP_SIZE * VECTOR_BYTES);
}

RFI_INLINE vector lane_vector(tile at, uint32_t index) {
    return ((const vector *)at.slot)[index * WARP_SIZE + lane_index()];
}

/* Returns where in the tile a lane's element lies. Lanes take vectors in turn, free of bank
 * conflicts. */
RFI_INLINE uint32_t hit_offset(rfi_type type, uint32_t bit) {
    uint32_t per = per_vector(rfi_size_of(type));
    return lane_index() * per + bit + bit / per * (WARP_SIZE - 1) * per;
}

RFI_INLINE uint32_t hit_position(rfi_type type, const ranked_row *row, tile at, uint32_t bit) {
    return at.first - row->elements.begin + hit_offset(type, bit);
}

RFI_INLINE rank rank_hit(rfi_type type, const ranked_row *row, tile at, uint32_t bit) {
    uint32_t offset = hit_offset(type, bit);
    uint64_t bits = rfi_load_bits(rfi_size_of(type), at.slot + offset * rfi_size_of(type));
    return rank_element(type, row, bits, hit_position(type, row, at, bit));
}

typedef struct filter {
    rank threshold;
    /* These are the floats with the threshold's key and the next key, repeated to fill a word. */
    uint32_t at_key, above_key;
    bool compares_floats; /* This is false unless both are numbers. */
} filter;

RFI_INLINE filter make_filter(rfi_type type, const ranked_row *row, rank threshold) {
    if (!has_float_compare(type))
        return {threshold};
    uint32_t key = (uint32_t)key_of(false, threshold);
    return {threshold, floats_of_key(type, key, row->flip), floats_of_key(type, key + 1, row->flip),
            can_compare_floats(type, key, row->flip)};
}

RFI_INLINE bool is_edge_tile(rfi_type type, const ranked_row *row, tile at) {
    return at.first < row->elements.begin || at.first + tile_elements(type) > row->elements.end;
}

RFI_INLINE uint32_t drop_outside_row(rfi_type type, const ranked_row *row, tile at, uint32_t hits) {
    uint32_t per = per_vector(rfi_size_of(type)), inside = 0;
    RFI_ROLLED
    for (uint32_t bit = 0; bit < tile_elements(type) / WARP_SIZE; bit += per) {
        uint32_t first = at.first + hit_offset(type, bit);
        uint32_t begin = max(row->elements.begin, first) - first;
        uint32_t end = min(max(row->elements.end, first) - first, per);
        inside |= ((1u << end) - 1) >> begin << begin << bit;
    }
    return hits & inside;
}

/* Reads the mask for hits only, several at a time. */
RFI_INLINE uint32_t drop_absent(rfi_type type, const ranked_row *row, tile at, uint32_t hits) {
    enum { IN_FLIGHT = 4 };
    for (uint32_t left = hits; left;) {
        uint32_t absent = 0, bit = 0;
#pragma unroll
        for (uint32_t i = 0; i < IN_FLIGHT; i++) {
            bit = left ? take_hit(&left) : bit;
            absent |= !row->mask[hit_position(type, row, at, bit) * row->mask_step] << bit;
        }
        hits ^= absent;
    }
    return hits;
}

RFI_INLINE uint32_t drop_below(rfi_type type, const ranked_row *row, tile at, uint32_t hits,
                               rank threshold) {
    for (uint32_t left = hits; left;) {
        uint32_t bit = take_hit(&left);
        if (outranks(is_wide(type), threshold, rank_hit(type, row, at, bit)))
            hits ^= 1u << bit;
    }
    return hits;
}

/* Returns a bit for each of this lane's elements of the tile that are present and rank at or
 * above the threshold. */
RFI_INLINE uint32_t find_hits(rfi_type type, const ranked_row *row, tile at, const filter *wanted) {
    const span *elements = &row->elements;
    uint32_t end = at.first + tile_elements(type), tie = tie_of(wanted->threshold);
    bool first_passes = tie_at(row->ties, max(at.first, elements->begin) - elements->begin) >= tie;
    bool last_passes = tie_at(row->ties, min(end, elements->end) - 1 - elements->begin) >= tie;
    bool equal_may_pass = first_passes || last_passes;

    lane_vectors mine = {(const vector *)at.slot + lane_index(), vectors_per_lane(type), WARP_SIZE};
    uint64_t key = key_of(is_wide(type), wanted->threshold);
    uint32_t hits = 0;
    if (has_float_compare(type) && wanted->compares_floats)
        hits = compare_floats(type, mine, row->flip,
                              equal_may_pass ? wanted->at_key : wanted->above_key);
    else if (equal_may_pass || key < rfi_all_bits(type))
        hits = compare_keys(type, mine, row->flip, key + !equal_may_pass);

    if (is_edge_tile(type, row, at))
        hits = drop_outside_row(type, row, at, hits);
    if (first_passes != last_passes)
        hits = drop_below(type, row, at, hits, wanted->threshold);
    return row->mask ? drop_absent(type, row, at, hits) : hits;
}
