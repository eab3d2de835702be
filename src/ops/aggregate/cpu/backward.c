/* An aggregation's gradients on the CPU: the sum over the transpose, then the work for each edge.
 * A task takes a run of edges, so heavy rows cost no more than light ones. */
#include "cpu/pool.h"
#include "cpu/prefetch.h"
#include "cpu/reals.h"
#include "engines/fold/cpu/results.h"
#include "engines/fold/cpu/tiles.h"
#include "ops/aggregate/aggregate.h"

enum { SLICE = 1024, TASK_ELEMENTS = 1 << 16, EDGE_OVERHEAD = 64 };

typedef struct job {
    const edges_problem *problem;
    int64_t edges_per_task;
    bool has_plain_dots;
} job;

/* A piece is a slice of one edge's columns. An ignored edge has the destination -1. */
typedef struct piece {
    int64_t edge, destination, source, degree;
    int64_t plane, column;
    int32_t width;
} piece;

typedef struct buffer {
    _Alignas(64) char bytes[SLICE * 8];
} buffer;

static rfi_line line_of(const edges_problem *problem, const fold_matrix *matrix, int64_t row,
                        const piece *at) {
    return (rfi_line){matrix_at(&problem->planes, matrix, at->plane, row, at->column),
                      matrix->column_step, matrix->planes.size};
}

static void keep_own_columns(const edges_problem *problem, const piece *at, buffer *chunk) {
    if (problem->winners.planes.size)
        keep_won(problem->work, chunk->bytes,
                 line_of(problem, &problem->winners, at->destination, at), at->edge, chunk->bytes,
                 at->width);
}

static void write_grad_x(const edges_problem *problem, const piece *at, const char *gradient) {
    rfi_type work = problem->work;
    buffer scaled;
    if (gradient) {
        uint64_t factor =
            weight_of(problem->weight_type, work,
                      matrix_line(&problem->planes, &problem->weights, at->plane, 0), at->edge);
        factor = problem->divides ? rfi_divide(work, factor, at->degree) : factor;
        rfi_scale_chunk(work, gradient, factor, scaled.bytes, at->width);
        keep_own_columns(problem, at, &scaled);
    } else {
        memset(scaled.bytes, 0, (size_t)at->width * (size_t)rfi_size_of(work));
    }
    rfi_cast_chunk(work, rfi_chunk_line(work, scaled.bytes), problem->grad_x_type,
                   line_of(problem, &problem->grad_x, at->edge, at), at->width);
}

RFI_INLINE void multiply_chunks(rfi_type work, const char *a, const char *b, char *products,
                                int32_t count) {
    int32_t size = rfi_size_of(work);
    for (int64_t i = 0; i < count; i++)
        rfi_store_bits(size, products + i * size,
                       rfi_multiply(work, rfi_load_bits(size, a + i * size),
                                    rfi_load_bits(size, b + i * size)));
}

static double dot_with_x(const edges_problem *problem, const piece *at, const char *gradient) {
    rfi_type work = problem->work;
    buffer products;
    const char *x = rfi_read_chunk(problem->x_type, line_of(problem, &problem->x, at->source, at),
                                   work, at->width, products.bytes);
    if (work == RFI_FLOAT32)
        multiply_chunks(RFI_FLOAT32, x, gradient, products.bytes, at->width);
    else
        multiply_chunks(RFI_FLOAT64, x, gradient, products.bytes, at->width);
    keep_own_columns(problem, at, &products);
    uint64_t sum;
    rfi_fold_along(RFI_OP_SUM, work, &(rfi_chunk_rows){products.bytes, 0, 1, at->width},
                   (char *)&sum, NULL);
    return rfi_to_double(work, rfi_load_bits(rfi_size_of(work), &sum));
}

static void differentiate_head(const edges_problem *problem, piece at, int64_t head) {
    rfi_type work = problem->work;
    bool counts = at.destination >= 0 && in_range(at.source, problem->graph.sources);
    double dot = 0; /* A float32 accumulator would stall on a very wide row. */
    int64_t first = head * problem->planes_in_head;
    for (at.plane = first; at.plane < first + problem->planes_in_head; at.plane++) {
        for (at.column = 0; at.column < problem->width; at.column += SLICE) {
            at.width = (int32_t)rfi_min(SLICE, problem->width - at.column);
            buffer spare;
            const char *gradient = NULL;
            if (counts)
                gradient = rfi_read_chunk(problem->grad_out_type,
                                          line_of(problem, &problem->grad_out, at.destination, &at),
                                          work, at.width, spare.bytes);
            if (problem->grad_x_type >= 0)
                write_grad_x(problem, &at, gradient);
            if (problem->grad_weight_type >= 0 && counts)
                dot += dot_with_x(problem, &at, gradient);
        }
    }
    dot = problem->divides && counts ? dot / (double)at.degree : dot;
    if (problem->grad_weight_type >= 0)
        rfi_store_bits(problem->grad_weights.planes.size,
                       matrix_at(&problem->planes, &problem->grad_weights, first, at.edge, 0),
                       rfi_cast(RFI_FLOAT64, problem->grad_weight_type, rfi_double_bits(dot)));
}

/* Returns whether the work is only short dot products, of rows that can be read as they lie. */
static bool has_plain_dots(const edges_problem *problem) {
    rfi_type work = problem->work;
    return problem->grad_x_type < 0 && !problem->winners.planes.size && !problem->divides &&
           problem->grad_out_type == work && problem->x_type == work &&
           problem->grad_weight_type == work && problem->planes.dims <= 1 &&
           problem->planes_in_head == 1 && problem->width > 0 && problem->width <= SLICE &&
           problem->grad_out.column_step == rfi_size_of(work) &&
           problem->x.column_step == rfi_size_of(work);
}

RFI_INLINE void store_plain_dots(rfi_type work, const edges_problem *problem, const piece *at) {
    int32_t size = rfi_size_of(work), bytes = (int32_t)problem->width * size;
    const char *a = problem->grad_out.planes.data + at->destination * problem->grad_out.planes.step,
               *b = problem->x.planes.data + at->source * problem->x.planes.step;
    char *out = problem->grad_weights.planes.data + at->edge * problem->grad_weights.planes.step;
    for (int64_t head = 0; head < problem->heads; head++) {
        const char *left = a + head * problem->grad_out.planes.row_stride[0],
                   *right = b + head * problem->x.planes.row_stride[0];
        int32_t whole = (bytes - 1) & -(int32_t)sizeof(simd);
        lanes sums = lanes_multiply(work, (lanes){simd_load_first(left + whole, bytes - whole)},
                                    (lanes){simd_load_first(right + whole, bytes - whole)});
        for (int32_t offset = 0; offset < whole; offset += sizeof(simd))
            sums = lanes_multiply_add(work, lanes_load(left + offset), lanes_load(right + offset),
                                      sums);
        rfi_store_bits(size, out + head * problem->grad_weights.planes.row_stride[0],
                       lanes_first(work, lanes_fold(RFI_OP_SUM, work, sums)));
    }
}

static void prefetch_source(const edges_problem *problem, int64_t edge) {
    enum { EDGES_AHEAD = 8, MOST_BYTES = 1024 };
    const fold_graph *graph = &problem->graph;
    int64_t source = source_of(graph, rfi_min(edge + EDGES_AHEAD, graph->edges - 1));
    int64_t bytes = rfi_min(problem->x.planes.step, MOST_BYTES);
    for (int64_t offset = 0; in_range(source, graph->sources) && offset < bytes;
         offset += RFI_CACHE_LINE)
        rfi_prefetch_to_l1(problem->x.planes.data, source * problem->x.planes.step + offset);
}

static void differentiate_edge(const job *work, piece at) {
    const edges_problem *problem = work->problem;
    prefetch_source(problem, at.edge);
    if (!work->has_plain_dots || at.destination < 0 || !in_range(at.source, problem->graph.sources))
        for (int64_t head = 0; head < problem->heads; head++)
            differentiate_head(problem, at, head);
    else if (problem->work == RFI_FLOAT32)
        store_plain_dots(RFI_FLOAT32, problem, &at);
    else
        store_plain_dots(RFI_FLOAT64, problem, &at);
}

static void edges_task(void *context, int64_t task, int32_t worker) {
    (void)worker;
    const job *work = context;
    const fold_graph *graph = &work->problem->graph;
    int64_t first = task * work->edges_per_task, destination = -1;
    rfi_window row = {0};
    for (int64_t edge = first; edge < rfi_min(first + work->edges_per_task, graph->edges); edge++) {
        rfi_fault ignored;
        if (destination >= 0 && edge >= row.start + row.length &&
            destination + 1 < graph->destinations)
            row = find_edges(false, graph, 0, ++destination, &ignored);
        if (destination < 0 || edge >= row.start + row.length)
            destination = destination_of(graph, rfi_window_of(0, graph->destinations), edge, &row);
        differentiate_edge(work, (piece){.edge = edge,
                                         .destination = destination,
                                         .source = source_of(graph, edge),
                                         .degree = row.length});
    }
}

rf_status RFI_THIS_ISA(rfi_backward_on_cpu)(const rfi_call *call, const void *untyped) {
    const backward_problem *problem = untyped;
    const edges_problem *edges = &problem->by_edge;
    if (!call->exec->plan) {
        RFI_TRY(rfi_check_row_ptr(&edges->graph, false, GRAPH_FAULT_ROW_PTR_RANGE));
        RFI_TRY(rfi_check_col_idx(&edges->graph));
    }
    job work = {edges,
                rfi_divide_up(TASK_ELEMENTS, edges->width * edges->planes.count + EDGE_OVERHEAD),
                has_plain_dots(edges)};
    int64_t tasks =
        has_edge_work(edges) ? rfi_divide_up(edges->graph.edges, work.edges_per_task) : 0;
    int32_t threads = (int32_t)rfi_min(rfi_thread_count(call->exec->threads), tasks);
    if (problem->by_source.graph.destinations > 0)
        RFI_TRY(RFI_THIS_ISA(rfi_columns_on_cpu)(call, &problem->by_source));
    else
        rfi_announce_cpu_plan(call, tasks ? "edges" : "none", threads);
    if (!call->exec->plan)
        rfi_parallel_for(threads, tasks, edges_task, &work);
    return RF_OK;
}
