/* Problems for testing the sort's planner without a GPU. */
#pragma once

#include "ops/sort/sort.h"
#include "problems.h"

typedef struct sort_case {
    int64_t rows, length;
    bool has_offsets; /* The rows are then segments of one array of `length` elements. */
    bool is_transposed, lacks_indices;
    const char *strategy;
} sort_case;

/* The planned call has int32 indices, if any. */
RFI_INLINE rf_status plan_sort_case(sort_case shape, rfi_type type, const rfi_gpu_facts *gpu,
                                    rfi_gpu_plan *plan) {
    int64_t sizes[] = {shape.rows, shape.length}, strides[] = {1, shape.rows + 1};
    int64_t cuts = shape.rows + 1;
    int32_t ndim = shape.has_offsets ? 1 : 2;
    rf_tensor values = rf_tensor_of(NULL, rf_cuda(0), dtype_of(type), ndim, sizes + 2 - ndim);
    rf_tensor x = values, indices = values;
    rf_tensor offsets = rf_tensor_of(NULL, rf_cuda(0), RF_INT64, 1, &cuts);
    x.strides = shape.is_transposed ? strides : NULL;
    indices.dtype = RF_INT32;
    rf_sort_args args = {.x = &x,
                         .values = &values,
                         .indices = shape.lacks_indices ? NULL : &indices,
                         .offsets = shape.has_offsets ? &offsets : NULL};
    sort_problem problem;
    RFI_TRY(rfi_match_sort(&args, &problem));
    return rfi_make_plan(plan, rfi_plan_sort, &problem, gpu, shape.strategy, NULL);
}
