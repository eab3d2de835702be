/* These functions read and check one tensor view. */
#pragma once

#include "core/text.h"
#include "core/types.h"
#include "rowfold/reflect.h"

/* This returns the type table's index for a DLPack type, or -1. */
rfi_type rfi_type_of(rf_dtype dtype);

/* `families` holds RF_TYPES_ bits; 0 takes any type of whole bytes. */
rf_status rfi_check_dtype(const char *name, rf_dtype dtype, uint32_t families);

/* rfi_check_view checks all of a view but its data, which a plan-only call leaves out. */
rf_status rfi_check_view(const char *name, const rf_tensor *tensor, uint32_t families);
rf_status rfi_check_data(const char *name, const rf_tensor *tensor);

/* `most` is `least` or RF_MAX_DIMS. */
rf_status rfi_check_dimensions(const char *name, const rf_tensor *tensor, int32_t least,
                               int32_t most);

rf_status rfi_check_shape(const char *name, const rf_tensor *tensor, int32_t ndim,
                          const int64_t *shape);

/* This refuses a tensor that is not of the model's type. Either may be NULL. */
rf_status rfi_check_like(const char *name, const rf_tensor *tensor, const char *model_name,
                         const rf_tensor *model);

/* This refuses an optional tensor of another type. */
rf_status rfi_check_type(const char *name, const rf_tensor *tensor, rfi_type type);

/* This refuses one of two optional arguments without the other. */
rf_status rfi_check_together(const char *name, const void *argument, const char *other_name,
                             const void *other);

/* This refuses an optional index tensor that is int32, if `greatest` does not fit that type. */
rf_status rfi_check_index_range(const char *name, const rf_tensor *tensor, int64_t greatest);

void rfi_append_dtype(rfi_text *text, rf_dtype dtype);
void rfi_append_device(rfi_text *text, rf_device device);

/* The rest are for views that passed rfi_check_view. */

/* The result's type is RF_CPU or RF_CUDA, whatever kind of memory DLPack names. */
rf_device rfi_device_of(const rf_tensor *tensor);

int64_t rfi_element_count(const rf_tensor *tensor);

/* The stride is in elements, whether or not the view spells its strides out. */
int64_t rfi_stride(const rf_tensor *tensor, int32_t dim);

bool rfi_is_row_major(const rf_tensor *tensor);

/* The working type is float64 if any of the tensors is, and otherwise float32. Any may be NULL. */
rfi_type rfi_real_work_type(const rf_tensor *a, const rf_tensor *b, const rf_tensor *c);

/* An absent tensor has the type -1. */
RFI_INLINE rfi_type rfi_type_in(const rf_tensor *tensor) {
    return tensor ? rfi_type_of(tensor->dtype) : -1;
}

RFI_INLINE int32_t rfi_element_size(const rf_tensor *tensor) {
    return tensor->dtype.bits * tensor->dtype.lanes / 8;
}

RFI_INLINE char *rfi_first_byte(const rf_tensor *tensor) {
    return tensor->data ? (char *)tensor->data + tensor->byte_offset : NULL;
}

RFI_INLINE bool rfi_same_device(rf_device a, rf_device b) {
    return a.type == b.type && a.id == b.id;
}
