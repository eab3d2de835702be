/* A token's weight is its probability relative to the best token's, as an integer. Host and device
 * code both compute it here.
 *
 * Every step below is one correctly rounded operation, so all back ends get the same weight.
 * Integer sums are associative, so they also get the same sums, in whatever order they add. */
#pragma once

#include "core/real.h"

/* With this weight for the best token, 2^20 tokens sum to at most 2^62, and truncating them all
 * loses at most 2^-22 of the best. */
#define BEST_WEIGHT 0x1p42F
enum { WEIGHTLESS_HALVINGS = 43, MOST_HALVINGS = 64 };

enum { NO_LOGPROB = 0x7fc00000 }; /* These are the bits of a NaN. */

#define LOG2_E 1.4426950408889634

/* Both members are bits of the working type. Logits are halved so that their difference cannot
 * overflow. */
typedef struct exp_scale {
    uint64_t half_best, rate;
} exp_scale;

/* `best` is of the working type, and the temperature must be a normal number. */
RFI_INLINE exp_scale make_exp_scale(rfi_type work, uint64_t best, float temperature) {
    const double rate = 2 * LOG2_E / MOST_HALVINGS;
    exp_scale narrow = {rfi_float_bits(0.5F * rfi_as_float(best)),
                        rfi_float_bits((float)rate / temperature)};
    exp_scale wide = {rfi_double_bits(0.5 * rfi_as_double(best)),
                      rfi_double_bits(rate / temperature)};
    return work == RFI_FLOAT32 ? narrow : wide;
}

/* Clamps to [0, 1], and makes a NaN 0. */
RFI_INLINE float saturate(float value) {
#if RFI_ARCH
    return __saturatef(value);
#else
    value = value > 0 ? value : 0;
    return value < 1 ? value : 1;
#endif
}

/* Returns the logit's weight before truncation, 2^42 * e^((logit - best) / temperature). Where the
 * best is +inf, its equals differ from it by a NaN, and so get its weight. The polynomial is within
 * 1.1e-7 of 2^x from -0.5 to 0.5. */
RFI_INLINE float exponentiate(rfi_type work, exp_scale scale, uint64_t logit) {
    float fraction_of_most =
        saturate(work == RFI_FLOAT32
                     ? fmaf(rfi_as_float(logit), -0.5F, rfi_as_float(scale.half_best)) *
                           rfi_as_float(scale.rate)
                     : (float)(fma(rfi_as_double(logit), -0.5, rfi_as_double(scale.half_best)) *
                               rfi_as_double(scale.rate)));
    const float rounder = 0x1.8p23F; /* A sum with this has its integer part in the low bits. */
    float whole = fmaf(fraction_of_most, -MOST_HALVINGS, rounder);
    float rest = fmaf(fraction_of_most, -MOST_HALVINGS, rounder - whole);
    float power = fmaf(rest, 0x1.5bba14p-10F * BEST_WEIGHT, 0x1.3cea88p-7F * BEST_WEIGHT);
    power = fmaf(rest, power, 0x1.c6b752p-5F * BEST_WEIGHT);
    power = fmaf(rest, power, 0x1.ebf9bcp-3F * BEST_WEIGHT);
    power = fmaf(rest, power, 0x1.62e42ap-1F * BEST_WEIGHT);
    power = fmaf(rest, power, BEST_WEIGHT);
    return rfi_as_float(rfi_float_bits(power) + (rfi_float_bits(whole) << 23));
}

/* Returns whether a row with this greatest logit has a token to draw. A NaN counts as the
 * greatest. */
RFI_INLINE bool can_draw(rfi_type work, uint64_t best) {
    return work == RFI_FLOAT32 ? rfi_as_float(best) >= -0x1.fffffep127F
                               : rfi_as_double(best) >= -0x1.fffffffffffffp1023;
}

/* Returns the weight that the nucleus must reach. `top_p` must be under 1. */
RFI_INLINE uint64_t nucleus_weight(float top_p, uint64_t total) {
    return (uint64_t)rfi_max((int64_t)ceil((double)top_p * (double)total), 1);
}

/* Returns the weight that the running sum reaches at the token drawn. */
RFI_INLINE uint64_t drawn_weight(float uniform, uint64_t total) {
    return (uint64_t)rfi_min((int64_t)((double)uniform * (double)total) + 1, (int64_t)total);
}

/* Returns ln(total / BEST_WEIGHT) for a total of at least that weight. Libraries' logarithms differ
 * in their last bit, so this sums the series of 2 atanh((m - 1) / (m + 1)) for a fraction m near 1.
 */
RFI_INLINE double log_of_total(uint64_t total) {
    const uint64_t one = rfi_double_bits(1), root_half = rfi_double_bits(0.7071067811865476);
    uint64_t bits = rfi_double_bits((double)total / BEST_WEIGHT),
             doublings = ((bits + one - root_half) >> 52) - 1023;
    double m = rfi_as_double(bits - (doublings << 52)), ratio = (m - 1) / (m + 1), series = 0;
    for (int32_t power = 15; power > 0; power -= 2)
        series = series * (ratio * ratio) + 1.0 / power;
    return (double)(int32_t)doublings / LOG2_E + 2 * ratio * series;
}

/* `log_total` is that of the row's weight at temperature 1. A row without a token to draw gives
 * NaN. */
RFI_INLINE float log_probability(rfi_type work, uint64_t logit, uint64_t best, double log_total) {
    double gap = logit == best ? 0 : rfi_to_double(work, logit) - rfi_to_double(work, best);
    return can_draw(work, best) ? (float)(gap - log_total + 0) : rfi_as_float(NO_LOGPROB);
}
