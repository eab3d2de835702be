/* Packs of elements as numbers of a working type, and sums of those across lanes. */
#pragma once

#include "core/real.h"
#include "core/rows.h"
#include "cuda/device/pack.cuh"
#include "cuda/device/warp.cuh"

enum { MOST_REALS = 8 }; /* in a pack */

RFI_INLINE uint64_t real_in(rfi_type type, rfi_type work, const pack *from, int32_t index) {
    return rfi_cast(type, work, element_in_words(rfi_size_of(type), from->words, index));
}

/* Narrows two float32 in one instruction, where there is one. `low` comes first in memory. */
RFI_INLINE uint32_t narrow_pair(rfi_type type, float low, float high) {
    uint32_t word;
    uint16_t half;
    if (rfi_size_of(type) == 2 ? RFI_ARCH < 80 : !RFI_CONVERTS_FP8)
        return rfi_narrow_short(type, low) | rfi_narrow_short(type, high) << 8 * rfi_size_of(type);
    if (type == RFI_BFLOAT16)
        asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
    else if (type == RFI_FLOAT16)
        asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
    else if (type == RFI_FLOAT8_E4M3FN)
        asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(half) : "f"(high), "f"(low));
    else
        asm("cvt.rn.satfinite.e5m2x2.f32 %0, %1, %2;" : "=h"(half) : "f"(high), "f"(low));
    return rfi_size_of(type) == 2 ? word : half;
}

RFI_INLINE uint32_t both_halves(uint32_t half) {
    return half * 0x10001;
}

/* Computes a * b + c on pairs of a 16-bit type, with one rounding. bfloat16 needs sm_80. */
RFI_INLINE uint32_t multiply_add_pairs(rfi_type type, uint32_t a, uint32_t b, uint32_t c) {
    if (type == RFI_FLOAT16 || RFI_ARCH < 80)
        asm("fma.rn.f16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
    else
        asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
    return a;
}

RFI_INLINE pack pack_reals(rfi_type work, rfi_type type, int32_t count, const uint64_t *values) {
    int32_t size = rfi_size_of(type);
    bool in_pairs = work == RFI_FLOAT32 && size < 4 && count > 1;
    pack packed = {};
#pragma unroll
    for (int32_t i = 0; i < count; i += 1 + in_pairs) {
        if (in_pairs)
            put_in_words(2 * size, packed.words, i / 2,
                         narrow_pair(type, rfi_as_float(values[i]), rfi_as_float(values[i + 1])));
        else
            put_in_words(size, packed.words, i, rfi_cast(work, type, values[i]));
    }
    return packed;
}

/* Sums over each group of `lanes` neighbours, a power of two. All of them get the same bits. */
RFI_INLINE void sum_each_over_lanes(rfi_type work, int32_t count, uint64_t *values,
                                    uint32_t lanes) {
    RFI_ROLLED
    for (uint32_t distance = 1; distance < lanes; distance *= 2)
#pragma unroll
        for (int32_t i = 0; i < count; i++)
            values[i] =
                rfi_add(work, values[i], swap_with_lane(work == RFI_FLOAT64, values[i], distance));
}

RFI_INLINE uint64_t sum_over_warp(rfi_type work, uint64_t value) {
#pragma unroll
    for (uint32_t distance = 1; distance < WARP_SIZE; distance *= 2)
        value = rfi_add(work, value, swap_with_lane(work == RFI_FLOAT64, value, distance));
    return value;
}

/* Returns the address of element `at`. Packs of several elements come only from a contiguous line.
 */
RFI_INLINE char *pack_in(rfi_type type, int32_t count, rfi_line line, int64_t at) {
    return line.first + at * (count > 1 ? rfi_size_of(type) : line.step);
}

/* Returns zeros if the pack is not wanted or the type is -1. */
RFI_INLINE pack load_reals_if(bool is_wanted, rfi_type type, int32_t count, rfi_line line,
                              int64_t at) {
    pack loaded = {};
    if (type >= 0)
        load_pack_if(is_wanted, rfi_size_of(type), count, pack_in(type, count, line, at), &loaded);
    return loaded;
}

RFI_INLINE void store_reals(rfi_type work, rfi_type type, int32_t count, rfi_line line, int64_t at,
                            const uint64_t *values) {
    pack packed = pack_reals(work, type, count, values);
    store_pack(rfi_size_of(type), count, pack_in(type, count, line, at), &packed);
}
