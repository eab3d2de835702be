/* Arithmetic on keys in a kernel. A key travels as 64 bits, whose upper half the compiler drops
 * unless the elements have that many. `size` is theirs, and must be a constant. */
#pragma once

#include "ops/quantile/ranks.h"

RFI_INLINE uint64_t as_key(int32_t size, uint64_t value) {
    return size == 8 ? value : (uint32_t)value;
}

RFI_INLINE bool is_above(int32_t size, uint64_t key, uint64_t bound) {
    return size == 8 ? key > bound : (uint32_t)key > (uint32_t)bound;
}

/* Without the PTX, the compiler compares 32 bits and then selects 64. */
RFI_INLINE uint64_t lesser_key(int32_t size, uint64_t a, uint64_t b) {
    uint32_t narrow;
    asm("min.u32 %0, %1, %2;" : "=r"(narrow) : "r"((uint32_t)a), "r"((uint32_t)b));
    return size == 8 ? min(a, b) : narrow;
}

RFI_INLINE uint64_t greater_key(int32_t size, uint64_t a, uint64_t b) {
    return size == 8 ? max(a, b) : max((uint32_t)a, (uint32_t)b);
}

/* The PTX is one predicated add, where the compiler would add and then select. */
RFI_INLINE uint32_t add_if_above(int32_t size, uint32_t sum, uint32_t term, uint64_t key,
                                 uint64_t bound) {
    if (size == 8)
        asm("{ .reg .pred above; setp.gt.u64 above, %1, %2; @above add.u32 %0, %0, %3; }"
            : "+r"(sum)
            : "l"(key), "l"(bound), "r"(term));
    else
        asm("{ .reg .pred above; setp.gt.u32 above, %1, %2; @above add.u32 %0, %0, %3; }"
            : "+r"(sum)
            : "r"((uint32_t)key), "r"((uint32_t)bound), "r"(term));
    return sum;
}
