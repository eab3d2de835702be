/* The sizes on which the selection's planners and kernels must agree. */
#pragma once

#include "core/types.h"

enum { RFI_TEAM_BLOCK, RFI_TEAM_CLUSTER, RFI_TEAM_GRID }; /* gpu/team.cuh describes these. */

enum {
    RFI_MAX_STAGES = 4,         /* A warp's ring has at most this many slots. */
    RFI_BUCKETS_PER_THREAD = 4, /* A thread's counters thus make one vector. */
    /* A thread makes this many outputs of a merge. An odd number spreads the threads over the
     * banks of shared memory. */
    RFI_MERGE_RUN = 7,

    /* A guessed threshold is lowered by some standard deviations, and by a few samples more. The
     * sieve takes more deviations, since one row that it misses is read again by a single team. */
    RFI_GUESS_DEVIATIONS = 4,
    RFI_SIEVE_DEVIATIONS = 5,
    RFI_GUESS_EXTRA = 3,
    RFI_GUESS_SLACK = 16, /* The search for the guess stops within one part in this many. */
};

/* A warp filters one tile at a time. A tile has at most 32 elements for each lane, so that a
 * lane's hits fit a word. */
RFI_INLINE uint32_t rfi_tile_bytes(rfi_type type) {
    return rfi_size_of(type) == 1 ? 1024 : 2048;
}

/* Returns the size of one entry in a list of rank keys (see gpu/rank.cuh). */
RFI_INLINE uint32_t rfi_rank_bytes(rfi_type type) {
    return rfi_size_of(type) == 8 ? 12 : 8;
}

/* Returns the size of a block's histogram (see gpu/buckets.cuh). */
RFI_INLINE uint32_t rfi_bucket_bytes(uint32_t threads) {
    return RFI_BUCKETS_PER_THREAD * sizeof(uint32_t) * threads;
}

#ifndef __CUDACC_RTC__
/* A denser sample than one element in this many would saturate the groups. */
RFI_INLINE int64_t rfi_densest_stride(int64_t k, int64_t groups) {
    return rfi_max(2, 2 * k / groups);
}

/* Returns how many elements may survive gpu/guess.cuh's guess at the best k, when `groups` threads
 * sample one element in `stride`. The guess is `lowered` by so many standard deviations, and chance
 * leaves `deviations` more than expected. The result is infinite if the groups saturate. */
double rfi_most_survivors(int64_t k, int64_t stride, int64_t groups, int32_t lowered,
                          double deviations);
#endif
