/* Sends a fragment to the epilogue that the problem names. */
#pragma once

#include "engines/gemm/gpu/epilogues/argmax.cuh"
#include "engines/gemm/gpu/epilogues/store.cuh"

/* A whole warp calls this. The fragment may lie partly or wholly outside the group. */
RFI_INLINE void run_epilogue(gemm_spec spec, const gemm_problem *problem, const gemm_group *group,
                             const epilogue *to, int64_t row, fragment accumulators) {
    if (spec.epilogue == GEMM_EPILOGUE_ARGMAX)
        argmax_of_fragment(spec, group, to, row, &accumulators, problem->winners);
    else
        store_fragment(spec, group, to, row, &accumulators);
}
