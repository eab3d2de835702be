/* What the files of the normalisation offer each other, and its tests. */
#pragma once

#include "cpu/isa.h"
#include "cuda/plan.h"
#include "ops/norm/params.h"
#include "rowfold/norm.h"

extern const rf_operation rfi_rms_norm_operation;

/* Checks `eps`. */
rf_status rfi_match_norm_rule(rf_scalar eps, int64_t width, rfi_type work, rfi_norm_rule *rule);

rfi_planner rfi_plan_norm;
RFI_DECLARE_CPU_KERNEL(rfi_norm_on_cpu);
