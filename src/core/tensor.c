#include "core/tensor.h"

#include <inttypes.h>

enum { DLPACK_CUDA_HOST = 3, DLPACK_CUDA_MANAGED = 13 };

void rfi_append_device(rfi_text *text, rf_device device) {
    if (device.type == RF_CPU)
        rfi_append(text, "cpu");
    else
        rfi_append(text, "cuda:%d", device.id);
}

rf_device rfi_device_of(const rf_tensor *tensor) {
    rf_device device = tensor->device;
    if (device.type == RF_CPU || device.type == DLPACK_CUDA_HOST)
        return rf_cpu();
    return device.type == DLPACK_CUDA_MANAGED ? rf_cuda(device.id) : device;
}

/* After this, no product of extents, and no byte offset within the view, overflows. */
static rf_status check_extents(const char *name, const rf_tensor *tensor) {
    int64_t bytes = rfi_element_size(tensor), reach = 0;
    for (int32_t dim = 0; dim < tensor->ndim; dim++) {
        int64_t extent = tensor->shape[dim], stride = tensor->strides ? tensor->strides[dim] : 0;
        if (extent < 0)
            return RFI_FAIL(RF_ERROR_VALUE,
                            "%s must have no negative size, got %" PRId64 " in dimension %d", name,
                            extent, dim);
        int64_t element_bytes = stride < 0 ? -rfi_element_size(tensor) : rfi_element_size(tensor);
        int64_t span;
        if (__builtin_mul_overflow(bytes, rfi_max(extent, 1), &bytes) ||
            __builtin_mul_overflow(extent > 1 ? stride : 0, element_bytes, &span) ||
            __builtin_mul_overflow(span, extent, &span) ||
            __builtin_add_overflow(reach, span, &reach))
            return RFI_FAIL(RF_ERROR_VALUE,
                            "%s must span under 2^63 bytes, got more by dimension %d", name, dim);
    }
    return RF_OK;
}

rf_status rfi_check_view(const char *name, const rf_tensor *tensor, uint32_t families) {
    if (!tensor)
        return RFI_FAIL(RF_ERROR_TYPE, "%s must be given, got none", name);
    RFI_TRY(rfi_check_dtype(name, tensor->dtype, families));
    rf_device device = rfi_device_of(tensor);
    if (device.type != RF_CPU && device.type != RF_CUDA)
        return RFI_FAIL(RF_ERROR_VALUE,
                        "%s must be on the CPU or a CUDA device, got device type %d", name,
                        device.type);
    if (tensor->ndim < 0 || tensor->ndim > RF_MAX_DIMS)
        return RFI_FAIL(RF_ERROR_VALUE, "%s must have at most %d dimensions, got %d", name,
                        RF_MAX_DIMS, tensor->ndim);
    if (tensor->ndim > 0 && !tensor->shape)
        return RFI_FAIL(RF_ERROR_VALUE, "%s must have a shape, got NULL", name);
    return check_extents(name, tensor);
}

rf_status rfi_check_data(const char *name, const rf_tensor *tensor) {
    if (rfi_element_count(tensor) == 0)
        return RF_OK;
    if (!tensor->data)
        return RFI_FAIL(RF_ERROR_VALUE, "%s must have data, got NULL", name);
    int32_t alignment = (int32_t)rfi_min(rfi_element_size(tensor), 8);
    if ((uintptr_t)rfi_first_byte(tensor) & (uintptr_t)(alignment - 1))
        return RFI_FAIL(RF_ERROR_VALUE, "%s must be aligned to %d bytes, got address %p", name,
                        alignment, (void *)rfi_first_byte(tensor));
    return RF_OK;
}

rf_status rfi_check_dimensions(const char *name, const rf_tensor *tensor, int32_t least,
                               int32_t most) {
    if (tensor->ndim >= least && tensor->ndim <= most)
        return RF_OK;
    return RFI_FAIL(RF_ERROR_VALUE, "%s must have %s%d dimension%s, got %d", name,
                    most > least ? "at least " : "", least, least == 1 ? "" : "s", tensor->ndim);
}

rf_status rfi_check_shape(const char *name, const rf_tensor *tensor, int32_t ndim,
                          const int64_t *shape) {
    bool same = tensor->ndim == ndim;
    for (int32_t dim = 0; same && dim < ndim; dim++)
        same = tensor->shape[dim] == shape[dim];
    if (same)
        return RF_OK;
    rfi_text shapes = {0};
    rfi_append_shape(&shapes, ndim, shape);
    rfi_append(&shapes, ", got ");
    rfi_append_shape(&shapes, tensor->ndim, tensor->shape);
    return RFI_FAIL(RF_ERROR_VALUE, "%s must have shape %s", name, shapes.chars);
}

rf_status rfi_check_like(const char *name, const rf_tensor *tensor, const char *model_name,
                         const rf_tensor *model) {
    if (!tensor || !model || rf_dtype_equal(tensor->dtype, model->dtype))
        return RF_OK;
    rfi_text types = {0};
    rfi_append_dtype(&types, model->dtype);
    rfi_append(&types, " like %s, got ", model_name);
    rfi_append_dtype(&types, tensor->dtype);
    return RFI_FAIL(RF_ERROR_TYPE, "%s must be %s", name, types.chars);
}

rf_status rfi_check_type(const char *name, const rf_tensor *tensor, rfi_type type) {
    if (!tensor || rfi_type_in(tensor) == type)
        return RF_OK;
    rfi_text got = {0};
    rfi_append_dtype(&got, tensor->dtype);
    return RFI_FAIL(RF_ERROR_TYPE, "%s must be %s, got %s", name, rfi_types[type].name, got.chars);
}

rf_status rfi_check_together(const char *name, const void *argument, const char *other_name,
                             const void *other) {
    if (!argument == !other)
        return RF_OK;
    return RFI_FAIL(RF_ERROR_TYPE, "%s must be given with %s, got none",
                    argument ? other_name : name, argument ? name : other_name);
}

rf_status rfi_check_index_range(const char *name, const rf_tensor *tensor, int64_t greatest) {
    if (!tensor || tensor->dtype.bits == 64 || greatest <= INT32_MAX)
        return RF_OK;
    return RFI_FAIL(RF_ERROR_TYPE, "%s must be int64 to hold %" PRId64 ", got int32", name,
                    greatest);
}

static int64_t elements_after(const rf_tensor *tensor, int32_t dim) {
    int64_t count = 1;
    while (++dim < tensor->ndim)
        count *= tensor->shape[dim];
    return count;
}

int64_t rfi_element_count(const rf_tensor *tensor) {
    return elements_after(tensor, -1);
}

int64_t rfi_stride(const rf_tensor *tensor, int32_t dim) {
    if (tensor->shape[dim] <= 1)
        return 1; /* never applied, and frameworks leave anything there */
    if (!tensor->strides)
        return elements_after(tensor, dim);
    /* No memory bounds an empty view's strides, so a negative one could step below address 0. */
    int64_t stride = tensor->strides[dim];
    return stride < 0 && rfi_element_count(tensor) == 0 ? -stride : stride;
}

bool rfi_is_row_major(const rf_tensor *tensor) {
    for (int32_t dim = 0; dim < tensor->ndim; dim++)
        if (tensor->shape[dim] > 1 && rfi_stride(tensor, dim) != elements_after(tensor, dim))
            return false;
    return true;
}

static bool is_float64(const rf_tensor *tensor) {
    return tensor && rf_dtype_equal(tensor->dtype, RF_FLOAT64);
}

rfi_type rfi_real_work_type(const rf_tensor *a, const rf_tensor *b, const rf_tensor *c) {
    return is_float64(a) || is_float64(b) || is_float64(c) ? RFI_FLOAT64 : RFI_FLOAT32;
}
