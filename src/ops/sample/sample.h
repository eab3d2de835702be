/* These declarations connect the files of sampling to each other and to their tests. */
#pragma once

#include "cpu/isa.h"
#include "cuda/plan.h"
#include "ops/sample/params.h"
#include "rowfold/sample.h"

extern const rf_operation rfi_sample_operation;

/* Checks the numbers, and how the tensors' shapes and types relate. */
rf_status rfi_match_sample(const rf_sample_args *args, sample_problem *problem);

rfi_planner rfi_plan_sample;
RFI_DECLARE_CPU_KERNEL(rfi_sample_on_cpu);
