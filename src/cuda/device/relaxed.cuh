/* Relaxed accesses, through which running blocks pass each other single words in global memory. */
#pragma once

#include "core/base.h"

RFI_INLINE uint32_t load_relaxed(const uint32_t *address) {
    uint32_t word;
    asm volatile("ld.relaxed.gpu.global.u32 %0, [%1];" : "=r"(word) : "l"(address));
    return word;
}

RFI_INLINE void store_relaxed(uint32_t *address, uint32_t word) {
    asm volatile("st.relaxed.gpu.global.u32 [%0], %1;" ::"l"(address), "r"(word));
}

RFI_INLINE uint64_t load_two_relaxed(const uint64_t *address) {
    uint64_t words;
    asm volatile("ld.relaxed.gpu.global.u64 %0, [%1];" : "=l"(words) : "l"(address));
    return words;
}

/* These return nothing, so the thread does not wait for L2's answer. */
RFI_INLINE void add_relaxed(uint64_t *address, uint64_t by) {
    asm volatile("red.relaxed.gpu.global.add.u64 [%0], %1;" ::"l"(address), "l"(by));
}

RFI_INLINE void raise_relaxed(uint64_t *address, uint64_t to) {
    asm volatile("red.relaxed.gpu.global.max.u64 [%0], %1;" ::"l"(address), "l"(to));
}
