/* One pass over a segment on the CPU, which keeps the elements that may be among its best.
 *
 * A chunk of any type becomes keys, a vector compare finds those that reach the bound, and a
 * compress appends them. When the list fills it is cut back to about k and the bound rises. A
 * cut costs time in proportion to the list and frees a fixed fraction of it, so even ascending
 * input takes linear time. */
#pragma once

#include "core/keys.h"
#include "core/rows.h"
#include "cpu/prefetch.h"
#include "engines/select/cpu/list.h"

/* This describes a segment, and how its elements rank. */
typedef struct scan_source {
    rfi_type type; /* core/keys.h explains `type` and `flip`. */
    uint64_t flip;
    bool later_wins;
    rfi_line x, mask;
    int64_t wanted;
} scan_source;

enum {
    SCAN_CHUNK = 256,         /* The scan turns this many elements into keys at a time. */
    MOST_FOR_LANE_BOUND = 24, /* Up to this k, bound_from_groups gives the first bound. */
    MOST_FOR_16_GROUPS = 10,  /* Up to this k, it takes 16 groups instead of 32. */
    PREFETCH_BYTES = 4096,
};

/* Returns the length at which the list is cut back. */
RFI_INLINE int64_t full_list(int64_t k) {
    return k + rfi_clamp(2 * k, 64, rfi_max(k / 2, 4096));
}

RFI_INLINE int64_t list_capacity(int64_t k, int64_t length) {
    return rfi_min(full_list(k) + SCAN_CHUNK, length) + SLACK;
}

/* With a constant type and step, the compiler vectorises this loop. */
RFI_INLINE void convert_chunk(int32_t width, rfi_type type, const char *restrict x, int64_t step,
                              int32_t count, uint64_t flip, char *restrict keys) {
    for (int32_t i = 0; i < count; i++)
        set_entry(width, keys, i,
                  rfi_key(type, rfi_load_bits(rfi_size_of(type), x + i * step), flip));
}

RFI_INLINE void convert_as(int32_t width, rfi_type type, const scan_source *source, const char *x,
                           int32_t count, char *keys) {
    if (source->x.step != rfi_size_of(type))
        convert_chunk(width, type, x, source->x.step, count, source->flip, keys);
    else if (count == SCAN_CHUNK)
        convert_chunk(width, type, x, rfi_size_of(type), SCAN_CHUNK, source->flip, keys);
    else
        convert_chunk(width, type, x, rfi_size_of(type), count, source->flip, keys);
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

/* Returns a key that `wanted` of a chunk's keys reach, and usually few more: the wanted-th
 * greatest among the maxima of 16 or 32 groups. The keys must be padded with zeros to a multiple
 * of 32. */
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
    if (step == 1 && lanes >> (simd_lanes(width) - 1)) { /* The last lane is in the row. */
        for (int32_t lane = 0; lane < simd_lanes(width); lane++)
            present |= (uint32_t)(mask[lane] != 0) << lane;
        return present & lanes;
    }
    for (; lanes; lanes &= lanes - 1)
        present |= mask[__builtin_ctz(lanes) * step] ? lanes & -lanes : 0;
    return present;
}

/* Appends the chunk's keys that reach the bound. It branches once for four vectors, since a
 * branch for each would be mispredicted more than the skipped work is worth. */
RFI_INLINE void filter_chunk(int32_t width, const char *keys, int32_t count, int64_t first,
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
            if (count < SCAN_CHUNK)
                hits &= simd_first_lanes(width, rfi_max(count - i, 0));
            if (mask && hits)
                hits = present_lanes(width, mask + (first + i) * mask_step, mask_step, hits);
            simd positions =
                simd_add(width, simd_splat(width, (uint64_t)(first + i)), simd_lane_numbers(width));
            append_lanes(width, list, some, positions, hits);
        }
    }
}

/* The hardware's own prefetcher stops at each page, and gets no loads while a chunk is filtered. */
RFI_INLINE void prefetch_chunk(const scan_source *source, int64_t first) {
    const rfi_line *x = &source->x;
    const char *chunk = rfi_at(*x, first);
    for (int32_t offset = 0; x->step == x->size && offset < SCAN_CHUNK * x->size;
         offset += RFI_CACHE_LINE)
        rfi_prefetch_to_l2(chunk, PREFETCH_BYTES + offset);
}

/* Fills an empty list with the best `source->wanted` of positions [begin, end), and some others.
 * Returns a key that all in the list reach. */
RFI_INLINE uint64_t scan_segment(int32_t width, const scan_source *source, int64_t begin,
                                 int64_t end, survivors *list) {
    _Alignas(simd) char keys[(SCAN_CHUNK + 4 * SLACK) * 8];
    const char *mask = source->mask.first;
    int64_t wanted = source->wanted, full = full_list(wanted);
    uint64_t least = 0, bound = 0;
    survivors found = *list;
    for (int64_t first = begin; first < end && wanted > 0; first += SCAN_CHUNK) {
        int32_t count = (int32_t)rfi_min(SCAN_CHUNK, end - first);
        prefetch_chunk(source, first);
        make_keys(width, source, rfi_at(source->x, first), count, keys);
        if (count < SCAN_CHUNK)
            memset(keys + (int64_t)count * width, 0, (size_t)4 * SLACK * (size_t)width);
        if (first == begin && !mask && wanted <= MOST_FOR_LANE_BOUND && count > 16)
            least = bound = wanted <= MOST_FOR_16_GROUPS
                                ? bound_from_groups(width, 16, keys, count, wanted)
                                : bound_from_groups(width, 32, keys, count, wanted);
        if (mask || count < SCAN_CHUNK)
            filter_chunk(width, keys, count, first, bound, mask, source->mask.step, &found);
        else
            filter_chunk(width, keys, SCAN_CHUNK, first, bound, NULL, 0, &found);

        if (found.count >= full && first + SCAN_CHUNK < end) {
            least =
                keep_best(width, &found, least, wanted, wanted + wanted / 8, source->later_wins);
            if (!source->later_wins && least == rfi_all_bits(source->type))
                break; /* No later element can win. */
            bound = least + !source->later_wins;
        }
    }
    *list = found;
    return least;
}
