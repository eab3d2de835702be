/* wgmma: sm_90's matrix products, by a warpgroup, which is four warps from a multiple of four. They
 * read shared memory and run in the background:
 *
 *     wgmma_fence(); wgmma(...); ...; wgmma_commit(); wgmma_wait(0);
 *
 * Each warp gets 16 of the 64 rows, as mma.cuh's fragments side by side. */
#pragma once

#include "core/types.h"

enum { WARPGROUP = 128 }; /* threads */

/* Describes a matrix whose rows are 128 bytes, swizzled as a TMA load leaves them. `address` may
 * point into its first row, which is aligned to 1024. */
RFI_INLINE uint64_t matrix_descriptor(uint32_t address) {
    const uint64_t swizzle_128 = 1, eight_rows = 8 * 128;
    return swizzle_128 << 62 | eight_rows / 16 << 32 | 1 << 16 | address % (1 << 18) / 16;
}

/* Describes several such matrices of `rows` rows, which lie one after another, as one matrix that
 * has them side by side. It is for an operand that wgmma transposes. */
RFI_INLINE uint64_t transposed_descriptor(uint32_t address, uint32_t rows) {
    return matrix_descriptor(address) + (rows * 128 / 16 - 1 << 16);
}

/* Returns where such a matrix keeps one of a row's eight vectors. */
RFI_INLINE uint32_t swizzled_offset(uint32_t row, uint32_t vector) {
    return row * 128 + (vector ^ row % 8) * 16;
}

/* Keeps the compiler from moving a use of the accumulators across this point. */
RFI_INLINE void fence_accumulators(int32_t columns, float *accumulators) {
#pragma unroll
    for (int32_t i = 0; i < columns / 2; i++)
        asm volatile("" : "+f"(accumulators[i])::"memory");
}

RFI_INLINE void fence_fragment(uint4 *blocks) {
    asm volatile("" : "+r"(blocks->x), "+r"(blocks->y), "+r"(blocks->z), "+r"(blocks->w)::"memory");
}

RFI_INLINE void wgmma_fence(void) {
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

RFI_INLINE void wgmma_commit(void) {
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

/* Waits until no more than the last group, or none, is still running. */
RFI_INLINE void wgmma_wait(int32_t running) {
    if (running)
        asm volatile("wgmma.wait_group.sync.aligned 1;" ::: "memory");
    else
        asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
}

/* PTX wants a product's width in its name, and its accumulators one by one. They follow six other
 * operands, which are outputs only on paper, so that their numbers do not depend on the width. */
#define NAMES_16  "%6, %7, %8, %9, %10, %11, %12, %13"
#define NAMES_32  NAMES_16 ", %14, %15, %16, %17, %18, %19, %20, %21"
#define NAMES_48  NAMES_32 ", %22, %23, %24, %25, %26, %27, %28, %29"
#define NAMES_64  NAMES_48 ", %30, %31, %32, %33, %34, %35, %36, %37"
#define NAMES_80  NAMES_64 ", %38, %39, %40, %41, %42, %43, %44, %45"
#define NAMES_96  NAMES_80 ", %46, %47, %48, %49, %50, %51, %52, %53"
#define NAMES_112 NAMES_96 ", %54, %55, %56, %57, %58, %59, %60, %61"
#define NAMES_128 NAMES_112 ", %62, %63, %64, %65, %66, %67, %68, %69"
#define NAMES_144 NAMES_128 ", %70, %71, %72, %73, %74, %75, %76, %77"
#define NAMES_160 NAMES_144 ", %78, %79, %80, %81, %82, %83, %84, %85"
#define NAMES_176 NAMES_160 ", %86, %87, %88, %89, %90, %91, %92, %93"
#define NAMES_192 NAMES_176 ", %94, %95, %96, %97, %98, %99, %100, %101"
#define NAMES_208 NAMES_192 ", %102, %103, %104, %105, %106, %107, %108, %109"
#define NAMES_224 NAMES_208 ", %110, %111, %112, %113, %114, %115, %116, %117"
#define NAMES_240 NAMES_224 ", %118, %119, %120, %121, %122, %123, %124, %125"
#define NAMES_256 NAMES_240 ", %126, %127, %128, %129, %130, %131, %132, %133"

#define FLOAT(at) "+f"(accumulators[at])
#define WORD(at)  "+r"(((uint32_t *)accumulators)[at])
#define EIGHT(as, at)                                                                              \
    as(at), as(at + 1), as(at + 2), as(at + 3), as(at + 4), as(at + 5), as(at + 6), as(at + 7)
#define ACCUMULATORS_16(as)  EIGHT(as, 0)
#define ACCUMULATORS_32(as)  ACCUMULATORS_16(as), EIGHT(as, 8)
#define ACCUMULATORS_48(as)  ACCUMULATORS_32(as), EIGHT(as, 16)
#define ACCUMULATORS_64(as)  ACCUMULATORS_48(as), EIGHT(as, 24)
#define ACCUMULATORS_80(as)  ACCUMULATORS_64(as), EIGHT(as, 32)
#define ACCUMULATORS_96(as)  ACCUMULATORS_80(as), EIGHT(as, 40)
#define ACCUMULATORS_112(as) ACCUMULATORS_96(as), EIGHT(as, 48)
#define ACCUMULATORS_128(as) ACCUMULATORS_112(as), EIGHT(as, 56)
#define ACCUMULATORS_144(as) ACCUMULATORS_128(as), EIGHT(as, 64)
#define ACCUMULATORS_160(as) ACCUMULATORS_144(as), EIGHT(as, 72)
#define ACCUMULATORS_176(as) ACCUMULATORS_160(as), EIGHT(as, 80)
#define ACCUMULATORS_192(as) ACCUMULATORS_176(as), EIGHT(as, 88)
#define ACCUMULATORS_208(as) ACCUMULATORS_192(as), EIGHT(as, 96)
#define ACCUMULATORS_224(as) ACCUMULATORS_208(as), EIGHT(as, 104)
#define ACCUMULATORS_240(as) ACCUMULATORS_224(as), EIGHT(as, 112)
#define ACCUMULATORS_256(as) ACCUMULATORS_240(as), EIGHT(as, 120)

#define WGMMA_OF(types, as, width, operands, ...)                                                  \
    asm volatile("{ .reg .pred adds; setp.ne.u32 adds, %5, 0;\n"                                   \
                 "  wgmma.mma_async.sync.aligned.m64n" #width types " {" NAMES_##width             \
                 "}, " operands "; }"                                                              \
                 : "+l"(b), __VA_ARGS__, "+r"(adds), ACCUMULATORS_##width(as))
#define WGMMA(width, ...)                                                                          \
    if (columns == width && type == RFI_FLOAT16)                                                   \
        WGMMA_OF("k16.f32.f16.f16", FLOAT, width, __VA_ARGS__);                                    \
    else if (columns == width)                                                                     \
    WGMMA_OF("k16.f32.bf16.bf16", FLOAT, width, __VA_ARGS__)
#define A_IN_SHARED           "+l"(a), "+r"(unused.x), "+r"(unused.y), "+r"(unused.z)
#define OF_INTEGERS(types)    WGMMA_OF(types, WORD, 192, "%1, %0, adds", A_IN_SHARED)
#define FROM_SHARED(width)    WGMMA(width, "%1, %0, adds, 1, 1, 0, 0", A_IN_SHARED)
#define A_IN_REGISTERS        "+r"(a.x), "+r"(a.y), "+r"(a.z), "+r"(a.w)
#define FROM_FRAGMENT(width)  WGMMA(width, "{%1, %2, %3, %4}, %0, adds, 1, 1, 0", A_IN_REGISTERS)
#define FROM_REGISTERS(width) WGMMA(width, "{%1, %2, %3, %4}, %0, adds, 1, 1, 1", A_IN_REGISTERS)
// clang-format off
#define FOR_EACH_WIDTH(as)                                                  \
    as(16); as(32); as(48); as(64); as(80); as(96); as(112); as(128);       \
    as(144); as(160); as(176); as(192); as(208); as(224); as(240); as(256)
// clang-format on

/* Adds a[64, 16] b[columns, 16]^T to accumulators[64, columns], or replaces them with it. The
 * columns are a multiple of 16. */
RFI_INLINE void wgmma(rfi_type type, int32_t columns, uint64_t a, uint64_t b, uint32_t adds,
                      float *accumulators) {
    uint3 unused = {};
    FOR_EACH_WIDTH(FROM_SHARED);
}

/* Does the same for 192 columns of other types, over 32 bytes of K. float32 is cut short to TF32.
 * The accumulators of int8 and uint8 hold the bits of int32, as do those of RFI_BOOL, which stands
 * for single bits. */
RFI_INLINE void wgmma_192(rfi_type a_type, rfi_type b_type, uint64_t a, uint64_t b, uint32_t adds,
                          float *accumulators) {
    uint3 unused = {};
    if (a_type == RFI_FLOAT32)
        WGMMA_OF("k8.f32.tf32.tf32", FLOAT, 192, "%1, %0, adds, 1, 1", A_IN_SHARED);
    else if (a_type == RFI_BOOL)
        OF_INTEGERS("k256.s32.b1.b1.and.popc");
    else if (a_type == RFI_INT8 && b_type == RFI_INT8)
        OF_INTEGERS("k32.s32.s8.s8");
    else if (a_type == RFI_INT8)
        OF_INTEGERS("k32.s32.s8.u8");
    else if (b_type == RFI_INT8)
        OF_INTEGERS("k32.s32.u8.s8");
    else
        OF_INTEGERS("k32.s32.u8.u8");
}

/* Adds as wgmma does. Each warp has its rows of a as mma.cuh's blocks, and must leave them alone
 * until the product is done. */
RFI_INLINE void wgmma_with_fragment(rfi_type type, int32_t columns, uint4 a, uint64_t b,
                                    float *accumulators) {
    uint32_t adds = 1;
    FOR_EACH_WIDTH(FROM_FRAGMENT);
}

/* Takes a in the same way, for a[64, 16] b[16, columns]. */
RFI_INLINE void wgmma_from_registers(rfi_type type, int32_t columns, uint4 a, uint64_t b,
                                     uint32_t adds, float *accumulators) {
    FROM_REGISTERS(64);
    FROM_REGISTERS(128);
    FROM_REGISTERS(256);
}

/* These are named barriers, whose numbers start at 1 because __syncthreads has 0. */
RFI_INLINE void sync_warpgroup(uint32_t number) {
    asm volatile("bar.sync %0, 128;" ::"r"(number) : "memory");
}

RFI_INLINE bool any_in_warpgroup(uint32_t number, bool condition) {
    uint32_t any = condition;
    asm volatile("{ .reg .pred any; setp.ne.u32 any, %0, 0;\n"
                 "  bar.red.or.pred any, %1, 128, any; selp.u32 %0, 1, 0, any; }"
                 : "+r"(any)
                 : "r"(number)
                 : "memory");
    return any;
}

RFI_INLINE void wait_for_other_warpgroup(uint32_t number) {
    asm volatile("bar.sync %0, 256;" ::"r"(number) : "memory");
}

RFI_INLINE void signal_other_warpgroup(uint32_t number) {
    asm volatile("bar.arrive %0, 256;" ::"r"(number) : "memory");
}

/* The producer warpgroup gives registers to the consumers, which hold the accumulators. Each names
 * the constant number that it is to have, a multiple of 8. */
#define GIVE_UP_REGISTERS(count) asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(count))
#define TAKE_UP_REGISTERS(count) asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(count))
