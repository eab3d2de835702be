/* Assertions on an rf_status that show the library's message when they fail. */
#pragma once

#include <rowfold.h>
#include <string.h>

#include "check.h"

static inline bool has_status(rf_status status, rf_status expected, const char *words) {
    bool matches = status == expected && (status == RF_OK || strstr(rf_last_error(), words));
    if (!matches)
        (void)fprintf(stderr, "status %d, last error: %s\n", status, rf_last_error());
    return matches;
}

#define EXPECT_OK(call)                   CHECK(has_status(call, RF_OK, ""))
#define EXPECT_ERROR(call, status, words) CHECK(has_status(call, RF_ERROR_##status, words))

static inline bool has_gpu(void) {
    if (rf_query_device(rf_cuda(0), NULL) == RF_OK)
        return true;
    printf("%s\n", rf_last_error());
    return false;
}

static inline rf_tensor allocated(rf_dtype dtype, int32_t ndim, const int64_t *shape) {
    rf_tensor tensor = rf_tensor_of(NULL, rf_cpu(), dtype, ndim, shape);
    EXPECT_OK(rf_alloc(&tensor));
    return tensor;
}

/* A row-major copy of a tensor, on another device. */
static inline rf_tensor copy_to(rf_device device, const rf_tensor *tensor) {
    rf_tensor copy = rf_tensor_of(NULL, device, tensor->dtype, tensor->ndim, tensor->shape);
    EXPECT_OK(rf_alloc(&copy));
    EXPECT_OK(rf_copy(&copy, tensor, NULL));
    return copy;
}

static inline void copy_all_to(rf_device device, const rf_tensor *tensors, rf_tensor *copies,
                               int32_t count) {
    for (int32_t i = 0; i < count; i++)
        copies[i] = copy_to(device, &tensors[i]);
}

static inline void release(rf_tensor *tensors, int32_t count) {
    for (int32_t i = 0; i < count; i++)
        EXPECT_OK(rf_free(&tensors[i]));
}
