/* A merge-path sort of rank keys, best first, by one block in shared memory. Its time does not
 * depend on the data, which makes it the fallback for best.cuh's buckets. */
#pragma once

#include "engines/select/geometry.h"
#include "engines/select/gpu/rank.cuh"

/* Returns whether the best `count` of two sorted lists include more than `from_left` of the left
 * one. */
RFI_INLINE bool takes_more_from_left(bool wide, rank_list left, rank_list right, uint32_t count,
                                     uint32_t from_left) {
    return outranks(wide, load_rank(wide, left, from_left),
                    load_rank(wide, right, count - 1 - from_left));
}

/* Finds where the merge path of two sorted lists crosses diagonal `count`. That is, it returns
 * how many of their best `count` come from the left one. */
RFI_INLINE uint32_t merge_path(bool wide, rank_list left, uint32_t left_count, rank_list right,
                               uint32_t right_count, uint32_t count) {
    uint32_t low = count > right_count ? count - right_count : 0, high = min(count, left_count);
    while (low < high) {
        uint32_t middle = (low + high) / 2;
        if (takes_more_from_left(wide, left, right, count, middle))
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* A whole warp does merge_path's search here, 32 probes at a time, for lists in global memory. */
RFI_INLINE uint32_t warp_merge_path(bool wide, rank_list left, uint32_t left_count, rank_list right,
                                    uint32_t right_count, uint32_t count) {
    uint32_t low = count > right_count ? count - right_count : 0, high = min(count, left_count);
    while (low < high) {
        uint32_t step = (high - low + WARP_SIZE - 1) / WARP_SIZE, probe = low + lane_index() * step;
        uint32_t passed = __popc(__ballot_sync(
            ALL_LANES, probe < high && takes_more_from_left(wide, left, right, count, probe)));
        high = min(high, low + passed * step);
        low = passed > 0 ? low + (passed - 1) * step + 1 : low;
    }
    return low;
}

/* These are the next rank keys of two sorted runs in one list, [0, middle) and [middle, end). */
typedef struct merge_heads {
    uint32_t left, right;
    rank left_head, right_head;
} merge_heads;

RFI_INLINE merge_heads open_heads(bool wide, rank_list list, uint32_t left, uint32_t middle,
                                  uint32_t right, uint32_t end) {
    return {left, right, left < middle ? load_rank(wide, list, left) : NO_RANK,
            right < end ? load_rank(wide, list, right) : NO_RANK};
}

RFI_INLINE rank take_better_head(bool wide, rank_list list, uint32_t middle, uint32_t end,
                                 merge_heads *heads) {
    bool left_wins = outranks(wide, heads->left_head, heads->right_head);
    rank better = left_wins ? heads->left_head : heads->right_head;
    heads->left += left_wins, heads->right += !left_wins;
    uint32_t next = left_wins ? heads->left : heads->right;
    rank head = next < (left_wins ? middle : end) ? load_rank(wide, list, next) : NO_RANK;
    heads->left_head = left_wins ? head : heads->left_head;
    heads->right_head = left_wins ? heads->right_head : head;
    return better;
}

/* Writes outputs `first` to `first + RFI_MERGE_RUN` of the merge of those two runs. */
RFI_INLINE void merge_run(bool wide, rank_list to, rank_list from, uint32_t middle, uint32_t end,
                          uint32_t first) {
    uint32_t left = merge_path(wide, from, middle, list_from(from, middle), end - middle, first);
    merge_heads heads = open_heads(wide, from, left, middle, middle + first - left, end);
    RFI_ROLLED
    for (uint32_t out = first; out < min(first + RFI_MERGE_RUN, end); out++)
        store_rank(wide, to, out, take_better_head(wide, from, middle, end, &heads));
}

/* Returns whichever of the two lists holds the result. The caller must pass a barrier first, and
 * this ends with one. */
RFI_INLINE rank_list sort_ranks(bool wide, rank_list ranks, rank_list spare, uint32_t count) {
    RFI_ROLLED
    for (uint32_t i = threadIdx.x; i < count; i += blockDim.x) {
        rank mine = load_rank(wide, ranks, i);
        uint32_t begin = i / RFI_MERGE_RUN * RFI_MERGE_RUN, end = min(begin + RFI_MERGE_RUN, count);
        store_rank(wide, spare, begin + count_better(wide, ranks, begin, end, mine), mine);
    }
    __syncthreads();

    rank_list from = spare, to = ranks;
    for (uint32_t runs = 1; runs * RFI_MERGE_RUN < count; runs *= 2) {
        RFI_ROLLED
        for (uint32_t run = threadIdx.x; run * RFI_MERGE_RUN < count; run += blockDim.x) {
            uint32_t begin = (run & ~(2 * runs - 1)) * RFI_MERGE_RUN;
            uint32_t end = min(2 * runs * RFI_MERGE_RUN, count - begin);
            merge_run(wide, list_from(to, begin), list_from(from, begin),
                      min(runs * RFI_MERGE_RUN, end), end, run * RFI_MERGE_RUN - begin);
        }
        __syncthreads();
        rank_list merged = to;
        to = from;
        from = merged;
    }
    return from;
}
