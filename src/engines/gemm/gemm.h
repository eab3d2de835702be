/* The engine of matrix products. */
#pragma once

#include "engines/gemm/groups.h"
#include "engines/run.h"

/* Returns the matrix of the tensor's last two dimensions. */
RFI_INLINE gemm_matrix rfi_gemm_matrix_in(const rf_tensor *tensor) {
    rfi_operand operand = rfi_operand_of(tensor, tensor->ndim - 1);
    return (gemm_matrix){operand.data, operand.row_stride[tensor->ndim - 2], operand.step};
}

/* Both take a gemm_job. */
rfi_planner rfi_plan_gemm;
RFI_DECLARE_CPU_KERNEL(rfi_gemm_on_cpu);

/* Tells whether a GPU can take the problem by TMA and wgmma. */
bool rfi_gemm_suits_bulk(const gemm_problem *problem, const rfi_gpu_facts *gpu);

RFI_INLINE rf_status rfi_run_gemm(const rfi_call *call, const gemm_job *job) {
    return rfi_run(call, RFI_CPU_KERNELS(rfi_gemm_on_cpu), rfi_plan_gemm, job);
}
