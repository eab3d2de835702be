/* The in-memory kernel cache maps a variant to a kernel that any context can launch. */
#pragma once

#include "cuda/gpu.h"

typedef struct rfi_found_kernel {
    void *handle; /* a CUkernel */
    enum { RFI_FROM_MEMORY, RFI_FROM_DISK, RFI_FROM_COMPILER } origin;
    double milliseconds; /* spent, unless it came from memory */
} rfi_found_kernel;

/* A context of the GPU must be current. A hit takes no lock. */
rf_status rfi_find_kernel(rfi_gpu *gpu, const rfi_gpu_facts *facts, const rfi_variant *variant,
                          rfi_found_kernel *found);
