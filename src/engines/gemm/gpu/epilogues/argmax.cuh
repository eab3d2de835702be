/* The argmax epilogue leaves each row's winner within a fragment for the fold's join to find. */
#pragma once

#include "engines/fold/rows/runs.cuh"
#include "engines/gemm/gpu/fragment.cuh"

/* Columns past the end come last, so as -inf they lose even a tie. */
RFI_INLINE void argmax_of_fragment(gemm_spec spec, const gemm_group *group, const epilogue *to,
                                   int64_t row, const fragment *from, partial *winners) {
    const fold_spec ranking = gemm_ranking_spec(spec);
    int64_t across = rfi_divide_up(group->columns, GEMM_FRAGMENT_COLUMNS);
#pragma unroll
    for (int32_t i = 0; i < 2; i++) {
        uint64_t none = rfi_identity(RFI_OP_MAX, spec.work);
        partial best = extend_partial(
            ranking, partial_of(to->exists[0] ? from->accumulators[i] : none, row_in_block()),
            partial_of(to->exists[1] ? from->accumulators[i + 2] : none, row_in_block() + 8));
#pragma unroll
        for (uint32_t distance = 4; distance < WARP_SIZE; distance *= 2)
            best = join_with_lane(ranking, best, distance);
        int64_t mine = row + 2 * pair_in_row() + i;
        if (row_in_block() == 0 && mine < group->rows && to->exists[0])
            store_partial(ranking,
                          winners + (group->first_row + mine) * across +
                              (uint64_t)to->column / GEMM_FRAGMENT_COLUMNS,
                          best);
    }
}
