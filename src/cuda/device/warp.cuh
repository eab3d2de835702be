/* Folds and scans across a warp. All 32 lanes must call them together. */
#pragma once

#include "core/fold.h"

enum { WARP_SIZE = 32 };
static const uint32_t ALL_LANES = 0xffffffffu;

RFI_INLINE uint32_t lane_index(void) {
    return threadIdx.x % WARP_SIZE;
}

/* This gives the same number, but the compiler cannot hoist what is computed from it out of a loop,
 * to sit in registers. */
RFI_INLINE uint32_t lane_index_here(void) {
    uint32_t lane;
    asm volatile("mov.u32 %0, %%laneid;" : "=r"(lane));
    return lane;
}

/* The shuffle tells the compiler that the whole warp agrees. What is computed from the result can
 * then live in uniform registers, and branches on it need no reconvergence. */
RFI_INLINE uint32_t warp_index(void) {
    return __shfl_sync(ALL_LANES, threadIdx.x / WARP_SIZE, 0);
}

/* Returns a condition on which the lanes agree, and tells the assembler that they do. It does not
 * know that of a fold's result, and would guard every later shuffle against divergence. */
RFI_INLINE bool agreed(bool condition) {
    return __any_sync(ALL_LANES, condition);
}

RFI_INLINE uint32_t lanes_before(void) {
    uint32_t lanes;
    asm("mov.u32 %0, %%lanemask_lt;" : "=r"(lanes));
    return lanes;
}

RFI_INLINE uint64_t from_lane(bool wide, uint64_t value, uint32_t lane) {
    return wide ? __shfl_sync(ALL_LANES, value, lane)
                : __shfl_sync(ALL_LANES, (uint32_t)value, lane);
}

RFI_INLINE uint64_t swap_with_lane(bool wide, uint64_t value, uint32_t distance) {
    return wide ? __shfl_xor_sync(ALL_LANES, value, distance)
                : __shfl_xor_sync(ALL_LANES, (uint32_t)value, distance);
}

RFI_INLINE uint32_t fold_identity(rfi_op op) {
    return rfi_identity(op, RFI_UINT32);
}

/* `op` is a sum, max or min. Every lane gets the result. */
RFI_INLINE uint32_t warp_fold(rfi_op op, uint32_t value) {
#if RFI_ARCH >= 80
    return op == RFI_OP_SUM   ? __reduce_add_sync(ALL_LANES, value)
           : op == RFI_OP_MAX ? __reduce_max_sync(ALL_LANES, value)
                              : __reduce_min_sync(ALL_LANES, value);
#else
#pragma unroll
    for (int distance = WARP_SIZE / 2; distance > 0; distance /= 2)
        value = rfi_combine(op, RFI_UINT32, value, __shfl_xor_sync(ALL_LANES, value, distance));
    return value;
#endif
}

/* Returns the sum over the lanes before this one. The shuffle's own predicate saves a compare in
 * each step. */
RFI_INLINE uint32_t warp_scan(uint32_t value) {
    uint32_t sum = value;
#pragma unroll
    for (int distance = 1; distance < WARP_SIZE; distance *= 2)
        asm volatile("{ .reg .pred exists; .reg .u32 earlier;\n"
                     "  shfl.sync.up.b32 earlier|exists, %0, %1, 0, 0xffffffff;\n"
                     "  @exists add.u32 %0, %0, earlier; }"
                     : "+r"(sum)
                     : "r"(distance));
    return sum - value;
}

/* Adds the last lane's `count` to a counter in any memory, and gives every lane the old value. The
 * address differs by lane on paper only, which stops the compiler wrapping the atomic in a scan. */
RFI_INLINE uint32_t warp_add_once(uint32_t *counter, uint32_t count) {
    uint32_t old = 0, lanes_after;
    asm("mov.u32 %0, %%lanemask_gt;" : "=r"(lanes_after));
    if (lane_index() == WARP_SIZE - 1)
        old = atomicAdd(counter + lanes_after, count);
    return __shfl_sync(ALL_LANES, old, WARP_SIZE - 1);
}

/* Takes `count` consecutive slots for each lane from a counter, with one atomic. */
RFI_INLINE uint32_t warp_reserve(uint32_t *counter, uint32_t count) {
    uint32_t before = warp_scan(count);
    return warp_add_once(counter, before + count) + before;
}
