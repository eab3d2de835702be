/* Guessing, from a sample, two keys that all the quantiles lie between. A guess decides only how
 * much work is left, never the answer. */
#pragma once

#include "engines/select/gpu/guess.cuh"
#include "ops/quantile/gpu/rounds.cuh"

RFI_INLINE uint32_t team_capacity(const team_block *self) {
    return self->settings->capacity * warp_count() * self->state->group.blocks;
}

/* Of a row, a sample of n elements leaves at most deviations / sqrt(n) around one quantile. Distant
 * q need only rough bounds. */
RFI_INLINE uint32_t draws_per_thread(const team_block *self, uint32_t length) {
    const quantile_team_settings *settings = self->settings;
    float root = __fdividef(settings->deviations * length, settings->fill * team_capacity(self));
    float draws = __fdividef(root * root, blockDim.x * self->state->group.blocks);
    return settings->are_distant ? 1 : min((uint32_t)draws + 1, settings->capacity / WARP_SIZE);
}

/* Lists the drawn elements that are present and not NaNs. */
RFI_INLINE warp_list draw_sample(const team_block *self, const ranked_row *row) {
    enum { IN_FLIGHT = 4 };
    int32_t size = self->size;
    const char *first = row->elements.origin + row->elements.begin * size;
    draw_pattern pattern = plan_draws(row_length(row), draws_per_thread(self, row_length(row)), 0,
                                      self->state->group.block, self->state->group.blocks);
    warp_list list = {0, true};
    RFI_ROLLED
    for (uint32_t batch = 0; batch < pattern.draws; batch += IN_FLIGHT) {
        uint64_t bits[IN_FLIGHT];
        uint32_t present = 0;
#pragma unroll
        for (uint32_t i = 0; i < IN_FLIGHT; i++) {
            uint32_t position = position_drawn(pattern, min(batch + i, pattern.draws - 1));
            bits[i] = rfi_load_bits(size, first + position * row->elements.step);
        }
        RFI_ROLLED
        for (uint32_t i = 0; i < min(pattern.draws - batch, IN_FLIGHT); i++)
            present |= is_present(row, position_drawn(pattern, batch + i)) << i;
#pragma unroll
        for (uint32_t i = 0; i < IN_FLIGHT; i++) {
            bool counts = present >> i & 1 &&
                          !is_above(size, key_from(self, bits[i]), self->problem->order.top);
            uint32_t counting = __ballot_sync(ALL_LANES, counts);
            if (counts)
                rfi_store_bits(size,
                               list_entry(self, list.count + __popc(counting & lanes_before())),
                               bits[i]);
            list.count += __popc(counting);
        }
    }
    return list;
}

/* Returns the target for the lower bound, or the upper. Its rank in the sample lies a margin beyond
 * that of the outermost q. If there is no such rank, the bound is the end of all keys. Distant q
 * read the row again anyway, so for them finer buckets are worth a miss. */
RFI_INLINE quantile_target aim_at_bound(const team_block *self, bool is_upper) {
    const quantile_problem *problem = self->problem;
    uint32_t drawn = counted_keys(self);
    float q = problem->q[is_upper ? problem->count - 1 : 0], variance = drawn * q * (1 - q) + 1;
    float margin = self->settings->deviations * variance * rsqrtf(variance);
    float rank = q * drawn + (is_upper ? margin : -margin);
    uint64_t end = is_upper ? problem->order.top : 0;
    if (drawn == 0 || ((rank < 0 || rank >= drawn) && !self->settings->are_distant))
        return {end, end, 0, 0, 0, -1};
    return {0, 0, 0, min((uint32_t)fmaxf(rank, 0), drawn - 1), 0, 0};
}

/* Returns how many of the sample share a bucket with a float's zeros, after its first round. */
RFI_INLINE uint32_t count_zeros(const team_block *self) {
    const quantile_range *range = &self->state->guess;
    uint64_t zero = self->problem->order.bias;
    uint32_t first = bucket_at(range, offset_in(self->size, range, zero - 1));
    uint32_t last = bucket_at(range, offset_in(self->size, range, zero));
    return tally_of(self)[last] - tally_of(self)[first - 1];
}

/* Most of a float's keys belong to tiny magnitudes, which most data has few of. So a range that
 * reaches zero gets a hole there, and its buckets go to the greatest few octaves. */
RFI_INLINE key_bounds hole_around_zero(const team_block *self, key_bounds keys, bool has_zeros) {
    uint64_t zero = self->problem->order.bias, margin = self->settings->hole_margin;
    uint64_t magnitude = max(zero - min(keys.least, zero), max(keys.most, zero) - zero);
    bool is_finite = keys.least > 0 && keys.most < self->problem->order.top;
    bool reaches_zero = has_zeros ? keys.least == zero + 1 /* Many zeros need their own bucket. */
                                  : keys.least <= zero + 1 && keys.most + 2 >= zero;
    if (margin == 0 || !is_finite || !reaches_zero || magnitude <= margin + 1)
        return {keys.least, keys.least};
    return {max(keys.least, zero - (magnitude - margin)),
            min(keys.most, zero + magnitude - margin)};
}

/* Each thread gets the guess. A bound that many drawn elements tie with is left out of it, and
 * counted apart, so that its ties fill no list. */
RFI_INLINE first_range guess_range(team_block *self) {
    open_first_round(self, all_keys(self));
    warp_list list = draw_sample(self, &self->state->elements);
    count_list(self, list);
    finish_tally(self);

    /* A bound need only be near its rank. */
    uint32_t drawn = counted_keys(self), tolerance = (uint32_t)(drawn * rsqrtf(drawn + 1)) / 2;
    tolerance = self->settings->are_distant ? drawn / 8 + 1 : tolerance + 1;
    bool has_zeros = self->settings->hole_margin > 0 && count_zeros(self) > drawn / 32;
    if (threadIdx.x < 2)
        targets_of(self)[threadIdx.x] = aim_at_bound(self, threadIdx.x == 1);
    if (threadIdx.x < WARP_SIZE)
        narrow_targets(self, 2, tolerance);
    __syncthreads();
    run_rounds(self, false, list, 2, tolerance);

    const quantile_target *lower = targets_of(self), *upper = lower + 1;
    first_range guess = {{lower->least, upper->most}};
    guess.counts_ties =
        max(lower->count, upper->count) > tolerance && upper->most - lower->least >= 2;
    guess.keys.least += guess.counts_ties, guess.keys.most -= guess.counts_ties;
    guess.hole = hole_around_zero(self, guess.keys, has_zeros);
    return guess;
}
