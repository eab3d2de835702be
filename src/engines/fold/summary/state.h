/* A summary is all that a result needs to know of some elements. Two of them join, so a segment can
 * be summarised in pieces. This header is for host and device. */
#pragma once

#include "core/real.h"
#include "engines/fold/partial.h"
#include "engines/fold/summary/moments.h"

/* `kind` says what a summary's numbers are.
 *
 *   SUMMARY_FOLD          `first` is the fold's partial.
 *   SUMMARY_EXPONENTIALS  `first.value` is m, the greatest element clamped to the finite numbers,
 *                         and `sum` is that of e^(x - m). So the sum is 0 if every element is -inf,
 *                         inf if one is +inf, and NaN if one is. With a mask, the tag counts them.
 *   SUMMARY_SQUARES       They are moments, with the origin in `first.value`. The tag is the count,
 *                         with the range in its top bits. */
enum { SUMMARY_FOLD, SUMMARY_EXPONENTIALS, SUMMARY_SQUARES };

typedef struct summary_spec {
    int32_t kind;
    fold_spec fold;
} summary_spec;

typedef struct summary {
    partial first;
    uint64_t sum, squares;
} summary;

RFI_INLINE uint64_t least_finite(rfi_type work) {
    return rfi_types[work].lowest - 1;
}

RFI_INLINE summary start_summary(summary_spec spec) {
    summary none = {spec.kind == SUMMARY_FOLD ? start_partial(spec.fold) : partial_of(0, 0), 0, 0};
    if (spec.kind == SUMMARY_EXPONENTIALS)
        none.first.value = least_finite(spec.fold.work);
    return none;
}

/* A NaN loses. */
RFI_INLINE uint64_t greater_real(rfi_type work, uint64_t a, uint64_t b) {
    return work == RFI_FLOAT32 ? rfi_float_bits(fmaxf(rfi_as_float(a), rfi_as_float(b)))
                               : rfi_double_bits(fmax(rfi_as_double(a), rfi_as_double(b)));
}

/* Returns e^(x - m), for an x of at most m. */
RFI_INLINE uint64_t exp_below(rfi_type work, uint64_t x, uint64_t m) {
    return work == RFI_FLOAT32 ? rfi_float_bits(rfi_exp_to_one(rfi_as_float(x) - rfi_as_float(m)))
                               : rfi_double_bits(exp(rfi_as_double(x) - rfi_as_double(m)));
}

RFI_INLINE uint64_t log_of_real(rfi_type work, uint64_t x) {
    return work == RFI_FLOAT32 ? rfi_float_bits(logf(rfi_as_float(x)))
                               : rfi_double_bits(log(rfi_as_double(x)));
}

/* Both orders give the same bits. */
RFI_INLINE summary join_exponentials(rfi_type work, summary a, summary b) {
    uint64_t m = greater_real(work, a.first.value, b.first.value);
    summary both = {partial_of(m, a.first.tag + b.first.tag),
                    rfi_add(work, rfi_multiply(work, a.sum, exp_below(work, a.first.value, m)),
                            rfi_multiply(work, b.sum, exp_below(work, b.first.value, m))),
                    0};
    return both;
}

enum { COUNT_BITS = 62 };

RFI_INLINE moments moments_in(rfi_type work, summary of) {
    moments found = {(int64_t)of.first.tag, RANGE_USUAL, rfi_as_double(of.first.value),
                     rfi_as_double(of.sum), rfi_as_double(of.squares)};
    if (work == RFI_FLOAT64) {
        found.range = (int32_t)(found.count >> COUNT_BITS);
        found.count &= ((int64_t)1 << COUNT_BITS) - 1;
    }
    return found;
}

RFI_INLINE summary summary_of_moments(moments of) {
    uint64_t tag = (uint64_t)of.range << COUNT_BITS | (uint64_t)of.count;
    summary packed = {partial_of(rfi_double_bits(of.origin), tag), rfi_double_bits(of.sum),
                      rfi_double_bits(of.squares)};
    return packed;
}

RFI_INLINE summary join_summaries(summary_spec spec, summary a, summary b) {
    rfi_type work = spec.fold.work;
    if (spec.kind == SUMMARY_EXPONENTIALS)
        return join_exponentials(work, a, b);
    if (spec.kind == SUMMARY_SQUARES)
        return summary_of_moments(join_moments(work, moments_in(work, a), moments_in(work, b)));
    a.first = join_partials(spec.fold, a.first, b.first);
    return a;
}

RFI_INLINE uint64_t logsumexp_of(rfi_type work, summary of) {
    return rfi_add(work, of.first.value, log_of_real(work, of.sum));
}

/* A softmax is e^(x - m) times this, and its logarithm x - m plus this. */
RFI_INLINE uint64_t normaliser_of(bool is_log, rfi_type work, summary of) {
    uint64_t infinity = rfi_types[work].highest;
    if (of.sum == 0 || of.sum == infinity)
        return of.sum == 0 ? 0 : infinity | infinity >> 1; /* That is a NaN. */
    if (is_log)
        return rfi_negate(work, log_of_real(work, of.sum));
    return work == RFI_FLOAT32 ? rfi_float_bits(1 / rfi_as_float(of.sum))
                               : rfi_double_bits(1 / rfi_as_double(of.sum));
}

/* This is the softmax of an element that is absent or in no segment. */
RFI_INLINE uint64_t blank_of(bool is_log, rfi_type work) {
    return is_log ? rfi_types[work].lowest : 0;
}
