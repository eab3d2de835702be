/* One pass over a segment on the CPU, which keeps the elements that may be among its best.
 *
 * A tile of any type becomes keys, a vector compare finds those that reach the bound, and a
 * compress appends them. When the list fills it is cut back to about k and the bound rises. A cut
 * costs time in proportion to the list and frees a fixed share of it, so even ascending input takes
 * linear time. */
#pragma once

#include "core/keys.h"
#include "core/rows.h"
#include "cpu/prefetch.h"
#include "engines/select/cpu/list.h"

/* A segment, and how its elements rank. */
typedef struct scan_source {
    rfi_type type; /* and `flip`, as in core/keys.h */
    uint64_t flip;
    bool later_wins;
    rfi_line x, mask;
    int64_t wanted;
} scan_source;

enum { TILE = 256, MOST_FOR_LANE_BOUND = 24, PREFETCH_BYTES = 4096 };

/* The list is cut back once it holds this many. */
RFI_INLINE int64_t full_list(int64_t k) {
    return k + rfi_clamp(2 * k, 64, rfi_max(k / 2, 4096));
}

RFI_INLINE int64_t list_capacity(int64_t k, int64_t length) {
    return rfi_min(full_list(k) + TILE, length) + SLACK;
}

/* With a constant type and step, the compiler vectorises this loop. */
RFI_INLINE void convert_tile(int32_t width, rfi_type type, const char *restrict x, int64_t step,
                             int32_t count, uint64_t flip, char *restrict keys) {
    for (int32_t i = 0; i < count; i++)
        set_entry(width, keys, i,
                  rfi_key(type, rfi_load_bits(rfi_size_of(type), x + i * step), flip));
}

RFI_INLINE void convert_as(int32_t width, rfi_type type, const scan_source *source, const char *x,
                           int32_t count, char *keys) {
    if (source->x.step != rfi_size_of(type))
        convert_tile(width, type, x, source->x.step, count, source->flip, keys);
    else if (count == TILE)
        convert_tile(width, type, x, rfi_size_of(type), TILE, source->flip, keys);
    else
        convert_tile(width, type, x, rfi_size_of(type), count, source->flip, keys);
}

RFI_INLINE void make_keys(int32_t width, const scan_source *source, const char *x, int32_t count,
                          char *keys) {
    rfi_type type = source->type;
    if (width == 8 && type == RFI_FLOAT64)
        convert_as(8, RFI_FLOAT64, source, x, count, keys);
    else if (width == 8)
        convert_as(8, RFI_UINT64, source, x, count, keys);
    else if (type == RFI_FLOAT32)
        convert_as(4, RFI_FLOAT32, source, x, count, keys);
    else if (type == RFI_BFLOAT16)
        convert_as(4, RFI_BFLOAT16, source, x, count, keys);
    else if (type == RFI_FLOAT16)
        convert_as(4, RFI_FLOAT16, source, x, count, keys);
    else if (type == RFI_FLOAT8_E4M3FN)
        convert_as(4, RFI_FLOAT8_E4M3FN, source, x, count, keys);
    else if (type == RFI_FLOAT8_E5M2)
        convert_as(4, RFI_FLOAT8_E5M2, source, x, count, keys);
    else if (type == RFI_UINT32)
        convert_as(4, RFI_UINT32, source, x, count, keys);
    else if (type == RFI_UINT16)
        convert_as(4, RFI_UINT16, source, x, count, keys);
    else
        convert_as(4, RFI_UINT8, source, x, count, keys);
}

/* A key that `wanted` of a tile's keys reach, and usually few more: the wanted-th greatest among
 * the maxima of 16 or 32 groups. The keys are padded with zeros to a multiple of 32. */
RFI_INLINE uint64_t bound_from_groups(int32_t width, int32_t groups, const char *keys,
                                      int32_t count, int64_t wanted) {
    _Alignas(simd) char maxima[32 * 8];
    for (int32_t group = 0; group < groups; group += simd_lanes(width)) {
        simd greatest = simd_splat(width, 0);
        for (int64_t i = group; i < count; i += groups)
            greatest = simd_max(width, greatest, simd_load(keys + i * width));
        simd_store(maxima + (int64_t)group * width, greatest);
    }
    survivors list = {maxima, NULL, groups};
    uint64_t bound = 0;
    for (int32_t group = 0; group < groups; group++) {
        uint64_t key = entry(width, maxima, group);
        key = count_at_least(width, &list, key) >= wanted ? key : 0;
        bound = key > bound ? key : bound;
    }
    return bound;
}

RFI_INLINE uint32_t present_lanes(int32_t width, const char *mask, int64_t step, uint32_t lanes) {
    uint32_t present = 0;
    if (step == 1 && lanes >> (simd_lanes(width) - 1)) { /* the last lane is within the row */
        for (int32_t lane = 0; lane < simd_lanes(width); lane++)
            present |= (uint32_t)(mask[lane] != 0) << lane;
        return present & lanes;
    }
    for (; lanes; lanes &= lanes - 1)
        present |= mask[__builtin_ctz(lanes) * step] ? lanes & -lanes : 0;
    return present;
}

/* Appends the tile's keys that reach the bound. It branches once for four vectors, since a branch
 * for each would be mispredicted more than the skipped work is worth. */
RFI_INLINE void filter_tile(int32_t width, const char *keys, int32_t count, int64_t first,
                            uint64_t bound, const char *mask, int64_t mask_step, survivors *list) {
    int64_t lanes = simd_lanes(width);
    simd bounds = simd_splat(width, bound);
    for (int64_t group = 0; group < count; group += 4 * lanes) {
        simd greatest = simd_load(keys + group * width);
        for (int64_t i = 1; i < 4; i++)
            greatest = simd_max(width, greatest, simd_load(keys + (group + i * lanes) * width));
        if (!simd_at_least(width, greatest, bounds))
            continue;
        for (int64_t i = group; i < group + 4 * lanes; i += lanes) {
            simd some = simd_load(keys + i * width);
            uint32_t hits = simd_at_least(width, some, bounds);
            if (count < TILE)
                hits &= simd_first_lanes(width, rfi_max(count - i, 0));
            if (mask && hits)
                hits = present_lanes(width, mask + (first + i) * mask_step, mask_step, hits);
            simd positions =
                simd_add(width, simd_splat(width, (uint64_t)(first + i)), simd_lane_numbers(width));
            append_lanes(width, list, some, positions, hits);
        }
    }
}

/* The hardware's own prefetcher stops at each page, and gets no loads while a tile is filtered. */
RFI_INLINE void prefetch_tile(const scan_source *source, int64_t first) {
    const rfi_line *x = &source->x;
    const char *tile = rfi_at(*x, first);
    for (int32_t offset = 0; x->step == x->size && offset < TILE * x->size;
         offset += RFI_CACHE_LINE)
        rfi_prefetch_to_l2(tile, PREFETCH_BYTES + offset);
}

/* Fills an empty list with the best `source->wanted` of positions [begin, end), and some others.
 * Returns a key that all in the list reach. */
RFI_INLINE uint64_t scan_segment(int32_t width, const scan_source *source, int64_t begin,
                                 int64_t end, survivors *list) {
    _Alignas(simd) char keys[(TILE + 4 * SLACK) * 8];
    const char *mask = source->mask.first;
    int64_t wanted = source->wanted, full = full_list(wanted);
    uint64_t least = 0, bound = 0;
    survivors found = *list;
    for (int64_t first = begin; first < end && wanted > 0; first += TILE) {
        int32_t count = (int32_t)rfi_min(TILE, end - first);
        prefetch_tile(source, first);
        make_keys(width, source, rfi_at(source->x, first), count, keys);
        if (count < TILE)
            memset(keys + (int64_t)count * width, 0, (size_t)4 * SLACK * (size_t)width);
        if (first == begin && !mask && wanted <= MOST_FOR_LANE_BOUND && count > 16)
            least = bound = wanted <= 10 ? bound_from_groups(width, 16, keys, count, wanted)
                                         : bound_from_groups(width, 32, keys, count, wanted);
        if (mask || count < TILE)
            filter_tile(width, keys, count, first, bound, mask, source->mask.step, &found);
        else
            filter_tile(width, keys, TILE, first, bound, NULL, 0, &found);

        if (found.count >= full && first + TILE < end) {
            least =
                keep_best(width, &found, least, wanted, wanted + wanted / 8, source->later_wins);
            if (!source->later_wins && least == rfi_all_bits(source->type))
                break; /* nothing later can win */
            bound = least + !source->later_wins;
        }
    }
    *list = found;
    return least;
}
