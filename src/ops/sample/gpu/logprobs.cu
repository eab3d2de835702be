/* A warp adds up the totals of one row's parts, and writes the row's results. */
#include "cuda/device/kernel.cuh"
#include "ops/sample/gpu/limbs.cuh"
#include "ops/sample/logprobs.h"

#include "constants.h"

KERNEL(LOGPROBS_THREADS, 4)
logprobs_finish(PARAMETER logprobs_problem problem, PARAMETER logprobs_settings settings,
                PARAMETER rfi_context context) {
    int64_t row = block_number() * warp_count() + warp_index();
    wait_for_previous_kernel();
    let_next_kernel_start();
    if (row >= problem.best.segments.rows.count)
        return;
    rfi_fault fault = {};
    int32_t token = given_token(&problem, row, &fault);
    const row_totals *parts =
        (const row_totals *)(context.workspace + settings.totals_offset) + row * settings.parts;
    row_totals totals = {};
#pragma unroll 4
    for (int64_t part = lane_index(); part < settings.parts; part += WARP_SIZE)
        totals.weight += parts[part].weight, totals.better += parts[part].better;
    totals = {warp_sum_wide(totals.weight), warp_fold(RFI_OP_SUM, totals.better)};
    write_logprobs(SPEC_TYPE, &problem, row, token, totals, lane_index(), WARP_SIZE);
    if (fault.rule != RFI_FAULT_NONE && lane_index() == 0)
        report_fault(&context, fault);
}
