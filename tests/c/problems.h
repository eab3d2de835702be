/* Chips and problems for testing the planners without a GPU. */
#pragma once

#include "engines/select/geometry.h"
#include "ops/sample/sample.h"
#include "ops/topk/topk.h"

RFI_INLINE rf_dtype dtype_of(rfi_type type) {
    return rf_dtype_of((uint8_t)rfi_types[type].dlpack_code, (uint8_t)(8 * rfi_size_of(type)));
}

/* Returns the facts of a T4, an A100, an L4, an H100, a B200 or an RTX 5090. */
RFI_INLINE rfi_gpu_facts chip(int32_t arch) {
    static const rfi_gpu_facts chips[] = {
        {75, 75, 40, 64 << 10, 1, 13000},     {80, 80, 108, 163 << 10, 1, 13000},
        {89, 89, 58, 99 << 10, 1, 13000},     {90, 90, 132, 227 << 10, 16, 13000},
        {100, 100, 148, 227 << 10, 8, 13000}, {120, 120, 170, 99 << 10, 8, 13000}};
    int32_t i = 0;
    while (i + 1 < RFI_COUNT(chips) && chips[i].arch != arch)
        i++;
    return chips[i];
}

enum { CHIP_COUNT = 11 };

/* Returns each of those chips in turn, and then parts of an H100, as green contexts may have. */
RFI_INLINE rfi_gpu_facts nth_chip(int64_t number) {
    static const int32_t archs[] = {75, 80, 89, 90, 100, 120};
    static const int32_t parts[][2] = {{2, 1}, {6, 2}, {8, 8}, {16, 6}, {64, 8}};
    int32_t at = (int32_t)(number % CHIP_COUNT), part = at - RFI_COUNT(archs);
    if (part < 0)
        return chip(archs[at]);
    rfi_gpu_facts facts = chip(90);
    facts.multiprocessors = parts[part][0], facts.max_cluster = parts[part][1];
    return facts;
}

RFI_INLINE bool step_fits(const rfi_step *step, const rfi_gpu_facts *gpu) {
    return step->blocks > 0 && step->threads >= 32 && step->threads <= 1024 &&
           step->shared_bytes + RFI_STATIC_SHARED_BYTES <= gpu->shared_bytes &&
           (!step->cooperative || step->blocks <= gpu->multiprocessors) &&
           (!step->cluster || (gpu->max_cluster > 1 && step->cluster <= gpu->max_cluster &&
                               step->blocks % step->cluster == 0));
}

typedef struct topk_case {
    int64_t rows, length, k;
    rf_order order;
    bool has_offsets; /* The rows are then segments of one array. */
    bool has_lengths;
    bool has_columns; /* The rows are then the columns of x and of the outputs. */
    const char *strategy;
} topk_case;

/* The planned call has int32 indices. */
RFI_INLINE rf_status plan_topk_case(topk_case shape, rfi_type type, const rfi_gpu_facts *gpu,
                                    rfi_gpu_plan *plan) {
    rf_dtype dtype = dtype_of(type);
    int64_t in[] = {shape.rows, shape.length}, out[] = {shape.rows, shape.k};
    int64_t flat = shape.rows * shape.length, cuts = shape.rows + 1;
    rf_tensor x = shape.has_offsets ? rf_tensor_of(NULL, rf_cuda(0), dtype, 1, &flat)
                                    : rf_tensor_of(NULL, rf_cuda(0), dtype, 2, in);
    rf_tensor offsets = rf_tensor_of(NULL, rf_cuda(0), RF_INT64, 1, &cuts);
    rf_tensor lengths = rf_tensor_of(NULL, rf_cuda(0), RF_INT64, 1, &shape.rows);
    rf_tensor values = rf_tensor_of(NULL, rf_cuda(0), dtype, 2, out);
    rf_tensor indices = rf_tensor_of(NULL, rf_cuda(0), RF_INT32, 2, out);
    const int64_t column_major[] = {1, shape.rows};
    if (shape.has_columns && !shape.has_offsets)
        x.strides = values.strides = indices.strides = column_major;
    rf_topk_args args = {.x = &x,
                         .k = shape.k,
                         .values = &values,
                         .indices = &indices,
                         .order = shape.order,
                         .offsets = shape.has_offsets ? &offsets : NULL,
                         .lengths = shape.has_lengths ? &lengths : NULL};
    topk_problem problem;
    RFI_TRY(rfi_match_topk(&args, &problem));
    return rfi_make_plan(plan, rfi_plan_topk, &problem, gpu, shape.strategy, NULL);
}

RFI_INLINE rf_status plan_sample_case(int64_t rows, int64_t length, rfi_type type, int32_t form,
                                      const char *strategy, const rfi_gpu_facts *gpu,
                                      rfi_gpu_plan *plan) {
    rf_dtype dtype = dtype_of(type);
    int64_t shape[] = {rows, length};
    rf_tensor logits = rf_tensor_of(NULL, rf_cuda(0), dtype, 2, shape);
    rf_tensor tokens = rf_tensor_of(NULL, rf_cuda(0), RF_INT32, 1, shape);
    rf_tensor history =
        rf_tensor_of(NULL, rf_cuda(0), RF_INT32, 1, (int64_t[]){SAMPLE_SHARED_HISTORY});
    rf_sample_args args = {.logits = &logits,
                           .out = &tokens,
                           .seed = form == SAMPLE_PLAIN ? rf_integer(0) : rf_from_tensor(&tokens),
                           .history = form == SAMPLE_EDITED ? &history : NULL};
    sample_job problem;
    RFI_TRY(rfi_match_sample(&args, &problem));
    return rfi_make_plan(plan, rfi_plan_sample, &problem, gpu, strategy, NULL);
}
