/* These public functions take either kind of device, and hand it to its back end. */
#include <stdlib.h>

#include "cpu/isa.h"
#include "cuda/gpu.h"
#include "rowfold/memory.h"

enum { HOST_ALIGNMENT = 256 }; /* what DLPack asks for */

rf_status rf_query_device(rf_device device, rf_device_info *info) {
    rfi_enter("query_device");
    rf_device_info found = {0};
    if (device.type != RF_CPU && device.type != RF_CUDA)
        return RFI_FAIL(RF_ERROR_VALUE, "device must be the CPU or a CUDA device, got type %d",
                        device.type);
    RFI_TRY(device.type == RF_CPU ? rfi_query_cpu(&found) : rfi_query_gpu(device.id, &found));
    if (info)
        *info = found;
    return RF_OK;
}

static size_t bytes_to_hold(const rf_tensor *tensor) {
    return (size_t)rfi_max(rfi_element_count(tensor) * rfi_element_size(tensor), 1);
}

static rf_status allocate_on_gpu(rfi_gpu *gpu, void *tensor) {
    size_t bytes = bytes_to_hold(tensor);
    rf_status status = RFI_DRIVER(cuMemAlloc, &((rf_tensor *)tensor)->data, bytes);
    if (status == RF_ERROR_MEMORY)
        return RFI_NO_MEMORY("%zu bytes on cuda:%d", bytes, gpu->ordinal);
    return status;
}

static rf_status check_allocates(rf_device device) {
    if (device.type == RF_CPU || device.type == RF_CUDA)
        return RF_OK;
    return RFI_FAIL(RF_ERROR_VALUE, "tensor must be on RF_CPU or RF_CUDA, got device type %d",
                    device.type);
}

rf_status rf_alloc(rf_tensor *tensor) {
    rfi_enter("alloc");
    RFI_TRY(rfi_check_view("tensor", tensor, 0));
    if (tensor->strides || tensor->byte_offset)
        return RFI_FAIL(RF_ERROR_VALUE, "tensor must have NULL strides and no byte_offset, got %s",
                        tensor->strides ? "strides" : "an offset");
    RFI_TRY(check_allocates(tensor->device));
    if (tensor->device.type == RF_CUDA)
        return rfi_on_gpu(tensor->device.id, NULL, allocate_on_gpu, tensor);
    if (posix_memalign(&tensor->data, HOST_ALIGNMENT, bytes_to_hold(tensor)) != 0)
        return RFI_NO_MEMORY("%zu bytes", bytes_to_hold(tensor));
    return RF_OK;
}

/* The driver does not promise that a free waits for work on every stream. */
static rf_status free_on_gpu(rfi_gpu *gpu, void *data) {
    RFI_TRY(rfi_wait_for_gpu(gpu, NULL));
    return RFI_DRIVER(cuMemFree, data);
}

rf_status rf_free(rf_tensor *tensor) {
    if (!tensor || !tensor->data)
        return RF_OK;
    rfi_enter("free");
    RFI_TRY(check_allocates(tensor->device));
    if (tensor->device.type == RF_CUDA)
        RFI_TRY(rfi_on_gpu(tensor->device.id, NULL, free_on_gpu, tensor->data));
    else
        free(tensor->data);
    tensor->data = NULL;
    return RF_OK;
}
