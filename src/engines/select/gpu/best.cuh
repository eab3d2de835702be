/* Exact selection, sorted or not, among rank keys in shared memory, by one block.
 *
 * A counting sort puts the rank keys in about as many buckets as there are rank keys, and each then
 * finds its place by looking only at its own bucket. So the usual cost is linear, with six
 * barriers. */
#pragma once

#include "engines/select/gpu/buckets.cuh"
#include "engines/select/gpu/merge_sort.cuh"

/* Above these sizes, comparing all pairs of a bucket costs more than the alternative. */
enum {
    CROWDED_LAST_BUCKET = 96, /* The last bucket can be divided again. */
    CROWDED_BUCKET = 192,     /* Any other bucket calls for a merge sort. */
};

typedef struct select_scratch {
    bucket_scratch scan;
    rank_range warp_ranges[WARP_SIZE];
} select_scratch;

typedef struct select_memory {
    rank_list ranks, spare; /* The two lists have the same capacity. */
    /* Each thread has RFI_BUCKETS_PER_THREAD of these, aligned to 16 bytes. */
    uint32_t *buckets;
    select_scratch *scratch;
} select_memory;

/* A thread takes its rank keys in batches, so that their trips to shared memory overlap. */
enum { SELECT_BATCH = 4 };

/* Loads entries `first`, `first + blockDim.x` and so on, with NO_RANK for those past the count. */
RFI_INLINE void load_batch(bool wide, rank_list list, uint32_t first, uint32_t count, rank *batch) {
#pragma unroll
    for (uint32_t i = 0; i < SELECT_BATCH; i++, first += blockDim.x)
        batch[i] = first < count ? load_rank(wide, list, first) : NO_RANK;
}

RFI_INLINE rank_range warp_range(bool wide, rank_range range) {
    rank_range folded = {warp_fold_rank(wide, RFI_OP_MIN, range.worst),
                         warp_fold_rank(wide, RFI_OP_MAX, range.best)};
    return folded;
}

/* The whole block calls this, which has one barrier. */
RFI_INLINE rank_range find_range(bool wide, rank_list ranks, uint32_t count,
                                 select_scratch *scratch) {
    rank first = load_rank(wide, ranks, 0);
    rank_range range = {first, first};
#pragma unroll 2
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

RFI_INLINE void count_buckets(bool wide, const select_memory *memory, bucketing buckets,
                              uint32_t count) {
    RFI_ROLLED
    for (uint32_t first = threadIdx.x; first < count; first += SELECT_BATCH * blockDim.x) {
        rank batch[SELECT_BATCH];
        load_batch(wide, memory->ranks, first, count, batch);
#pragma unroll
        for (uint32_t i = 0; i < SELECT_BATCH; i++)
            if (first + i * blockDim.x < count)
                atomicAdd(&memory->buckets[bucket_of(wide, buckets, batch[i])], 1);
    }
}

/* Copies the rank keys of the buckets up to `last` to the places that their counters hand out. */
RFI_INLINE void scatter(bool wide, const select_memory *memory, bucketing buckets, uint32_t count,
                        uint32_t last) {
    RFI_ROLLED
    for (uint32_t first = threadIdx.x; first < count; first += SELECT_BATCH * blockDim.x) {
        rank batch[SELECT_BATCH];
        uint32_t places[SELECT_BATCH];
        load_batch(wide, memory->ranks, first, count, batch);
#pragma unroll
        for (uint32_t i = 0; i < SELECT_BATCH; i++) {
            uint32_t bucket = bucket_of(wide, buckets, batch[i]);
            bool is_kept = first + i * blockDim.x < count && bucket <= last;
            places[i] = is_kept ? atomicAdd(&memory->buckets[bucket], 1) : UINT32_MAX;
        }
#pragma unroll
        for (uint32_t i = 0; i < SELECT_BATCH; i++)
            if (places[i] != UINT32_MAX)
                store_rank(wide, memory->spare, places[i], batch[i]);
    }
}

RFI_INLINE bool is_crowded_before(uint32_t count, uint32_t begin, uint32_t wanted) {
    return count > CROWDED_BUCKET && begin + count < wanted;
}

typedef struct distribution {
    bucketing buckets;
    cut last;
    bool crowded; /* A bucket before the last is crowded. */
} distribution;

/* Copies the buckets up to the cut into `spare`, in order. Each counter is left at its bucket's
 * end, which is also where the next one begins. */
RFI_INLINE distribution distribute(bool wide, const select_memory *memory, uint32_t count,
                                   uint32_t wanted) {
    uint4 *my_buckets = (uint4 *)memory->buckets + threadIdx.x;
    *my_buckets = make_uint4(0, 0, 0, 0);
    distribution result;
    result.buckets = divide_range(wide, find_range(wide, memory->ranks, count, memory->scratch));
    count_buckets(wide, memory, result.buckets, count);
    __syncthreads();

    uint32_t total;
    uint4 counts = *my_buckets;
    uint4 begins = scan_buckets(counts, wanted, &memory->scratch->scan, &total);
    *my_buckets = begins;
    result.crowded = __syncthreads_or(is_crowded_before(counts.x, begins.x, wanted) ||
                                      is_crowded_before(counts.y, begins.y, wanted) ||
                                      is_crowded_before(counts.z, begins.z, wanted) ||
                                      is_crowded_before(counts.w, begins.w, wanted));
    result.last = memory->scratch->scan.found;

    scatter(wide, memory, result.buckets, count, result.last.bucket);
    __syncthreads();
    return result;
}

/* Copies the distributed rank keys back. Those in [order_begin, order_end) go to their exact
 * places. */
RFI_INLINE void settle(bool wide, const select_memory *memory, const distribution *spread,
                       uint32_t order_begin, uint32_t order_end) {
    RFI_ROLLED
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

/* Moves the best `wanted` of `count` rank keys to the front of memory.ranks; the rest is
 * overwritten. The caller must pass a barrier first. This ends with one if it wrote. */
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
        if (!last_is_crowded)
            return;
        memory.ranks = list_from(memory.ranks, last.begin);
        count = last.end - last.begin;
        wanted -= last.begin;
    }
}
