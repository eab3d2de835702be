/* This is the online softmax, one tile of S at a time. Scores are [keys][width] elements in whole
 * vectors, so a lane keeps to one row. The width is a whole number of vectors, or divides one. */
#pragma once

#include <float.h>

#include "ops/attention/cpu/narrow.h"
#include "ops/attention/cpu/wide.h"

/* Each row has its greatest score so far, and the sum of e^(score - row_max). */
typedef struct online_softmax {
    lanes row_maxes[WIDE_VECTORS], totals[WIDE_VECTORS];
} online_softmax;

/* A row maximum is never -inf, so that subtracting it from a score of -inf gives no NaN. */
static void start_softmax(rfi_type work, online_softmax *softmax) {
    for (int32_t i = 0; i < WIDE_VECTORS; i++) {
        softmax->row_maxes[i] = lanes_of(work, work == RFI_FLOAT32 ? -FLT_MAX : -DBL_MAX);
        softmax->totals[i] = lanes_of(work, 0);
    }
}

RFI_INLINE void cap_scores_as(rfi_type work, double softcap, lanes *scores, int32_t vectors) {
    lanes cap = lanes_of(work, softcap);
    for (int32_t i = 0; i < vectors; i++)
        scores[i] = lanes_multiply(work, cap, lanes_tanh(work, lanes_divide(work, scores[i], cap)));
}

static void cap_scores(rfi_type work, double softcap, lanes *scores, int32_t vectors) {
    if (work == RFI_FLOAT32)
        cap_scores_as(RFI_FLOAT32, softcap, scores, vectors);
    else
        cap_scores_as(RFI_FLOAT64, softcap, scores, vectors);
}

static void mask_scores(rfi_type work, lanes *scores, int32_t width, int32_t row, int64_t first_key,
                        int64_t end_key) {
    int32_t size = rfi_size_of(work);
    for (int64_t key = first_key; key < end_key; key++)
        rfi_store_bits(size, (char *)scores + (key * width + row) * size, rfi_types[work].lowest);
}

/* Where a vector holds several keys, every lane gets the sum or the maximum over its row's keys. */
RFI_INLINE lanes fold_keys(rfi_op op, rfi_type work, int32_t width, lanes values) {
    UNROLLED
    for (int32_t bytes = sizeof(simd) / 2; bytes >= 16; bytes /= 2) {
        lanes others = {simd_swap(bytes, values.whole)};
        if (bytes >= width * rfi_size_of(work))
            values = op == RFI_OP_SUM ? lanes_add(work, values, others)
                                      : lanes_higher(work, values, others);
    }
    return values;
}

/* Exponentiates one column of vectors, and returns each row's sum. A vector of a narrow panel holds
 * several keys, which are summed in lanes of their own. A wide panel must get the same bits, so it
 * keeps as many chains, and adds them in fold_keys' tree. That is the same under any rotation of
 * the keys, so a tile may start anywhere. */
RFI_INLINE lanes exponentiate_column(rfi_type work, lanes *scores, int32_t vectors, int32_t across,
                                     int32_t width, lanes row_max) {
    int32_t chains = (int32_t)rfi_divide_up(simd_lanes(rfi_size_of(work)), NARROW_ROWS);
    chains = width == NARROW_ROWS ? 1 : chains;
    lanes totals[sizeof(simd) / 4 / NARROW_ROWS] = {0};
    for (int32_t chain = 0; chain < chains; chain++) {
        lanes total = lanes_of(work, 0);
        for (int32_t i = chain * across; i < vectors; i += chains * across) {
            scores[i] = lanes_exp_to_one(work, lanes_subtract(work, scores[i], row_max));
            total = lanes_add(work, total, scores[i]);
        }
        totals[chain] = total;
    }
    for (int32_t half = chains / 2; half > 0; half /= 2)
        for (int32_t chain = 0; chain < half; chain++)
            totals[chain] = lanes_add(work, totals[chain], totals[chain + half]);
    return fold_keys(RFI_OP_SUM, work, width, totals[0]);
}

/* Returns how many vectors hold one number for each of a panel's rows. */
RFI_INLINE int32_t vectors_across(rfi_type work, int32_t width) {
    return (int32_t)rfi_divide_up(width, simd_lanes(rfi_size_of(work)));
}

RFI_INLINE void exponentiate_scores_as(rfi_type work, lanes *scores, int32_t vectors, int32_t width,
                                       online_softmax *softmax, lanes *factors) {
    int32_t across = vectors_across(work, width);
    for (int32_t column = 0; column < across; column++) {
        lanes before = softmax->row_maxes[column], row_max = before;
        for (int32_t i = column; i < vectors; i += across)
            row_max = lanes_higher(work, scores[i], row_max);
        row_max = fold_keys(RFI_OP_MAX, work, width, row_max);
        lanes total =
            exponentiate_column(work, scores + column, vectors - column, across, width, row_max);
        factors[column] = lanes_exp_to_one(work, lanes_subtract(work, before, row_max));
        softmax->row_maxes[column] = row_max;
        softmax->totals[column] =
            lanes_multiply_add(work, softmax->totals[column], factors[column], total);
    }
}

/* Turns the scores S into the weights P. `factors` gets the factor that rescales each row's earlier
 * weights. */
static void exponentiate_scores(rfi_type work, lanes *scores, int32_t vectors, int32_t width,
                                online_softmax *softmax, lanes *factors) {
    if (work == RFI_FLOAT32)
        exponentiate_scores_as(RFI_FLOAT32, scores, vectors, width, softmax, factors);
    else
        exponentiate_scores_as(RFI_FLOAT64, scores, vectors, width, softmax, factors);
}
