/* These functions convert one element between any two types, on the host or the device. A value
 * travels as its bits, zero-extended, so one function serves every type: pass constant types and
 * the rest folds away. It needs the default floating-point mode, which kernels have; core/convert.h
 * does not. */
#pragma once

#include "core/types.h"

#ifndef RFI_ARCH
#define RFI_ARCH 0 /* the host */
#endif

/* This is true if the GPU converts fp8 in one instruction. NVRTC 12.0 knows of that only from
 * sm_90. */
#define RFI_CONVERTS_FP8 (RFI_ARCH >= (RFI_NVRTC >= 12010 ? 89 : 90))

RFI_INLINE float rfi_as_float(uint64_t bits) {
    uint32_t word = (uint32_t)bits;
    float value;
    memcpy(&value, &word, sizeof value);
    return value;
}

RFI_INLINE uint32_t rfi_float_bits(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

RFI_INLINE double rfi_as_double(uint64_t bits) {
    double value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

RFI_INLINE uint64_t rfi_double_bits(double value) {
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

RFI_INLINE int64_t rfi_sign_extend(rfi_type type, uint64_t bits) {
    int32_t size = rfi_size_of(type);
    if (!rfi_is_signed_integer(type) || size == 8)
        return (int64_t)bits;
    return size == 4 ? (int32_t)bits : size == 2 ? (int16_t)bits : (int8_t)bits;
}

/* This is how far a short float's exponent field lies below float32's, in float32's bits. */
RFI_INLINE uint32_t rfi_exponent_gap(rfi_type type) {
    return (uint32_t)(126 + rfi_least_exponent(type)) << 23;
}

/* This returns the bits of the float32 whose last place is worth the type's least subnormal. */
RFI_INLINE uint32_t rfi_subnormal_carrier(rfi_type type) {
    return rfi_exponent_gap(type) + ((uint32_t)(24 - rfi_types[type].fraction_bits) << 23);
}

#if RFI_ARCH
/* These wrap PTX's conversions. The caller checks that the GPU has the one for its type. */
RFI_INLINE uint32_t rfi_cvt_e4m3_to_half(uint32_t bits) {
    uint32_t half;
    asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(half) : "h"((uint16_t)bits));
    return half;
}

RFI_INLINE float rfi_cvt_from_half(uint32_t half) {
    float widened;
    asm("cvt.f32.f16 %0, %1;" : "=f"(widened) : "h"((uint16_t)half));
    return widened;
}

RFI_INLINE uint16_t rfi_cvt_from_float(rfi_type type, float value) {
    uint16_t narrowed;
    if (type == RFI_FLOAT16)
        asm("cvt.rn.f16.f32 %0, %1;" : "=h"(narrowed) : "f"(value));
    else if (type == RFI_BFLOAT16)
        asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(narrowed) : "f"(value));
    else if (type == RFI_FLOAT8_E4M3FN)
        asm("cvt.rn.satfinite.e4m3x2.f32 %0, 0f00000000, %1;" : "=h"(narrowed) : "f"(value));
    else
        asm("cvt.rn.satfinite.e5m2x2.f32 %0, 0f00000000, %1;" : "=h"(narrowed) : "f"(value));
    return narrowed;
}
#endif

/* `type` is a float of 8 or 16 bits. The code has no branches, so that a CPU loop over it
 * vectorises. */
RFI_INLINE float rfi_widen_short(rfi_type type, uint32_t bits) {
    if (type == RFI_BFLOAT16)
        return rfi_as_float(bits << 16);
#if RFI_ARCH
    if (type != RFI_FLOAT8_E4M3FN || RFI_CONVERTS_FP8) {
        uint32_t half = type == RFI_FLOAT8_E5M2 ? bits << 8 : bits;
        return rfi_cvt_from_half(type == RFI_FLOAT8_E4M3FN ? rfi_cvt_e4m3_to_half(bits) : half);
    }
#endif
    int32_t fraction_bits = rfi_types[type].fraction_bits;
    uint32_t sign = bits & (uint32_t)rfi_sign_bit(type), magnitude = bits ^ sign;
    uint32_t carrier = rfi_subnormal_carrier(type), shifted = magnitude << (23 - fraction_bits);
    uint32_t subnormal = rfi_float_bits(rfi_as_float(carrier + magnitude) - rfi_as_float(carrier));
    uint32_t widened = magnitude >> fraction_bits ? shifted + rfi_exponent_gap(type) : subnormal;
    bool is_finite = magnitude < (uint32_t)rfi_types[type].highest + !rfi_has_infinity(type);
    widened = is_finite ? widened : shifted | 0x7f800000;
    return rfi_as_float(widened | sign << (32 - 8 * rfi_size_of(type)));
}

/* `type` is a float of 8 or 16 bits, and the rounding is to nearest even. fp8 saturates. Every NaN
 * becomes the same one. */
RFI_INLINE uint32_t rfi_narrow_short(rfi_type type, float value) {
#if RFI_ARCH
    if (type == RFI_FLOAT16 || (type == RFI_BFLOAT16 ? RFI_ARCH >= 80 : RFI_CONVERTS_FP8))
        return rfi_cvt_from_float(type, value);
#endif
    int32_t dropped = 23 - rfi_types[type].fraction_bits;
    uint32_t bits = rfi_float_bits(value), magnitude = bits & INT32_MAX;
    uint32_t gap = rfi_exponent_gap(type), carrier = rfi_subnormal_carrier(type);
    uint32_t half_up = (1U << (dropped - 1)) - 1 + (bits >> dropped & 1);
    if (type == RFI_BFLOAT16) /* it has float32's sign and exponent */
        return (value != value ? INT32_MAX : bits + half_up) >> dropped;
    uint32_t subnormal = rfi_float_bits(rfi_as_float(magnitude) + rfi_as_float(carrier)) - carrier;
    uint32_t rounded =
        magnitude < gap + (1U << 23) ? subnormal : (magnitude - gap + half_up) >> dropped;
    uint32_t limit = (uint32_t)rfi_rounding_limit(type), sign = (uint32_t)rfi_sign_bit(type);
    rounded = (rounded < limit ? rounded : limit) | (bits >> (32 - 8 * rfi_size_of(type)) & sign);
    return magnitude > 0x7f800000 ? sign - 1 : rounded;
}

/* After rounding to odd, a second rounding to a shorter type gives the same result as a single
 * one. */
RFI_INLINE float rfi_round_to_odd(double value) {
    float nearest = (float)value;
    if (nearest == value || value != value)
        return nearest;
    bool overshot = value > 0 ? nearest > value : nearest < value;
    return rfi_as_float((rfi_float_bits(nearest) - overshot) | 1);
}

RFI_INLINE float rfi_to_float(rfi_type from, uint64_t bits) {
    if (from == RFI_FLOAT64)
        return (float)rfi_as_double(bits);
    if (rfi_is_float(from))
        return from == RFI_FLOAT32 ? rfi_as_float(bits) : rfi_widen_short(from, (uint32_t)bits);
    return from == RFI_UINT64 ? (float)bits : (float)rfi_sign_extend(from, bits);
}

RFI_INLINE double rfi_to_double(rfi_type from, uint64_t bits) {
    if (rfi_is_float(from))
        return from == RFI_FLOAT64 ? rfi_as_double(bits) : rfi_to_float(from, bits);
    return from == RFI_UINT64 ? (double)bits : (double)rfi_sign_extend(from, bits);
}

/* This is rfi_to_double, but it rounds a 64-bit integer to odd, since a double cannot hold its low
 * bits. */
RFI_INLINE double rfi_to_double_or_odd(rfi_type from, uint64_t bits) {
    uint64_t magnitude = from == RFI_INT64 && (int64_t)bits < 0 ? 0 - bits : bits, low = 0x7ff;
    if ((from == RFI_INT64 || from == RFI_UINT64) && magnitude >> 53)
        bits = (bits | ((bits & low) + low)) & ~low;
    return rfi_to_double(from, bits);
}

/* Integers wrap, and floats round to nearest even. A float must not be cast to an integer. */
RFI_INLINE uint64_t rfi_cast(rfi_type from, rfi_type to, uint64_t bits) {
    if (from == to)
        return bits;
    if (!rfi_is_float(to))
        return (uint64_t)rfi_sign_extend(from, bits) & rfi_all_bits(to);
    if (to == RFI_FLOAT64)
        return rfi_double_bits(rfi_to_double(from, bits));
    if (to == RFI_FLOAT32)
        return rfi_float_bits(rfi_to_float(from, bits));
    bool fits_a_float = from == RFI_FLOAT32 || rfi_size_of(from) < 4;
    return rfi_narrow_short(to, fits_a_float ? rfi_to_float(from, bits)
                                             : rfi_round_to_odd(rfi_to_double_or_odd(from, bits)));
}
