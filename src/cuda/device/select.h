/* Exact selection, sorted or not, among ranks in shared memory, by one block.
 *
 * A counting sort puts the ranks in about as many buckets as there are ranks, and each then finds its
 * place by looking only at its own bucket. So the usual cost is linear, with five barriers. */
#pragma once

#include "cuda/device/buckets.h"
#include "cuda/device/sort.h"

/* Above these sizes, comparing all pairs of a bucket costs more than the alternative. */
enum {
    CROWDED_LAST_BUCKET = 96, /* which can be divided again */
    CROWDED_BUCKET = 192,     /* any other, which calls for a merge sort */
};

typedef struct select_scratch {
    bucket_scratch scan;
    rank_range warp_ranges[WARP_SIZE];
} select_scratch;

typedef struct select_memory {
    rank_list ranks, spare; /* of one capacity */
    uint32_t *buckets;      /* RFI_BUCKETS_PER_THREAD for each thread, aligned to 16 */
    select_scratch *scratch;
} select_memory;

RFI_INLINE rank_range warp_range(bool wide, rank_range range) {
    rank_range folded = {warp_fold_rank(wide, FOLD_MIN, range.worst),
                         warp_fold_rank(wide, FOLD_MAX, range.best)};
    return folded;
}

/* Has one barrier. */
RFI_INLINE rank_range find_range(bool wide, rank_list ranks, uint32_t count,
                                 select_scratch *scratch) {
    rank first = load_rank(wide, ranks, 0);
    rank_range range = {first, first};
    for (uint32_t i = threadIdx.x; i < count; i += blockDim.x) {
        rank next = load_rank(wide, ranks, i);
        range.worst = worse_rank(wide, range.worst, next);
        range.best = better_rank(wide, range.best, next);
    }
    range = warp_range(wide, range);
    if (lane_index() == 0)
        scratch->warp_ranges[threadIdx.x / WARP_SIZE] = range;
    __syncthreads();
    return warp_range(wide, scratch->warp_ranges[lane_index() & (warp_count() - 1)]);
}

RFI_INLINE bool is_crowded_before(uint32_t count, uint32_t begin, uint32_t wanted) {
    return count > CROWDED_BUCKET && begin + count < wanted;
}

typedef struct distribution {
    bucketing buckets;
    cut last;
    bool crowded; /* a bucket before the last is */
} distribution;

/* Copies the buckets up to the cut into `spare`, in order. Each counter is left at its bucket's end,
 * which is also where the next one begins. */
RFI_INLINE distribution distribute(bool wide, const select_memory *memory, uint32_t count,
                                   uint32_t wanted) {
    uint4 *my_buckets = (uint4 *)memory->buckets + threadIdx.x;
    *my_buckets = make_uint4(0, 0, 0, 0);
    distribution result;
    result.buckets = divide_range(wide, find_range(wide, memory->ranks, count, memory->scratch));
    STAMP(6);
    for (uint32_t i = threadIdx.x; i < count; i += blockDim.x)
        atomicAdd(&memory->buckets[bucket_of(wide, result.buckets, load_rank(wide, memory->ranks, i))],
                  1);
    __syncthreads();

    STAMP(7);
    uint32_t total;
    uint4 counts = *my_buckets;
    uint4 begins = scan_buckets(counts, wanted, &memory->scratch->scan, &total);
    *my_buckets = begins;
    result.crowded = __syncthreads_or(is_crowded_before(counts.x, begins.x, wanted) ||
                                      is_crowded_before(counts.y, begins.y, wanted) ||
                                      is_crowded_before(counts.z, begins.z, wanted) ||
                                      is_crowded_before(counts.w, begins.w, wanted));
    STAMP(8);
    result.last = memory->scratch->scan.found;

    for (uint32_t i = threadIdx.x; i < count; i += blockDim.x) {
        rank mine = load_rank(wide, memory->ranks, i);
        uint32_t bucket = bucket_of(wide, result.buckets, mine);
        if (bucket <= result.last.bucket)
            store_rank(wide, memory->spare, atomicAdd(&memory->buckets[bucket], 1), mine);
    }
    __syncthreads();
    STAMP(9);
    return result;
}

/* Copies the distributed ranks back. Those in [order_begin, order_end) go to their exact places. */
RFI_INLINE void settle(bool wide, const select_memory *memory, const distribution *spread,
                       uint32_t order_begin, uint32_t order_end) {
    for (uint32_t i = threadIdx.x; i < spread->last.end; i += blockDim.x) {
        rank mine = load_rank(wide, memory->spare, i);
        uint32_t place = i;
        if (i >= order_begin && i < order_end) {
            uint32_t bucket = bucket_of(wide, spread->buckets, mine);
            uint32_t begin = bucket > 0 ? memory->buckets[bucket - 1] : 0;
            place = begin + count_better(wide, memory->spare, begin, memory->buckets[bucket], mine);
        }
        store_rank(wide, memory->ranks, place, mine);
    }
    __syncthreads();
}

/* Moves the best `wanted` of `count` ranks to the front of memory.ranks; the rest is overwritten.
 * Needs a barrier before, and ends with one if it wrote. */
RFI_INLINE void select_best(bool wide, select_memory memory, uint32_t count, uint32_t wanted,
                            bool sorted) {
    while (wanted > 0 && (sorted ? count > 1 : wanted < count)) {
        distribution spread = distribute(wide, &memory, count, wanted);
        cut last = spread.last;
        bool last_is_crowded = last.end - last.begin > CROWDED_LAST_BUCKET;
        uint32_t ordered = last_is_crowded ? last.begin : last.end;
        bool merges = sorted && spread.crowded;
        settle(wide, &memory, &spread, sorted && !merges ? 0 : last.begin, ordered);
        if (merges) {
            copy_ranks(wide, memory.ranks, sort_ranks(wide, memory.ranks, memory.spare, last.begin),
                       last.begin);
            __syncthreads();
        }
    STAMP(10);
        if (!last_is_crowded)
            return;
        memory.ranks = list_from(memory.ranks, last.begin);
        count = last.end - last.begin;
        wanted -= last.begin;
    }
}
