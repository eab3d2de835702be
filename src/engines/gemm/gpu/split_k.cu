/* A warp adds up one fragment's sums over the splits of the depth, in order, and finishes it. */
#include "engines/gemm/gpu/epilogue.cuh"

#include "constants.h"

KERNEL(1024, 1)
gemm_join(PARAMETER gemm_problem problem, PARAMETER gemm_settings settings,
          PARAMETER rfi_context context) {
    const gemm_spec spec = GEMM_SPEC;
    const gemm_group *group = &problem.whole;
    int64_t number = block_number() * warp_count() + warp_index();
    int64_t column = GEMM_FRAGMENT_COLUMNS *
                     divmod(&number, rfi_divide_up(group->columns, GEMM_FRAGMENT_COLUMNS));
    int64_t row = GEMM_FRAGMENT_ROWS * number;
    wait_for_previous_kernel();
    let_next_kernel_start();
    if (row >= group->rows)
        return;
    outlet to = open_outlet(spec, &problem, group, column);
    float sums[4] = {};
#pragma unroll 4
    for (int32_t split = 0; split < settings.splits; split++) {
        float4 part = *split_sums(group, &settings, row, column, split, &context);
        sums[0] += part.x, sums[1] += part.y, sums[2] += part.z, sums[3] += part.w;
    }
    finish_fragment(spec, &problem, group, &to, row, fragment_of(sums));
}
