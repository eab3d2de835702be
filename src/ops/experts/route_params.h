/* The problem of routing, and its arithmetic, for host and device. Every step is one correctly
 * rounded operation in a fixed order, so all back ends get the same bits. */
#pragma once

#include "core/keys.h"
#include "core/real.h"
#include "core/rows.h"

enum { ROUTE_SOFTMAX, ROUTE_SIGMOID }; /* These are rf_score's values. */
enum { ROUTE_MOST_EXPERTS = 2048, ROUTE_MOST_THREADS = 128 };

/* A sum deals its terms to this many lanes in turn, and then adds neighbouring lanes in a tree. */
enum { ROUTE_LANES = 32 };

/* A kernel makes all of this constant, since a model fixes it. Without a bias, that type is -1. */
typedef struct route_spec {
    rfi_type type, bias;
    int32_t score, experts, groups, top_groups, k;
} route_spec;

typedef struct route_problem {
    route_spec spec;
    bool renormalizes;
    float scale;
    rfi_rows rows;
    rfi_operand logits, weights, experts;
    rfi_line bias;
} route_problem;

/* Returns e^x within 3 units in the last place, for x up to 87. It is 0 below about -87.7. */
RFI_INLINE float exact_exp(float x) {
#if RFI_ARCH
    x = fmaxf(x, -88);
#else
    x = x > -88 ? x : -88;
#endif
    const float rounder = 0x1.8p23F + 127; /* A sum with this ends in a float's exponent field. */
    float rounded = fmaf(x, 0x1.715476p0F, rounder), doublings = rounded - rounder;
    float rest = fmaf(doublings, 0x1.05c61p-29F, fmaf(doublings, -0x1.62e43p-1F, x));
    float series = fmaf(rest, fmaf(rest, 1.0F / 720, 1.0F / 120), 1.0F / 24);
    series = fmaf(rest, fmaf(rest, series, 1.0F / 6), 0.5F);
    return fmaf(rest, fmaf(rest, series, 1), 1) * rfi_as_float(rfi_float_bits(rounded) << 23);
}

/* A softmax needs this of its row. */
typedef struct row_softmax {
    float best, inverse_sum;
} row_softmax;

/* The equals of an infinite best share the probability. */
RFI_INLINE float softmax_term(float logit, float best) {
    return exact_exp(logit == best ? 0 : logit - best);
}

/* Returns 1 / x, correctly rounded, for x from 1 to 2^126. A GPU's own division takes the same
 * steps, after a branch on the range that would keep a warp from overlapping its experts. */
RFI_INLINE float exact_inverse(float x) {
#if RFI_ARCH
    float rough = rfi_rough_inverse(x);
    return fmaf(rough, -fmaf(x, rough, -1), rough);
#else
    return 1 / x;
#endif
}

RFI_INLINE float score_of(int32_t score, row_softmax row, float logit) {
    if (score == ROUTE_SOFTMAX)
        return softmax_term(logit, row.best) * row.inverse_sum;
    float sigmoid = exact_inverse(1 + exact_exp(-logit));
    return logit >= -87 ? sigmoid : 0;
}

RFI_INLINE uint32_t key_of_value(float value) {
    return rfi_narrow_key(RFI_FLOAT32, rfi_float_bits(value), 0);
}

RFI_INLINE float value_of_key(uint32_t key) {
    return rfi_as_float(rfi_key_bits(RFI_FLOAT32, key, 0));
}

/* These are the keys of a run's two best experts. No expert has the key 0. */
typedef struct best_two {
    uint32_t first, second;
} best_two;

RFI_INLINE best_two with_key(best_two of, uint32_t key) {
    uint32_t lesser = key < of.first ? key : of.first;
    best_two both = {key < of.first ? of.first : key, lesser < of.second ? of.second : lesser};
    return both;
}

RFI_INLINE uint32_t key_of_group(route_spec spec, best_two keys) {
    return spec.bias >= 0 && spec.experts > spec.groups
               ? key_of_value(value_of_key(keys.first) + value_of_key(keys.second))
               : keys.first;
}

/* `sum` is that of the row's chosen scores. */
RFI_INLINE float weight_of_score(const route_problem *problem, float score, float sum) {
    if (problem->renormalizes)
        score = sum > 0 ? score / sum : 1 / (float)problem->spec.k;
    return score * problem->scale;
}

RFI_INLINE void write_choice(rfi_line weights, rfi_line experts, int32_t slot, float weight,
                             int32_t expert) {
    *(float *)rfi_at(weights, slot) = expert < 0 ? rfi_as_float(0x7fc00000) : weight;
    rfi_set_index(experts, slot, expert);
}

/* A warp has this much shared memory: see route_memory in gpu/route.cu. */
RFI_INLINE uint32_t route_warp_bytes(route_spec spec) {
    return (uint32_t)rfi_round_up(
        12 * rfi_round_up(spec.experts, 32) + 4 * spec.groups + 2 * spec.k, 16);
}
