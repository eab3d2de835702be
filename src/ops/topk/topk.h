/* What the files of the top-k operation offer each other, and its tests. */
#pragma once

#include "cpu/isa.h"
#include "cuda/plan.h"
#include "ops/topk/params.h"
#include "rowfold/topk.h"

extern const rf_operation rfi_topk_operation;

/* Checks how the arguments' shapes and types relate. Each has already been checked alone. */
rf_status rfi_match_topk(const rf_topk_args *args, topk_problem *problem);

rfi_planner rfi_plan_topk;
RFI_DECLARE_CPU_KERNEL(rfi_topk_on_cpu);
