/* A team's passes over a row: each warp streams its own tiles and filters them. */
#pragma once

#include "engines/select/gpu/buckets.cuh"
#include "engines/select/gpu/filter.cuh"
#include "engines/select/gpu/ring.cuh"
#include "engines/select/gpu/team.cuh"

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

/* Finishes a started pass by counting the elements within `range` into this block's buckets. Those
 * above the buckets' own range count as the first's. */
RFI_INLINE void count_in_range(rfi_type type, ring *tiles, const ranked_row *row, rank_range range,
                               bucketing buckets, uint32_t *counters) {
    bool wide = is_wide(type);
    filter wanted = make_filter(type, row, range.worst);
    for (; ring_has_tile(tiles, &row->elements);
         release_tile(rfi_size_of(type), tiles, &row->elements)) {
        tile at = next_tile(type, tiles, row);
        for (uint32_t hits = find_hits(type, row, at, &wanted); hits;) {
            rank found = rank_hit(type, row, at, take_hit(&hits));
            if (!outranks(wide, found, range.best))
                atomicAdd(
                    &counters[bucket_of(wide, buckets, worse_rank(wide, found, buckets.best))], 1);
        }
    }
}

typedef struct histogram_memory {
    uint32_t *own, *common; /* They are the same in a block or cluster team's leader. */
    bucket_scratch *scratch;
} histogram_memory;

/* Makes one pass, and adds up the team's histograms. It returns the counts of this thread's
 * buckets. */
RFI_INLINE uint4 count_as_team(rfi_type type, team *group, ring *tiles, const ranked_row *row,
                               rank_range range, bucketing buckets, histogram_memory memory) {
    start_pass(type, group, tiles, row);
    ((uint4 *)memory.own)[threadIdx.x] = make_uint4(0, 0, 0, 0);
    if (group->kind == RFI_TEAM_GRID && is_leader(group))
        ((uint4 *)memory.common)[threadIdx.x] = make_uint4(0, 0, 0, 0);
    team_sync(group);

    count_in_range(type, tiles, row, range, buckets, memory.own);
    __syncthreads();
    if (group->kind == RFI_TEAM_GRID || !is_leader(group)) {
        RFI_ROLLED
        for (uint32_t i = threadIdx.x; i < RFI_BUCKETS_PER_THREAD * blockDim.x; i += blockDim.x)
            if (memory.own[i] > 0)
                atomicAdd(&memory.common[i], memory.own[i]);
    }
    team_sync(group);

    uint4 counts = ((const uint4 *)memory.common)[threadIdx.x];
    team_sync(group); /* The next pass clears the counters. */
    return counts;
}

/* The range holds the last rank key wanted. At most `inside` elements lie in it, and `above`
 * elements are better. */
typedef struct boundary {
    rank_range range;
    uint32_t above, inside;
} boundary;

/* This is one pass of a radix select. It narrows a boundary, to one bucket of `window` if it
 * lies there. The window is the boundary's range or a guess within it. If the row has fewer than
 * `wanted` elements, the range ends up below them all. */
RFI_INLINE boundary narrow_boundary(rfi_type type, team *group, ring *tiles, const ranked_row *row,
                                    boundary edge, rank_range window, uint32_t wanted,
                                    histogram_memory memory) {
    bool wide = is_wide(type);
    rank_range counted = {window.worst, edge.range.best};
    bucketing buckets = divide_range(wide, window);
    uint32_t total;
    scan_buckets(count_as_team(type, group, tiles, row, counted, buckets, memory),
                 wanted - edge.above, memory.scratch, &total);
    __syncthreads();
    if (edge.above + total < wanted) {
        bool is_lowest = trimmed(wide, window.worst) == NO_RANK;
        boundary below = {{NO_RANK, is_lowest ? NO_RANK : trimmed(wide, window.worst - 1)},
                          edge.above + total,
                          is_lowest ? 0 : edge.inside - total};
        return below;
    }
    cut last = memory.scratch->found;
    boundary narrowed = {bucket_range(wide, window, buckets, last.bucket), edge.above + last.begin,
                         last.end - last.begin};
    if (last.bucket == 0)
        narrowed.range.best = edge.range.best;
    return narrowed;
}
