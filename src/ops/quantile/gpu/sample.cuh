/* Guessing, from a sample, two keys that all the quantiles lie between. A guess decides only how
 * much work is left, never the answer. */
#pragma once

#include "engines/select/gpu/guess.cuh"
#include "ops/quantile/gpu/rounds.cuh"

typedef struct key_bounds {
    uint64_t least, most;
} key_bounds;

RFI_INLINE uint32_t team_capacity(const team_block *self) {
    return self->settings->capacity * warp_count() * self->state->group.blocks;
}

/* Of a row, a sample of n elements leaves at most deviations / sqrt(n) around one quantile. */
RFI_INLINE uint32_t draws_per_thread(const team_block *self, uint32_t length) {
    const quantile_team_settings *settings = self->settings;
    float root = __fdividef(settings->deviations * length, settings->fill * team_capacity(self));
    float draws = __fdividef(root * root, blockDim.x * self->state->group.blocks);
    return min((uint32_t)draws + 1, settings->capacity / WARP_SIZE);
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
 * that of the outermost q. If there is no such rank, the bound is the end of all keys. */
RFI_INLINE quantile_target aim_at_bound(const team_block *self, bool is_upper) {
    const quantile_problem *problem = self->problem;
    uint32_t drawn = counted_keys(self);
    float q = problem->q[is_upper ? problem->count - 1 : 0], variance = drawn * q * (1 - q) + 1;
    float margin = self->settings->deviations * variance * rsqrtf(variance);
    float rank = q * drawn + (is_upper ? margin : -margin);
    uint64_t end = is_upper ? problem->order.top : 0;
    if (rank < 0 || rank >= drawn)
        return {end, end, 0, 0, 0, -1};
    return {0, 0, 0, min((uint32_t)rank, drawn - 1), 0, 0};
}

/* The bounds need only be near their ranks. Each thread gets both. */
RFI_INLINE key_bounds guess_bounds(team_block *self) {
    const ranked_row *row = &self->state->elements;
    open_first_round(self, 0, self->problem->order.top);
    warp_list list = draw_sample(self, row);
    uint32_t vectors = self->settings->prefetch_bytes / VECTOR_BYTES;
    if (row->elements.step == self->size)
        prefetch_vectors(self->size, &row->elements,
                         (warp_index() * self->state->group.blocks + self->state->group.block) *
                             vectors,
                         vectors);
    extremes seen = {};
    count_list(self, list.count, &seen);
    report_last_extremes(self, seen);
    finish_tally(self);

    uint32_t drawn = counted_keys(self), tolerance = (uint32_t)(drawn * rsqrtf(drawn + 1)) / 2;
    if (threadIdx.x < 2)
        targets_of(self)[threadIdx.x] = aim_at_bound(self, threadIdx.x == 1);
    if (threadIdx.x < WARP_SIZE)
        narrow_targets(self, 2, tolerance);
    __syncthreads();
    run_rounds(self, false, list, 2, tolerance);
    return {targets_of(self)[0].least, targets_of(self)[1].most};
}
