/* The leader's running sums of weights, and where they reach a given weight. */
#pragma once

#include "ops/sample/gpu/logits.cuh"

/* There are three kinds of sequence. An edited tile must lie in the first warp's copy. */
enum { LISTED_TOKENS, TILES, TOKENS_OF_A_TILE };
typedef struct weight_sequence {
    int32_t kind; /* It is a constant. */
    exp_scale scale;
    const ranked_row *row; /* Only a tile's tokens need this and the next. */
    rank least_kept;
} weight_sequence;

RFI_INLINE float exponentiate_token(rfi_type type, exp_scale scale, rank token) {
    return exponentiate(rfi_work_type_of(type), scale, logit_of(type, token));
}

RFI_INLINE uint64_t weight_of(rfi_type type, const sample_block *self, weight_sequence items,
                              uint32_t index) {
    bool wide = is_wide(type);
    if (items.kind == LISTED_TOKENS)
        return (uint64_t)exponentiate_token(type, items.scale,
                                            load_rank(wide, own_list(self), index));
    if (items.kind == TILES)
        return sum_of_pair(tile_weights(self)[index]);
    uint32_t offset = (items.row->elements.begin + index) % tile_elements(type);
    uint64_t bits = self->edits ? rfi_load_bits(rfi_size_of(type), copy_of_warp(type, self, 0) +
                                                                       offset * rfi_size_of(type))
                                : raw_logit(type, self, items.row, index);
    float weight = exponentiate_bits(type, items.scale, bits);
    bool is_cut = outranks(wide, items.least_kept, rank_element(type, items.row, bits, index));
    return is_cut || weight < self->state->rule.least_weight ? 0 : (uint64_t)weight;
}

/* A run is the consecutive items that one thread adds up. */
typedef struct item_run {
    uint32_t begin;
    uint64_t weight;
    wide_scan sums;
} item_run;

/* The whole block calls this, because it has a barrier. */
RFI_INLINE item_run scan_items(rfi_type type, const sample_block *self, weight_sequence items,
                               uint32_t begin, uint32_t end) {
    uint32_t per_thread = (end - begin + blockDim.x - 1) >> (31 - __clz(blockDim.x));
    item_run run = {begin + threadIdx.x * per_thread};
    RFI_ROLLED
    for (uint32_t index = run.begin; index < min(run.begin + per_thread, end); index++)
        run.weight += weight_of(type, self, items, index);
    run.sums = block_scan_wide(run.weight, self->state->scratch.scan.wide);
    return run;
}

/* `needed` must be from 1 to the total. The function has a barrier. */
RFI_INLINE crossing find_crossing(rfi_type type, const sample_block *self, weight_sequence items,
                                  item_run run, uint32_t end, uint64_t needed) {
    crossing at = {run.begin, run.sums.before};
    if (at.before < needed && needed <= at.before + run.weight) {
        RFI_ROLLED
        for (uint64_t weight;
             at.index < end - 1 &&
             at.before + (weight = weight_of(type, self, items, at.index)) < needed;
             at.index++)
            at.before += weight;
        self->state->found = at;
    }
    __syncthreads();
    return self->state->found;
}
