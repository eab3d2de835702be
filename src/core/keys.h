/* Keys: unsigned integers, as wide as the element, that order as selection ranks the elements.
 *
 * A float's key is its magnitude added to or taken from the middle of the range, so -0 equals +0,
 * and every NaN has the greatest key. A `flip` is then XORed in, which moves a signed integer's
 * zero to the middle and turns "smallest" into "largest". Both are run-time values, so one kernel
 * serves both directions and both signednesses. */
#pragma once

#include "core/types.h"

/* The type whose kernels serve `type`. */
RFI_INLINE rfi_type rfi_key_type(rfi_type type) {
    return rfi_is_signed_integer(type) ? type - RFI_INT8 + RFI_UINT8 : type;
}

RFI_INLINE uint64_t rfi_key_flip(rfi_type type, bool smallest) {
    return (rfi_is_signed_integer(type) ? rfi_sign_bit(type) : 0) ^
           (smallest ? rfi_all_bits(type) : 0);
}

/* The key of an element of up to 32 bits, in 32-bit arithmetic. */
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

/* The bits of an element with this key; a zero comes back as +0. */
RFI_INLINE uint64_t rfi_key_bits(rfi_type type, uint64_t key, uint64_t flip) {
    uint64_t middle = rfi_sign_bit(type), plain = key ^ flip;
    if (!rfi_is_float(type))
        return plain;
    return plain >= middle ? plain - middle : (0 - plain) & rfi_all_bits(type);
}

/* Whether rfi_key_bits may have lost something: a zero's sign, or a NaN's sign and payload. */
RFI_INLINE bool rfi_key_is_lossy(rfi_type type, uint64_t key, uint64_t flip) {
    uint64_t plain = key ^ flip;
    return rfi_is_float(type) && (plain == rfi_sign_bit(type) || plain == rfi_all_bits(type));
}
