/* How a team of team.cu samples its row, while the row's first tiles are on their way. */
#pragma once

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

/* Starts a pass. It returns a range from a rank key that almost surely `wanted` elements reach, or
 * NO_RANK, to the best in the sample.
 *
 * Unless a grid pools them, all blocks read the same sample, which is quicker than exchanging parts
 * of it. The tiles start after the sample, whose loads would queue behind them. */
RFI_INLINE rank_range start_and_guess(rfi_type type, team_block *self, const ranked_row *row,
                                      uint32_t wanted) {
    const team *group = &self->group;
    const topk_team_settings *settings = self->settings;
    bool pooled = group->kind == RFI_TEAM_GRID && settings->groups_per_block > 0;
    uint32_t blocks = pooled ? group->blocks : 1, length = row_length(row);
    uint32_t draws = count_draws(length, wanted, blocks * blockDim.x, settings->sample_stride);
    draw_pattern pattern =
        plan_draws(length, max(draws, 1), settings->run_bits, pooled ? group->block : 0, blocks);
    pattern.draws = draws;
    pattern.phase = pinned_word(pattern.phase), pattern.stretch = pinned_word(pattern.stretch);
    wait_for_previous_kernel();
    if (group->kind != RFI_TEAM_CLUSTER)
        let_next_kernel_start();

    rank mine = best_of_draws(type, row, pattern);
    start_pass(type, group, &self->tiles, row);
    group_counts expected =
        expect_groups(blockDim.x, draws * blocks, wanted, length, RFI_GUESS_DEVIATIONS);
    if (pooled)
        mine = pool_samples(type, self, mine);
    rank best = best_of_threads(is_wide(type), mine, self->state->scratch.warp_ranges);
    bool can_guess = draws > 0 && expected.most <= blockDim.x;
    return {can_guess ? bisect_threads(type, mine, best, expected.most) : NO_RANK, best};
}
