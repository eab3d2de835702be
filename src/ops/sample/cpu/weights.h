/* These are the vector loops of sampling on the CPU. Logits are of the working type, and a weight
 * is a float in a slot of the same `width`, which is a constant. */
#pragma once

#include "core/keys.h"
#include "engines/fold/cpu/tiles.h"
#include "engines/select/cpu/list.h"
#include "ops/sample/weights.h"

enum {
    LIMB_BITS = 21,
    LIMB_RUN = 1 << (31 - LIMB_BITS - 1), /* This many limbs sum to under 2^31. */
};

RFI_INLINE rfi_type work_of_width(int32_t width) {
    return width == 4 ? RFI_FLOAT32 : RFI_FLOAT64;
}

RFI_INLINE uint64_t key_at(int32_t width, const char *logits, int64_t index) {
    return rfi_key(work_of_width(width), entry(width, logits, index), 0);
}

RFI_INLINE uint64_t weight_at(int32_t width, const char *weights, int64_t index) {
    return (uint64_t)rfi_as_float(entry(width, weights, index));
}

RFI_INLINE void exponentiate_all(int32_t width, exp_scale scale, const char *restrict logits,
                                 char *restrict weights, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        set_entry(
            width, weights, i,
            rfi_float_bits(exponentiate(work_of_width(width), scale, entry(width, logits, i))));
}

RFI_INLINE bool reaches(int32_t width, uint64_t key, uint64_t bound) {
    return width == 4 ? (uint32_t)key >= (uint32_t)bound : key >= bound;
}

/* Sums the weights whose key reaches `bound`, or all of them if `keys` is NULL. They are truncated
 * in two limbs that fit 32 bits, because only AVX-512 converts a float to a 64-bit integer. */
RFI_INLINE uint64_t sum_weights(int32_t width, const char *weights, int64_t count, const char *keys,
                                uint64_t bound) {
    uint64_t total = 0;
    for (int64_t first = 0; first < count; first += LIMB_RUN) {
        int32_t highs = 0, lows = 0;
        for (int64_t i = first; i < rfi_min(first + LIMB_RUN, count); i++) {
            uint32_t counts =
                !keys || reaches(width, entry(width, keys, i), bound) ? UINT32_MAX : 0;
            float weight = rfi_as_float((uint32_t)entry(width, weights, i) & counts);
            int32_t high = (int32_t)(weight / (1 << LIMB_BITS));
            highs += high;
            lows += (int32_t)(weight - (float)high * (1 << LIMB_BITS));
        }
        total += ((uint64_t)highs << LIMB_BITS) + (uint64_t)lows;
    }
    return total;
}

/* A NaN is the greatest. */
RFI_INLINE uint64_t best_of(int32_t width, const char *logits, int64_t count) {
    uint64_t folded;
    rfi_fold_along(RFI_OP_MAX, work_of_width(width),
                   &(rfi_chunk_rows){logits, 0, 1, (int32_t)count}, (char *)&folded, NULL);
    return rfi_load_bits(width, &folded);
}

/* Sums the logits' weights at temperature 1, by way of `weights`. */
RFI_INLINE uint64_t total_weight(int32_t width, uint64_t best, const char *logits, char *weights,
                                 int64_t count) {
    exponentiate_all(width, make_exp_scale(work_of_width(width), best, 1), logits, weights, count);
    return sum_weights(width, weights, count, NULL, 0);
}

/* Keeps the candidates whose key reaches `bound` if `upper` is set, and otherwise the rest. */
RFI_INLINE survivors keep_side(int32_t width, survivors from, char *weights, uint64_t bound,
                               bool upper) {
    survivors kept = {from.keys, weights, 0};
    simd bounds = simd_splat(width, bound);
    for (int64_t i = 0; i < from.count; i += simd_lanes(width)) {
        simd keys = simd_load(from.keys + i * width);
        uint32_t lanes = simd_at_least(width, keys, bounds) ^ (upper ? 0 : UINT32_MAX);
        append_lanes(width, &kept, keys, simd_load(from.positions + i * width),
                     lanes & simd_first_lanes(width, from.count - i));
    }
    return kept;
}

/* The nucleus ends at `key`, and leaves out the last `dropped_ties` tokens that have that key. */
typedef struct nucleus {
    uint64_t key;
    int64_t dropped_ties;
} nucleus;

/* This is a quickselect by weight. The candidates hold weights in place of positions. That array is
 * left as it is, and `spare` must have room for a copy. Every fourth pivot halves the range of
 * keys, which bounds the steps whatever the order of the data. */
RFI_INLINE nucleus find_nucleus(int32_t width, survivors candidates, char *spare, uint64_t needed) {
    uint64_t low = 0, high = rfi_all_bits(work_of_width(width));
    for (int32_t step = 1; low < high && candidates.count > 1; step++) {
        uint64_t pivot = step % 4 ? entry(width, candidates.keys, candidates.count / 2)
                                  : high - (high - low) / 2;
        pivot += pivot == low;
        uint64_t upper =
            sum_weights(width, candidates.positions, candidates.count, candidates.keys, pivot);
        candidates = keep_side(width, candidates, spare, pivot, upper >= needed);
        if (upper >= needed)
            low = pivot;
        else
            high = pivot - 1, needed -= upper;
    }
    uint64_t each = (uint64_t)rfi_max((int64_t)weight_at(width, candidates.positions, 0), 1);
    return (nucleus){entry(width, candidates.keys, 0),
                     candidates.count - (int64_t)((needed + each - 1) / each)};
}

RFI_INLINE void drop_unkept(int32_t width, const char *restrict logits, char *restrict weights,
                            int64_t count, nucleus kept, float least_weight) {
    for (int64_t i = 0; i < count; i++) {
        uint32_t weight = (uint32_t)entry(width, weights, i);
        weight &= rfi_as_float(weight) >= least_weight ? UINT32_MAX : 0;
        weight &= reaches(width, key_at(width, logits, i), kept.key) ? UINT32_MAX : 0;
        set_entry(width, weights, i, weight);
    }
    for (int64_t i = count - 1; kept.dropped_ties > 0 && i >= 0; i--) {
        if (key_at(width, logits, i) == kept.key) {
            set_entry(width, weights, i, 0);
            kept.dropped_ties--;
        }
    }
}

/* Returns the first index at which the running sum reaches `needed`, which is at most the total. */
RFI_INLINE int64_t find_reaching(int32_t width, const char *weights, int64_t count,
                                 uint64_t needed) {
    int64_t at = 0;
    for (uint64_t run; count - at > LIMB_RUN &&
                       (run = sum_weights(width, weights + at * width, LIMB_RUN, NULL, 0)) < needed;
         at += LIMB_RUN)
        needed -= run;
    for (; at < count - 1 && weight_at(width, weights, at) < needed; at++)
        needed -= weight_at(width, weights, at);
    return at;
}
