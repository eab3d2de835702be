/* What the planners of teams that select and those teams' kernels must agree on. */
#pragma once

#include "core/types.h"

enum { RFI_TEAM_BLOCK, RFI_TEAM_CLUSTER, RFI_TEAM_GRID }; /* see gpu/team.cuh */

enum {
    RFI_MAX_STAGES = 4,         /* slots in a warp's ring */
    RFI_BUCKETS_PER_THREAD = 4, /* so that a thread's counters are one vector */
    RFI_MERGE_RUN = 7,          /* outputs per thread in a merge; odd, to spread over the banks */

    /* A guessed threshold is lowered by this many standard deviations, and this
     * many samples more. */
    RFI_GUESS_DEVIATIONS = 4,
    RFI_GUESS_EXTRA = 5,
    RFI_GUESS_SLACK = 16, /* the search for it stops within one part in this many */
};

/* What a warp filters at a time: at most 32 elements a lane, so that its hits fit a word. */
RFI_INLINE uint32_t rfi_tile_bytes(rfi_type type) {
    return rfi_size_of(type) == 1 ? 1024 : 2048;
}

/* Of one entry in a list of ranks (see gpu/rank.cuh). */
RFI_INLINE uint32_t rfi_rank_bytes(rfi_type type) {
    return rfi_size_of(type) == 8 ? 12 : 8;
}

/* Of a block's histogram (see gpu/buckets.cuh). */
RFI_INLINE uint32_t rfi_bucket_bytes(uint32_t threads) {
    return RFI_BUCKETS_PER_THREAD * sizeof(uint32_t) * threads;
}

#ifndef __CUDACC_RTC__
/* How many elements may survive gpu/guess.cuh's guess at the best k, when `groups` threads sample
 * one in `stride`, and chance leaves `deviations` more than expected. Infinite if the groups
 * saturate. */
double rfi_most_survivors(int64_t k, int64_t stride, int64_t groups, double deviations);
#endif
