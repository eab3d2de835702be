/* This file states a map over as few dimensions as it can, and runs it. */
#include "engines/map/map.h"

#include <stdlib.h>

#include "engines/run.h"

static void swap_with_previous(int64_t *entries, int32_t index) {
    int64_t entry = entries[index];
    entries[index] = entries[index - 1];
    entries[index - 1] = entry;
}

void rfi_shape_map(map_problem *problem) {
    rfi_rows *rows = &problem->rows;
    rfi_operand *operands[] = {&problem->a, &problem->b, &problem->out};
    const int64_t *strides = problem->out.row_stride;
    for (int32_t sorted = 1; sorted < rows->dims; sorted++) {
        for (int32_t dim = sorted; dim > 0 && llabs(strides[dim - 1]) < llabs(strides[dim]);
             dim--) {
            swap_with_previous(rows->extent, dim);
            for (int32_t i = 0; i < RFI_COUNT(operands); i++)
                swap_with_previous(operands[i]->row_stride, dim);
        }
    }
    rfi_merge_rows(rows, operands, RFI_COUNT(operands));

    int32_t last = rows->dims - 1;
    problem->length = last >= 0 ? rows->extent[last] : 1;
    for (int32_t i = 0; i < RFI_COUNT(operands); i++)
        operands[i]->step = last >= 0 ? operands[i]->row_stride[last] : operands[i]->size;
    *rows = rfi_rows_of((int32_t)rfi_max(last, 0), rows->extent);
}

static rfi_operand operand_from(const rf_tensor *tensor, int32_t first) {
    rfi_operand operand = rfi_operand_of(tensor, tensor->ndim);
    memmove(operand.row_stride, operand.row_stride + first,
            (size_t)(tensor->ndim - first) * sizeof *operand.row_stride);
    return operand;
}

/* Elements of 16 bytes are copied as two halves, which make a row of their own if there are gaps.
 */
static void halve_elements(map_problem *problem) {
    rfi_operand *a = &problem->a, *out = &problem->out;
    rfi_rows *rows = &problem->rows;
    if (a->step != a->size || out->step != out->size) {
        a->row_stride[rows->dims] = a->step, out->row_stride[rows->dims] = out->step;
        rows->extent[rows->dims] = problem->length;
        *rows = rfi_rows_of(rows->dims + 1, rows->extent);
        problem->length = 1;
    }
    problem->length *= 2;
    a->step = out->step = a->size = out->size = 8;
}

map_problem rfi_copy_map(const rf_tensor *source, int32_t source_from, const rf_tensor *destination,
                         int32_t destination_from) {
    rfi_type word = rfi_unsigned_of_size((int32_t)rfi_min(rfi_element_size(source), 8));
    int32_t dims = source->ndim - source_from;
    map_problem problem = {.spec = {MAP_COPY, word, -1, word, word},
                           .items = 1,
                           .rows = rfi_rows_of(dims, dims ? source->shape + source_from : NULL),
                           .a = operand_from(source, source_from),
                           .out = operand_from(destination, destination_from)};
    rfi_shape_map(&problem);
    if (problem.a.size > 8)
        halve_elements(&problem);
    return problem;
}

rf_status rfi_run_map(const rfi_call *call, const map_problem *problem) {
    return rfi_run(call, RFI_CPU_KERNELS(rfi_map_on_cpu), rfi_plan_map, problem);
}
