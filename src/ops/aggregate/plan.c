/* The launches of an aggregation's gradients: the sum over the transpose, then the edges. */
#include "ops/aggregate/aggregate.h"

static const rfi_kernel edges_kernel = {
    .name = "aggregate_edges",
    .source = RFI_EMBEDDED("ops/aggregate/gpu/edges.cu"),
    .constants = {"SPEC_WORK", "SPEC_GRAD_OUT", "SPEC_WINNERS", "SPEC_X", "SPEC_WEIGHTS",
                  "SPEC_GRAD_X", "SPEC_GRAD_WEIGHTS", "SPEC_VECTOR", "SPEC_ONE_PLANE"},
    .faults = &graph_faults,
};

/* A lane has about this many columns of an edge. With half as many, passing the edges from lane to
 * lane takes a sixth of the time. */
enum { COLUMNS_PER_LANE = 8 };

static int32_t choose_vector(const edges_problem *problem) {
    const fold_matrix *matrices[] = {&problem->grad_out, &problem->winners, &problem->x,
                                     &problem->grad_x};
    int32_t vector = 16 / rfi_size_of(problem->work);
    while (problem->width % vector != 0)
        vector /= 2;
    for (int32_t i = 0; i < RFI_COUNT(matrices); i++)
        vector = rfi_fit_matrix(vector, &problem->planes, matrices[i]);
    return vector;
}

static rf_status plan_edges(const void *untyped, const rfi_gpu_facts *gpu, const char *strategy,
                            rfi_gpu_plan *plan) {
    (void)gpu, (void)strategy;
    const edges_problem *problem = untyped;
    int64_t lanes = rfi_power_of_two_above(rfi_divide_up(problem->width, COLUMNS_PER_LANE));
    int64_t group = lanes * rfi_power_of_two_above(rfi_min(problem->heads, 32));
    edges_settings settings = {(uint32_t)rfi_log2(rfi_min(lanes, 32)),
                               (uint32_t)rfi_log2(rfi_min(group, 32))};
    rfi_variant variant = {&edges_kernel,
                           {problem->work, problem->grad_out_type, problem->winners.planes.size,
                            problem->x_type, problem->grad_x_type < 0 ? -1 : problem->weight_type,
                            problem->grad_x_type, problem->grad_weight_type, choose_vector(problem),
                            problem->planes_in_head == 1}};
    int64_t threads = rfi_max(problem->graph.edges, problem->graph.destinations);
    rfi_add_step(plan, variant, rfi_divide_up(threads, EDGES_THREADS), EDGES_THREADS, &settings,
                 sizeof settings);
    return RF_OK;
}

rf_status rfi_plan_backward(const void *untyped, const rfi_gpu_facts *gpu, const char *strategy,
                            rfi_gpu_plan *plan) {
    const backward_problem *problem = untyped;
    const edges_problem *edges = &problem->by_edge;
    RFI_TRY(rfi_add_subplan(plan, rfi_plan_columns, &problem->by_source, sizeof problem->by_source,
                            gpu, strategy));
    if (!has_edge_work(edges) || edges->graph.edges == 0)
        return RF_OK;
    plan->strategy = plan->step_count ? plan->strategy : "edges";
    return rfi_add_subplan(plan, plan_edges, edges, sizeof *edges, gpu, NULL);
}
