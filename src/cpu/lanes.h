/* These functions apply core/fold.h's operators to every lane of a vector at once, in the vector
 * extension that GCC and Clang share. Here a set of lanes is a vector whose chosen lanes have all
 * bits set. */
#pragma once

#include "core/fold.h"
#include "cpu/simd.h"

#define RFI_LANES_OF(type) type __attribute__((vector_size(sizeof(simd))))

typedef union lanes {
    simd whole;
    RFI_LANES_OF(float) f32;
    RFI_LANES_OF(double) f64;
    RFI_LANES_OF(uint16_t) u16;
    RFI_LANES_OF(int32_t) i32;
    RFI_LANES_OF(uint32_t) u32;
    RFI_LANES_OF(int64_t) i64;
    RFI_LANES_OF(uint64_t) u64;
} lanes;

RFI_INLINE lanes lanes_splat(rfi_type work, uint64_t bits) {
    return (lanes){simd_splat(rfi_size_of(work), bits)};
}

RFI_INLINE lanes lanes_load(const char *address) {
    return (lanes){simd_load(address)};
}

/* `type` is a working type, or a 16-bit float, which is widened to float32. */
RFI_INLINE lanes lanes_load_widened(rfi_type type, const char *address) {
    return rfi_size_of(type) == 2 ? (lanes){simd_widen(type, address)} : lanes_load(address);
}

/* fp8 is widened by way of float16. An e4m3 is this many times the float16 that stands for it. */
enum { E4M3_PER_HALF = 256 };

/* Returns a vector of float16 from as many fp8. An e5m2 is the high byte of one. An e4m3 lies one
 * bit lower, under a copy of its sign that must be cleared. Only a NaN carries into that bit, and
 * so gets it set. */
RFI_INLINE lanes lanes_halves_of_fp8(rfi_type type, bool are_finite, const char *address) {
    lanes halves = {simd_widen_signed_bytes(address)};
    if (type == RFI_FLOAT8_E5M2)
        return (lanes){.u16 = halves.u16 << 8};
    halves.u16 <<= 7;
    if (are_finite)
        return (lanes){.u16 = halves.u16 & 0xbfff};
    return (lanes){.u16 = halves.u16 ^ ((halves.u16 + 0x80) & 0x4000)};
}

/* `count` makes whole vectors of float16. */
RFI_INLINE void halves_of_fp8(rfi_type type, bool are_finite, const char *codes, int64_t count,
                              lanes *halves) {
    for (int64_t at = 0; at < count; at += simd_lanes(2))
        *halves++ = lanes_halves_of_fp8(type, are_finite, codes + at);
}

RFI_INLINE uint64_t lanes_first(rfi_type work, lanes values) {
    return rfi_size_of(work) == 4 ? values.u32[0] : values.u64[0];
}

RFI_INLINE lanes lanes_choose(rfi_type work, lanes chosen, lanes yes, lanes no) {
    if (rfi_size_of(work) == 4)
        return (lanes){.i32 = (chosen.i32 & yes.i32) | (~chosen.i32 & no.i32)};
    return (lanes){.i64 = (chosen.i64 & yes.i64) | (~chosen.i64 & no.i64)};
}

RFI_INLINE lanes lanes_greater(rfi_type work, lanes a, lanes b) {
    if (rfi_size_of(work) == 4)
        return (lanes){.i32 = work == RFI_FLOAT32 ? a.f32 > b.f32
                              : work == RFI_INT32 ? a.i32 > b.i32
                                                  : a.u32 > b.u32};
    return (lanes){.i64 = work == RFI_FLOAT64 ? a.f64 > b.f64
                          : work == RFI_INT64 ? a.i64 > b.i64
                                              : a.u64 > b.u64};
}

RFI_INLINE lanes lanes_unequal(rfi_type work, lanes a, lanes b) {
    if (rfi_size_of(work) == 4)
        return (lanes){.i32 = work == RFI_FLOAT32 ? a.f32 != b.f32 : a.i32 != b.i32};
    return (lanes){.i64 = work == RFI_FLOAT64 ? a.f64 != b.f64 : a.i64 != b.i64};
}

/* This finds the lanes where `a` is ahead of `b`, or is a NaN. */
RFI_INLINE lanes lanes_lead(rfi_op op, rfi_type work, lanes a, lanes b) {
    lanes ahead = op == RFI_OP_MAX ? lanes_greater(work, a, b) : lanes_greater(work, b, a);
    if (rfi_size_of(work) == 4)
        return (lanes){.i32 = ahead.i32 | lanes_unequal(work, a, a).i32};
    return (lanes){.i64 = ahead.i64 | lanes_unequal(work, a, a).i64};
}

RFI_INLINE lanes lanes_beat(rfi_op op, rfi_type work, lanes a, lanes b) {
    return lanes_choose(work, lanes_unequal(work, b, b), lanes_splat(work, 0),
                        lanes_lead(op, work, a, b));
}

RFI_INLINE lanes lanes_combine(rfi_op op, rfi_type work, lanes a, lanes b) {
    if (rfi_selects(op))
        return lanes_choose(work, lanes_lead(op, work, b, a), b, a);
    if (op != RFI_OP_SUM)
        return (lanes){.u64 = op == RFI_OP_AND  ? a.u64 & b.u64
                              : op == RFI_OP_OR ? a.u64 | b.u64
                                                : a.u64 ^ b.u64};
    if (rfi_is_float(work))
        return work == RFI_FLOAT32 ? (lanes){.f32 = a.f32 + b.f32} : (lanes){.f64 = a.f64 + b.f64};
    return (lanes){simd_add(rfi_size_of(work), a.whole, b.whole)};
}

RFI_INLINE lanes lanes_multiply_add(rfi_type work, lanes a, lanes b, lanes c) {
    return (lanes){simd_multiply_add(rfi_size_of(work), a.whole, b.whole, c.whole)};
}

/* An accumulator stays in a register, and holds either working type. Given a union or a vector of
 * integers, GCC keeps a second copy of each accumulator, and then runs out of registers. */
typedef RFI_LANES_OF(float) accumulator;

RFI_INLINE void accumulate(rfi_type work, accumulator *sum, lanes a, lanes b) {
    *sum = lanes_multiply_add(work, a, b, (lanes){.f32 = *sum}).f32;
}

/* Every lane gets the fold of them all. */
RFI_INLINE lanes lanes_fold(rfi_op op, rfi_type work, lanes values) {
#pragma GCC unroll 4
    for (int32_t bytes = sizeof(simd) / 2; bytes >= rfi_size_of(work); bytes /= 2)
        values = lanes_combine(op, work, values, (lanes){simd_swap(bytes, values.whole)});
    return values;
}

RFI_INLINE lanes lanes_first_few(rfi_type work, int32_t count) {
    int32_t size = rfi_size_of(work);
    return lanes_greater(size == 4 ? RFI_INT32 : RFI_INT64, lanes_splat(work, (uint64_t)count),
                         (lanes){simd_lane_numbers(size)});
}

/* This loads fewer elements than a vector holds. The other lanes come from `filler`. */
RFI_INLINE lanes lanes_load_first(rfi_type work, const char *address, int32_t count, lanes filler) {
    return lanes_choose(work, lanes_first_few(work, count),
                        (lanes){simd_load_first(address, count * rfi_size_of(work))}, filler);
}

/* This converts a set of lanes to simd.h's bit mask. */
RFI_INLINE uint32_t lanes_bits(rfi_type work, lanes chosen) {
    return simd_at_least(rfi_size_of(work), chosen.whole, simd_splat(rfi_size_of(work), 1));
}

RFI_INLINE bool lanes_have_nan(rfi_type work, lanes values) {
    return lanes_bits(work, lanes_unequal(work, values, values)) != 0;
}

/* In these two, the lanes count on through an array of vectors. */
RFI_INLINE uint64_t lane_of(rfi_type work, const lanes *vectors, int64_t lane) {
    return rfi_load_bits(rfi_size_of(work), (const char *)vectors + lane * rfi_size_of(work));
}

RFI_INLINE void set_lane(rfi_type work, lanes *vectors, int64_t lane, uint64_t bits) {
    rfi_store_bits(rfi_size_of(work), (char *)vectors + lane * rfi_size_of(work), bits);
}
