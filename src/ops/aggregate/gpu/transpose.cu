/* This kernel follows the sort in a transposition, with a thread for each entry. The first
 * launch finds where each source starts among the sorted sources, and the second overwrites
 * those with destinations. */
#include "cuda/device/kernel.cuh"
#include "ops/aggregate/transpose_params.h"

RFI_INLINE void write_source_ptr(const transpose_problem *problem, int64_t source) {
    int64_t low = 0, high = problem->graph.edges;
    while (low < high) {
        int64_t middle = (low + high) / 2;
        if (rfi_index_at(problem->destinations, middle) < source)
            low = middle + 1;
        else
            high = middle;
    }
    rfi_set_index(problem->source_ptr, source, low);
}

RFI_INLINE void write_destination(const transpose_problem *problem, int64_t entry,
                                  rfi_fault *fault) {
    const fold_graph *graph = &problem->graph;
    int64_t edge = rfi_index_at(problem->edges, entry), destination = edge;
    int64_t source = rfi_index_at(problem->destinations, entry);
    rfi_window row;
    if (graph->row_ptr.size)
        destination = destination_of(graph, edge, &row);
    if (destination >= 0 && !in_range(source, graph->sources))
        rfi_set_fault(fault, GRAPH_FAULT_COL_IDX, edge, source);
    rfi_set_index(problem->destinations, entry, destination);
}

KERNEL(TRANSPOSE_THREADS, 4)
transpose_lists(PARAMETER transpose_problem problem, int32_t list, PARAMETER rfi_context context) {
    const fold_graph *graph = &problem.graph;
    int64_t number = block_number() * blockDim.x + threadIdx.x;
    wait_for_previous_kernel();
    let_next_kernel_start();
    if (list == TRANSPOSE_SOURCES) {
        if (number <= graph->sources)
            write_source_ptr(&problem, number);
        return;
    }
    rfi_fault fault = {};
    if (number < graph->edges)
        write_destination(&problem, number, &fault);
    if (number < graph->destinations)
        find_edges(false, graph, GRAPH_FAULT_ROW_PTR_RANGE, number, &fault);
    if (fault.rule != RFI_FAULT_NONE)
        report_fault(&context, fault);
}
