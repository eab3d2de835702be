/* This is the table of element types, for host and device. Pass a constant type and it folds
 * away. */
#pragma once

#include "core/base.h"

enum {
    RFI_FLOAT32,
    RFI_BFLOAT16,
    RFI_FLOAT16,
    RFI_FLOAT64,
    RFI_FLOAT8_E4M3FN,
    RFI_FLOAT8_E5M2,
    RFI_UINT8,
    RFI_UINT16,
    RFI_UINT32,
    RFI_UINT64,
    RFI_INT8,
    RFI_INT16,
    RFI_INT32,
    RFI_INT64,
    RFI_BOOL,
    RFI_TYPE_COUNT
};
typedef int32_t rfi_type;

typedef struct rfi_type_facts {
    char name[16];
    int32_t dlpack_code;
    int32_t size;
    int32_t fraction_bits; /* 0 unless it is a float */
    uint64_t highest;      /* the greatest value's bits: +inf where there is one */
    uint64_t lowest;
} rfi_type_facts;

static const rfi_type_facts rfi_types[RFI_TYPE_COUNT] = {
    {"float32", 2, 4, 23, 0x7f800000, 0xff800000},
    {"bfloat16", 4, 2, 7, 0x7f80, 0xff80},
    {"float16", 2, 2, 10, 0x7c00, 0xfc00},
    {"float64", 2, 8, 52, 0x7ff0000000000000, 0xfff0000000000000},
    {"float8_e4m3fn", 10, 1, 3, 0x7e, 0xfe},
    {"float8_e5m2", 12, 1, 2, 0x7c, 0xfc},
    {"uint8", 1, 1, 0, 0xff, 0},
    {"uint16", 1, 2, 0, 0xffff, 0},
    {"uint32", 1, 4, 0, 0xffffffff, 0},
    {"uint64", 1, 8, 0, 0xffffffffffffffff, 0},
    {"int8", 0, 1, 0, 0x7f, 0x80},
    {"int16", 0, 2, 0, 0x7fff, 0x8000},
    {"int32", 0, 4, 0, 0x7fffffff, 0x80000000},
    {"int64", 0, 8, 0, 0x7fffffffffffffff, 0x8000000000000000},
    {"bool", 6, 1, 0, 1, 0},
};

RFI_INLINE int32_t rfi_size_of(rfi_type type) {
    return rfi_types[type].size;
}

RFI_INLINE bool rfi_is_float(rfi_type type) {
    return type <= RFI_FLOAT8_E5M2;
}

RFI_INLINE bool rfi_is_signed_integer(rfi_type type) {
    return type >= RFI_INT8 && type <= RFI_INT64;
}

RFI_INLINE rfi_type rfi_unsigned_of_size(int32_t size) {
    return RFI_UINT8 + rfi_log2(size);
}

RFI_INLINE bool rfi_has_infinity(rfi_type type) {
    return rfi_is_float(type) && type != RFI_FLOAT8_E4M3FN;
}

/* This returns the exponent of a float type's least normal number. */
RFI_INLINE int32_t rfi_least_exponent(rfi_type type) {
    int32_t exponent_bits = 8 * rfi_size_of(type) - 1 - rfi_types[type].fraction_bits;
    return 2 - (1 << (exponent_bits - 1));
}

/* This returns the bits of the greatest magnitude that rounding gives. fp8 is storage, so it stays
 * finite. */
RFI_INLINE uint64_t rfi_rounding_limit(rfi_type type) {
    return rfi_types[type].highest - (type == RFI_FLOAT8_E5M2);
}

RFI_INLINE uint64_t rfi_sign_bit(rfi_type type) {
    return (uint64_t)1 << (8 * rfi_size_of(type) - 1);
}

RFI_INLINE uint64_t rfi_all_bits(rfi_type type) {
    return rfi_size_of(type) == 8 ? UINT64_MAX : ((uint64_t)1 << 8 * rfi_size_of(type)) - 1;
}
