/* These functions compute the factor of a root-mean-square norm, 1 / sqrt(mean(x^2) + eps), on the
 * host or the device.
 *
 * The squares of finite numbers may overflow or underflow. A row whose mean shows that they have is
 * summed again, multiplied by a power of two. That is exact, and cancels in the result. */
#pragma once

#include "core/real.h"

/* The numbers in these two structs are bits of the working type. */
typedef struct rfi_norm_scaling {
    uint64_t scale;
    uint64_t eps; /* times the square of the scale */
} rfi_norm_scaling;

typedef struct rfi_norm_rule {
    uint64_t per_element, eps;
    rfi_norm_scaling for_huge, for_tiny;
} rfi_norm_rule;

RFI_INLINE uint64_t rfi_norm_mean(rfi_type work, const rfi_norm_rule *rule, uint64_t squares) {
    return rfi_multiply_add(work, squares, rule->per_element, rule->eps);
}

RFI_INLINE bool rfi_is_infinite(rfi_type work, uint64_t value) {
    return (value & ~rfi_sign_bit(work)) == rfi_types[work].highest;
}

/* Under 64 times the least normal number, the squares that underflowed may matter. A mean is never
 * negative, so its bits rank as it does. */
RFI_INLINE bool rfi_is_tiny_mean(rfi_type work, uint64_t mean) {
    return mean < (uint64_t)7 << rfi_types[work].fraction_bits;
}

RFI_INLINE bool rfi_needs_scaling(rfi_type work, uint64_t mean) {
    return rfi_is_tiny_mean(work, mean) || mean == rfi_types[work].highest;
}

/* This chooses by a row's unscaled mean. A row that needs no scaling gets the scale 1, which
 * changes no bit. */
RFI_INLINE rfi_norm_scaling rfi_choose_scaling(rfi_type work, const rfi_norm_rule *rule,
                                               uint64_t mean) {
    rfi_norm_scaling none = {rfi_cast(RFI_INT32, work, 1), rule->eps};
    if (!rfi_needs_scaling(work, mean))
        return none;
    return rfi_is_tiny_mean(work, mean) ? rule->for_tiny : rule->for_huge;
}

RFI_INLINE uint64_t rfi_scaled_mean(rfi_type work, const rfi_norm_rule *rule,
                                    rfi_norm_scaling scaling, uint64_t squares) {
    return rfi_multiply_add(work, squares, rule->per_element, scaling.eps);
}

/* This computes (a + b) * scale. Either a + b or a * scale may overflow where the result does
 * not. */
RFI_INLINE uint64_t rfi_scaled_sum(rfi_type work, uint64_t a, uint64_t b, uint64_t scale) {
    uint64_t sum = rfi_add(work, a, b);
    if (rfi_is_infinite(work, sum))
        return rfi_add(work, rfi_multiply(work, a, scale), rfi_multiply(work, b, scale));
    return rfi_multiply(work, sum, scale);
}

RFI_INLINE uint64_t rfi_norm_factor(rfi_type work, uint64_t mean) {
#if RFI_ARCH
    return work == RFI_FLOAT32 ? rfi_float_bits(rsqrtf(rfi_as_float(mean)))
                               : rfi_double_bits(rsqrt(rfi_as_double(mean)));
#else
    return rfi_cast(RFI_FLOAT64, work, rfi_double_bits(1 / sqrt(rfi_to_double(work, mean))));
#endif
}

#ifndef __CUDACC_RTC__
#include "rowfold/scalar.h"

/* This checks `eps`, which is 1e-6 if it is unset. */
rf_status rfi_match_norm_rule(rf_scalar eps, int64_t width, rfi_type work, rfi_norm_rule *rule);
#endif
