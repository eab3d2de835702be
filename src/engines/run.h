/* Every call ends by handing its problem to the back end of its tensors' device. */
#pragma once

#include "cpu/isa.h"
#include "cuda/launch.h"

RFI_INLINE rf_status rfi_run(const rfi_call *call, rfi_cpu_kernel *const *kernels,
                             rfi_planner *planner, const void *problem) {
    if (call->device.type == RF_CPU)
        return rfi_run_on_cpu(call, kernels, problem);
    return rfi_launch(call, planner, problem);
}
