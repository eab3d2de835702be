/* The launches of an aggregation's gradients: the sum over the transpose, then the edges. */
#include "ops/aggregate/aggregate.h"

static const rfi_kernel edges_kernel = {
    .name = "aggregate_edges",
    .source = RFI_EMBEDDED("ops/aggregate/gpu/edges.cu"),
    .constants = {"SPEC_WORK", "SPEC_GRAD_OUT", "SPEC_WINNERS", "SPEC_X", "SPEC_WEIGHTS",
                  "SPEC_GRAD_X", "SPEC_GRAD_WEIGHTS"},
    .faults = &graph_faults,
};

enum { COLUMNS_PER_LANE = 4 };

rf_status rfi_plan_backward(const void *untyped, const rfi_gpu_facts *gpu, const char *strategy,
                            rfi_gpu_plan *plan) {
    const backward_problem *problem = untyped;
    const edges_problem *edges = &problem->by_edge;
    RFI_TRY(rfi_add_subplan(plan, rfi_plan_columns, &problem->by_source, sizeof problem->by_source,
                            gpu, strategy));
    if (!has_edge_work(edges) || edges->graph.edges == 0)
        return RF_OK;
    plan->strategy = plan->step_count ? plan->strategy : "edges";
    int64_t lanes = rfi_power_of_two_above(rfi_divide_up(edges->width, COLUMNS_PER_LANE));
    edges_settings settings = {(uint32_t)rfi_log2(rfi_min(lanes, 32))};
    rfi_variant variant = {&edges_kernel,
                           {edges->work, edges->grad_out_type, edges->winners.planes.size,
                            edges->x_type, edges->grad_x_type < 0 ? -1 : edges->weight_type,
                            edges->grad_x_type, edges->grad_weight_type}};
    int64_t threads = rfi_max(edges->graph.edges, edges->graph.destinations);
    rfi_add_step(plan, variant, rfi_divide_up(threads, EDGES_THREADS), EDGES_THREADS, &settings,
                 sizeof settings);
    return RF_OK;
}
