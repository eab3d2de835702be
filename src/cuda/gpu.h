/* Each GPU's facts and its state: the primary context, the fault record and the workspace pool. */
#pragma once

#include <stdatomic.h>

#include "cuda/context.h"
#include "cuda/driver.h"
#include "cuda/plan.h"
#include "rowfold/device.h"

enum { RFI_MAX_GPUS = 64 };

typedef struct rfi_gpu {
    int32_t ordinal;
    rfi_gpu_facts facts;
    void *context;
    rfi_fault_record *faults;
    void *pool;
} rfi_gpu;

typedef rf_status rfi_gpu_work(rfi_gpu *gpu, void *argument);

/* Runs `work` in the device's primary context, which it sets up at first use, and then restores the
 * caller's context. */
rf_status rfi_on_gpu(int32_t ordinal, rfi_gpu_work *work, void *argument);

/* Runs one-time set-up under a lock, in relaxed capture mode: first use may come inside a graph
 * capture, where the default mode forbids loading and allocating. */
rf_status rfi_set_up(rfi_gpu *gpu, rfi_gpu_work *work, void *argument);

/* The GPUs that have been set up, as bits, and one of them. */
uint64_t rfi_gpus_in_use(void);
rfi_gpu *rfi_gpu_in_use(int32_t ordinal);

/* Lowers `facts` to the chip that `forced`, or else ROWFOLD_CUDA_FEATURES, names. */
rf_status rfi_limit_features(rfi_gpu_facts *facts, const char *forced);

rf_status rfi_allocate_from_pool(rfi_gpu *gpu, size_t bytes, void *stream, void **address);

/* Creates no context. */
rf_status rfi_query_gpu(int32_t ordinal, rf_device_info *info);
