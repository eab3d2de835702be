/* The work that belongs to one edge each: dot products, and without col_idx the gradient of x. A
 * warp takes 32 edges, so heavy rows cost no more than light ones. Each lane looks up one edge, and
 * groups of lanes then take a few edges at a time. A group's lanes divide the heads among them, and
 * those of a head its columns, so that the group reads a row whole. */
#include "cuda/device/kernel.cuh"
#include "cuda/device/reals.cuh"
#include "engines/fold/gpu/search.cuh"
#include "ops/aggregate/params.h"

enum { IN_FLIGHT = 2 }; /* More cost more in resident warps than they gain. */

/* Every field is a constant. A tensor that is not used has the type -1, or the size 0. */
typedef struct edges_form {
    rfi_type work, grad_out;
    int32_t winner_size;
    rfi_type x, weights, grad_x, grad_weights;
    int32_t vector;
    bool has_one_plane; /* in each head */
} edges_form;

typedef struct edge_job {
    int64_t edge;        /* This is -1 if the thread has nothing to write. */
    int64_t destination; /* This is -1 for an edge that is ignored, or has a bad source. */
    int64_t source;
    uint64_t divisor; /* of a mean, in the working type */
} edge_job;

/* A whole warp calls this. It also checks row `number` of row_ptr, which the search alone would
 * pass over. */
RFI_INLINE edge_job look_up_edge(edges_form form, const edges_problem *problem,
                                 const rfi_context *context, int64_t number) {
    const fold_graph *graph = &problem->graph;
    edge_job job = {number, -1};
    rfi_fault fault = {};
    rfi_window row = {};
    int64_t first = number - lane_index();
    rfi_window among =
        segments_around(graph->row_ptr, graph->destinations, first, first + WARP_SIZE - 1);
    if (number < graph->edges)
        job.destination = destination_of(graph, among, number, &row);
    job.source = job.destination >= 0 ? source_of(graph, number) : 0;
    if (job.destination >= 0 && !in_range(job.source, graph->sources)) {
        rfi_set_fault(&fault, GRAPH_FAULT_COL_IDX, number, job.source);
        job.destination = -1;
    }
    if (number < graph->destinations)
        find_edges(false, graph, GRAPH_FAULT_ROW_PTR_RANGE, number, &fault);
    if (fault.rule != RFI_FAULT_NONE)
        report_fault(context, fault);
    job.divisor = rfi_cast(RFI_INT64, form.work, job.destination >= 0 ? row.length : 1);
    return job;
}

/* A whole warp calls this. It returns the job of the edge that lane `owner` has looked up. */
RFI_INLINE edge_job job_of_lane(edges_form form, const edges_problem *problem, edge_job mine,
                                uint32_t owner, bool has_head) {
    edge_job job = {
        mine.edge - lane_index() + owner, (int64_t)from_lane(true, mine.destination, owner),
        (int64_t)from_lane(true, mine.source, owner),
        problem->divides ? from_lane(form.work == RFI_FLOAT64, mine.divisor, owner) : 0};
    if (!has_head || owner >= WARP_SIZE || job.edge >= problem->graph.edges)
        job.edge = job.destination = -1;
    return job;
}

RFI_INLINE uint64_t averaged(edges_form form, const edges_problem *problem, const edge_job *job,
                             uint64_t value) {
    if (!problem->divides)
        return value;
    return form.work == RFI_FLOAT32
               ? rfi_float_bits(rfi_as_float(value) / rfi_as_float(job->divisor))
               : rfi_double_bits(rfi_as_double(value) / rfi_as_double(job->divisor));
}

/* Each line leads from row to row, at the first column of one plane. */
typedef struct plane_lines {
    rfi_line grad_out, winners, x, grad_x, weights, grad_weights;
} plane_lines;

RFI_INLINE plane_lines lines_of(const edges_problem *problem, int64_t plane) {
    const rfi_rows *planes = &problem->planes;
    return {matrix_line(planes, &problem->grad_out, plane, 0),
            matrix_line(planes, &problem->winners, plane, 0),
            matrix_line(planes, &problem->x, plane, 0),
            matrix_line(planes, &problem->grad_x, plane, 0),
            matrix_line(planes, &problem->weights, plane, 0),
            matrix_line(planes, &problem->grad_weights, plane, 0)};
}

RFI_INLINE rfi_line row_of(const fold_matrix *matrix, rfi_line rows, int64_t row) {
    return {rfi_at(rows, row), matrix->column_step, rows.size};
}

typedef struct edge_packs {
    pack grad_out, x, winners;
} edge_packs;

RFI_INLINE edge_packs load_packs(edges_form form, const edges_problem *problem,
                                 const plane_lines *lines, const edge_job *job, int64_t column) {
    bool counts = job->destination >= 0;
    rfi_type winner_type = form.winner_size ? rfi_unsigned_of_size(form.winner_size) : -1;
    return {load_reals_if(counts, form.grad_out, form.vector,
                          row_of(&problem->grad_out, lines->grad_out, job->destination), column),
            load_reals_if(counts, form.x, form.vector, row_of(&problem->x, lines->x, job->source),
                          column),
            load_reals_if(counts, winner_type, form.vector,
                          row_of(&problem->winners, lines->winners, job->destination), column)};
}

/* A column counts only if its edge won it. These select rather than multiply, so that a NaN cannot
 * leak. */
RFI_INLINE bool has_won(edges_form form, const edge_packs *packs, const edge_job *job,
                        int32_t item) {
    return !form.winner_size ||
           element_in_words(form.winner_size, packs->winners.words, item) == (uint64_t)job->edge;
}

RFI_INLINE uint64_t dot_of(edges_form form, const edge_packs *packs, const edge_job *job) {
    uint64_t dot = 0;
#pragma unroll
    for (int32_t item = 0; item < form.vector; item++)
        if (has_won(form, packs, job, item))
            dot = rfi_multiply_add(form.work,
                                   real_in(form.grad_out, form.work, &packs->grad_out, item),
                                   real_in(form.x, form.work, &packs->x, item), dot);
    return dot;
}

RFI_INLINE void store_grad_x(edges_form form, const edges_problem *problem,
                             const plane_lines *lines, const edge_packs *packs, const edge_job *job,
                             int64_t column) {
    uint64_t factor =
        averaged(form, problem, job, weight_of(form.weights, form.work, lines->weights, job->edge));
    uint64_t scaled[MOST_REALS];
#pragma unroll
    for (int32_t item = 0; item < form.vector; item++) {
        uint64_t gradient = real_in(form.grad_out, form.work, &packs->grad_out, item);
        bool counts = job->destination >= 0 && has_won(form, packs, job, item);
        scaled[item] = counts ? rfi_multiply(form.work, gradient, factor) : 0;
    }
    store_reals(form.work, form.grad_x, form.vector,
                row_of(&problem->grad_x, lines->grad_x, job->edge), column, scaled);
}

/* Takes the lane's columns of one plane. The dots are doubles, since a float32 accumulator would
 * stall on a very wide row. */
RFI_INLINE void take_plane(edges_form form, const edges_problem *problem, const plane_lines *lines,
                           const edge_job *jobs, uint32_t lanes, double *dots) {
    RFI_ROLLED
    for (int64_t column = (threadIdx.x & lanes - 1) * form.vector; column < problem->width;
         column += lanes * form.vector) {
        edge_packs packs[IN_FLIGHT];
#pragma unroll
        for (int32_t i = 0; i < IN_FLIGHT; i++)
            packs[i] = load_packs(form, problem, lines, &jobs[i], column);
        issue_loads();
#pragma unroll
        for (int32_t i = 0; i < IN_FLIGHT; i++) {
            if (form.x >= 0)
                dots[i] += rfi_to_double(form.work, dot_of(form, &packs[i], &jobs[i]));
            if (form.grad_x >= 0 && jobs[i].edge >= 0)
                store_grad_x(form, problem, lines, &packs[i], &jobs[i], column);
        }
    }
}

/* A whole warp calls this. */
RFI_INLINE void store_dots(edges_form form, const edges_problem *problem, rfi_line out,
                           const edge_job *jobs, uint32_t lanes, const double *dots) {
    uint64_t sums[IN_FLIGHT];
#pragma unroll
    for (int32_t i = 0; i < IN_FLIGHT; i++)
        sums[i] = rfi_cast(RFI_FLOAT64, form.work, rfi_double_bits(dots[i]));
    sum_each_over_lanes(form.work, IN_FLIGHT, sums, lanes);
#pragma unroll
    for (int32_t i = 0; i < IN_FLIGHT; i++)
        if ((threadIdx.x & lanes - 1) == 0 && jobs[i].edge >= 0)
            rfi_store_bits(
                rfi_size_of(form.grad_weights), rfi_at(out, jobs[i].edge),
                rfi_cast(form.work, form.grad_weights, averaged(form, problem, &jobs[i], sums[i])));
}

#include "constants.h"

KERNEL(EDGES_THREADS, 2)
aggregate_edges(PARAMETER edges_problem problem, PARAMETER edges_settings settings,
                PARAMETER rfi_context context) {
    const edges_form form = {SPEC_WORK,          SPEC_GRAD_OUT, SPEC_WINNERS,      SPEC_X,
                             SPEC_WEIGHTS,       SPEC_GRAD_X,   SPEC_GRAD_WEIGHTS, SPEC_VECTOR,
                             SPEC_ONE_PLANE != 0};
    uint32_t lanes = 1u << settings.lane_bits, groups = WARP_SIZE >> settings.group_bits;
    uint32_t heads_in_group = 1u << settings.group_bits - settings.lane_bits;
    int64_t planes = form.has_one_plane ? 1 : problem.planes_in_head;
    wait_for_previous_kernel();
    let_next_kernel_start();
    edge_job mine =
        look_up_edge(form, &problem, &context, block_number() * blockDim.x + threadIdx.x);

    RFI_ROLLED
    for (int64_t first_head = 0; first_head < problem.heads; first_head += heads_in_group) {
        int64_t head = first_head + (lane_index() >> settings.lane_bits & heads_in_group - 1);
        int64_t first_plane = rfi_min(head, problem.heads - 1) * planes;
        plane_lines lines = lines_of(&problem, first_plane);
        RFI_ROLLED
        for (uint32_t first = 0; first < WARP_SIZE; first += IN_FLIGHT * groups) {
            edge_job jobs[IN_FLIGHT];
            double dots[IN_FLIGHT] = {};
#pragma unroll
            for (uint32_t i = 0; i < IN_FLIGHT; i++)
                jobs[i] = job_of_lane(form, &problem, mine,
                                      first + i * groups + (lane_index() >> settings.group_bits),
                                      head < problem.heads);
            RFI_ROLLED
            for (int64_t plane = 0; plane < planes; plane++) {
                lines = form.has_one_plane ? lines : lines_of(&problem, first_plane + plane);
                take_plane(form, &problem, &lines, jobs, lanes, dots);
            }
            if (form.grad_weights >= 0)
                store_dots(form, &problem, lines.grad_weights, jobs, lanes, dots);
        }
    }
}
