/* The launches of a transposition: a sort of the edges by source, then the two lists that follow
 * from it. */
#include "engines/sort/sort.h"
#include "ops/aggregate/transpose.h"

static const rfi_kernel lists_kernel = {
    .name = "transpose_lists",
    .source = RFI_EMBEDDED("ops/aggregate/gpu/transpose.cu"),
    .faults = &graph_faults,
};

static void add_list(rfi_gpu_plan *plan, int32_t list, int64_t threads) {
    rfi_add_step(plan, (rfi_variant){.kernel = &lists_kernel},
                 rfi_divide_up(threads, TRANSPOSE_THREADS), TRANSPOSE_THREADS, &list, sizeof list);
}

static rfi_operand one_row(rfi_line line) {
    return (rfi_operand){.data = line.first, .step = line.step, .size = line.size};
}

/* There is one strategy, so a forced one, meant for the calls around this, is ignored. */
rf_status rfi_plan_transpose(const void *untyped, const rfi_gpu_facts *gpu, const char *strategy,
                             rfi_gpu_plan *plan) {
    (void)strategy;
    const transpose_problem *problem = untyped;
    const fold_graph *graph = &problem->graph;
    rfi_type type = graph->col_idx.size == 4 ? RFI_INT32 : RFI_INT64;
    sort_problem by_source = {
        .k = graph->edges,
        .flip = rfi_key_flip(type, true),
        .type = rfi_key_type(type),
        .segments = {.rows = rfi_rows_of(0, NULL), .row_length = graph->edges},
        .x = one_row(graph->col_idx),
        .values = one_row(problem->destinations), /* This saves a workspace. */
        .indices = one_row(problem->edges)};
    RFI_TRY(rfi_add_subplan(plan, rfi_plan_sort, &by_source, sizeof by_source, gpu, NULL));
    plan->strategy = "sort";
    add_list(plan, TRANSPOSE_SOURCES, graph->sources + 1);
    add_list(plan, TRANSPOSE_DESTINATIONS, rfi_max(rfi_max(graph->edges, graph->destinations), 1));
    return RF_OK;
}
