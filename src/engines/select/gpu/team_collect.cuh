/* How a team reads a row, leaving the few elements that may be results in its leader's list.
 *
 * Usually the row is read once: a sample gives a threshold, and every warp streams its tiles
 * past it. If too few or too many survive, a radix select finds the exact threshold by histogram
 * passes. Those passes also serve a k too large for the list, which then holds only the elements
 * near the boundary while the rest are written out as they are met. */
#pragma once

#include "engines/select/gpu/guess.cuh"
#include "engines/select/gpu/team_block.cuh"

/* A grid samples together. Each block folds its threads' maxima into a few groups and publishes
 * them, and each thread takes back some of the whole team's. This has a team barrier. */
RFI_INLINE rank pool_samples(rfi_type type, team_block *self, rank mine) {
    bool wide = is_wide(type);
    uint32_t per_block = self->settings->groups_per_block;
    rank_list in_block = own_memory(type, self).ranks;
    rank_list in_team =
        rank_list_in(common_bytes(self, lists_end(type, self)), self->group.blocks * per_block);
    store_rank(wide, in_block, threadIdx.x, mine);
    __syncthreads();
    if (threadIdx.x < WARP_SIZE) {
        for (uint32_t i = threadIdx.x + WARP_SIZE; i < blockDim.x; i += WARP_SIZE)
            mine = better_rank(wide, mine, load_rank(wide, in_block, i));
        for (uint32_t distance = WARP_SIZE / 2; distance >= per_block; distance /= 2)
            mine = better_rank(wide, mine, shuffle_rank(wide, mine, lane_index() ^ distance));
        if (threadIdx.x < per_block)
            store_rank(wide, in_team, self->group.block * per_block + threadIdx.x, mine);
    }
    team_sync(&self->group);
    mine = NO_RANK;
    for (uint32_t i = threadIdx.x; i < self->group.blocks * per_block; i += blockDim.x)
        mine = better_rank(wide, mine, load_rank(wide, in_team, i));
    return mine;
}

typedef struct sample {
    rank mine; /* This is the best of this thread's sample group. */
    group_counts expected;
} sample;

/* Unless a grid pools them, all blocks read the same sample, which is quicker than exchanging
 * parts of it. They also append to the leader's list as they go, so a row's critical path has
 * one cluster barrier. A short row gets no sample, and then no rank key is reached by the groups
 * expected. */
RFI_INLINE sample take_sample(rfi_type type, team_block *self, const ranked_row *row,
                              uint32_t wanted) {
    const team *group = &self->group;
    bool pooled = group->kind == RFI_TEAM_GRID && self->settings->groups_per_block > 0;
    uint32_t blocks = pooled ? group->blocks : 1, threads = blocks * blockDim.x;
    uint32_t length = row_length(row);
    sample taken = {NO_RANK, {0, UINT32_MAX}};
    if (length < 2 * threads || wanted == length)
        return taken;

    uint32_t draws = (length - 1) / (threads * self->settings->sample_stride) + 1;
    taken.mine = best_of_draws(
        type, row,
        plan_draws(length, draws, self->settings->run_bits, pooled ? group->block : 0, blocks));
    if (pooled)
        taken.mine = pool_samples(type, self, taken.mine);
    taken.expected = expect_groups(blockDim.x, draws * blocks, wanted, length);
    return taken;
}

RFI_INLINE void write_unsorted(rfi_type type, const team_block *self, tie_rule ties, uint32_t slot,
                               rank value) {
    bool wide = is_wide(type);
    result found = result_by_value(wide, ties, value);
    if (self->settings->spill.row_capacity == 0)
        write_result(type, self->problem, &self->state->output, slot, found);
    else
        store_rank(
            wide,
            spilled_ranks(self->problem, &self->settings->spill, self->context, self->state->row),
            slot, self->problem->order == TOPK_BY_INDEX ? rank_by_position(wide, found) : value);
}

/* Makes one pass that lists the elements within `range` and writes out those above it. */
RFI_INLINE void split_at_range(rfi_type type, team_block *self, const ranked_row *row,
                               rank_range range) {
    filter wanted = make_filter(type, row, range.worst);
    for (; ring_has_tile(&self->tiles, &row->elements);
         release_tile(rfi_size_of(type), &self->tiles, &row->elements)) {
        tile at = next_tile(type, &self->tiles, row);
        uint32_t hits = find_hits(type, row, at, &wanted), inside = 0;
        for (uint32_t left = hits; left;) {
            uint32_t bit = take_hit(&left);
            inside |= !outranks(is_wide(type), rank_hit(type, row, at, bit), range.best) << bit;
        }
        append_hits(type, row, at, inside, common_survivors(self));

        /* Lanes take slots in turn, so that their writes lie side by side. */
        uint32_t above = hits ^ inside, count = warp_fold(RFI_OP_SUM, __popc(above));
        if (count == 0)
            continue;
        uint32_t slot = warp_add_once(&common_tally(self)->written, count);
        for (uint32_t lanes; (lanes = __ballot_sync(ALL_LANES, above)); slot += __popc(lanes))
            if (above)
                write_unsorted(type, self, row->ties, slot + __popc(lanes & lanes_before()),
                               rank_hit(type, row, at, take_hit(&above)));
    }
}

/* Fills the list whatever the data. That takes two passes if the last rank key wanted is within
 * `window`, and at worst one more for each nine bits of a rank key. */
RFI_INLINE void collect_exactly(rfi_type type, team_block *self, const topk_segment *segment,
                                const ranked_row *row, rank_range window) {
    bool lists_all = self->settings->lists_all;
    boundary edge = {{NO_RANK, top_rank(type)}, 0, segment->length};
    if (!lists_all && segment->wanted == segment->length)
        edge = {{NO_RANK, NO_RANK}, segment->length, 0};
    __syncthreads(); /* This publishes the output's addresses, even if nothing is narrowed. */
    for (; (lists_all ? edge.above : 0) + edge.inside > self->settings->capacity;
         window = edge.range)
        edge = narrow_boundary(type, &self->group, &self->tiles, row, edge, window, segment->wanted,
                               common_histogram(self));
    if (lists_all)
        edge.range.best = top_rank(type);
    start_pass(type, &self->group, &self->tiles, row);
    split_at_range(type, self, row, edge.range);
    team_sync(&self->group);
}

/* Returns the tally to the leader, once the list holds all the results not yet written. */
RFI_INLINE topk_tally collect(rfi_type type, team_block *self, const topk_segment *segment,
                              const ranked_row *row) {
    bool lists_all = self->settings->lists_all;
    sample taken = take_sample(type, self, row, segment->wanted);
    if (lists_all) /* The tiles start after the sample, whose loads would queue behind them. */
        start_pass(type, &self->group, &self->tiles, row);
    rank_range guess = {NO_RANK, top_rank(type)};
    if (taken.expected.most <= blockDim.x)
        guess.worst = bisect_threads(type, taken.mine, taken.expected.most);

    if (lists_all) {
        keep_at_least(type, &self->tiles, row, guess.worst, common_survivors(self));
        team_sync(&self->group);
        topk_tally tally = {common_tally(self)->listed, 0};
        if (tally.listed <= self->settings->capacity &&
            (tally.listed >= segment->wanted || guess.worst == NO_RANK))
            return tally;
        team_sync(&self->group); /* Every block has now read the tally. */
        reset_team(self);
        guess.worst = NO_RANK;
    } else if (taken.expected.fewest > 0) {
        guess.best = better_rank(is_wide(type), guess.worst,
                                 bisect_threads(type, taken.mine, taken.expected.fewest));
    }
    collect_exactly(type, self, segment, row, guess);
    topk_tally unneeded = {};
    return is_leader(&self->group) ? *common_tally(self) : unneeded;
}
