/* What the files of the matrix products offer each other, and their tests. */
#pragma once

#include "cpu/isa.h"
#include "cuda/plan.h"
#include "ops/gemm/groups.h"
#include "rowfold/gemm.h"

extern const rf_operation rfi_linear_operation, rfi_linear_argmax_operation,
    rfi_grouped_gemm_operation, rfi_grouped_gemm_lists_operation;

/* Check how the arguments' shapes and types relate. Each has already been checked alone. */
rf_status rfi_match_linear(const rf_linear_args *args, gemm_job *job);
rf_status rfi_match_linear_argmax(const rf_linear_argmax_args *args, gemm_job *job);
rf_status rfi_match_grouped_gemm(const rf_grouped_gemm_args *args, gemm_job *job);

/* Runs on either device. */
rf_status rfi_run_gemm(const rfi_call *call, const gemm_job *job);

rfi_planner rfi_plan_gemm;
RFI_DECLARE_CPU_KERNEL(rfi_gemm_on_cpu);
