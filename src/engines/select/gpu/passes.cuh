/* A team's passes over a row: each warp streams its share of the tiles and filters them. */
#pragma once

#include "engines/select/gpu/buckets.cuh"
#include "engines/select/gpu/filter.cuh"
#include "engines/select/gpu/ring.cuh"
#include "engines/select/gpu/team.cuh"

/* Tiles go round the blocks first, so that a short row still loads them evenly. */
RFI_INLINE void start_pass(rfi_type type, const team *crew, ring *tiles, const ranked_row *row) {
    start_ring(rfi_size_of(type), tiles, &row->elements, warp_index() * crew->blocks + crew->block,
               warp_count() * crew->blocks);
}

RFI_INLINE tile next_tile(rfi_type type, const ring *tiles, const ranked_row *row) {
    tile next = {wait_for_tile(rfi_size_of(type), tiles, &row->elements), tiles->first};
    return next;
}

/* A list that all of a team appends to. The count goes on past the capacity. */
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
    uint32_t *own, *common; /* the same buckets in the leader of a block or cluster team */
    bucket_scratch *scratch;
} histogram_memory;

/* One pass, joined over the team. Returns the counts of this thread's buckets. */
RFI_INLINE uint4 count_as_team(rfi_type type, team *crew, ring *tiles, const ranked_row *row,
                               rank_range range, bucketing buckets, histogram_memory memory) {
    start_pass(type, crew, tiles, row);
    ((uint4 *)memory.own)[threadIdx.x] = make_uint4(0, 0, 0, 0);
    if (crew->kind == RFI_TEAM_GRID && is_leader(crew))
        ((uint4 *)memory.common)[threadIdx.x] = make_uint4(0, 0, 0, 0);
    team_sync(crew);

    count_in_range(type, tiles, row, range, buckets, memory.own);
    __syncthreads();
    if (crew->kind == RFI_TEAM_GRID || !is_leader(crew)) {
        RFI_ROLLED
        for (uint32_t i = threadIdx.x; i < RFI_BUCKETS_PER_THREAD * blockDim.x; i += blockDim.x)
            if (memory.own[i] > 0)
                atomicAdd(&memory.common[i], memory.own[i]);
    }
    team_sync(crew);

    uint4 counts = ((const uint4 *)memory.common)[threadIdx.x];
    team_sync(crew); /* the next pass clears them */
    return counts;
}

/* A range of ranks that holds the last one wanted, and at most `inside` elements. */
typedef struct boundary {
    rank_range range;
    uint32_t above, inside;
} boundary;

/* One exact pass that narrows a boundary, to one bucket of `window` if it lies there. The window is
 * the boundary's range or a guess within it. If the row has fewer than `wanted` elements, the range
 * ends up below them all. */
RFI_INLINE boundary narrow_boundary(rfi_type type, team *crew, ring *tiles, const ranked_row *row,
                                    boundary edge, rank_range window, uint32_t wanted,
                                    histogram_memory memory) {
    bool wide = is_wide(type);
    rank_range counted = {window.worst, edge.range.best};
    bucketing buckets = divide_range(wide, window);
    uint32_t total;
    scan_buckets(count_as_team(type, crew, tiles, row, counted, buckets, memory),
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
