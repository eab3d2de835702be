#include "cuda/workspace.h"

static rf_status borrow(const rf_exec *exec, size_t bytes, void **address) {
    if (exec->workspace && exec->workspace_bytes < bytes)
        return RFI_FAIL(
            RF_ERROR_VALUE,
            "workspace_bytes must be at least %zu, as a plan-only call reports, got %zu", bytes,
            exec->workspace_bytes);
    *address = exec->workspace ? exec->workspace : exec->allocate(exec->allocate_context, bytes);
    if (!*address)
        return RFI_FAIL(RF_ERROR_MEMORY, "allocate must return %zu bytes, got NULL", bytes);
    if ((uintptr_t)*address % 16 != 0)
        return RFI_FAIL(RF_ERROR_VALUE, "workspace must be aligned to 16 bytes, got address %p",
                        *address);
    return RF_OK;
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

static rf_status take_from_pool(rfi_gpu *gpu, void *stream, size_t bytes, void **address) {
    void *pool = NULL;
    RFI_TRY(rfi_set_up(gpu, find_pool, &pool));
    return RFI_DRIVER(cuMemAllocFromPoolAsync, address, bytes, pool, stream);
}

/* Some virtual GPUs have no pools. A graph could not own memory that is allocated in this way. */
static rf_status allocate(const rfi_gpu *gpu, void *stream, size_t bytes, void **address) {
    int capturing;
    RFI_TRY(RFI_DRIVER(cuStreamIsCapturing, stream, &capturing));
    if (capturing)
        return RFI_FAIL(RF_ERROR_VALUE,
                        "workspace or allocate must be given in a capture, since cuda:%d has no "
                        "memory pools, got neither",
                        gpu->ordinal);
    return RFI_DRIVER(cuMemAlloc, address, bytes);
}

rf_status rfi_acquire_workspace(rfi_gpu *gpu, const rf_exec *exec, size_t bytes,
                                rfi_workspace *workspace) {
    *workspace = (rfi_workspace){.origin = RFI_BORROWED};
    if (bytes == 0)
        return RF_OK;
    if (exec->workspace || exec->allocate)
        return borrow(exec, bytes, &workspace->address);
    workspace->origin = gpu->has_pools ? RFI_POOLED : RFI_ALLOCATED;
    rf_status status = gpu->has_pools
                           ? take_from_pool(gpu, exec->stream, bytes, &workspace->address)
                           : allocate(gpu, exec->stream, bytes, &workspace->address);
    if (status == RF_ERROR_MEMORY)
        return RFI_NO_MEMORY("%zu bytes of workspace on cuda:%d", bytes, gpu->ordinal);
    return status;
}

void rfi_release_workspace(const rf_exec *exec, rfi_workspace workspace) {
    if (workspace.origin == RFI_POOLED)
        rfi_driver.cuMemFreeAsync(workspace.address, exec->stream);
    if (workspace.origin == RFI_ALLOCATED) {
        rfi_driver.cuStreamSynchronize(exec->stream);
        rfi_driver.cuMemFree(workspace.address);
    }
}
