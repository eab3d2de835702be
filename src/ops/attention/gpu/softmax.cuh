/* The online softmax on a warp's fragments of scores, 16 rows by a constant number of keys. A lane
 * has two rows, and scores[4 * f + 2 * row + i] is for key 8 * f + 2 * pair_in_row() + i. */
#pragma once

#include "ops/attention/gpu/tile_scheduler.cuh"
#include "ops/attention/gpu/tiles.cuh"

static const float LOG2_E = 1.4426950408889634f;

typedef struct softmax {
    key_range seen[2];
    float greatest[2]; /* score so far, before it is scaled */
    float sum[2];      /* of this lane's weights, where the greatest score weighs 1 */
    float shrink[2];   /* by which the last scores lowered all earlier weights */
} softmax;

RFI_INLINE float minus_infinity(void) {
    return rfi_as_float(rfi_types[RFI_FLOAT32].lowest);
}

RFI_INLINE int32_t row_of_element(int32_t index) {
    return index / 2 % 2;
}

RFI_INLINE softmax open_softmax(attention_call call, const share *mine, int32_t first_row) {
    int32_t row = first_row + lane_index_here() / 4;
    softmax opened = {{keys_of_row(call, mine, row), keys_of_row(call, mine, row + 8)},
                      {minus_infinity(), minus_infinity()}};
    return opened;
}

/* tanh, within 2e-7. The hardware's own is good to only 11 bits. */
RFI_INLINE void cap_scores(const attention_settings *settings, int32_t keys, float *scores) {
    float factor = 2 * LOG2_E * settings->cap_scale;
#pragma unroll
    for (int32_t i = 0; i < keys / 2; i++)
        scores[i] = fmaf(rough_inverse(rough_exp2(scores[i] * factor) + 1), -2, 1);
}

RFI_INLINE uint32_t bits_below(int32_t count) {
    return __funnelshift_lc(UINT32_MAX, 0, max(count, 0));
}

/* `unread` has a bit for each key, which is set if it was not read. Only lane 0 looks at it, and
 * may then release it. */
RFI_INLINE void hide_scores(const softmax *state, int32_t keys, int32_t first_key,
                            const uint16_t *unread, float *scores) {
    bool hides = state->seen[1].first > first_key || state->seen[0].end - first_key < keys;
    uint32_t words[4] = {};
#pragma unroll
    for (int32_t key = 0; key < keys; key += 32)
        if (lane_index() == 0)
            words[key / 32] = (uint32_t)rfi_load_bits(keys < 32 ? 2 : 4, unread + key / 16);
    if (!__any_sync(ALL_LANES, hides | (words[0] | words[1] | words[2] | words[3]) != 0))
        return;
#pragma unroll
    for (int32_t key = 0; key < keys; key += 32) {
        uint32_t read = ~__shfl_sync(ALL_LANES, words[key / 32], 0), shown[2];
#pragma unroll
        for (int32_t row = 0; row < 2; row++)
            shown[row] = (read & bits_below(max(state->seen[row].end - first_key, 0) - key) &
                          ~bits_below(max(state->seen[row].first - first_key, 0) - key)) >>
                         2 * pair_in_row();
#pragma unroll
        for (int32_t i = 0; i < rfi_min(keys, 32) / 2; i++)
            if (!(shown[row_of_element(i)] & 1u << (i / 4 * 8 + i % 2)))
                scores[key / 2 + i] = minus_infinity();
    }
}

/* What a row's scores are measured from. Until it has seen a key, any number will do. */
RFI_INLINE float origin_of(float greatest) {
    return greatest == minus_infinity() ? 0 : greatest;
}

RFI_INLINE void raise_greatest(softmax *state, float factor, int32_t keys, const float *scores) {
    float chains[4] = {scores[0], scores[1], scores[2], scores[3]};
#pragma unroll
    for (int32_t i = 4; i < keys / 2; i++)
        chains[i % 4] = fmaxf(chains[i % 4], scores[i]);
#pragma unroll
    for (int32_t row = 0; row < 2; row++) {
        float greatest = fmaxf(state->greatest[row], fmaxf(chains[2 * row], chains[2 * row + 1]));
        greatest = fmaxf(greatest, __shfl_xor_sync(ALL_LANES, greatest, 1));
        greatest = fmaxf(greatest, __shfl_xor_sync(ALL_LANES, greatest, 2));
        state->shrink[row] = rough_exp2((state->greatest[row] - origin_of(greatest)) * factor);
        state->greatest[row] = greatest;
    }
}

/* Turns scores into weights. Scaling and subtracting take one instruction, unless the scores are so
 * large that the rounding of the scaled origin would show. */
RFI_INLINE void weigh_scores(const attention_settings *settings, softmax *state, int32_t keys,
                             float *scores) {
    const float largest_fused = 1024;
    float factor = settings->scale * LOG2_E;
    raise_greatest(state, factor, keys, scores);
    float origins[2] = {origin_of(state->greatest[0]), origin_of(state->greatest[1])};
    float offsets[2] = {-origins[0] * factor, -origins[1] * factor};
    bool is_large[2] = {fabsf(offsets[0]) > largest_fused, fabsf(offsets[1]) > largest_fused};
    if (__any_sync(ALL_LANES, is_large[0] | is_large[1])) {
#pragma unroll
        for (int32_t i = 0; i < keys / 2; i++)
            scores[i] -= is_large[row_of_element(i)] ? origins[row_of_element(i)] : 0;
        offsets[0] = is_large[0] ? 0 : offsets[0];
        offsets[1] = is_large[1] ? 0 : offsets[1];
    }
    state->sum[0] *= state->shrink[0];
    state->sum[1] *= state->shrink[1];
#pragma unroll
    for (int32_t i = 0; i < keys / 2; i++) {
        scores[i] = rough_exp2(fmaf(scores[i], factor, offsets[row_of_element(i)]));
        state->sum[row_of_element(i)] += scores[i];
    }
}

/* The left operand for the product with 16 values. */
RFI_INLINE uint4 narrow_weights(rfi_type type, const float *eight) {
    return {narrow_pair(type, eight[0], eight[1]), narrow_pair(type, eight[2], eight[3]),
            narrow_pair(type, eight[4], eight[5]), narrow_pair(type, eight[6], eight[7])};
}

/* Far into a sequence, few tiles raise any row's greatest score. */
RFI_INLINE void shrink_sums(const softmax *state, int32_t dim, float *sums) {
    if (__any_sync(ALL_LANES, state->shrink[0] != 1 | state->shrink[1] != 1))
#pragma unroll
        for (int32_t i = 0; i < dim / 2; i++)
            sums[i] *= state->shrink[row_of_element(i)];
}

RFI_INLINE float total_weight(const softmax *state, int32_t row) {
    float sum = state->sum[row] + __shfl_xor_sync(ALL_LANES, state->sum[row], 1);
    return sum + __shfl_xor_sync(ALL_LANES, sum, 2);
}

/* What turns a row's sums into its results. */
RFI_INLINE float result_factor(const attention_settings *settings, float total) {
    return settings->v_scale * rough_inverse(total);
}

/* A row without weight may still have sums of NaN, from the values that its neighbours see. */
RFI_INLINE float result_of(float sum, float factor, float total) {
    return total == 0 ? 0 : sum * factor;
}

RFI_INLINE void store_lse(const attention_settings *settings, const share *mine, char *lse,
                          float greatest, float total) {
    if (mine->slot >= 0)
        *(float2 *)lse = {greatest * settings->scale, total};
    else
        *(float *)lse = fmaf(greatest, settings->scale, logf(total));
}
