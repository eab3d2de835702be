/* A team's passes over a row: each warp streams its own tiles and filters them. */
#pragma once

#include "engines/select/gpu/boundary.cuh"
#include "engines/select/gpu/filter.cuh"
#include "engines/select/gpu/ring.cuh"

/* Tiles go round the blocks first, so that a short row still loads them evenly. */
RFI_INLINE void start_pass(rfi_type type, const team *group, ring *tiles, const ranked_row *row) {
    start_ring(rfi_size_of(type), tiles, &row->elements,
               warp_index() * group->blocks + group->block, warp_count() * group->blocks);
}

RFI_INLINE tile next_tile(rfi_type type, const ring *tiles, const ranked_row *row) {
    tile next = {wait_for_tile(rfi_size_of(type), tiles, &row->elements), tiles->first};
    return next;
}

/* The whole team appends to this list. The count goes on past the capacity. */
typedef struct common_list {
    rank_list ranks;
    uint32_t *count;
    uint32_t capacity;
} common_list;

RFI_INLINE void append_hits(rfi_type type, const ranked_row *row, tile at, uint32_t hits,
                            common_list list) {
    if (!__any_sync(ALL_LANES, hits))
        return;
    uint32_t slot = warp_reserve(list.count, __popc(hits));
    if (slot + __popc(hits) > list.capacity)
        return;
    while (hits)
        store_rank(is_wide(type), list.ranks, slot++, rank_hit(type, row, at, take_hit(&hits)));
}

/* Finishes a started pass by listing the elements that reach `threshold`. */
RFI_INLINE void keep_at_least(rfi_type type, ring *tiles, const ranked_row *row, rank threshold,
                              common_list list) {
    filter wanted = make_filter(type, row, threshold);
    for (; ring_has_tile(tiles, &row->elements);
         release_tile(rfi_size_of(type), tiles, &row->elements)) {
        tile at = next_tile(type, tiles, row);
        append_hits(type, row, at, find_hits(type, row, at, &wanted), list);
    }
}

/* Counts a tile's elements that pass the filter, up to `best`, into this block's buckets. Those
 * above the buckets' own range count as the first's. */
RFI_INLINE void count_in_range(rfi_type type, const ranked_row *row, tile at, const filter *wanted,
                               rank best, bucketing buckets, uint32_t *counters) {
    bool wide = is_wide(type);
    for (uint32_t hits = find_hits(type, row, at, wanted); hits;) {
        rank found = rank_hit(type, row, at, take_hit(&hits));
        if (!outranks(wide, found, best))
            atomicAdd(&counters[bucket_of(wide, buckets, worse_rank(wide, found, buckets.best))],
                      1);
    }
}

/* This is one pass of a radix select: see narrowed_boundary. */
RFI_INLINE boundary narrow_boundary(rfi_type type, team *group, ring *tiles, const ranked_row *row,
                                    boundary edge, rank_range window, uint32_t wanted,
                                    histogram_memory memory) {
    bool wide = is_wide(type);
    start_pass(type, group, tiles, row);
    clear_histograms(group, memory);
    bucketing buckets = divide_range(wide, window);
    filter reaching = make_filter(type, row, window.worst);
    for (; ring_has_tile(tiles, &row->elements);
         release_tile(rfi_size_of(type), tiles, &row->elements))
        count_in_range(type, row, next_tile(type, tiles, row), &reaching, edge.range.best, buckets,
                       memory.own);
    return narrowed_boundary(wide, edge, window, wanted, sum_histograms(group, memory),
                             memory.scratch);
}
