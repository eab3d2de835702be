/* The gradients that belong to one edge each. A warp takes 32 edges, so heavy rows cost no more
 * than light ones: each lane looks up one edge, and then groups of lanes take the edges in turn
 * and divide their columns among the lanes. */
#include "engines/fold/gpu/tiling.cuh"
#include "ops/aggregate/params.h"

enum { IN_FLIGHT = 4 };

/* Every field is a constant. A tensor that is not used has the type -1, or the size 0. */
typedef struct edges_form {
    rfi_type work, grad_out;
    int32_t winner_size;
    rfi_type x, weights, grad_x, grad_weights;
} edges_form;

typedef struct edge_job {
    int64_t edge;
    int64_t destination; /* This is -1 for an edge that is ignored, or has a bad source. */
    int64_t source;
    uint64_t factor;
} edge_job;

RFI_INLINE uint64_t load_as(rfi_type type, rfi_type work, const fold_matrix *matrix,
                            const char *row, int64_t column) {
    return rfi_cast(type, work,
                    rfi_load_bits(rfi_size_of(type), row + column * matrix->column_step));
}

/* Writes the lane's columns of the edge's grad_x, and returns their part of the dot product.
 * That is a double, since a float32 accumulator would stall on a very wide row. */
RFI_INLINE double differentiate_plane(edges_form form, const edges_problem *problem, edge_job job,
                                      int64_t plane, uint32_t lane, uint32_t lanes) {
    double dot = 0;
    const rfi_rows *planes = &problem->planes;
    const char *grad_out = matrix_at(planes, &problem->grad_out, plane, job.destination, 0);
    const char *winners = matrix_at(planes, &problem->winners, plane, job.destination, 0);
    const char *x = matrix_at(planes, &problem->x, plane, job.source, 0);
    char *grad_x = matrix_at(planes, &problem->grad_x, plane, job.edge, 0);
    RFI_ROLLED
    for (int64_t first = lane; first < problem->width; first += IN_FLIGHT * lanes) {
        uint64_t gradients[IN_FLIGHT] = {}, features[IN_FLIGHT] = {}, products = 0;
        bool counts[IN_FLIGHT];
#pragma unroll
        for (uint32_t i = 0; i < IN_FLIGHT; i++) {
            int64_t column = first + i * lanes, winner = job.edge;
            counts[i] = job.destination >= 0 && column < problem->width;
            if (counts[i])
                gradients[i] =
                    load_as(form.grad_out, form.work, &problem->grad_out, grad_out, column);
            if (counts[i] && form.x >= 0)
                features[i] = load_as(form.x, form.work, &problem->x, x, column);
            if (counts[i] && form.winner_size)
                winner = rfi_load_index(form.winner_size,
                                        winners + column * problem->winners.column_step);
            counts[i] &= winner == job.edge;
        }
#pragma unroll
        for (uint32_t i = 0; i < IN_FLIGHT; i++) {
            int64_t column = first + i * lanes;
            uint64_t product = counts[i] ? rfi_multiply(form.work, gradients[i], features[i]) : 0;
            uint64_t scaled = counts[i] ? rfi_multiply(form.work, gradients[i], job.factor) : 0;
            products = rfi_combine(RFI_OP_SUM, form.work, products, product);
            if (form.grad_x >= 0 && column < problem->width)
                rfi_store_bits(rfi_size_of(form.grad_x),
                               grad_x + column * problem->grad_x.column_step,
                               rfi_cast(form.work, form.grad_x, scaled));
        }
        dot += rfi_to_double(form.work, products);
    }
    return dot;
}

/* This also checks row `number` of row_ptr, which the search alone would pass over. */
RFI_INLINE edge_job look_up_edge(edges_form form, const edges_problem *problem,
                                 const rfi_context *context, int64_t number, int64_t *degree) {
    const fold_graph *graph = &problem->graph;
    edge_job job = {number, -1, 0, 0};
    rfi_fault fault = {};
    rfi_window row = {};
    if (number < graph->edges)
        job.destination = destination_of(graph, number, &row);
    job.source = job.destination >= 0 ? source_of(graph, number) : 0;
    if (job.destination >= 0 && !in_range(job.source, graph->sources)) {
        rfi_set_fault(&fault, GRAPH_FAULT_COL_IDX, number, job.source);
        job.destination = -1;
    }
    if (number < graph->destinations)
        find_edges(false, graph, GRAPH_FAULT_ROW_PTR_RANGE, number, &fault);
    if (fault.rule != RFI_FAULT_NONE)
        report_fault(context, fault);
    *degree = problem->divides && job.destination >= 0 ? row.length : 1;
    if (job.destination >= 0)
        job.factor = rfi_divide(
            form.work, weight_of(form.weights, form.work, problem->weights, number), *degree);
    return job;
}

#include "constants.h"

KERNEL(EDGES_THREADS, 4)
aggregate_edges(PARAMETER backward_problem whole, PARAMETER edges_settings settings,
                PARAMETER rfi_context context) {
    const edges_form form = {SPEC_WORK,    SPEC_GRAD_OUT, SPEC_WINNERS,     SPEC_X,
                             SPEC_WEIGHTS, SPEC_GRAD_X,   SPEC_GRAD_WEIGHTS};
    const edges_problem *problem = &whole.by_edge;
    const bool wide = SPEC_WORK == RFI_FLOAT64;
    uint32_t lanes = 1u << settings.lane_bits, lane = threadIdx.x & (lanes - 1);
    wait_for_previous_kernel();
    let_next_kernel_start();
    int64_t degree;
    edge_job mine =
        look_up_edge(form, problem, &context, block_number() * blockDim.x + threadIdx.x, &degree);

    uint64_t my_dot = 0;
    RFI_ROLLED
    for (uint32_t turn = 0; turn < lanes; turn++) {
        edge_job job = {mine.edge - lane + turn,
                        __shfl_sync(ALL_LANES, mine.destination, turn, lanes),
                        __shfl_sync(ALL_LANES, mine.source, turn, lanes),
                        __shfl_sync(ALL_LANES, mine.factor, turn, lanes)};
        double lane_dot = 0;
        RFI_ROLLED
        for (int64_t plane = 0; job.edge < problem->graph.edges && plane < problem->planes.count;
             plane++)
            lane_dot += differentiate_plane(form, problem, job, plane, lane, lanes);
        uint64_t dot = rfi_cast(RFI_FLOAT64, form.work, rfi_double_bits(lane_dot));
        RFI_ROLLED
        for (uint32_t distance = 1; form.x >= 0 && distance < lanes; distance *= 2)
            dot = rfi_combine(RFI_OP_SUM, form.work, dot, swap_with_lane(wide, dot, distance));
        my_dot = turn == lane ? dot : my_dot;
    }
    if (form.grad_weights >= 0 && mine.edge < problem->graph.edges)
        rfi_store_bits(
            rfi_size_of(form.grad_weights), rfi_at(problem->grad_weights, mine.edge),
            rfi_cast(form.work, form.grad_weights, rfi_divide(form.work, my_dot, degree)));
}
