/* Approximations of one instruction each. They are within 2 units in the last place, and they take
 * subnormals for 0. */
#pragma once

#include "core/base.h"

RFI_INLINE float rough_exp2(float x) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

RFI_INLINE float rough_inverse(float x) {
    asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}
