/* rf_copy. Between the host and a GPU only row-major memory moves, so a strided side is staged. */
#include "ops/memory/copy.h"

#include "cuda/gpu.h"
#include "cuda/launch.h"
#include "rowfold/memory.h"

typedef struct copy_args {
    const rf_tensor *destination, *source;
} copy_args;

static const rf_field fields[] = {
    {RFI_FIELD(copy_args, destination, TENSOR), .written = true},
    {RFI_FIELD(copy_args, source, TENSOR)},
};

/* For the log alone: the tensors may be on two devices, which the common checks refuse. */
static const rf_operation copy_operation = {"copy", NULL, sizeof(copy_args), fields,
                                            RFI_COUNT(fields)};

static copy_problem describe_copy(const rf_tensor *destination, const rf_tensor *source) {
    int32_t row_dims = (int32_t)rfi_max(source->ndim - 1, 0);
    copy_problem problem = {.rows = rfi_rows_of(row_dims, source->shape),
                            .row_length = source->ndim ? source->shape[row_dims] : 1,
                            .destination = rfi_operand_of(destination, row_dims),
                            .source = rfi_operand_of(source, row_dims)};
    rfi_merge_rows(&problem.rows, (rfi_operand *[]){&problem.destination, &problem.source}, 2);
    return problem;
}

static void copy_on_cpu(const copy_problem *problem) {
    const rfi_operand *destination = &problem->destination, *source = &problem->source;
    bool whole_rows = destination->step == source->size && source->step == source->size;
    int64_t run = whole_rows ? problem->row_length : 1;
    for (int64_t row = 0; row < problem->rows.count; row++) {
        char *to = rfi_row_address(&problem->rows, destination, row);
        const char *from = rfi_row_address(&problem->rows, source, row);
        for (int64_t i = 0; i < problem->row_length; i += run)
            memmove(to + i * destination->step, from + i * source->step,
                    (size_t)(run * source->size));
    }
}

rf_status rfi_plan_copy(const void *untyped, const rfi_gpu_facts *gpu, const char *strategy,
                        rfi_gpu_plan *plan) {
    (void)gpu, (void)strategy;
    static const rfi_kernel kernel = {"strided_copy", RFI_EMBEDDED("ops/memory/copy.cu"), {0}};
    const copy_problem *problem = untyped;
    int32_t no_settings = 0;
    plan->strategy = "strided";
    rfi_add_step(plan, (rfi_variant){.kernel = &kernel},
                 rfi_divide_up(problem->rows.count * problem->row_length, 256), 256, &no_settings,
                 sizeof no_settings);
    return RF_OK;
}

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

/* Both are on one device, or both are row-major. */
static rf_status copy_directly(const rf_tensor *destination, const rf_tensor *source,
                               const rf_exec *exec) {
    rf_device device = rfi_device_of(rfi_device_of(source).type == RF_CPU ? destination : source);
    rfi_call call = {.operation = &copy_operation,
                     .args = &(copy_args){destination, source},
                     .exec = exec,
                     .device = device};
    copy_problem problem = describe_copy(destination, source);
    if (device.type == RF_CPU) {
        copy_on_cpu(&problem);
        return RF_OK;
    }
    if (rfi_is_row_major(destination) && rfi_is_row_major(source))
        return rfi_on_gpu(device.id, move_bytes, &call);
    return rfi_launch(&call, rfi_plan_copy, &problem);
}

/* Unless the tensor is row-major, allocates one that is on the same device. */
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
    RFI_TRY(rfi_check_writable("destination", destination));
    RFI_TRY(rfi_check_shape("destination", destination, source->ndim, source->shape));
    if (!rf_dtype_equal(destination->dtype, source->dtype)) {
        rfi_text types = {0};
        rfi_append_dtype(&types, source->dtype);
        rfi_append(&types, " like source, got ");
        rfi_append_dtype(&types, destination->dtype);
        return RFI_FAIL(RF_ERROR_TYPE, "destination must be %s", types.chars);
    }
    rf_device to = rfi_device_of(destination), from = rfi_device_of(source);
    if (to.type == RF_CUDA && from.type == RF_CUDA && to.id != from.id)
        return RFI_FAIL(RF_ERROR_VALUE,
                        "destination must be on the CPU or on cuda:%d like source, got cuda:%d",
                        from.id, to.id);
    if (rfi_first_byte(destination) == rfi_first_byte(source) && rfi_element_count(source) > 0)
        return RFI_FAIL(RF_ERROR_VALUE,
                        "destination must have its own memory, got the address of source");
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
