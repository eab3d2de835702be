/* The hardware's conversions between float types. */
#pragma once

#include "core/types.h"

/* For float32, float16 and bfloat16. */
RFI_INLINE float widen_to_float(rfi_type type, uint32_t bits) {
    if (type != RFI_FLOAT16)
        return __uint_as_float(type == RFI_BFLOAT16 ? bits << 16 : bits);
    float widened;
    asm("cvt.f32.f16 %0, %1;" : "=f"(widened) : "h"((uint16_t)bits));
    return widened;
}
