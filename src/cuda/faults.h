/* This is the host's side of a GPU's fault record. */
#pragma once

#include "cuda/gpu.h"
#include "rowfold/reflect.h"

/* This returns the 16-bit number under which an operation's kernel reports faults against
 * `rules`. */
uint32_t rfi_reporter_number(const rf_operation *operation, const rfi_fault_rules *rules);

/* This reports and clears the GPU's fault, if one has arrived. */
rf_status rfi_take_fault(rfi_gpu *gpu);
