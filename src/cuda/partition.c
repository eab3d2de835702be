/* Nothing is remembered about a context, since its handle may be reused once it is destroyed. */
#include "cuda/partition.h"

#include "cuda/kernels.h"

static const rfi_kernel probe_kernel = {
    .name = "probe",
    .source = "extern \"C\" __global__ void probe() {}\n",
};

/* The number of multiprocessors does not tell which of them are neighbours. So this asks the driver
 * about a kernel whose every block fills a multiprocessor. */
static rf_status limit_clusters(rfi_gpu *gpu, rfi_gpu_facts *facts) {
    rfi_found_kernel probe;
    void *function;
    int blocks;
    rfi_cu_launch_config config = {.grid = {(uint32_t)facts->max_cluster, 1, 1},
                                   .block = {1024, 1, 1},
                                   .shared_bytes = (uint32_t)facts->shared_bytes};
    RFI_TRY(rfi_find_kernel(gpu, facts, &(rfi_variant){.kernel = &probe_kernel}, &probe));
    RFI_TRY(RFI_DRIVER(cuKernelGetFunction, &function, probe.handle));
    RFI_TRY(RFI_DRIVER(cuOccupancyMaxPotentialClusterSize, &blocks, function, &config));
    facts->max_cluster =
        (int32_t)rfi_clamp(rfi_min(blocks, facts->multiprocessors), 1, facts->max_cluster);
    return RF_OK;
}

rf_status rfi_limit_to_context(rfi_gpu *gpu, rfi_gpu_facts *facts) {
    void *context;
    RFI_TRY(RFI_DRIVER(cuCtxGetCurrent, &context));
    if (context == gpu->primary || !rfi_driver.cuCtxGetDevResource)
        return RF_OK;
    rfi_cu_resource resource = {0};
    RFI_TRY(RFI_DRIVER(cuCtxGetDevResource, context, &resource, RFI_CU_DEV_RESOURCE_TYPE_SM));
    if ((int32_t)resource.multiprocessors >= facts->multiprocessors)
        return RF_OK;
    facts->multiprocessors = (int32_t)resource.multiprocessors;
    return facts->max_cluster > 1 ? limit_clusters(gpu, facts) : RF_OK;
}
