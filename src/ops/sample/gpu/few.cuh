/* The leader's shortcuts for few tokens. A row's time ends with the leader alone, so these take a
 * third of the instructions of the general sort and running sums. The whole block calls them. */
#pragma once

#include "ops/sample/gpu/draw.cuh"

enum { FEW_BEST = FEW_TOKENS / 2 };

/* Sorts a list of at most FEW_TOKENS into another, or itself. For each token, a warp counts
 * the better ones. The function has barriers. */
RFI_INLINE void sort_few(bool wide, rank_list from, rank_list to, uint32_t count) {
    rank mine[FEW_TOKENS / WARP_SIZE];
    uint32_t lane = lane_index_here(), index = lane * warp_count() + threadIdx.x / WARP_SIZE;
#pragma unroll
    for (uint32_t i = 0; i < RFI_COUNT(mine); i++)
        mine[i] =
            i * WARP_SIZE + lane < count ? load_rank(wide, from, i * WARP_SIZE + lane) : NO_RANK;
    rank token = index < count ? load_rank(wide, from, index) : NO_RANK;
    __syncthreads();
    RFI_ROLLED
    for (uint32_t owner = 0; owner * warp_count() + threadIdx.x / WARP_SIZE < count; owner++) {
        rank theirs = shuffle_rank(wide, token, owner);
        uint32_t better = 0;
#pragma unroll
        for (uint32_t i = 0; i < RFI_COUNT(mine); i++)
            better = count_if_better(wide, better, mine[i], theirs);
        uint32_t place = warp_fold(RFI_OP_SUM, better);
        if (lane == owner)
            store_rank(wide, to, place, token);
    }
    __syncthreads();
}

RFI_INLINE uint32_t leading_word(bool wide, rank token) {
    return key_of(wide, token) >> (wide ? 32 : 0);
}

/* Copies the best k of a list, and a few more, to the spare list, and returns their number. The
 * tokens are dealt to FEW_TOKENS groups of lanes, and the bound is the k-th best of the groups'
 * maxima. The function has barriers. */
RFI_INLINE uint32_t thin_list(bool wide, select_memory memory, uint32_t count, uint32_t k) {
    uint32_t *maxima = memory.buckets, *bound = maxima + FEW_TOKENS, *kept = bound + 1;
    uint32_t lanes = blockDim.x / FEW_TOKENS, member = threadIdx.x & lanes - 1;
    uint32_t group = threadIdx.x >> __ffs(lanes) - 1, first = member * FEW_TOKENS + group, mine = 0,
             reaching = 0;
    RFI_ROLLED
    for (uint32_t i = first; i < count; i += blockDim.x)
        mine = max(mine, leading_word(wide, load_rank(wide, memory.ranks, i)));
    RFI_ROLLED
    for (uint32_t distance = 1; distance < lanes; distance *= 2)
        mine = max(mine, __shfl_xor_sync(ALL_LANES, mine, distance));
    if (member == 0)
        maxima[group] = mine;
    if (threadIdx.x == 0)
        *bound = *kept = 0;
    __syncthreads();

#pragma unroll 4
    for (uint32_t i = member; i < FEW_TOKENS / 4; i += lanes) {
        uint4 four = ((const uint4 *)maxima)[i];
        reaching += (four.x >= mine) + (four.y >= mine) + (four.z >= mine) + (four.w >= mine);
    }
    RFI_ROLLED
    for (uint32_t distance = 1; distance < lanes; distance *= 2)
        reaching += __shfl_xor_sync(ALL_LANES, reaching, distance);
    mine = warp_fold(RFI_OP_MAX, reaching >= k ? mine : 0);
    if (lane_index() == 0)
        atomicMax(bound, mine);
    __syncthreads();

    RFI_ROLLED
    for (uint32_t i = threadIdx.x; i < count; i += blockDim.x) {
        rank token = load_rank(wide, memory.ranks, i);
        if (leading_word(wide, token) >= *bound)
            store_rank(wide, memory.spare, atomicAdd(kept, 1), token);
    }
    __syncthreads();
    uint32_t survivors = *kept;
    if (survivors > FEW_TOKENS)
        __syncthreads(); /* The general sort will overwrite the count. */
    return survivors;
}

/* Moves the best k of the list to its front, in order. */
RFI_INLINE void sort_best(bool wide, select_memory memory, uint32_t count, uint32_t k) {
    bool thins = count > FEW_TOKENS && k <= FEW_BEST;
    uint32_t left = thins ? thin_list(wide, memory, count, k) : count;
    if (left <= FEW_TOKENS)
        sort_few(wide, thins ? memory.spare : memory.ranks, memory.ranks, left);
    else
        select_best(wide, memory, count, k, true);
}

/* Returns how many of the sorted list's first k tokens top_p keeps. Every warp works that out for
 * itself, with two tokens in a lane. */
RFI_INLINE uint32_t nucleus_of_few(rfi_type type, const sample_block *self, exp_scale scale,
                                   uint32_t k) {
    uint2 limbs[2];
#pragma unroll
    for (uint32_t i = 0, at = 2 * lane_index(); i < 2; i++, at++) {
        float weight = exponentiate_token(type, scale,
                                          load_rank(is_wide(type), own_list(self), min(at, k - 1)));
        limbs[i] = limbs_of_weight(at < k ? weight : 0);
    }
    uint2 both = make_uint2(limbs[0].x + limbs[1].x, limbs[0].y + limbs[1].y);
    uint64_t needed = nucleus_weight(self->state->rule.top_p, sum_of_pair(warp_sum_pair(both)));
    uint64_t before = sum_of_pair(make_uint2(warp_scan(both.x), warp_scan(both.y)));
    return warp_fold(RFI_OP_SUM, (before < needed) + (before + sum_of_pair(limbs[0]) < needed));
}
