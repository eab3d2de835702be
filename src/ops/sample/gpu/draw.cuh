/* The leader draws among the tokens that the cuts keep. If those are few it has them all in its
 * list. Otherwise it draws first a tile, and then a token within that tile. */
#pragma once

#include "ops/sample/gpu/running_sums.cuh"

enum { NO_DRAW, TAKE_THE_BEST, DRAW_FROM_LIST, DRAW_FROM_TILES };
enum { FEW_TOKENS = 128 };

/* Returns zeros if min_p drops the token. */
RFI_INLINE uint2 kept_limbs(rfi_type type, const sample_block *self, exp_scale scale, rank token) {
    float weight = exponentiate_token(type, scale, token);
    return limbs_of_weight(weight >= self->state->rule.least_weight ? weight : 0);
}

/* Adds the weights of the list's first `count` tokens to their tiles, and ends with a barrier. */
RFI_INLINE void keep_listed(rfi_type type, const sample_block *self, const ranked_row *row,
                            exp_scale scale, uint32_t count) {
    RFI_ROLLED
    for (uint32_t i = threadIdx.x; i < count; i += blockDim.x) {
        rank token = load_rank(is_wide(type), own_list(self), i);
        uint2 limbs = kept_limbs(type, self, scale, token);
        uint32_t element = row->elements.begin + position_of(row->ties, token);
        uint2 *sum = tile_weights(self) + element / tile_elements(type);
        atomicAdd(&sum->x, limbs.x);
        atomicAdd(&sum->y, limbs.y);
    }
    __syncthreads();
}

/* Leaves one tile, edited, in the first warp's copy, and ends with a barrier. */
RFI_INLINE void edit_again(rfi_type type, sample_block *self, const ranked_row *row,
                           uint32_t number) {
    fence_async_proxy(); /* The ring's slots may have served as the spare list. */
    __syncthreads();
    if (warp_index() == 0) {
        start_ring(rfi_size_of(self->stored), &self->tiles, &row->elements, number,
                   tile_count(type, row));
        ask_for_grammar(self, row, self->tiles.first);
        next_logits(type, self, row);
        end_tile(self, row);
    }
    __syncthreads();
}

/* The tiles' weights must be those of the tokens that reach `least_kept`. */
RFI_INLINE uint32_t draw_token(rfi_type type, sample_block *self, const ranked_row *row,
                               exp_scale scale, rank least_kept) {
    weight_sequence tiles = {TILES}, tokens = {TOKENS_OF_A_TILE, scale, row, least_kept};
    item_run run = scan_items(type, self, tiles, 0, tile_count(type, row));
    uint64_t needed = drawn_weight(self->state->rule.uniform, run.sums.total);
    crossing drawn = find_crossing(type, self, tiles, run, tile_count(type, row), needed);

    const span *elements = &row->elements;
    uint32_t number = min(drawn.index, tile_count(type, row) - 1),
             first = number * tile_elements(type);
    if (self->edits)
        edit_again(type, self, row, number);
    uint32_t begin = max(first, elements->begin) - elements->begin;
    uint32_t end = min(first + tile_elements(type), elements->end) - elements->begin;
    run = scan_items(type, self, tokens, begin, end);
    return min(find_crossing(type, self, tokens, run, end, needed - drawn.before).index, end - 1);
}

/* This is the usual draw, where only the list's first few tokens are kept. For each of them, a warp
 * adds up the weights of those at earlier positions. */
RFI_INLINE void draw_from_list(rfi_type type, const sample_block *self, const ranked_row *row,
                               exp_scale scale, uint32_t count) {
    uint4 *staged = (uint4 *)self->shared; /* Each holds two limbs and a position. */
    RFI_ROLLED
    for (uint32_t i = threadIdx.x; i < count; i += blockDim.x) {
        rank token = load_rank(is_wide(type), own_list(self), i);
        uint2 limbs = kept_limbs(type, self, scale, token);
        staged[i] = make_uint4(limbs.x, limbs.y, position_of(row->ties, token), 0);
    }
    __syncthreads();
    uint4 mine[FEW_TOKENS / WARP_SIZE];
    uint2 total = {};
    uint32_t lane = lane_index_here();
#pragma unroll
    for (uint32_t i = 0; i < RFI_COUNT(mine); i++) {
        uint32_t index = i * WARP_SIZE + lane;
        mine[i] = index < count ? staged[index] : make_uint4(0, 0, 0, 0);
        add_pair_if(true, &total, make_uint2(mine[i].x, mine[i].y));
    }
    uint64_t needed = drawn_weight(self->state->rule.uniform, sum_of_pair(warp_sum_pair(total)));
    RFI_ROLLED
    for (uint32_t index = threadIdx.x / WARP_SIZE; index < count; index += warp_count()) {
        uint4 token = staged[index];
        uint2 before = {};
#pragma unroll
        for (uint32_t i = 0; i < RFI_COUNT(mine); i++)
            add_pair_if(mine[i].z < token.z, &before, make_uint2(mine[i].x, mine[i].y));
        uint64_t missing = needed - sum_of_pair(warp_sum_pair(before));
        if (missing - 1 < sum_of_pair(make_uint2(token.x, token.y)) && lane_index() == 0)
            self->state->token = token.z;
    }
}

/* Sets the state's token, which other threads may read only after a barrier. */
RFI_INLINE void draw(rfi_type type, sample_block *self, ranked_row row, int32_t how,
                     uint32_t kept) {
    block_state *state = self->state;
    bool wide = is_wide(type);
    if (how == TAKE_THE_BEST && threadIdx.x == 0)
        state->token = position_of(row.ties, load_rank(wide, own_list(self), 0));
    if (how == DRAW_FROM_LIST)
        draw_from_list(type, self, &row, state->scale, kept);
    if (how != DRAW_FROM_TILES)
        return;
    keep_listed(type, self, &row, state->scale, kept);
    rank least_kept = kept ? load_rank(wide, own_list(self), kept - 1) : NO_RANK;
    uint32_t token = draw_token(type, self, &row, state->scale, least_kept);
    if (threadIdx.x == 0)
        state->token = token;
}
