/* How rf_quantize chooses scales and codes. Host and device get the same bits. */
#pragma once

#include "engines/quantized/layout.h"

/* Returns the bits of the least float32 scale under which the element is within half a step of a
 * code. An int4 code is up to 7 steps above its zero, or 8 below. The quotient is rounded down,
 * which leaves the element far nearer than that to being so. The bits of NaN are the greatest. */
RFI_INLINE uint32_t least_scale(packed_spec spec, double element) {
    double steps = spec.format == PACKED_FP8    ? 448
                   : spec.format == PACKED_INT8 ? 127
                   : element > 0                ? 7.5
                                                : 8.5;
    double wanted = fabs(element) / steps;
    float nearest = (float)wanted;
    uint32_t bits = rfi_float_bits(nearest) & INT32_MAX;
    return bits - (nearest > wanted && bits > 1 && bits < 0x7f800000);
}

/* A 16-bit scale is rounded up. */
RFI_INLINE uint32_t stored_scale(packed_spec spec, uint32_t least) {
    uint32_t bits = (uint32_t)rfi_cast(RFI_FLOAT32, spec.scale, least);
    return bits + (rfi_to_float(spec.scale, bits) < rfi_as_float(least));
}

RFI_INLINE bool is_finite_scale(packed_spec spec, uint32_t bits) {
    return (rfi_float_bits(rfi_to_float(spec.scale, bits)) & INT32_MAX) < 0x7f800000;
}

/* Returns the code as it is packed. */
RFI_INLINE uint32_t nearest_code(packed_spec spec, double element, double scale) {
    double steps = scale > 0 ? element / scale : 0;
    if (spec.format == PACKED_FP8)
        return (uint32_t)rfi_cast(RFI_FLOAT64, RFI_FLOAT8_E4M3FN, rfi_double_bits(steps));
    double most = spec.format == PACKED_INT4 ? 7 : 127;
    double code = rint(steps > -most - 1 ? steps < most ? steps : most : -most - 1);
    return (uint32_t)((int32_t)code + (int32_t)packed_usual_zero(spec));
}
