/* The host's side of a GPU's fault record. */
#pragma once

#include "cuda/gpu.h"
#include "rowfold/reflect.h"

/* The number under which an operation's kernels report. */
uint32_t rfi_operation_number(const rf_operation *operation);

/* Reports and clears the GPU's fault, if one has arrived. */
rf_status rfi_take_fault(rfi_gpu *gpu);
