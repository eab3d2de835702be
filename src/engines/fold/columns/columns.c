/* Stating a columns problem, checking its graph, and picking the back end. */
#include "engines/fold/columns/columns.h"

#include <stdlib.h>

#include "engines/run.h"

fold_matrix rfi_matrix_of(const rf_tensor *tensor, int32_t axis) {
    fold_matrix matrix = {.planes = rfi_operand_of(tensor, 0)};
    matrix.planes.step = 0;
    for (int32_t dim = 0, kept = 0; tensor && dim < tensor->ndim; dim++) {
        int64_t stride = matrix.planes.size * rfi_stride(tensor, dim);
        if (dim != axis)
            matrix.planes.row_stride[kept++] = stride;
        else if (tensor->shape[dim] > 1)
            matrix.planes.step = stride;
    }
    return matrix;
}

static void remove_entry(int64_t *entries, int32_t index, int32_t count) {
    memmove(entries + index, entries + index + 1, (size_t)(count - index - 1) * sizeof *entries);
}

int64_t rfi_choose_width(rfi_rows *planes, fold_matrix *const *matrices, int32_t count) {
    enum { MOST_MATRICES = 4 };
    rfi_operand *operands[MOST_MATRICES];
    for (int32_t i = 0; i < count; i++)
        operands[i] = &matrices[i]->planes;
    rfi_merge_rows(planes, operands, count);
    if (planes->dims == 0)
        return 1;

    const int64_t *strides = matrices[0]->planes.row_stride;
    int32_t chosen = planes->dims - 1;
    for (int32_t dim = chosen; dim >= 0; dim--)
        if (strides[dim] != 0 && llabs(strides[dim]) < llabs(strides[chosen]))
            chosen = dim;
    int64_t width = planes->extent[chosen];
    for (int32_t i = 0; i < count; i++) {
        matrices[i]->column_step = operands[i]->row_stride[chosen];
        remove_entry(operands[i]->row_stride, chosen, planes->dims);
    }
    remove_entry(planes->extent, chosen, planes->dims);
    *planes = rfi_rows_of(planes->dims - 1, planes->extent);
    return width;
}

void rfi_shape_columns(columns_problem *problem) {
    fold_matrix *matrices[] = {&problem->x, &problem->out, &problem->indices, &problem->winners};
    problem->width = rfi_choose_width(&problem->planes, matrices, RFI_COUNT(matrices));
}

rf_status rfi_check_row_ptr(const fold_graph *graph, bool indexed, int32_t first_rule) {
    rfi_fault fault = {0};
    for (int64_t row = 0; row < graph->destinations && fault.rule == RFI_FAULT_NONE; row++)
        find_edges(indexed, graph, first_rule, row, &fault);
    return fault.rule == RFI_FAULT_NONE ? RF_OK : rfi_refuse_fault(&graph_faults, fault, "");
}

/* Contiguous int32 is the usual kind of index, so it gets a loop that vectorises. */
static bool is_surely_in_range(rfi_line indices, rfi_window window, int64_t count) {
    if (indices.size != 4 || indices.step != 4)
        return false;
    const uint32_t *first = (const uint32_t *)rfi_at(indices, window.start);
    uint32_t limit = (uint32_t)rfi_min(count, INT32_MAX), outside = 0;
    for (int64_t i = 0; i < window.length; i++)
        outside |= first[i] >= limit;
    return !outside;
}

rf_status rfi_check_col_idx(const fold_graph *graph) {
    if (!graph->col_idx.size || graph->destinations == 0 || graph->edges == 0)
        return RF_OK;
    int64_t begin = graph->row_ptr.size ? rfi_index_at(graph->row_ptr, 0) : 0;
    int64_t end =
        graph->row_ptr.size ? rfi_index_at(graph->row_ptr, graph->destinations) : graph->edges;
    if (is_surely_in_range(graph->col_idx, rfi_window_of(begin, end - begin), graph->sources))
        return RF_OK;
    for (int64_t edge = begin; edge < end; edge++) {
        int64_t source = rfi_index_at(graph->col_idx, edge);
        if (!in_range(source, graph->sources))
            return rfi_refuse_fault(&graph_faults, (rfi_fault){GRAPH_FAULT_COL_IDX, edge, source},
                                    "");
    }
    return RF_OK;
}

rf_status rfi_fold_columns(const rfi_call *call, const columns_problem *problem) {
    return rfi_run(call, RFI_CPU_KERNELS(rfi_columns_on_cpu), rfi_plan_columns, problem);
}
