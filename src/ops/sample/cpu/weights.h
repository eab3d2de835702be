/* The vector loops of sampling on the CPU. Logits are of the working type, and a weight is a float
 * in a slot of the same `width`, which is a constant. */
#pragma once

#include "core/keys.h"
#include "engines/select/cpu/list.h"
#include "ops/sample/weights.h"

enum {
    LIMB_BITS = 21,
    LIMB_RUN = 1 << (31 - LIMB_BITS - 1), /* so many limbs sum to under 2^31 */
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

RFI_INLINE void weigh_all(int32_t width, weigher scale, const char *restrict logits,
                          char *restrict weights, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        set_entry(width, weights, i,
                  rfi_float_bits(weigh(work_of_width(width), scale, entry(width, logits, i))));
}

RFI_INLINE bool reaches(int32_t width, uint64_t key, uint64_t bound) {
    return width == 4 ? (uint32_t)key >= (uint32_t)bound : key >= bound;
}

/* Of the weights whose key reaches `bound`, or of all if there are no keys. They are truncated in
 * two limbs of 32 bits, since only AVX-512 converts a float to 64. */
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

/* Keeps the candidates whose key reaches `bound`, or else the others. */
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

/* The least key that is kept, and how many of its last holders are not. */
typedef struct nucleus {
    uint64_t key;
    int64_t dropped_ties;
} nucleus;

/* Quickselect by weight. The candidates have weights in place of positions, which are left as they
 * are, and `spare` has room for them. Every fourth pivot halves the range of keys, which bounds the
 * steps whatever the order of the data. */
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

/* The first index at which the running sum reaches `needed`, which the total does. */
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
