/* A key is an unsigned integer, as wide as its element, whose order is the order of the elements.
 *
 * A float's key is its magnitude added to or taken from the middle of the range, so -0 equals +0,
 * and every NaN has the greatest key. A `flip` is then XORed in, which moves a signed integer's
 * zero to the middle and turns "smallest" into "largest". Both are run-time values, so one kernel
 * serves both directions and both signednesses. */
#pragma once

#include "core/types.h"

/* Types that differ only in signedness use the same kernels. This returns the type that stands for
 * them. */
RFI_INLINE rfi_type rfi_key_type(rfi_type type) {
    return rfi_is_signed_integer(type) ? type - RFI_INT8 + RFI_UINT8 : type;
}

RFI_INLINE uint64_t rfi_key_flip(rfi_type type, bool smallest) {
    return (rfi_is_signed_integer(type) ? rfi_sign_bit(type) : 0) ^
           (smallest ? rfi_all_bits(type) : 0);
}

/* This finds the key of an element of up to 32 bits, in 32-bit arithmetic. */
RFI_INLINE uint32_t rfi_narrow_key(rfi_type type, uint32_t bits, uint32_t flip) {
    if (!rfi_is_float(type))
        return bits ^ flip;
    uint32_t middle = (uint32_t)rfi_sign_bit(type), magnitude = bits & (middle - 1);
    uint32_t key = bits & middle ? middle - magnitude : middle + magnitude;
    bool is_nan = magnitude > (uint32_t)rfi_types[type].highest;
    return (is_nan ? (uint32_t)rfi_all_bits(type) : key) ^ flip;
}

RFI_INLINE uint64_t rfi_key(rfi_type type, uint64_t bits, uint64_t flip) {
    if (rfi_size_of(type) < 8)
        return rfi_narrow_key(type, (uint32_t)bits, (uint32_t)flip);
    if (!rfi_is_float(type))
        return bits ^ flip;
    uint64_t middle = rfi_sign_bit(type), magnitude = bits & (middle - 1);
    uint64_t key = bits & middle ? middle - magnitude : middle + magnitude;
    return (magnitude > rfi_types[type].highest ? UINT64_MAX : key) ^ flip;
}

/* This returns the bits of an element that has this key. A zero comes back as +0. */
RFI_INLINE uint64_t rfi_key_bits(rfi_type type, uint64_t key, uint64_t flip) {
    uint64_t middle = rfi_sign_bit(type), plain = key ^ flip;
    if (!rfi_is_float(type))
        return plain;
    return plain >= middle ? plain - middle : (0 - plain) & rfi_all_bits(type);
}

/* rfi_key_bits cannot restore a zero's sign, or a NaN's sign and payload. This finds those keys. */
RFI_INLINE bool rfi_key_is_lossy(rfi_type type, uint64_t key, uint64_t flip) {
    uint64_t plain = key ^ flip;
    return rfi_is_float(type) && (plain == rfi_sign_bit(type) || plain == rfi_all_bits(type));
}
