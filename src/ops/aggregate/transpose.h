/* What the files of the transposition offer each other, and its tests. */
#pragma once

#include "engines/fold/columns/columns.h"
#include "ops/aggregate/transpose_params.h"
#include "rowfold/aggregate.h"

extern const rf_operation rfi_transpose_graph_operation;

/* Checks how the arguments' shapes and types relate. Each has already been checked alone. */
rf_status rfi_match_transpose(const rf_transpose_graph_args *args, transpose_problem *problem);

rfi_planner rfi_plan_transpose;
RFI_DECLARE_CPU_KERNEL(rfi_transpose_on_cpu);
