/* The sort's kernels are bound by integer instructions, so float32 gets shorter ways to its key and
 * back. */
#pragma once

#include "core/keys.h"

/* This is rfi_key with a flip of 0. */
RFI_INLINE uint64_t unflipped_key(rfi_type type, uint64_t bits) {
    if (type != RFI_FLOAT32)
        return rfi_key(type, bits, 0);
    uint32_t sign = (int32_t)bits >> 31;
    float value = __uint_as_float(bits);
    return value != value ? UINT32_MAX : (uint32_t)bits + sign ^ (sign | 1u << 31);
}

/* This is rfi_key_bits with a flip of 0. */
RFI_INLINE uint64_t bits_of_key(rfi_type type, uint64_t key) {
    if (type != RFI_FLOAT32)
        return rfi_key_bits(type, key, 0);
    return (int32_t)key < 0 ? (uint32_t)key ^ 1u << 31 : -(uint32_t)key;
}

/* This is rfi_key_is_lossy with a flip of 0. */
RFI_INLINE bool is_zero_or_nan(rfi_type type, uint64_t key) {
    if (type != RFI_FLOAT32)
        return rfi_key_is_lossy(type, key, 0);
    return !(fabsf(__uint_as_float(bits_of_key(type, key))) > 0);
}
