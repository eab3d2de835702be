/* Histograms over a range of rank keys, with four buckets for each thread of the block. Bucket 0
 * holds the best. The buckets divide the range that is left, not a fixed digit, so a few passes
 * separate any data, however narrow its spread. */
#pragma once

#include "engines/select/geometry.h"
#include "engines/select/gpu/rank.cuh"

typedef struct rank_range {
    rank worst, best; /* The range includes both. */
} rank_range;

typedef struct bucketing {
    rank best;
    uint32_t shift;
} bucketing;

RFI_INLINE bucketing divide_range(bool wide, rank_range range) {
    rank spread = trimmed(wide, range.best - range.worst);
    uint64_t high = (uint64_t)(spread >> 64);
    int32_t bits = high ? 128 - __clzll(high) : 64 - __clzll((uint64_t)spread);
    int32_t bucket_bits = 31 - __clz(RFI_BUCKETS_PER_THREAD * blockDim.x);
    bucketing buckets = {range.best, (uint32_t)max(bits - bucket_bits, 0)};
    return buckets;
}

RFI_INLINE uint32_t bucket_of(bool wide, bucketing buckets, rank value) {
    rank distance = buckets.best - value;
    return (uint32_t)(wide ? distance >> buckets.shift : (uint64_t)distance >> buckets.shift);
}

/* Returns the part of `range` that a bucket covers. */
RFI_INLINE rank_range bucket_range(bool wide, rank_range range, bucketing buckets,
                                   uint32_t bucket) {
    rank best = trimmed(wide, range.best - ((rank)bucket << buckets.shift));
    rank spread = trimmed(wide, ((rank)1 << buckets.shift) - 1);
    rank_range part = {trimmed(wide, best - worse_rank(wide, spread, best - range.worst)), best};
    return part;
}

/* A cut is the bucket that holds the last rank key wanted. That bucket has places [begin, end)
 * in the sorted order. */
typedef struct cut {
    uint32_t bucket, begin, end;
} cut;

typedef struct bucket_scratch {
    uint32_t warp_totals[WARP_SIZE];
    cut found;
} bucket_scratch;

/* Takes this thread's four counts and returns where those buckets begin. If there are `wanted`
 * rank keys in all, it also sets scratch->found, to be read after the caller's next barrier. */
RFI_INLINE uint4 scan_buckets(uint4 counts, uint32_t wanted, bucket_scratch *scratch,
                              uint32_t *total) {
    scanned sums = block_scan(counts.x + counts.y + counts.z + counts.w, scratch->warp_totals);
    uint32_t edges[RFI_BUCKETS_PER_THREAD + 1] = {sums.before};
    edges[1] = edges[0] + counts.x;
    edges[2] = edges[1] + counts.y;
    edges[3] = edges[2] + counts.z;
    edges[4] = edges[3] + counts.w;
    if (edges[0] < wanted && wanted <= edges[RFI_BUCKETS_PER_THREAD]) {
#pragma unroll
        for (uint32_t i = 0; i < RFI_BUCKETS_PER_THREAD; i++) {
            cut here = {RFI_BUCKETS_PER_THREAD * threadIdx.x + i, edges[i], edges[i + 1]};
            if (here.begin < wanted && wanted <= here.end)
                scratch->found = here;
        }
    }
    *total = sums.total;
    return make_uint4(edges[0], edges[1], edges[2], edges[3]);
}
