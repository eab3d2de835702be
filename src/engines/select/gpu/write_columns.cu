/* This kernel writes spilled results to outputs whose rows are neighbouring columns in memory.
 * Neighbouring threads take neighbouring rows, so the writes are coalesced, as those of a team with
 * one row cannot be. */
#include "engines/select/gpu/results.cuh"

#include "constants.h"

KERNEL(TOPK_COLUMNS_THREADS, 4)
topk_write_columns(PARAMETER topk_problem problem, PARAMETER topk_columns_settings settings,
                   PARAMETER rfi_context context) {
    enum { IN_FLIGHT = 8 };
    const bool wide = is_wide(SPEC_TYPE);
    const int32_t size = rfi_size_of(SPEC_TYPE);
    uint32_t member = threadIdx.x / settings.rows, members = settings.members;
    int64_t stretch = block_number();
    int64_t row =
        divmod(&stretch, settings.row_groups) * settings.rows + threadIdx.x % settings.rows;
    int64_t slot = stretch * members * TOPK_COLUMNS_SLOTS + member;
    int64_t end = rfi_min(slot + members * TOPK_COLUMNS_SLOTS, problem.k);
    wait_for_previous_kernel();
    let_next_kernel_start();
    if (row >= problem.segments.rows.count || member >= members)
        return;

    topk_segment segment = open_segment(size, false, &problem, &context, row, false);
    topk_output output = topk_open_output(size, false, &problem, &segment);
    tie_rule ties = tie_rule_for(segment.length, problem.later_wins);
    rank_list list = stored_ranks(&problem, &settings.from, &context, row);
    uint32_t count = rfi_min(*stored_count(&settings.from, &context, row), end);
    RFI_ROLLED
    while (slot < count) {
        rank ranks[IN_FLIGHT];
#pragma unroll
        for (uint32_t i = 0; i < IN_FLIGHT; i++)
            ranks[i] = load_rank(wide, list, min((uint32_t)slot + i * members, count - 1));
#pragma unroll
        for (uint32_t i = 0; i < IN_FLIGHT && slot < count; i++, slot += members)
            write_result(SPEC_TYPE, &problem, &output, slot,
                         result_in_order(wide, problem.order, ties, ranks[i]));
    }
    topk_write_padding(size, &problem, &output, slot, end, members);
}
