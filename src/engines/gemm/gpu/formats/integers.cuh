/* The formats int4 and int8. A code is put in the low bits of a float whose last place is worth 1,
 * and the same float with the zero there is subtracted. So no conversion is needed. */
#pragma once

#include "cuda/device/reals.cuh"
#include "engines/quantized/layout.h"

/* There is a code in each half. bfloat16 has room for those under 128. */
RFI_INLINE uint32_t steps_from_zero(rfi_type type, uint32_t carried_codes, uint32_t carried_zero) {
    uint32_t one = type == RFI_FLOAT16 ? 0x3c00 : 0x3f80;
    return multiply_add_pairs(type, carried_codes, both_halves(one),
                              both_halves(0x8000 + carried_zero));
}

/* `slots` holds two neighbours. Returns their codes of the eight columns around `column`. */
RFI_INLINE uint32_t int4_pair(rfi_type type, uint32_t slots, uint32_t column, uint32_t zero) {
    uint32_t carrier = type == RFI_FLOAT16 ? 0x6400 : 0x4300, carried;
    /* This is (slots & mask) | carrier. Given two constants, the compiler takes two instructions.
     */
    asm("lop3.b32 %0, %1, 0x000f000f, %2, 0xea;"
        : "=r"(carried)
        : "r"(slots >> int4_shift(column)), "r"(both_halves(carrier)));
    return steps_from_zero(type, carried, carrier + zero);
}

/* Returns two of the codes as float16. */
RFI_INLINE uint32_t int8_pair(const pack *codes, int32_t index) {
    uint32_t carried = __byte_perm(codes->words[index / 2], 0x64, index % 2 ? 0x4342 : 0x4140);
    return steps_from_zero(RFI_FLOAT16, carried, 0x6400 + 128);
}
