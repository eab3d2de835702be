/* A warp's products of 16-bit matrices on the tensor cores: bfloat16 from sm_80, and float16 on
 * all.
 *
 * A register holds two neighbours in a row of an 8 x 8 block, and each four lanes hold a row. A
 * fragment of sums is 16 x 8: a lane has such a pair in the upper block, then one in the lower. */
#pragma once

#include "cuda/device/reals.cuh"
#include "cuda/device/tma.cuh"

RFI_INLINE uint32_t row_in_block(void) {
    return lane_index() / 4;
}

RFI_INLINE uint32_t pair_in_row(void) {
    return lane_index() % 4;
}

#define FRAGMENT "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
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

/* sums[16, 8] += a[16, 16] times b[8, 16]. a's blocks go down, and then across. */
RFI_INLINE void multiply_in_warp(rfi_type type, uint4 a, uint2 b, float *sums) {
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

#define LOAD_BLOCKS(turn)                                                                          \
    asm volatile("ldmatrix.sync.aligned.m8n8.x4" turn ".shared.b16 {%0, %1, %2, %3}, [%4];"        \
                 : "=r"(blocks.x), "=r"(blocks.y), "=r"(blocks.z), "=r"(blocks.w)                  \
                 : "r"(shared_address(address))                                                    \
                 : "memory")
#define STORE_BLOCKS(turn)                                                                         \
    BULK_ASM("stmatrix.sync.aligned.m8n8.x4" turn                                                  \
             ".shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(shared_address(address)),                 \
             "r"(blocks.x), "r"(blocks.y), "r"(blocks.z), "r"(blocks.w))

/* Four blocks in shared memory. Lane 8 * b + r gives the address, aligned to 16 bytes, of row r of
 * block b, or if they are turned, of its column r. */
RFI_INLINE uint4 load_blocks_at(const char *address, bool is_turned) {
    uint4 blocks;
    if (is_turned)
        LOAD_BLOCKS(".trans");
    else
        LOAD_BLOCKS("");
    return blocks;
}

/* From sm_90. */
RFI_INLINE void store_blocks_at(char *address, uint4 blocks, bool is_turned) {
    if (is_turned)
        STORE_BLOCKS(".trans");
    else
        STORE_BLOCKS("");
}

/* Those of a 16 x 16 matrix. */
RFI_INLINE uint4 load_blocks(const char *first, uint32_t stride) {
    return load_blocks_at(first + lane_index() % 16 * stride + lane_index() / 16 * 16, false);
}

/* Elements 2 * index and the next, which are fp8 or already of the 16-bit type `to`. */
RFI_INLINE uint32_t pair_as(rfi_type from, rfi_type to, const pack *elements, int32_t index) {
    if (from == to)
        return elements->words[index];
    uint32_t pair = (uint32_t)element_in_words(2, elements->words, index), halves;
    if (from == RFI_FLOAT8_E5M2)
        halves = __byte_perm(pair, 0, 0x1404);
    else if (RFI_CONVERTS_FP8)
        asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(halves) : "h"((uint16_t)pair));
    else
        return narrow_pair(to, rfi_widen_short(from, pair & 0xff),
                           rfi_widen_short(from, pair >> 8));
    if (to == RFI_FLOAT16)
        return halves;
    return __byte_perm(rfi_float_bits(rfi_widen_short(RFI_FLOAT16, halves & 0xffff)),
                       rfi_float_bits(rfi_widen_short(RFI_FLOAT16, halves >> 16)), 0x7632);
}
