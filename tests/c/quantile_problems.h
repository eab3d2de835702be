/* Problems for testing the quantile planner without a GPU. */
#pragma once

#include "ops/quantile/quantile.h"
#include "problems.h"

typedef struct quantile_case {
    int64_t rows, length, count;
    bool has_offsets; /* The rows are then segments of one array. */
    const char *strategy;
} quantile_case;

RFI_INLINE rf_status plan_quantile_case(quantile_case shape, rfi_type type,
                                        const rfi_gpu_facts *gpu, rfi_gpu_plan *plan) {
    static const double q[RF_MAX_QUANTILES] = {0};
    int64_t in[] = {shape.rows, shape.length}, results[] = {shape.count, shape.rows};
    int64_t flat = shape.rows * shape.length, cuts = shape.rows + 1;
    rf_tensor x = shape.has_offsets ? rf_tensor_of(NULL, rf_cuda(0), dtype_of(type), 1, &flat)
                                    : rf_tensor_of(NULL, rf_cuda(0), dtype_of(type), 2, in);
    rf_tensor offsets = rf_tensor_of(NULL, rf_cuda(0), RF_INT64, 1, &cuts);
    rf_tensor out = rf_tensor_of(NULL, rf_cuda(0), dtype_of(type), 2, results);
    rf_quantile_args args = {.x = &x,
                             .q = {q, shape.count},
                             .method = RF_QUANTILE_LOWER,
                             .out = &out,
                             .offsets = shape.has_offsets ? &offsets : NULL};
    quantile_problem problem;
    RFI_TRY(rfi_match_quantile(&args, &problem));
    return rfi_make_plan(plan, rfi_plan_quantile, &problem, gpu, shape.strategy, NULL);
}
