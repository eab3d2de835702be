/* These are the fold operators, for both the host and the device. They work on the bits of a
 * working type: a float or an integer of 32 or 64 bits. */
#pragma once

#include "core/cast.h"

enum { RFI_OP_MAX, RFI_OP_MIN, RFI_OP_SUM, RFI_OP_AND, RFI_OP_OR, RFI_OP_XOR };
typedef int32_t rfi_op;

/* An operator selects if its result is one of its operands. */
RFI_INLINE bool rfi_selects(rfi_op op) {
    return op == RFI_OP_MAX || op == RFI_OP_MIN;
}

/* `type` may be any type, not only a working one. */
RFI_INLINE uint64_t rfi_identity(rfi_op op, rfi_type type) {
    if (rfi_selects(op))
        return op == RFI_OP_MAX ? rfi_types[type].lowest : rfi_types[type].highest;
    return op == RFI_OP_AND ? rfi_all_bits(type) : 0;
}

/* For max or min, this says whether `a` is strictly ahead of `b`. A NaN is ahead of all but
 * another. */
RFI_INLINE bool rfi_beats(rfi_op op, rfi_type work, uint64_t a, uint64_t b) {
    uint64_t high = op == RFI_OP_MAX ? a : b, low = op == RFI_OP_MAX ? b : a;
    if (rfi_is_float(work)) {
        bool is_ahead = work == RFI_FLOAT32 ? !(rfi_as_float(high) <= rfi_as_float(low))
                                            : !(rfi_as_double(high) <= rfi_as_double(low));
        bool b_is_a_number = work == RFI_FLOAT32 ? rfi_as_float(b) == rfi_as_float(b)
                                                 : rfi_as_double(b) == rfi_as_double(b);
        return is_ahead & b_is_a_number;
    }
    if (work == RFI_INT32)
        return (int32_t)high > (int32_t)low;
    if (work == RFI_UINT32)
        return (uint32_t)high > (uint32_t)low;
    return work == RFI_INT64 ? (int64_t)high > (int64_t)low : high > low;
}

#if RFI_ARCH >= 80
/* PTX's max.NaN and min.NaN give a NaN if either operand is one. */
RFI_INLINE float rfi_select_or_nan(rfi_op op, float left, float right) {
    float best;
    if (op == RFI_OP_MAX)
        asm("max.NaN.f32 %0, %1, %2;" : "=f"(best) : "f"(left), "f"(right));
    else
        asm("min.NaN.f32 %0, %1, %2;" : "=f"(best) : "f"(left), "f"(right));
    return best;
}
#endif

RFI_INLINE uint64_t rfi_select(rfi_op op, rfi_type work, uint64_t a, uint64_t b) {
#if RFI_ARCH >= 80
    if (work == RFI_FLOAT32)
        return rfi_float_bits(rfi_select_or_nan(op, rfi_as_float(a), rfi_as_float(b)));
#endif
    if (rfi_size_of(work) == 4)
        return rfi_beats(op, work, b, a) ? (uint32_t)b : (uint32_t)a;
    return rfi_beats(op, work, b, a) ? b : a;
}

RFI_INLINE uint64_t rfi_combine(rfi_op op, rfi_type work, uint64_t a, uint64_t b) {
    if (rfi_selects(op))
        return rfi_select(op, work, a, b);
    if (op != RFI_OP_SUM)
        return op == RFI_OP_AND ? a & b : op == RFI_OP_OR ? a | b : a ^ b;
    if (work == RFI_FLOAT32)
        return rfi_float_bits(rfi_as_float(a) + rfi_as_float(b));
    if (work == RFI_FLOAT64)
        return rfi_double_bits(rfi_as_double(a) + rfi_as_double(b));
    return rfi_size_of(work) == 4 ? (uint32_t)a + (uint32_t)b : a + b;
}

RFI_INLINE uint64_t rfi_multiply(rfi_type work, uint64_t a, uint64_t b) {
    if (work == RFI_FLOAT32)
        return rfi_float_bits(rfi_as_float(a) * rfi_as_float(b));
    if (work == RFI_FLOAT64)
        return rfi_double_bits(rfi_as_double(a) * rfi_as_double(b));
    return a * b & rfi_all_bits(work);
}

/* `work` must be a float type. */
RFI_INLINE uint64_t rfi_divide(rfi_type work, uint64_t a, int64_t count) {
    if (work == RFI_FLOAT32)
        return rfi_float_bits(rfi_as_float(a) / (float)count);
    return rfi_double_bits(rfi_as_double(a) / (double)count);
}
