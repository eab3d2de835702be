#include "cuda/gpu.h"

#include <pthread.h>
#include <stdio.h>

#include "core/settings.h"
#include "cuda/nvrtc.h"

enum { OLDEST_ARCH = 75 };

static rfi_gpu gpus[RFI_MAX_GPUS];
static _Atomic uint64_t in_use;
static bool parent_used_gpus;
static pthread_mutex_t set_up_lock = PTHREAD_MUTEX_INITIALIZER;

uint64_t rfi_gpus_in_use(void) {
    return in_use;
}

rfi_gpu *rfi_gpu_in_use(int32_t ordinal) {
    return &gpus[ordinal];
}

int32_t rf_cuda_device_count(void) {
    rfi_enter("cuda_device_count");
    return rfi_load_driver() == RF_OK ? (int32_t)rfi_min(rfi_driver.device_count, RFI_MAX_GPUS) : 0;
}

static rf_status check_ordinal(int32_t ordinal) {
    RFI_TRY(rfi_load_driver());
    if (parent_used_gpus)
        return RFI_FAIL(RF_ERROR_UNAVAILABLE, "a process that was forked after its parent used a "
                                              "GPU cannot use one: start it with spawn or exec");
    int32_t count = (int32_t)rfi_min(rfi_driver.device_count, RFI_MAX_GPUS);
    if (ordinal < 0 || ordinal >= count)
        return RFI_FAIL(RF_ERROR_UNAVAILABLE, "device must be one of the %d GPUs here, got cuda:%d",
                        count, ordinal);
    return RF_OK;
}

/* Hopper allows clusters of 16 on a whole chip; a slice of one may lack that many neighbours. */
static int32_t max_cluster(int32_t arch, int32_t multiprocessors) {
    if (arch < 90)
        return 1;
    return arch == 90 && multiprocessors >= 114 ? 16 : 8;
}

static rf_status read_facts(int device, rfi_gpu_facts *facts) {
    int major, minor;
    RFI_TRY(RFI_DRIVER(cuDeviceGetAttribute, &major,
                       RFI_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device));
    RFI_TRY(RFI_DRIVER(cuDeviceGetAttribute, &minor,
                       RFI_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device));
    RFI_TRY(RFI_DRIVER(cuDeviceGetAttribute, &facts->multiprocessors,
                       RFI_CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, device));
    RFI_TRY(RFI_DRIVER(cuDeviceGetAttribute, &facts->shared_bytes,
                       RFI_CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, device));
    facts->arch = facts->hardware = 10 * major + minor;
    facts->max_cluster = max_cluster(facts->arch, facts->multiprocessors);
    if (facts->arch < OLDEST_ARCH)
        return RFI_FAIL(RF_ERROR_UNAVAILABLE, "device must be sm_%d or newer, got sm_%d",
                        OLDEST_ARCH, facts->arch);
    return RF_OK;
}

rf_status rfi_limit_features(rfi_gpu_facts *facts, const char *forced) {
    static const struct {
        const char *name;
        int32_t arch, shared_bytes;
    } chips[] = {{"sm_75", 75, 64 << 10}, {"sm_80", 80, 163 << 10}, {"sm_90", 90, 227 << 10}};

    const char *source = forced ? "instruction_set" : "ROWFOLD_CUDA_FEATURES";
    const char *name = forced ? forced : rfi_get_settings()->cuda_features;
    if (!name)
        return RF_OK;
    for (int32_t i = 0; i < RFI_COUNT(chips); i++) {
        if (strcmp(name, chips[i].name) != 0)
            continue;
        if (chips[i].arch > facts->hardware)
            return RFI_FAIL(RF_ERROR_UNAVAILABLE, "%s must be at most sm_%d on this GPU, got %s",
                            source, facts->hardware, name);
        facts->arch = chips[i].arch;
        facts->shared_bytes = (int32_t)rfi_min(facts->shared_bytes, chips[i].shared_bytes);
        facts->max_cluster =
            (int32_t)rfi_min(facts->max_cluster, max_cluster(facts->arch, facts->multiprocessors));
        return RF_OK;
    }
    return RFI_FAIL(RF_ERROR_VALUE, "%s must be sm_90, sm_80 or sm_75 on a GPU, got \"%s\"", source,
                    name);
}

rf_status rfi_query_gpu(int32_t ordinal, rf_device_info *info) {
    int device;
    size_t memory_bytes;
    rfi_gpu_facts facts;
    RFI_TRY(check_ordinal(ordinal));
    RFI_TRY(RFI_DRIVER(cuDeviceGet, &device, ordinal));
    RFI_TRY(read_facts(device, &facts));
    RFI_TRY(rfi_limit_features(&facts, NULL));
    RFI_TRY(RFI_DRIVER(cuDeviceGetName, info->name, sizeof info->name, device));
    RFI_TRY(RFI_DRIVER(cuDeviceTotalMem, &memory_bytes, device));
    RFI_TRY(rfi_load_nvrtc());
    (void)snprintf(info->instruction_set, sizeof info->instruction_set, "sm_%d", facts.arch);
    info->processors = facts.multiprocessors;
    info->driver_version = rfi_driver.version;
    info->nvrtc_version = rfi_nvrtc.version;
    info->memory_bytes = memory_bytes;
    return RF_OK;
}

rf_status rfi_set_up(rfi_gpu *gpu, rfi_gpu_work *work, void *argument) {
    int mode = RFI_CU_STREAM_CAPTURE_MODE_RELAXED;
    RFI_TRY(RFI_DRIVER(cuThreadExchangeStreamCaptureMode, &mode));
    pthread_mutex_lock(&set_up_lock);
    rf_status status = work(gpu, argument);
    pthread_mutex_unlock(&set_up_lock);
    rfi_driver.cuThreadExchangeStreamCaptureMode(&mode);
    return status;
}

/* A forked child cannot use its parent's contexts, and may not even have their
 * fault records mapped. */
static void forget_gpus(void) {
    in_use = 0;
    parent_used_gpus = true;
}

/* Leaves the GPU's context current. A failed attempt is repeated by the next call. */
static rf_status start_using(rfi_gpu *gpu, void *unused) {
    (void)unused;
    int32_t ordinal = (int32_t)(gpu - gpus);
    if (in_use >> ordinal & 1)
        return RF_OK;
    int device;
    void *faults;
    RFI_TRY(RFI_DRIVER(cuDeviceGet, &device, ordinal));
    RFI_TRY(read_facts(device, &gpu->facts));
    if (!gpu->context)
        RFI_TRY(RFI_DRIVER(cuDevicePrimaryCtxRetain, &gpu->context, device));
    RFI_TRY(RFI_DRIVER(cuCtxSetCurrent, gpu->context));
    RFI_TRY(
        RFI_DRIVER(cuMemHostAlloc, &faults, sizeof *gpu->faults, RFI_CU_MEMHOSTALLOC_DEVICEMAP));
    gpu->faults = memset(faults, 0, sizeof *gpu->faults);
    gpu->ordinal = ordinal;
    if (!in_use)
        pthread_atfork(NULL, NULL, forget_gpus);
    in_use |= (uint64_t)1 << ordinal;
    return RF_OK;
}

rf_status rfi_on_gpu(int32_t ordinal, rfi_gpu_work *work, void *argument) {
    RFI_TRY(check_ordinal(ordinal));
    rfi_gpu *gpu = &gpus[ordinal];
    void *callers_context;
    RFI_TRY(RFI_DRIVER(cuCtxGetCurrent, &callers_context));
    bool ready = in_use >> ordinal & 1;
    if (ready && callers_context == gpu->context)
        return work(gpu, argument);

    rf_status status = ready ? RF_OK : rfi_set_up(gpu, start_using, NULL);
    if (status == RF_OK)
        status = RFI_DRIVER(cuCtxSetCurrent, gpu->context);
    if (status == RF_OK)
        status = work(gpu, argument);
    rfi_driver.cuCtxSetCurrent(callers_context);
    return status;
}

/* The pool keeps what it has allocated, so a steady workload stops asking the driver. */
static rf_status find_pool(rfi_gpu *gpu, void *pool) {
    if (!gpu->pool) {
        rfi_cu_pool_properties properties = {.allocation_type = RFI_CU_MEM_ALLOCATION_TYPE_PINNED,
                                             .location_type = RFI_CU_MEM_LOCATION_TYPE_DEVICE,
                                             .device = gpu->ordinal};
        uint64_t keep_bytes = UINT64_MAX;
        RFI_TRY(RFI_DRIVER(cuMemPoolCreate, &gpu->pool, &properties));
        RFI_TRY(RFI_DRIVER(cuMemPoolSetAttribute, gpu->pool, RFI_CU_MEMPOOL_ATTR_RELEASE_THRESHOLD,
                           &keep_bytes));
    }
    *(void **)pool = gpu->pool;
    return RF_OK;
}

rf_status rfi_allocate_from_pool(rfi_gpu *gpu, size_t bytes, void *stream, void **address) {
    void *pool = NULL;
    RFI_TRY(rfi_set_up(gpu, find_pool, &pool));
    rf_status status = RFI_DRIVER(cuMemAllocFromPoolAsync, address, bytes, pool, stream);
    if (status == RF_ERROR_MEMORY)
        return RFI_NO_MEMORY("%zu bytes of workspace on cuda:%d", bytes, gpu->ordinal);
    return status;
}
