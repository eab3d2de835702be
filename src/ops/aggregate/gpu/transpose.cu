/* This kernel follows the grouping in a transposition. Each thread finds the destination of one
 * entry's edge, and checks one row of row_ptr. */
#include "cuda/device/kernel.cuh"
#include "ops/aggregate/transpose_params.h"

/* An edge whose source is out of range lies after all the others. */
RFI_INLINE void write_destination(const transpose_problem *problem, int64_t entry,
                                  rfi_fault *fault) {
    const fold_graph *graph = &problem->graph;
    int64_t edge = rfi_index_at(problem->edges, entry), destination = edge;
    rfi_window row;
    if (graph->row_ptr.size)
        destination = destination_of(graph, {0, graph->destinations}, edge, &row);
    if (destination >= 0 && entry >= rfi_index_at(problem->source_ptr, graph->sources))
        rfi_set_fault(fault, GRAPH_FAULT_COL_IDX, edge, source_of(graph, edge));
    rfi_set_index(problem->destinations, entry, destination);
}

KERNEL(TRANSPOSE_THREADS, 4)
transpose_destinations(PARAMETER transpose_problem problem, int32_t,
                       PARAMETER rfi_context context) {
    const fold_graph *graph = &problem.graph;
    int64_t number = block_number() * blockDim.x + threadIdx.x;
    wait_for_previous_kernel();
    let_next_kernel_start();
    rfi_fault fault = {};
    if (number < graph->edges)
        write_destination(&problem, number, &fault);
    if (number < graph->destinations)
        find_edges(false, graph, GRAPH_FAULT_ROW_PTR_RANGE, number, &fault);
    if (fault.rule != RFI_FAULT_NONE)
        report_fault(&context, fault);
}
