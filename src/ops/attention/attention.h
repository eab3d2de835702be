/* These declarations connect the files of attention to each other and to their tests. */
#pragma once

#include "cpu/isa.h"
#include "cuda/plan.h"
#include "ops/attention/sequences.h"
#include "rowfold/attention.h"

extern const rf_operation rfi_attention_operation, rfi_attention_merge_operation;

/* These check how the arguments' shapes and types relate. Each argument has already been checked
 * alone. */
rf_status rfi_match_attention(const rf_attention_args *args, attention_problem *problem);
rf_status rfi_match_attention_merge(const rf_attention_merge_args *args, merge_problem *problem);

rfi_planner rfi_plan_attention, rfi_plan_attention_merge;
RFI_DECLARE_CPU_KERNEL(rfi_attention_on_cpu);
RFI_DECLARE_CPU_KERNEL(rfi_attention_merge_on_cpu);
