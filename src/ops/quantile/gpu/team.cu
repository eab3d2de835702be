/* This kernel serves long rows. One block, a cluster or part of a cooperative grid works on each
 * row as a team.
 *
 * A sample gives two bounds. One read of the row counts the elements below them, and lists those
 * between them in shared memory. Rounds of histograms over the lists then find the keys at the
 * wanted ranks. Where the lists overflow, as for distant q, or the guess misses, a round reads the
 * row again. */
#include "ops/quantile/gpu/sample.cuh"

/* Returns the target that has a rank in the row, after the survey. */
RFI_INLINE quantile_target aim_at_rank(const team_block *self, uint32_t rank) {
    const uint32_t *totals = totals_of(self);
    uint64_t under = self->state->guess.least - 1, over = self->state->guess.most + 1;
    uint32_t below = totals[QUANTILE_BELOW], reached = below + counted_keys(self);
    if (rank < below) {
        bool ties = rank >= below - totals[QUANTILE_TIES_BELOW];
        return {ties ? under : 0, under, below, rank, rank, -1};
    }
    if (rank >= reached) {
        bool ties = rank < reached + totals[QUANTILE_TIES_ABOVE];
        return {over, ties ? over : self->problem->order.top, UINT32_MAX, rank - reached, rank, -1};
    }
    return {0, 0, 0, rank - below, rank, 0};
}

/* The first warp calls this after the survey, and it returns the number of targets. They must
 * ascend, so a q that has the same two ranks as the one before it aims at the upper one twice. */
RFI_INLINE uint32_t aim_at_quantiles(const team_block *self) {
    const quantile_problem *problem = self->problem;
    uint32_t present = totals_of(self)[QUANTILE_PRESENT], nans = totals_of(self)[QUANTILE_NANS];
    uint32_t count = present == 0 || nans > 0 ? 0 : 2 * problem->count;
    bool has_missed = false;
    RFI_ROLLED
    for (uint32_t i = lane_index(); i < count; i += WARP_SIZE) {
        uint32_t lower = quantile_ranks_of(problem, i / 2, present).lower;
        uint32_t upper = i > 0 ? quantile_ranks_of(problem, (i - 1) / 2, present).upper : 0;
        targets_of(self)[i] = aim_at_rank(self, max(lower, upper));
        has_missed |= targets_of(self)[i].least < targets_of(self)[i].most;
    }
    has_missed = __any_sync(ALL_LANES, has_missed);
    if (lane_index() == 0) {
        self->state->present = present;
        self->state->has_nan = nans > 0;
        self->state->has_missed = has_missed;
    }
    return count;
}

RFI_INLINE void write_results(const team_block *self) {
    const quantile_problem *problem = self->problem;
    const block_state *state = self->state;
    RFI_ROLLED
    for (int32_t index = threadIdx.x; index < problem->count; index += blockDim.x) {
        uint64_t bits = state->has_nan ? problem->nan : problem->empty;
        if (state->present > 0 && !state->has_nan) {
            quantile_ranks ranks = quantile_ranks_of(problem, index, state->present);
            const quantile_target *upper = targets_of(self) + 2 * index + 1, *lower = upper - 1;
            while (lower->row_rank > ranks.lower)
                lower--;
            bits = quantile_result(self->size, problem, lower->least, upper->least, ranks.weight);
        }
        quantile_write(problem, state->row, index, bits);
    }
}

RFI_INLINE void solve_row(team_block *self) {
    const ranked_row *row = &self->state->elements;
    start_pass(word_type(self), &self->state->group, &self->tiles, row);
    bool samples = row_length(row) > (self->settings->are_distant ? 0 : team_capacity(self));
    open_first_round(self, samples ? guess_range(self) : all_keys(self));
    warp_list list = survey_row(self);
    finish_tally(self);
    if (threadIdx.x < WARP_SIZE)
        narrow_targets(self, aim_at_quantiles(self), 0);
    __syncthreads();

    list.is_complete &= !self->state->has_missed;
    run_rounds(self, true, list, 2 * self->problem->count, 0);
    if (is_leader(&self->state->group))
        write_results(self);
}

/* Every giant gets a block, and the other blocks go to the giants by their lengths. This returns
 * the row of this block's giant, or -1. */
RFI_INLINE int64_t join_giant(const team_block *self, team *group) {
    const quantile_queues *queues = (const quantile_queues *)self->context->workspace;
    uint32_t count = (uint32_t)min(queues->queued[QUANTILE_GIANT], (uint64_t)gridDim.x), first = 0;
    uint32_t spare = gridDim.x - count;
    uint64_t total = 0;
    for (uint32_t giant = 0; giant < count; giant++)
        total += queues->giant_lengths[giant];
    uint32_t share = (uint32_t)min(total / max(spare, 1) + 1, (uint64_t)UINT32_MAX);
    share = spare > 0 ? max(share, self->settings->least_share) : UINT32_MAX;
    RFI_ROLLED
    for (uint32_t giant = 0; giant < count; giant++) {
        uint32_t blocks = 1 + queues->giant_lengths[giant] / share;
        if (blockIdx.x < first + blocks) {
            group->blocks = blocks, group->block = blockIdx.x - first;
            /* Only teams of several blocks need a number, and so those differ. */
            group->index = first / 2, group->count = gridDim.x / 2;
            return queues->giant_rows[giant];
        }
        first += blocks;
    }
    return -1;
}

/* A block works alone on the rows that it takes from a queue. */
RFI_INLINE int64_t take_queued_row(const team_block *self, team *group) {
    quantile_queues *queues = (quantile_queues *)self->context->workspace;
    int32_t queue = self->settings->queue;
    uint64_t count = queues->queued[queue];
    uint64_t entry = count > 0 ? atomicAdd(&queues->taken[queue], 1) : 0;
    group->blocks = 1, group->block = 0;
    return entry < count ? *quantile_queue_entry(self->problem, queues, queue, entry) : -1;
}

/* One thread calls this. It returns -1 after the last row. */
RFI_INLINE int64_t next_row(const team_block *self, bool is_first) {
    team *group = &self->state->group;
    int32_t queue = self->settings->queue;
    if (queue == QUANTILE_UNQUEUED) {
        int64_t row = is_first ? group->index : self->state->row + group->count;
        return row < self->problem->segments.rows.count ? row : -1;
    }
    int64_t giant = is_first && queue == QUANTILE_LONG ? join_giant(self, group) : -1;
    return giant >= 0 ? giant : take_queued_row(self, group);
}

/* The whole block calls this. It returns false after the last row. */
RFI_INLINE bool open_next_row(const team_block *self) {
    block_state *state = self->state;
    __syncthreads(); /* All threads have finished the last row. */
    if (threadIdx.x == 0) {
        rfi_fault fault = {};
        quantile_segment segment = {};
        state->row = next_row(self, state->row < 0);
        if (state->row >= 0)
            segment = quantile_open_segment(self->problem, state->row, &fault);
        if (fault.rule != RFI_FAULT_NONE && is_leader(&state->group))
            report_fault(self->context, fault);
        span elements = span_of(self->size, segment.x.first, segment.x.step, segment.length);
        state->elements = {elements, 0, {}, segment.mask.first, segment.mask.step};
    }
    __syncthreads();
    return state->row >= 0;
}

#include "constants.h"

KERNEL(QUANTILE_RESIDENT_THREADS(SPEC_SIZE), 1)
quantile_team(PARAMETER quantile_problem problem, PARAMETER quantile_team_settings settings,
              PARAMETER rfi_context context) {
    __shared__ block_state state;
    extern __shared__ __align__(128) char shared[];
    team_block self = {SPEC_SIZE, &problem, &settings, &context, &state, shared};
    self.tiles =
        make_ring(shared, state.barriers, rfi_tile_bytes(word_type(&self)), settings.stages);
    if (threadIdx.x == 0) {
        uint32_t *arrivals = (uint32_t *)(context.workspace + settings.arrivals_offset);
        state.group = join_team(RFI_TEAM_GRID, settings.blocks, arrivals);
        state.rounds = 0, state.row = -1;
    }
    wait_for_previous_kernel();
    let_next_kernel_start();
    while (open_next_row(&self))
        solve_row(&self);
}
