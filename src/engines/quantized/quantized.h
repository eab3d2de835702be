/* The engine that packs and unpacks quantised weights, and the checks of one as an argument. */
#pragma once

#include "engines/quantized/params.h"
#include "engines/run.h"
#include "rowfold/quantized.h"

extern const char *const rfi_format_names[], *const rfi_scale_type_names[];

/* These are the field table's rows for an rf_quantized. `...` is said of its tensor. */
// clang-format off
#define RFI_QUANTIZED_FIELDS(type, member, ...)                                        \
    {RFI_FIELD(type, member.packed, TENSOR), .types = RF_TYPES_INTEGER, __VA_ARGS__},  \
    {RFI_FIELD(type, member.matrices, INTEGER), .minimum = 0},                         \
    {RFI_FIELD(type, member.rows, INTEGER), .minimum = 0},                             \
    {RFI_FIELD(type, member.columns, INTEGER), .minimum = 0},                          \
    {RFI_FIELD(type, member.block_rows, INTEGER), .minimum = 0},                       \
    {RFI_FIELD(type, member.block_columns, INTEGER), .minimum = 0},                    \
    {RFI_FIELD(type, member.format, CHOICE), .choices = rfi_format_names},             \
    {RFI_FIELD(type, member.scale_type, CHOICE), .choices = rfi_scale_type_names},     \
    {RFI_FIELD(type, member.has_zeros, FLAG)}
// clang-format on

/* This checks the description, and gives the bytes that it needs. `name` is the member's. */
rf_status rfi_measure_quantized(const char *name, const rf_quantized *given, int64_t *bytes);

/* This checks the memory too. */
rf_status rfi_match_quantized(const char *name, const rf_quantized *given, packed_weight *weight);

/* A weight argument is a tensor, or a quantised weight in its place. */
typedef struct rfi_weight {
    const rf_tensor *tensor; /* For a quantised one, it has the codes' shape and type alone. */
    packed_weight packed;
    rf_tensor codes;
    int64_t shape[3];
} rfi_weight;

/* A quantised weight is one matrix, unless it `is_stack`. */
rf_status rfi_match_weight(const char *name, const rf_tensor *plain, const char *quantized_name,
                           const rf_quantized *quantized, bool is_stack, rfi_weight *weight);

/* Both take a quantized_problem. */
rfi_planner rfi_plan_quantized;
RFI_DECLARE_CPU_KERNEL(rfi_quantized_on_cpu);

RFI_INLINE rf_status rfi_run_quantized(const rfi_call *call, const quantized_problem *problem) {
    return rfi_run(call, RFI_CPU_KERNELS(rfi_quantized_on_cpu), rfi_plan_quantized, problem);
}
