/* A chunk of any type becomes keys, a vector compare finds those that reach the bound, and a
 * compress appends them. When the list fills it is cut back to about k and the bound rises. A
 * cut costs time in proportion to the list and frees a fixed fraction of it, so even ascending
 * input takes linear time. Once few elements reach the bound, floats are compared as they are. */
#include "engines/select/cpu/scan.h"

#include "engines/select/cpu/floats.h"
#include "engines/select/cpu/tile.h"

enum {
    MOST_FOR_LANE_BOUND = 24, /* Up to this k, bound_from_groups gives the first bound. */
    MOST_FOR_16_GROUPS = 10,  /* Up to this k, it takes 16 groups instead of 32. */

    /* floats.h takes over once the scan has seen this many elements for each hit. A strip gains
     * sooner, since its keys must also be transposed. */
    ROW_ELEMENTS_PER_HIT = sizeof(simd),
    STRIP_ELEMENTS_PER_HIT = 8,

    /* A long segment's first bound comes from this many elements for each that is wanted. Keys are
     * cheap with AVX-512, so there the segment must be longer for that to pay. */
    PREVIEW_PER_K = 256,
    LEAST_LENGTH_PER_K = sizeof(simd) == 64 ? 384 : 32,
    LEAST_PREVIEW = 2048,
};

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
    simd ranks[32 * 8 / sizeof(simd)]; /* A maximum's rank is how many reach it. */
    int32_t lanes = simd_lanes(width);
    for (int32_t i = 0; i < groups / lanes; i++) {
        simd some = simd_load(maxima + i * sizeof(simd)), counts = simd_splat(width, 0);
        for (int32_t group = 0; group < groups; group++)
            counts =
                simd_tally(width, counts, simd_splat(width, entry(width, maxima, group)), some);
        ranks[i] = counts;
    }
    for (int64_t rank = wanted;; rank++) { /* Ties skip ranks, but the least has the last. */
        simd sought = simd_splat(width, (uint64_t)rank);
        uint32_t found = 0;
        for (int32_t i = 0; i < groups / lanes; i++)
            found |=
                (simd_at_least(width, ranks[i], sought) & simd_at_least(width, sought, ranks[i]))
                << i * lanes;
        if (found)
            return entry(width, maxima, __builtin_ctz(found));
    }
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

/* Filters the keys of the chunk at `first`, which must have room for CHUNK_ROOM. */
RFI_INLINE void scan_keys(int32_t width, const scan_source *source, char *keys, int32_t count,
                          int64_t first, bool is_first_chunk, scan_state *scan) {
    const char *mask = source->mask.first;
    int64_t wanted = source->wanted;
    if (count < SCAN_CHUNK)
        memset(keys + (int64_t)count * width, 0, (size_t)4 * SLACK * (size_t)width);
    if (is_first_chunk && !mask && wanted <= MOST_FOR_LANE_BOUND && count > 16)
        scan->least = scan->bound = wanted <= MOST_FOR_16_GROUPS
                                        ? bound_from_groups(width, 16, keys, count, wanted)
                                        : bound_from_groups(width, 32, keys, count, wanted);
    if (mask || count < SCAN_CHUNK)
        filter_chunk(width, keys, count, first, scan->bound, mask, source->mask.step, &scan->list);
    else
        filter_chunk(width, keys, SCAN_CHUNK, first, scan->bound, NULL, 0, &scan->list);
}

/* This goes between two chunks. */
RFI_INLINE void cut_if_full(int32_t width, const scan_source *source, scan_state *scan) {
    int64_t wanted = source->wanted;
    if (scan->list.count < full_list(wanted))
        return;
    scan->least =
        keep_best(width, &scan->list, scan->least, wanted, wanted + wanted / 8, source->later_wins);
    scan->bound = scan->least + !source->later_wins;
    scan->is_over = !source->later_wins && scan->least == rfi_all_bits(source->type);
}

/* Returns how many elements to read for a first bound, or 0 if that does not pay. */
static int64_t preview_length(const scan_source *source, int64_t length) {
    int64_t wanted = source->wanted;
    if (source->mask.size || wanted > MOST_FOR_MAXIMA || length < LEAST_PREVIEW ||
        length < LEAST_LENGTH_PER_K * wanted)
        return 0;
    return rfi_min(length, rfi_max(PREVIEW_PER_K * wanted, LEAST_PREVIEW)) & -MOST_GROUPS;
}

RFI_INLINE uint64_t scan_segment_of_width(int32_t width, const scan_source *restrict source,
                                          int64_t begin, int64_t end, survivors *list) {
    _Alignas(simd) char keys[CHUNK_ROOM * 8];
    const rfi_line *x = &source->x;
    scan_state scan = {.list = *list, .is_over = source->wanted == 0};
    bool is_contiguous = x->step == x->size;
    bool has_floats = is_contiguous && has_vector_compare(source->type);
    int64_t previewed = has_floats && !scan.is_over ? preview_length(source, end - begin) : 0;
    if (previewed)
        scan.least = scan.bound =
            FOR_FLOAT_TYPE(width, source->type, bound_from_maxima, source, begin, previewed);

    for (int64_t first = begin, hits = 0; first < end && !scan.is_over; first += SCAN_CHUNK) {
        int32_t count = (int32_t)rfi_min(SCAN_CHUNK, end - first);
        int64_t seen = rfi_max(first - begin, previewed);
        int64_t cached = first - begin < previewed ? previewed * x->step : 0;
        if (is_contiguous) /* While the preview is read again, memory brings what follows it. */
            prefetch_run(rfi_at(*x, first), SCAN_CHUNK * x->step, cached + PREFETCH_BYTES);
        if (has_floats && count == SCAN_CHUNK && hits * ROW_ELEMENTS_PER_HIT < seen) {
            hits += FOR_FLOAT_TYPE(width, source->type, filter_floats, source, first, &scan);
        } else {
            int64_t listed = scan.list.count;
            make_keys(width, source, rfi_at(*x, first), count, keys);
            scan_keys(width, source, keys, count, first, seen == 0, &scan);
            hits += scan.list.count - listed;
        }
        if (first + SCAN_CHUNK < end)
            cut_if_full(width, source, &scan);
    }
    list->count = scan.list.count;
    return scan.least;
}

uint64_t rfi_scan_segment(const scan_source *restrict source, int64_t begin, int64_t end,
                          survivors *list) {
    return key_width(source->type) == 4 ? scan_segment_of_width(4, source, begin, end, list)
                                        : scan_segment_of_width(8, source, begin, end, list);
}

/* Makes a tile of keys from a chunk of every segment, filters each, and counts the survivors. */
RFI_INLINE int64_t filter_tile(int32_t width, const scan_strip *strip, int64_t first, int32_t count,
                               bool is_first_chunk) {
    scan_source corner = strip->sources[0];
    corner.x = rfi_line_from(corner.x, first);
    key_tile tile = {strip->count, count, strip->stride, CHUNK_ROOM * width};
    rfi_make_key_tile(&corner, &tile, strip->keys);
    int64_t hits = 0;
    for (int32_t i = 0; i < strip->count; i++) {
        scan_state scan = strip->scans[i];
        if (!scan.is_over)
            scan_keys(width, &strip->sources[i], strip->keys + i * tile.pitch, count, first,
                      is_first_chunk, &scan);
        hits += scan.list.count - strip->scans[i].list.count;
        strip->scans[i] = scan;
    }
    return hits;
}

RFI_INLINE void scan_strip_of_width(int32_t width, const scan_strip *strip, int64_t begin,
                                    int64_t end) {
    bool has_floats = positions_per_run(strip) > 0;
    for (int32_t i = 0; i < strip->count; i++)
        strip->scans[i].is_over = strip->sources[i].wanted == 0;
    for (int64_t first = begin, hits = 0; first < end; first += SCAN_CHUNK) {
        int32_t count = (int32_t)rfi_min(SCAN_CHUNK, end - first);
        int64_t seen = (first - begin) * strip->count;
        if (has_floats && count == SCAN_CHUNK && hits * STRIP_ELEMENTS_PER_HIT < seen)
            hits += FOR_FLOAT_TYPE(width, strip->sources->type, sweep_floats, strip, first);
        else
            hits += filter_tile(width, strip, first, count, seen == 0);
        for (int32_t i = 0; i < strip->count && first + SCAN_CHUNK < end; i++)
            if (!strip->scans[i].is_over)
                cut_if_full(width, &strip->sources[i], &strip->scans[i]);
    }
}

void rfi_scan_strip(const scan_strip *strip, int64_t begin, int64_t end) {
    if (key_width(strip->sources->type) == 4)
        scan_strip_of_width(4, strip, begin, end);
    else
        scan_strip_of_width(8, strip, begin, end);
}
