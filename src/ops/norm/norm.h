/* This is RMSNorm's interface between its own files, and to the tests. */
#pragma once

#include "cpu/isa.h"
#include "cuda/plan.h"
#include "ops/norm/params.h"
#include "rowfold/norm.h"

extern const rf_operation rfi_rms_norm_operation;

rfi_planner rfi_plan_norm;
RFI_DECLARE_CPU_KERNEL(rfi_norm_on_cpu);
