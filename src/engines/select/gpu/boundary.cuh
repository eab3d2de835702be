/* A team's radix select. Each pass over the elements makes a histogram, which narrows the boundary
 * between the results and the rest. */
#pragma once

#include "engines/select/gpu/buckets.cuh"
#include "engines/select/gpu/team.cuh"

typedef struct histogram_memory {
    uint32_t *own, *common; /* They are the same in a block or cluster team's leader. */
    bucket_scratch *scratch;
} histogram_memory;

/* This begins a pass, and has a team barrier. */
RFI_INLINE void clear_histograms(team *group, histogram_memory memory) {
    ((uint4 *)memory.own)[threadIdx.x] = make_uint4(0, 0, 0, 0);
    if (group->kind == RFI_TEAM_GRID && is_leader(group))
        ((uint4 *)memory.common)[threadIdx.x] = make_uint4(0, 0, 0, 0);
    team_sync(group);
}

/* This ends a pass. It returns the whole team's counts of this thread's buckets. */
RFI_INLINE uint4 sum_histograms(team *group, histogram_memory memory) {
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

/* A pass has counted the boundary's elements from the worst of `window` up, into that window's
 * buckets. The window is the boundary's range or a guess within it, and what lies above it counts
 * as the first bucket's. This returns the bucket that is the new boundary, or what lies below the
 * window. If there are fewer than `wanted` elements, the range ends up below them all. */
RFI_INLINE boundary narrowed_boundary(bool wide, boundary edge, rank_range window, uint32_t wanted,
                                      uint4 counts, bucket_scratch *scratch) {
    uint32_t total;
    scan_buckets(counts, wanted - edge.above, scratch, &total);
    __syncthreads();
    if (edge.above + total < wanted) {
        bool is_lowest = trimmed(wide, window.worst) == NO_RANK;
        boundary below = {{NO_RANK, is_lowest ? NO_RANK : trimmed(wide, window.worst - 1)},
                          edge.above + total,
                          is_lowest ? 0 : edge.inside - total};
        return below;
    }
    cut last = scratch->found;
    boundary narrowed = {bucket_range(wide, window, divide_range(wide, window), last.bucket),
                         edge.above + last.begin, last.end - last.begin};
    if (last.bucket == 0)
        narrowed.range.best = edge.range.best;
    return narrowed;
}
