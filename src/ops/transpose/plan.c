/* The launches of a transposition: top-k's sort, then the two lists that follow from it. */
#include "ops/topk/topk.h"
#include "ops/transpose/transpose.h"

static const rfi_kernel lists_kernel = {
    "transpose_lists", RFI_EMBEDDED("ops/transpose/lists.cu"), {0}};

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
    RFI_TRY(rfi_plan_topk(&problem->sort, gpu, NULL, plan));
    plan->strategy = "sort";
    add_list(plan, TRANSPOSE_SOURCES, graph->sources + 1);
    add_list(plan, TRANSPOSE_DESTINATIONS, rfi_max(rfi_max(graph->edges, graph->destinations), 1));
    return RF_OK;
}
