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

/* There is one strategy, so a forced one, meant for the calls around this, is ignored. */
rf_status rfi_plan_transpose(const void *untyped, const rfi_gpu_facts *gpu, const char *strategy,
                             rfi_gpu_plan *plan) {
    (void)strategy;
    const transpose_problem *problem = untyped;
    const fold_graph *graph = &problem->graph;
    sort_problem by_source = {.type = graph->col_idx.size == 4 ? RFI_INT32 : RFI_INT64,
                              .count = graph->edges,
                              .keys = graph->col_idx,
                              .sorted = problem->destinations, /* This saves a workspace. */
                              .order = problem->edges};
    RFI_TRY(rfi_add_subplan(plan, rfi_plan_sort, &by_source, sizeof by_source, gpu, NULL));
    plan->strategy = "sort";
    add_list(plan, TRANSPOSE_SOURCES, graph->sources + 1);
    add_list(plan, TRANSPOSE_DESTINATIONS, rfi_max(rfi_max(graph->edges, graph->destinations), 1));
    return RF_OK;
}
