/* These passes leave a few tokens in the leader's list. One lists the likely best k. Another lists
 * the tokens in a window around a cut, and sums the exact weight of all that rank above it. */
#pragma once

#include "ops/sample/gpu/logits.cuh"

RFI_INLINE rank best_drawn(rfi_type type, const sample_block *self, const ranked_row *row) {
    rank best = NO_RANK;
    RFI_ROLLED
    for (uint32_t first = 0; first < self->settings->draws; first += DRAWS_IN_FLIGHT) {
        drawn_logits drawn = draw_logits(type, self, row, first);
#pragma unroll
        for (uint32_t i = 0; i < DRAWS_IN_FLIGHT; i++)
            best = better_rank(is_wide(type), best,
                               rank_element(type, row, drawn.bits[i], drawn.positions[i]));
    }
    return best;
}

/* As in top-k, a sample gives a threshold, and the row streams past it. */
RFI_INLINE void list_likely_best(rfi_type type, sample_block *self, ranked_row row) {
    uint32_t length = row_length(&row), draws = self->settings->draws;
    bool samples = length > self->settings->capacity;
    rank mine = samples ? best_drawn(type, self, &row) : NO_RANK, guess = NO_RANK;
    begin_pass(self, &row);
    if (samples)
        guess = bisect_threads(
            type, mine,
            best_of_threads(is_wide(type), mine, self->state->scratch.select.warp_ranges),
            expect_groups(blockDim.x, draws, self->state->rule.top_k, length, RFI_GUESS_DEVIATIONS)
                .most);
    filter reaching = make_filter(type, &row, guess);
    for (; has_tile(self, &row); end_tile(self, &row)) {
        tile at = next_logits(type, self, &row);
        append_hits(type, &row, at, find_hits(type, &row, at, &reaching), leaders_list(self));
    }
}

/* These sums cover one lane's elements of a tile. */
typedef struct lane_weights {
    uint2 total, above;
    uint2 kept; /* This sums the tokens above the window that min_p leaves. */
} lane_weights;

/* `above` has a bit for each element, and `has_min_p` is a constant. */
RFI_INLINE lane_weights sum_tile_weights(rfi_type type, bool has_min_p, tile at, exp_scale scale,
                                         float least_weight, uint32_t above) {
    int32_t size = rfi_size_of(type);
    lane_weights sums = {};
#pragma unroll 2
    for (uint32_t v = 0; v < vectors_per_lane(type); v++, above >>= per_vector(size)) {
        vector mine = lane_vector(at, v);
#pragma unroll
        for (uint32_t i = 0; i < per_vector(size); i++) {
            float weight = exponentiate_bits(type, scale, vector_element(size, &mine, i));
            uint2 limbs = limbs_of_weight(weight);
            sums.total = make_uint2(sums.total.x + limbs.x, sums.total.y + limbs.y);
            add_pair_if(above & 1 << i, &sums.above, limbs);
            if (has_min_p)
                add_pair_if(weight >= least_weight ? above & 1 << i : 0, &sums.kept, limbs);
        }
    }
    sums.kept = has_min_p ? sums.kept : sums.above;
    return sums;
}

/* Pads the tile, and returns the weight that the padding adds, which is 0 if the type has a
 * -inf. */
RFI_INLINE uint64_t pad_and_sum_padding(rfi_type type, const ranked_row *row, tile at,
                                        exp_scale scale) {
    uint32_t padding = pad_tile(type, row, at);
    return rfi_has_infinity(type)
               ? 0
               : padding * (uint64_t)exponentiate_bits(type, scale, rfi_types[type].lowest);
}

RFI_INLINE void sum_around_window(rfi_type type, sample_block *self, ranked_row row,
                                  rank_range window) {
    block_state *state = self->state;
    if (threadIdx.x == 0) {
        state->scale =
            make_exp_scale(rfi_work_type_of(type), state->next.best, state->rule.temperature);
        state->reaching = make_filter(type, &row, window.worst);
        state->exceeding = make_filter(type, &row, window.best + 1);
    }
    if (!state->next.is_started)
        begin_pass(self, &row);
    __syncthreads();
    uint64_t total = 0, above_weight = 0;
    uint32_t above_count = 0;
    for (; has_tile(self, &row); end_tile(self, &row)) {
        tile at = next_logits(type, self, &row);
        uint32_t above = find_hits(type, &row, at, &state->exceeding);
        append_hits(type, &row, at, find_hits(type, &row, at, &state->reaching) & ~above,
                    leaders_list(self));
        above_count += __popc(above);
        exp_scale scale = state->scale;
        total -= pad_and_sum_padding(type, &row, at, scale);
        float least_weight = state->rule.least_weight;
        lane_weights sums = least_weight > 0
                                ? sum_tile_weights(type, true, at, scale, least_weight, above)
                                : sum_tile_weights(type, false, at, scale, 0, above);
        total += sum_of_pair(sums.total), above_weight += sum_of_pair(sums.above);
        uint2 kept = warp_sum_pair(sums.kept);
        if (lane_index() == 0)
            ((uint2 *)in_leader(self, tile_weights(self)))[at.first / tile_elements(type)] = kept;
    }
    pass_tally *tally = (pass_tally *)in_leader(self, &state->tally);
    warp_add_to_limbs(tally->total, total);
    warp_add_to_limbs(tally->above, above_weight);
    above_count = warp_fold(RFI_OP_SUM, above_count);
    if (lane_index() == 0)
        atomicAdd(&tally->above_count, above_count);
}

/* Sums the row's weights at temperature 1, which the log-probability needs. */
RFI_INLINE void sum_raw_weights(rfi_type type, sample_block *self, ranked_row row, uint64_t best) {
    begin_pass(self, &row);
    exp_scale scale = make_exp_scale(rfi_work_type_of(type), best, 1);
    uint64_t total = 0;
    for (; has_tile(self, &row); end_tile(self, &row)) {
        tile at = next_logits(type, self, &row);
        total -= pad_and_sum_padding(type, &row, at, scale);
        total += sum_of_pair(sum_tile_weights(type, false, at, scale, 0, 0).total);
    }
    warp_add_to_limbs((uint32_t *)in_leader(self, self->state->tally.total), total);
}

/* This is top-k's narrow_boundary, over logits that may be edited. */
RFI_INLINE boundary narrow_window(rfi_type type, sample_block *self, const ranked_row *row,
                                  boundary edge, rank_range window) {
    bool wide = is_wide(type);
    histogram_memory memory = {(uint32_t *)self->shared, (uint32_t *)in_leader(self, self->shared),
                               &self->state->scratch.select.scan};
    begin_pass(self, row);
    clear_histograms(&self->group, memory);
    bucketing buckets = divide_range(wide, window);
    filter reaching = make_filter(type, row, window.worst);
    for (; has_tile(self, row); end_tile(self, row))
        count_in_range(type, row, next_logits(type, self, row), &reaching, edge.range.best, buckets,
                       memory.own);
    return narrowed_boundary(wide, edge, window, self->state->next.wanted,
                             sum_histograms(&self->group, memory), memory.scratch);
}

/* Returns a window that the list can hold. It is the survey's at first. After a miss, top-k's exact
 * passes find one around the last token that seems to be kept. */
RFI_INLINE rank_range choose_window(rfi_type type, sample_block *self, ranked_row row) {
    block_state *state = self->state;
    bool wide = is_wide(type);
    if (state->next.step == KEEP_ALL) {
        rank lowest = make_rank(wide, rfi_key(type, rfi_types[type].lowest, 0), 0);
        rank_range below_all = {lowest, lowest};
        return below_all;
    }
    const cut_guess *guess = &state->guesses[state->next.step];
    if (!state->next.wanted)
        return guess->reached - guess->above <= self->settings->capacity ? guess->window
                                                                         : guess->among_ties;
    boundary edge = {{NO_RANK, best_rank(type, state->next.best)}, 0, row_length(&row)};
    rank_range window = {0, worse_rank(wide, guess->window.best, edge.range.best)};
    window.worst = worse_rank(wide, guess->window.worst, window.best);
    for (; edge.inside > self->settings->capacity; window = edge.range)
        edge = narrow_window(type, self, &row, edge, window);
    return edge.range;
}
