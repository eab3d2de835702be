/* mma.sync, ldmatrix and stmatrix: a warp's products of 16-bit matrices on the tensor cores. Every
 * chip takes float16, and bfloat16 needs sm_80.
 *
 * A register holds two neighbours in a row of an 8 x 8 block, and each four lanes hold a row. A
 * fragment of accumulators is 16 x 8: a lane has such a pair in the upper block, then one in the
 * lower. */
#pragma once

#include "cuda/device/mbarrier.cuh"
#include "cuda/device/reals.cuh"

RFI_INLINE uint32_t row_in_block(void) {
    return lane_index() / 4;
}

RFI_INLINE uint32_t pair_in_row(void) {
    return lane_index() % 4;
}

#define FRAGMENT                                                                                   \
    "+f"(accumulators[0]), "+f"(accumulators[1]), "+f"(accumulators[2]), "+f"(accumulators[3])
#define MMA_16(types)                                                                              \
    asm("mma.sync.aligned.m16n8k16.row.col.f32." types                                             \
        ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                     \
        : FRAGMENT                                                                                 \
        : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y))
#define MMA_8(upper, lower, right)                                                                 \
    asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, " \
        "%1, %2, %3};"                                                                             \
        : FRAGMENT                                                                                 \
        : "r"(upper), "r"(lower), "r"(right))

/* Computes accumulators[16, 8] += a[16, 16] b[8, 16]^T. The blocks of a go down, and then across.
 */
RFI_INLINE void mma(rfi_type type, uint4 a, uint2 b, float *accumulators) {
#if RFI_ARCH >= 80
    if (type == RFI_FLOAT16)
        MMA_16("f16.f16");
    else
        MMA_16("bf16.bf16");
#else
    MMA_8(a.x, a.y, b.x);
    MMA_8(a.z, a.w, b.y);
#endif
}

#define LDMATRIX(transpose)                                                                        \
    asm volatile("ldmatrix.sync.aligned.m8n8.x4" transpose ".shared.b16 {%0, %1, %2, %3}, [%4];"   \
                 : "=r"(blocks.x), "=r"(blocks.y), "=r"(blocks.z), "=r"(blocks.w)                  \
                 : "r"(shared_address(address))                                                    \
                 : "memory")
#define STMATRIX(transpose)                                                                        \
    SM90_ASM("stmatrix.sync.aligned.m8n8.x4" transpose                                             \
             ".shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(shared_address(address)),                 \
             "r"(blocks.x), "r"(blocks.y), "r"(blocks.z), "r"(blocks.w))

/* Loads four blocks from shared memory. Lane 8 * b + r gives the address, aligned to 16 bytes, of
 * row r of block b, or if they are transposed, of its column r. */
RFI_INLINE uint4 ldmatrix(const char *address, bool is_transposed) {
    uint4 blocks;
    if (is_transposed)
        LDMATRIX(".trans");
    else
        LDMATRIX("");
    return blocks;
}

/* Stores four blocks in the same way. It needs sm_90. */
RFI_INLINE void stmatrix(char *address, uint4 blocks, bool is_transposed) {
    if (is_transposed)
        STMATRIX(".trans");
    else
        STMATRIX("");
}

/* Loads the four blocks of a 16 x 16 matrix. */
RFI_INLINE uint4 ldmatrix_16x16(const char *first, uint32_t stride) {
    return ldmatrix(first + lane_index() % 16 * stride + lane_index() / 16 * 16, false);
}

RFI_INLINE uint32_t widen_e4m3_pair(uint16_t pair) {
    uint32_t halves;
    asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(halves) : "h"(pair));
    return halves;
}

/* Converts elements 2 * index and the next, which are fp8 or already of the 16-bit type `to`. */
RFI_INLINE uint32_t pair_as(rfi_type from, rfi_type to, const pack *elements, int32_t index) {
    if (from == to)
        return elements->words[index];
    uint32_t pair = (uint32_t)element_in_words(2, elements->words, index), halves;
    if (from == RFI_FLOAT8_E5M2)
        halves = __byte_perm(pair, 0, 0x1404);
    else if (RFI_CONVERTS_FP8)
        halves = widen_e4m3_pair((uint16_t)pair);
    else
        return narrow_pair(to, rfi_widen_short(from, pair & 0xff),
                           rfi_widen_short(from, pair >> 8));
    if (to == RFI_FLOAT16)
        return halves;
    return __byte_perm(rfi_float_bits(rfi_widen_short(RFI_FLOAT16, halves & 0xffff)),
                       rfi_float_bits(rfi_widen_short(RFI_FLOAT16, halves >> 16)), 0x7632);
}
