/* wgmma: sm_90's matrix products, by a warpgroup, which is four warps from a multiple of four. They
 * read shared memory and run in the background:
 *
 *     wgmma_fence(); wgmma(...); ...; wgmma_commit(); wgmma_wait(0);
 *
 * Each warp gets 16 of the 64 rows, as mma.cuh's fragments side by side. */
#pragma once

#include "core/types.h"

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

#define NAMES_16                                                                                   \
    "%0, %1, %2, %3, %4, %5, %6, %7"                                                               \
    ", %8, %9, %10, %11, %12, %13, %14, %15"
#define NAMES_32                                                                                   \
    NAMES_16 ", %16, %17, %18, %19, %20, %21, %22, %23"                                            \
             ", %24, %25, %26, %27, %28, %29, %30, %31"
#define NAMES_64                                                                                   \
    NAMES_32 ", %32, %33, %34, %35, %36, %37, %38, %39"                                            \
             ", %40, %41, %42, %43, %44, %45, %46, %47"                                            \
             ", %48, %49, %50, %51, %52, %53, %54, %55"                                            \
             ", %56, %57, %58, %59, %60, %61, %62, %63"
#define NAMES_128                                                                                  \
    NAMES_64 ", %64, %65, %66, %67, %68, %69, %70, %71"                                            \
             ", %72, %73, %74, %75, %76, %77, %78, %79"                                            \
             ", %80, %81, %82, %83, %84, %85, %86, %87"                                            \
             ", %88, %89, %90, %91, %92, %93, %94, %95"                                            \
             ", %96, %97, %98, %99, %100, %101, %102, %103"                                        \
             ", %104, %105, %106, %107, %108, %109, %110, %111"                                    \
             ", %112, %113, %114, %115, %116, %117, %118, %119"                                    \
             ", %120, %121, %122, %123, %124, %125, %126, %127"

#define ACCUMULATORS_4(at)                                                                         \
    "+f"(accumulators[at]), "+f"(accumulators[at + 1]), "+f"(accumulators[at + 2]),                \
        "+f"(accumulators[at + 3])
#define ACCUMULATORS_16(at)                                                                        \
    ACCUMULATORS_4(at), ACCUMULATORS_4(at + 4), ACCUMULATORS_4(at + 8), ACCUMULATORS_4(at + 12)
#define ACCUMULATORS_32(at)  ACCUMULATORS_16(at), ACCUMULATORS_16(at + 16)
#define ACCUMULATORS_64(at)  ACCUMULATORS_32(at), ACCUMULATORS_32(at + 32)
#define ACCUMULATORS_128(at) ACCUMULATORS_64(at), ACCUMULATORS_64(at + 64)

#define WGMMA_OF(types, width, count, operands, ...)                                               \
    asm volatile("wgmma.mma_async.sync.aligned.m64n" #width "k16.f32." types " {" NAMES_##count    \
                 "}, " operands ";"                                                                \
                 : ACCUMULATORS_##count(0)                                                         \
                 : __VA_ARGS__)
#define WGMMA(width, count, ...)                                                                   \
    if (columns == width && type == RFI_FLOAT16)                                                   \
        WGMMA_OF("f16.f16", width, count, __VA_ARGS__);                                            \
    else if (columns == width)                                                                     \
    WGMMA_OF("bf16.bf16", width, count, __VA_ARGS__)
#define FROM_SHARED(adds)                                                                          \
    WGMMA(32, 16, "%16, %17, " adds ", 1, 1, 0, 0", "l"(a), "l"(b));                               \
    WGMMA(64, 32, "%32, %33, " adds ", 1, 1, 0, 0", "l"(a), "l"(b));                               \
    WGMMA(128, 64, "%64, %65, " adds ", 1, 1, 0, 0", "l"(a), "l"(b));                              \
    WGMMA(256, 128, "%128, %129, " adds ", 1, 1, 0, 0", "l"(a), "l"(b))
#define FROM_REGISTERS(width, count, names)                                                        \
    WGMMA(width, count, names ", 1, 1, 1, 1", "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "l"(b))

/* Adds a[64, 16] b[columns, 16]^T to accumulators[64, columns], or replaces them with it. */
RFI_INLINE void wgmma(rfi_type type, int32_t columns, uint64_t a, uint64_t b, bool adds,
                      float *accumulators) {
    if (adds) {
        FROM_SHARED("1");
    } else {
        FROM_SHARED("0");
    }
}

/* Computes accumulators[64, columns] += a[64, 16] b[16, columns]. Each warp has its rows of a as
 * mma.cuh's blocks, and must leave them alone until the product is done. */
RFI_INLINE void wgmma_from_registers(rfi_type type, int32_t columns, uint4 a, uint64_t b,
                                     float *accumulators) {
    FROM_REGISTERS(64, 32, "{%32, %33, %34, %35}, %36");
    FROM_REGISTERS(128, 64, "{%64, %65, %66, %67}, %68");
    FROM_REGISTERS(256, 128, "{%128, %129, %130, %131}, %132");
}

/* These are named barriers, whose numbers start at 1 because __syncthreads has 0. */
RFI_INLINE void sync_warpgroup(uint32_t number) {
    asm volatile("bar.sync %0, 128;" ::"r"(number) : "memory");
}

RFI_INLINE void wait_for_other_warpgroup(uint32_t number) {
    asm volatile("bar.sync %0, 256;" ::"r"(number) : "memory");
}

RFI_INLINE void signal_other_warpgroup(uint32_t number) {
    asm volatile("bar.arrive %0, 256;" ::"r"(number) : "memory");
}

/* In a block of three warpgroups, the producer gives registers to the two consumers, which hold the
 * accumulators. */
RFI_INLINE void give_up_registers(bool gives_fewer) {
    if (gives_fewer)
        asm volatile("setmaxnreg.dec.sync.aligned.u32 88;");
    else
        asm volatile("setmaxnreg.dec.sync.aligned.u32 72;");
}

RFI_INLINE void take_up_registers(bool gets_fewer) {
    if (gets_fewer)
        asm volatile("setmaxnreg.inc.sync.aligned.u32 208;");
    else
        asm volatile("setmaxnreg.inc.sync.aligned.u32 216;");
}
