/* The transposition on the CPU: a counting sort of the edges by source. */
#include <stdlib.h>

#include "cpu/pool.h"
#include "ops/aggregate/transpose.h"

/* An ignored edge may come from anywhere. As in a GPU's sort, those from before the first source
 * and after the last go to the two ends, outside every source's entries. */
static int64_t bucket_of(const fold_graph *graph, int64_t edge) {
    return rfi_clamp(rfi_index_at(graph->col_idx, edge), -1, graph->sources) + 1;
}

/* `next` gets the first entry of each bucket. */
static void count_edges(const fold_graph *graph, uint32_t *next, int64_t buckets) {
    memset(next, 0, (size_t)buckets * sizeof *next);
    for (int64_t edge = 0; edge < graph->edges; edge++)
        next[bucket_of(graph, edge)]++;
    for (int64_t bucket = 0, before = 0; bucket < buckets; bucket++) {
        uint32_t count = next[bucket];
        next[bucket] = (uint32_t)before;
        before += count;
    }
}

static void place_edges(const transpose_problem *problem, uint32_t *next) {
    const fold_graph *graph = &problem->graph;
    for (int64_t edge = 0, passed = 0; edge < graph->edges; edge++) {
        while (graph->row_ptr.size && passed <= graph->destinations &&
               rfi_index_at(graph->row_ptr, passed) <= edge)
            passed++;
        int64_t row = passed > graph->destinations ? -1 : passed - 1;
        /* Another thread may have changed col_idx since the count. */
        int64_t entry = rfi_min(next[bucket_of(graph, edge)]++, graph->edges - 1);
        rfi_set_index(problem->destinations, entry, graph->row_ptr.size ? row : edge);
        rfi_set_index(problem->edges, entry, edge);
    }
}

rf_status RFI_THIS_ISA(rfi_transpose_on_cpu)(const rfi_call *call, const void *untyped) {
    const transpose_problem *problem = untyped;
    const fold_graph *graph = &problem->graph;
    if (!rfi_announce_cpu_plan(call, "count", 1))
        return RF_OK;
    RFI_TRY(rfi_check_row_ptr(graph, false, GRAPH_FAULT_ROW_PTR_RANGE));
    RFI_TRY(rfi_check_col_idx(graph));
    int64_t buckets = graph->sources + 2;
    char *scratch;
    RFI_TRY(rfi_allocate_scratch(buckets * (int64_t)sizeof(uint32_t), &scratch));
    uint32_t *next = (uint32_t *)scratch;
    count_edges(graph, next, buckets);
    for (int64_t source = 0; source <= graph->sources; source++)
        rfi_set_index(problem->source_ptr, source, next[source + 1]);
    place_edges(problem, next);
    free(scratch);
    return RF_OK;
}
