/* Single elements of a row-major tensor on the host, of any type. */
#pragma once

#include "core/tensor.h"

static inline uint64_t element_bits(const rf_tensor *host, int64_t at) {
    int32_t size = rfi_element_size(host);
    return rfi_load_bits(size, (char *)host->data + at * size);
}

static inline void set_element_bits(const rf_tensor *host, int64_t at, uint64_t bits) {
    int32_t size = rfi_element_size(host);
    rfi_store_bits(size, (char *)host->data + at * size, bits);
}
