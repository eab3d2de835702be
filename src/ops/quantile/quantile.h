/* These declarations connect the files of quantiles to each other and to their tests. */
#pragma once

#include "cpu/isa.h"
#include "cuda/plan.h"
#include "ops/quantile/params.h"
#include "rowfold/quantile.h"

extern const rf_operation rfi_quantile_operation;

/* Checks the numbers, and how the tensors' shapes and types relate. */
rf_status rfi_match_quantile(const rf_quantile_args *args, quantile_problem *problem);

rfi_planner rfi_plan_quantile;
RFI_DECLARE_CPU_KERNEL(rfi_quantile_on_cpu);
