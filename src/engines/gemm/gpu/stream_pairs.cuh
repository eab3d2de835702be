/* How a warp of `stream` finds its group among a few pairs that nothing has sorted. The grid has
 * warps for every pair. Of the pairs that chose one expert, the first takes as many as a warp has
 * rows for, the next that is left does the same, and the others' warps have nothing to do. So an
 * expert's weight is usually read once. */
#pragma once

#include "engines/gemm/gpu/fragment.cuh"

RFI_INLINE int64_t expert_of(const gemm_choices *choices, uint32_t pair) {
    uint32_t token = rfi_divide_by(pair, choices->per_token);
    return gemm_choice(choices, token, pair - token * choices->k);
}

/* A whole warp calls this. The group has no rows if the warp has nothing to do. */
RFI_INLINE gemm_group find_pairs(gemm_spec spec, const gemm_problem *problem, int32_t most,
                                 uint32_t own) {
    enum { IN_FLIGHT = 4 };
    __shared__ int32_t pairs[GEMM_FRAGMENT_ROWS];
    const gemm_choices *choices = &problem->choices;
    uint32_t all = problem->whole.rows, earlier = 0, found = most > 1 ? 0 : 1;
    int64_t expert = expert_of(choices, own);
    if (most == 1 && lane_index() == 0)
        pairs[0] = own;
    RFI_ROLLED
    for (uint32_t first = 0; most > 1 && first < all; first += IN_FLIGHT * WARP_SIZE) {
        int64_t theirs[IN_FLIGHT];
#pragma unroll
        for (uint32_t i = 0; i < IN_FLIGHT; i++)
            theirs[i] = expert_of(choices, min(first + i * WARP_SIZE + lane_index(), all - 1));
#pragma unroll
        for (uint32_t i = 0, pair = first + lane_index(); i < IN_FLIGHT; i++, pair += WARP_SIZE) {
            bool is_alike = pair < all && theirs[i] == expert;
            uint32_t later = __ballot_sync(ALL_LANES, is_alike && pair >= own);
            uint32_t slot = found + __popc(later & lanes_before());
            if (is_alike && pair >= own && slot < most)
                pairs[slot] = pair;
            found += __popc(later);
            earlier += __popc(__ballot_sync(ALL_LANES, is_alike && pair < own));
        }
    }
    __syncwarp();
    gemm_group group = problem->whole;
    bool leads = (uint64_t)expert < problem->groups && earlier % most == 0;
    group.rows = leads ? min(found, most) : 0;
    gemm_take_matrix(problem, expert, &group);
    group.a_rows = group.out_rows = pairs;
    group.pairs_per_row = spec.form == GEMM_TO_EXPERTS ? choices->per_token : rfi_reciprocal_of(1);
    return group;
}
