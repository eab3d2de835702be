/* What every kernel does first, and how it reports bad index data. */
#pragma once

#include "core/fault.h"
#include "cuda/context.h"

#define KERNEL(max_threads, min_blocks)                                                            \
    extern "C" __global__ void __launch_bounds__(max_threads, min_blocks)

/* This marks a struct parameter, so that helpers can take its address without a copy to local
 * memory. */
#define PARAMETER const __grid_constant__

/* A step may ask for more blocks than one dimension holds, and then gets a few too many. */
RFI_INLINE int64_t block_number(void) {
    return (uint64_t)blockIdx.y * gridDim.x + blockIdx.x;
}

/* Divides `number` by `count` in place, and returns the remainder. */
RFI_INLINE int64_t divmod(int64_t *number, int64_t count) {
    int64_t whole = *number;
    if (count == 1)
        return 0;
    *number = whole < count ? 0 : (uint64_t)whole / (uint64_t)count;
    return whole - *number * count;
}

/* With programmatic dependent launch a kernel starts while the one before it still runs. Every
 * thread calls this before any global read or write, and before it returns, since PTX does not
 * promise that one grid's wait serves a later grid. Kernels must not use `const __restrict__` or
 * other non-coherent loads, which the compiler would move above the wait. */
RFI_INLINE void wait_for_previous_kernel(void) {
#if RFI_ARCH >= 90
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

/* Lets the next kernel's blocks take free places and run up to their own wait. */
RFI_INLINE void let_next_kernel_start(void) {
#if RFI_ARCH >= 90
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}

/* Each launch has its own copy of its parameters, so the first read of each line misses the cache.
 * A short kernel calls this before it waits. The sleep only keeps the reads from being dropped. */
RFI_INLINE void prefetch_parameter(const void *parameter, uint32_t bytes) {
    enum { LINE_BYTES = 64 };
    uint32_t mixed = 0;
#pragma unroll
    for (uint32_t offset = 0; offset < bytes; offset += LINE_BYTES)
        mixed ^= *(const uint32_t *)((const char *)parameter + offset);
    if (mixed == UINT32_MAX)
        __nanosleep(0);
}

RFI_INLINE bool is_small_launch(void) {
    return gridDim.x <= RFI_SMALL_LAUNCH_BLOCKS;
}

/* A kernel of a few blocks is over before the next could start, so it lets that start before its
 * own wait. */
RFI_INLINE void hurry_next_kernel(void) {
    if (is_small_launch())
        let_next_kernel_start();
}

RFI_INLINE void store_both_at_once(void *address, uint64_t first, uint64_t second) {
    asm volatile("st.volatile.global.v2.u64 [%0], {%1, %2};" ::"l"(address), "l"(first), "l"(second)
                 : "memory");
}

/* The record is written by plain stores, because atomics on host memory need hardware that many
 * systems lack. */
RFI_INLINE void report_fault(const rfi_context *context, rfi_fault fault) {
    uint64_t source = (uint64_t)fault.position << 28 | rfi_check_of_value(fault.value) << 22 |
                      context->reporter << 6 | fault.rule;
    store_both_at_once(context->faults, source, fault.value);
    __threadfence_system();
    *(volatile uint32_t *)&context->faults->raised = 1;
}
