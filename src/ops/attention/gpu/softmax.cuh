/* This is the online softmax on a warp's fragments of S, which are 16 rows by a constant number of
 * keys. A lane holds two rows, and scores[4 * f + 2 * row + i] belongs to key 8 * f + 2 *
 * pair_in_row() + i. */
#pragma once

#include "ops/attention/gpu/tile_scheduler.cuh"
#include "ops/attention/gpu/tiles.cuh"

static const float LOG2_E = 1.4426950408889634f;

typedef struct online_softmax {
    key_range seen[2];
    float row_max[2]; /* This is the greatest score so far, before scaling. */
    float sum[2];     /* This adds up the lane's own weights, where the row maximum has weight 1. */
    float rescale[2]; /* The last key tile lowered all earlier weights by this factor. */
} online_softmax;

RFI_INLINE float minus_infinity(void) {
    return rfi_as_float(rfi_types[RFI_FLOAT32].lowest);
}

RFI_INLINE int32_t row_of_element(int32_t index) {
    return index / 2 % 2;
}

RFI_INLINE online_softmax open_softmax(attention_call call, const work_item *item,
                                       int32_t first_row) {
    int32_t row = first_row + lane_index_here() / 4;
    online_softmax opened = {{keys_of_row(call, item, row), keys_of_row(call, item, row + 8)},
                             {minus_infinity(), minus_infinity()}};
    return opened;
}

/* Applies tanh to within 2e-7. The hardware's own tanh is good to only 11 bits. */
RFI_INLINE void cap_scores(const attention_settings *settings, int32_t keys, float *scores) {
    float factor = 2 * LOG2_E * settings->cap_scale;
#pragma unroll
    for (int32_t i = 0; i < keys / 2; i++)
        scores[i] = fmaf(rfi_rough_inverse(rfi_rough_exp2(scores[i] * factor) + 1), -2, 1);
}

RFI_INLINE uint32_t bits_below(int32_t count) {
    return __funnelshift_lc(UINT32_MAX, 0, max(count, 0));
}

/* Sets the scores of keys that a row does not see, or that were not read, to -inf. `unread` has a
 * set bit for each key that was not read. Only lane 0 loads it, so that lane may release the stage
 * afterwards. */
RFI_INLINE void mask_scores(const online_softmax *softmax, int32_t keys, int32_t first_key,
                            const uint16_t *unread, float *scores) {
    bool needs_mask = softmax->seen[1].first > first_key || softmax->seen[0].end - first_key < keys;
    uint32_t words[4] = {};
#pragma unroll
    for (int32_t key = 0; key < keys; key += 32)
        if (lane_index() == 0)
            words[key / 32] = (uint32_t)rfi_load_bits(keys < 32 ? 2 : 4, unread + key / 16);
    if (!__any_sync(ALL_LANES, needs_mask | (words[0] | words[1] | words[2] | words[3]) != 0))
        return;
#pragma unroll
    for (int32_t key = 0; key < keys; key += 32) {
        uint32_t read = ~__shfl_sync(ALL_LANES, words[key / 32], 0), unmasked[2];
#pragma unroll
        for (int32_t row = 0; row < 2; row++)
            unmasked[row] = (read & bits_below(max(softmax->seen[row].end - first_key, 0) - key) &
                             ~bits_below(max(softmax->seen[row].first - first_key, 0) - key)) >>
                            2 * pair_in_row();
#pragma unroll
        for (int32_t i = 0; i < rfi_min(keys, 32) / 2; i++)
            if (!(unmasked[row_of_element(i)] & 1u << (i / 4 * 8 + i % 2)))
                scores[key / 2 + i] = minus_infinity();
    }
}

/* Returns what is subtracted from a row's scores. Until the row has seen a key, any finite number
 * will do. */
RFI_INLINE float origin_of(float row_max) {
    return row_max == minus_infinity() ? 0 : row_max;
}

RFI_INLINE void update_row_max(online_softmax *softmax, float factor, int32_t keys,
                               const float *scores) {
    float chains[4] = {scores[0], scores[1], scores[2], scores[3]};
#pragma unroll
    for (int32_t i = 4; i < keys / 2; i++)
        chains[i % 4] = fmaxf(chains[i % 4], scores[i]);
#pragma unroll
    for (int32_t row = 0; row < 2; row++) {
        float row_max = fmaxf(softmax->row_max[row], fmaxf(chains[2 * row], chains[2 * row + 1]));
        row_max = fmaxf(row_max, __shfl_xor_sync(ALL_LANES, row_max, 1));
        row_max = fmaxf(row_max, __shfl_xor_sync(ALL_LANES, row_max, 2));
        softmax->rescale[row] =
            rfi_rough_exp2((softmax->row_max[row] - origin_of(row_max)) * factor);
        softmax->row_max[row] = row_max;
    }
}

/* Turns the scores S into the weights P = e^(scale * (S - row_max)). Scaling and subtracting take
 * one instruction, unless the scores are so large that the rounding of the scaled maximum would
 * show. */
RFI_INLINE void exponentiate_scores(const attention_settings *settings, online_softmax *softmax,
                                    int32_t keys, float *scores) {
    const float largest_fused = 1024;
    float factor = settings->scale * LOG2_E;
    update_row_max(softmax, factor, keys, scores);
    float origins[2] = {origin_of(softmax->row_max[0]), origin_of(softmax->row_max[1])};
    float offsets[2] = {-origins[0] * factor, -origins[1] * factor};
    bool is_large[2] = {fabsf(offsets[0]) > largest_fused, fabsf(offsets[1]) > largest_fused};
    if (__any_sync(ALL_LANES, is_large[0] | is_large[1])) {
#pragma unroll
        for (int32_t i = 0; i < keys / 2; i++)
            scores[i] -= is_large[row_of_element(i)] ? origins[row_of_element(i)] : 0;
        offsets[0] = is_large[0] ? 0 : offsets[0];
        offsets[1] = is_large[1] ? 0 : offsets[1];
    }
    softmax->sum[0] *= softmax->rescale[0];
    softmax->sum[1] *= softmax->rescale[1];
#pragma unroll
    for (int32_t i = 0; i < keys / 2; i++) {
        scores[i] = rfi_rough_exp2(fmaf(scores[i], factor, offsets[row_of_element(i)]));
        softmax->sum[row_of_element(i)] += scores[i];
    }
}

/* Returns the fragment of P that multiplies 16 values. */
RFI_INLINE uint4 narrow_weights(rfi_type type, const float *eight) {
    return {narrow_pair(type, eight[0], eight[1]), narrow_pair(type, eight[2], eight[3]),
            narrow_pair(type, eight[4], eight[5]), narrow_pair(type, eight[6], eight[7])};
}

/* The vote usually skips the work, because far into a sequence few key tiles raise any row's
 * maximum. */
RFI_INLINE void rescale_accumulators(const online_softmax *softmax, int32_t dim,
                                     float *accumulators) {
    if (__any_sync(ALL_LANES, softmax->rescale[0] != 1 | softmax->rescale[1] != 1))
#pragma unroll
        for (int32_t i = 0; i < dim / 2; i++)
            accumulators[i] *= softmax->rescale[row_of_element(i)];
}

RFI_INLINE float total_weight(const online_softmax *softmax, int32_t row) {
    float sum = softmax->sum[row] + __shfl_xor_sync(ALL_LANES, softmax->sum[row], 1);
    return sum + __shfl_xor_sync(ALL_LANES, sum, 2);
}

/* Returns the factor that turns a row's accumulators into its results. */
RFI_INLINE float result_factor(const attention_settings *settings, float total) {
    return settings->v_scale * rfi_rough_inverse(total);
}

/* A row without weight may still have NaN in its accumulators, from values that its neighbours
 * see. */
RFI_INLINE float result_of(float sum, float factor, float total) {
    return total == 0 ? 0 : sum * factor;
}

RFI_INLINE void store_lse(const attention_settings *settings, const work_item *item, char *lse,
                          float row_max, float total) {
    if (item->slot >= 0)
        *(float2 *)lse = {row_max * settings->scale, total};
    else
        *(float *)lse = fmaf(row_max, settings->scale, logf(total));
}
