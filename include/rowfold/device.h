/* These functions name a device, ask whether it works, and collect the faults of a GPU. */
#ifndef ROWFOLD_DEVICE_H
#define ROWFOLD_DEVICE_H

#include <stdbool.h>
#include <stdint.h>

#include "status.h"

enum { RF_CPU = 1, RF_CUDA = 2 };

/* This struct is DLPack's DLDevice. DLPack's pinned host memory counts as the CPU, its managed
 * memory as CUDA. */
typedef struct rf_device {
    int32_t type; /* RF_CPU or RF_CUDA */
    int32_t id;   /* the CUDA device's ordinal; 0 for the CPU */
} rf_device;

static inline rf_device rf_cpu(void) {
    rf_device device = {RF_CPU, 0};
    return device;
}

static inline rf_device rf_cuda(int32_t id) {
    rf_device device = {RF_CUDA, id};
    return device;
}

typedef struct rf_device_info {
    char name[128];
    char instruction_set[16]; /* the one calls use by default: "avx2", "sm_90", ... */
    int32_t processors;       /* the CPU's threads, or the GPU's multiprocessors */
    int32_t driver_version;   /* CUDA only, as 1000 * major + 10 * minor */
    int32_t nvrtc_version;    /* CUDA only, in the same form */
    uint64_t memory_bytes;    /* CUDA only */
    uint64_t reserved[16];
} rf_device_info;

/* This returns RF_OK if operations can run on the device. Otherwise rf_last_error says what is
 * missing. `info` may be NULL. */
RF_API rf_status rf_query_device(rf_device device, rf_device_info *info);

/* This returns the number of CUDA devices, which is 0 when there is no driver. */
RF_API int32_t rf_cuda_device_count(void);

/* A GPU call cannot refuse bad index data, since it never waits: it treats the segment as empty and
 * records the fault. rf_check waits for every GPU the library has used, in its primary and green
 * contexts and the caller's current one, and reports and clears one recorded fault as
 * RF_ERROR_VALUE. */
RF_API rf_status rf_check(void);

/* rf_poll is rf_check without the wait: it sees the faults of the calls that have already run. */
RF_API rf_status rf_poll(void);

#endif
