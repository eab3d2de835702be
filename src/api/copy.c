/* This file implements rf_copy. Between the host and a GPU only row-major memory moves, so a
 * strided side is staged. */
#include "core/overlap.h"
#include "cuda/gpu.h"
#include "engines/map/map.h"
#include "rowfold/memory.h"

typedef struct copy_args {
    const rf_tensor *destination, *source;
} copy_args;

static const rf_field fields[] = {
    {RFI_FIELD(copy_args, destination, TENSOR), .written = true},
    {RFI_FIELD(copy_args, source, TENSOR)},
};

/* The table serves the log and the overlap check. A copy cannot use rfi_begin_call, which refuses
 * tensors on two devices. */
static const rf_operation copy_operation = {"copy", NULL, sizeof(copy_args), fields,
                                            RFI_COUNT(fields)};

static rf_status move_bytes(rfi_gpu *gpu, void *argument) {
    (void)gpu;
    const rfi_call *call = argument;
    const copy_args *args = call->args;
    size_t bytes = (size_t)(rfi_element_count(args->source) * rfi_element_size(args->source));
    RFI_TRY(RFI_DRIVER(cuMemcpyAsync, rfi_first_byte(args->destination),
                       rfi_first_byte(args->source), bytes, call->exec->stream));
    if (rfi_same_device(rfi_device_of(args->destination), rfi_device_of(args->source)))
        return RF_OK;
    return RFI_DRIVER(cuStreamSynchronize, call->exec->stream);
}

/* The two tensors must be on one device, or both be row-major. */
static rf_status copy_directly(const rf_tensor *destination, const rf_tensor *source,
                               const rf_exec *exec) {
    rf_device device = rfi_device_of(rfi_device_of(source).type == RF_CPU ? destination : source);
    rfi_call call = {.operation = &copy_operation,
                     .args = &(copy_args){destination, source},
                     .exec = exec,
                     .device = device};
    if (device.type == RF_CUDA && rfi_is_row_major(destination) && rfi_is_row_major(source))
        return rfi_on_gpu(device.id, exec->stream, move_bytes, &call);
    map_problem problem = rfi_copy_map(source, 0, destination, 0);
    return rfi_run_map(&call, &problem);
}

/* Unless the tensor is row-major, this allocates a row-major one on the same device. */
static rf_status stage(const rf_tensor *tensor, rf_tensor *staged) {
    if (rfi_is_row_major(tensor))
        return RF_OK;
    *staged = rf_tensor_of(NULL, rfi_device_of(tensor), tensor->dtype, tensor->ndim, tensor->shape);
    rf_status status = rf_alloc(staged);
    rfi_enter("copy");
    return status;
}

static rf_status copy_through(const rf_tensor *destination, rf_tensor *arriving, rf_tensor *leaving,
                              const rf_tensor *source, const rf_exec *exec) {
    RFI_TRY(stage(source, leaving));
    RFI_TRY(stage(destination, arriving));
    if (leaving->data)
        RFI_TRY(copy_directly(leaving, source, exec));
    RFI_TRY(copy_directly(arriving->data ? arriving : destination, leaving->data ? leaving : source,
                          exec));
    return arriving->data ? copy_directly(destination, arriving, exec) : RF_OK;
}

static rf_status check_copy(const rf_tensor *destination, const rf_tensor *source,
                            const rf_exec *exec) {
    RFI_TRY(rfi_check_view("source", source, 0));
    RFI_TRY(rfi_check_data("source", source));
    RFI_TRY(rfi_check_view("destination", destination, 0));
    RFI_TRY(rfi_check_data("destination", destination));
    RFI_TRY(rfi_check_shape("destination", destination, source->ndim, source->shape));
    RFI_TRY(rfi_check_like("destination", destination, "source", source));
    rf_device to = rfi_device_of(destination), from = rfi_device_of(source);
    if (to.type == RF_CUDA && from.type == RF_CUDA && to.id != from.id)
        return RFI_FAIL(RF_ERROR_VALUE,
                        "destination must be on the CPU or on cuda:%d like source, got cuda:%d",
                        from.id, to.id);
    /* The host and its GPUs have one address space, so this holds between devices too. */
    RFI_TRY(rfi_check_tensors_apart(&copy_operation, &(copy_args){destination, source}, NULL));
    return exec->plan ? RFI_FAIL(RF_ERROR_VALUE, "plan must be NULL for a copy, got one") : RF_OK;
}

rf_status rf_copy(const rf_tensor *destination, const rf_tensor *source, const rf_exec *exec) {
    rfi_enter("copy");
    RFI_TRY(rfi_check_exec(&exec));
    RFI_TRY(check_copy(destination, source, exec));
    if (rfi_element_count(source) == 0)
        return RF_OK;
    if (rfi_same_device(rfi_device_of(destination), rfi_device_of(source)))
        return copy_directly(destination, source, exec);

    rf_tensor arriving = {0}, leaving = {0};
    rf_status status = copy_through(destination, &arriving, &leaving, source, exec);
    (void)rf_free(&leaving);
    (void)rf_free(&arriving);
    return status;
}
