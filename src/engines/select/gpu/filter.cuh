/* Finding the elements of a tile whose rank key reaches a threshold: the inner loop of selection.
 *
 * Each lane owns up to 32 elements of the tile and gets a bit for each that passes. Within a tile
 * the tie-break almost always falls on one side of the threshold's, so a key compare is enough, and
 * for the common floats that is one float compare on the raw bits. Whole rank keys are built
 * only for hits. */
#pragma once

#include "cuda/device/vector.cuh"
#include "engines/select/geometry.h"
#include "engines/select/gpu/rank.cuh"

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
    return make_rank(is_wide(type), rfi_key(type, bits, row->flip), tie_at(row->ties, position));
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

/* Removes one bit from `hits` and returns it. */
RFI_INLINE uint32_t take_hit(uint32_t *hits) {
    uint32_t bit;
    asm("bfind.u32 %0, %1;" : "=r"(bit) : "r"(*hits));
    *hits ^= 1u << bit;
    return bit;
}

RFI_INLINE uint32_t hit_position(rfi_type type, const ranked_row *row, tile at, uint32_t bit) {
    return at.first - row->elements.begin + hit_offset(type, bit);
}

RFI_INLINE rank rank_hit(rfi_type type, const ranked_row *row, tile at, uint32_t bit) {
    uint32_t offset = hit_offset(type, bit);
    uint64_t bits = rfi_load_bits(rfi_size_of(type), at.slot + offset * rfi_size_of(type));
    return rank_element(type, row, bits, hit_position(type, row, at, bit));
}

RFI_INLINE bool has_float_compare(rfi_type type) {
    return type == RFI_FLOAT32 || type == RFI_FLOAT16 || type == RFI_BFLOAT16;
}

#define MARK_PAIR(compare)                                                                         \
    asm("{ .reg .pred low, high;\n"                                                                \
        "  setp." compare " low|high, %1, %2;\n"                                                   \
        "  @low or.b32 %0, %0, %3;\n"                                                              \
        "  @high or.b32 %0, %0, %4; }"                                                             \
        : "+r"(hits)                                                                               \
        : "r"(word), "r"(bound), "r"(bit), "r"(2 * bit))

#define MARK_ONE(compare)                                                                          \
    asm("{ .reg .pred passes;\n"                                                                   \
        "  setp." compare ".f32 passes, %1, %2;\n"                                                 \
        "  @passes or.b32 %0, %0, %3; }"                                                           \
        : "+r"(hits)                                                                               \
        : "r"(word), "r"(bound), "r"(bit))

RFI_INLINE uint32_t mark_float32(bool smallest, uint32_t hits, uint32_t word, uint32_t bound,
                                 uint32_t bit) {
    if (smallest)
        MARK_ONE("le");
    else
        MARK_ONE("geu");
    return hits;
}

/* Sets `bit`, and the next for a second element, if a word's floats are at least as good as those
 * in `bound`. NaN is the largest, so it passes one compare and fails the other. */
RFI_INLINE uint32_t mark_floats(rfi_type type, bool smallest, uint32_t hits, uint32_t word,
                                uint32_t bound, uint32_t bit) {
    if (type == RFI_FLOAT32)
        return mark_float32(smallest, hits, word, bound, bit);
    if (type == RFI_FLOAT16) {
        if (smallest)
            MARK_PAIR("le.f16x2");
        else
            MARK_PAIR("geu.f16x2");
        return hits;
    }
#if RFI_ARCH >= 90
    if (smallest)
        MARK_PAIR("le.bf16x2");
    else
        MARK_PAIR("geu.bf16x2");
    return hits;
#else
    hits = mark_float32(smallest, hits, word << 16, bound << 16, bit);
    return mark_float32(smallest, hits, word & 0xffff0000, bound & 0xffff0000, 2 * bit);
#endif
}

RFI_INLINE uint32_t compare_floats(rfi_type type, bool smallest, tile at, uint32_t bound) {
    uint32_t hits = 0, per_word = 4 / rfi_size_of(type);
#pragma unroll
    for (uint32_t v = 0; v < vectors_per_lane(type); v++) {
        vector mine = lane_vector(at, v);
#pragma unroll
        for (uint32_t w = 0; w < 4; w++)
            hits = mark_floats(type, smallest, hits, mine.words[w], bound,
                               1u << (4 * v + w) * per_word);
    }
    return hits;
}

/* Returns a bit for each of the elements whose key is above the threshold's, or equal if
 * `equal_passes`. */
RFI_INLINE uint32_t compare_keys(rfi_type type, const ranked_row *row, tile at, rank threshold,
                                 bool equal_passes) {
    int32_t size = rfi_size_of(type);
    uint64_t bound = key_of(is_wide(type), threshold);
    if (!equal_passes && bound++ == rfi_all_bits(type))
        return 0;
    uint32_t hits = 0;
    RFI_ROLLED
    for (uint32_t v = 0; v < vectors_per_lane(type); v++) {
        vector mine = lane_vector(at, v);
        uint32_t passed = 0;
#pragma unroll
        for (uint32_t i = 0; i < per_vector(size); i++) {
            uint64_t key = rfi_key(type, vector_element(size, &mine, i), row->flip);
            passed |= (size == 8 ? key >= bound : (uint32_t)key >= (uint32_t)bound) << i;
        }
        hits |= passed << v * per_vector(size);
    }
    return hits;
}

typedef struct filter {
    rank threshold;
    /* These are the floats with the threshold's key and the next key, repeated to fill a word. */
    uint32_t at_key, above_key;
    bool compares_floats; /* This is false unless both are numbers. */
} filter;

RFI_INLINE filter make_filter(rfi_type type, const ranked_row *row, rank threshold) {
    filter made = {threshold, 0, 0, false};
    if (!has_float_compare(type))
        return made;
    uint32_t key = (uint32_t)key_of(false, threshold), repeat = type == RFI_FLOAT32 ? 1 : 0x10001;
    uint32_t infinity = (uint32_t)rfi_types[type].highest;
    uint32_t worst_number = (uint32_t)rfi_sign_bit(type) - infinity - (row->flip != 0);
    made.at_key = (uint32_t)rfi_key_bits(type, key, row->flip) * repeat;
    made.above_key = (uint32_t)rfi_key_bits(type, key + 1, row->flip) * repeat;
    made.compares_floats = key - worst_number < 2 * infinity;
    return made;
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

    uint32_t hits, bound = equal_may_pass ? wanted->at_key : wanted->above_key;
    if (!has_float_compare(type) || !wanted->compares_floats)
        hits = compare_keys(type, row, at, wanted->threshold, equal_may_pass);
    else if (row->flip)
        hits = compare_floats(type, true, at, bound);
    else
        hits = compare_floats(type, false, at, bound);

    if (is_edge_tile(type, row, at))
        hits = drop_outside_row(type, row, at, hits);
    if (first_passes != last_passes)
        hits = drop_below(type, row, at, hits, wanted->threshold);
    return row->mask ? drop_absent(type, row, at, hits) : hits;
}
