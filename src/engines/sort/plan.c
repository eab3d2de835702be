#include "engines/select/select.h"
#include "engines/sort/sort.h"

static rfi_operand one_row(rfi_line line) {
    return (rfi_operand){.data = line.first, .step = line.step, .size = line.size};
}

rf_status rfi_plan_sort(const void *untyped, const rfi_gpu_facts *gpu, const char *strategy,
                        rfi_gpu_plan *plan) {
    const sort_problem *problem = untyped;
    topk_problem all = {.k = problem->count,
                        .most_wanted = (uint32_t)problem->count,
                        .flip = rfi_key_flip(problem->type, true),
                        .type = rfi_key_type(problem->type),
                        .order = TOPK_BY_VALUE,
                        .segments = {.rows = rfi_rows_of(0, NULL), .row_length = problem->count},
                        .x = one_row(problem->keys),
                        .values = one_row(problem->sorted),
                        .indices = one_row(problem->order)};
    return rfi_add_subplan(plan, rfi_plan_topk, &all, sizeof all, gpu, strategy);
}
