/* After a pass, the leader finds the cut among the listed tokens. It then draws first a tile, and
 * then a token within that tile. */
#pragma once

#include "ops/sample/gpu/state.cuh"

/* No row needs this many passes. The limit ends a call whose logits are being overwritten. */
enum { MOST_TRIES = 100 };

/* The leader takes running sums over these three kinds of sequence. */
enum { LISTED_TOKENS, TILES, TOKENS_OF_A_TILE };
typedef struct weight_sequence {
    int32_t kind; /* It is a constant. */
    const ranked_row *row;
    exp_scale scale;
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
    uint64_t bits = logit_bits(type, items.row, index);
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

/* The tiles' weights must be those of the tokens that reach `least_kept`. */
RFI_INLINE uint32_t draw_token(rfi_type type, const sample_block *self, const ranked_row *row,
                               exp_scale scale, rank least_kept) {
    weight_sequence tiles = {TILES}, tokens = {TOKENS_OF_A_TILE, row, scale, least_kept};
    item_run run = scan_items(type, self, tiles, 0, tile_count(type, row));
    uint64_t needed = drawn_weight(self->state->rule.uniform, run.sums.total);
    crossing drawn = find_crossing(type, self, tiles, run, tile_count(type, row), needed);

    const span *elements = &row->elements;
    uint32_t first = min(drawn.index, tile_count(type, row) - 1) * tile_elements(type);
    uint32_t begin = max(first, elements->begin) - elements->begin;
    uint32_t end = min(first + tile_elements(type), elements->end) - elements->begin;
    run = scan_items(type, self, tokens, begin, end);
    return min(find_crossing(type, self, tokens, run, end, needed - drawn.before).index, end - 1);
}

enum { FEW_TOKENS = 128 };

/* Sorts a list of at most FEW_TOKENS, much faster than select_best. For each token, a warp counts
 * the better ones. The function has barriers. */
RFI_INLINE void sort_few(bool wide, rank_list list, uint32_t count) {
    rank mine[FEW_TOKENS / WARP_SIZE];
    uint32_t lane = lane_index_here(), index = lane * warp_count() + threadIdx.x / WARP_SIZE;
#pragma unroll
    for (uint32_t i = 0; i < RFI_COUNT(mine); i++)
        mine[i] =
            i * WARP_SIZE + lane < count ? load_rank(wide, list, i * WARP_SIZE + lane) : NO_RANK;
    rank token = index < count ? load_rank(wide, list, index) : NO_RANK;
    __syncthreads();
    RFI_ROLLED
    for (uint32_t owner = 0; owner * warp_count() + threadIdx.x / WARP_SIZE < count; owner++) {
        rank theirs = shuffle_rank(wide, token, owner);
        uint32_t better = 0;
#pragma unroll
        for (uint32_t i = 0; i < RFI_COUNT(mine); i++)
            better = count_if_better(wide, better, mine[i], theirs);
        uint32_t place = warp_fold(RFI_OP_SUM, better);
        if (lane == owner)
            store_rank(wide, list, place, token);
    }
    __syncthreads();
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

/* Estimates how many tokens top_p keeps, after its cut fell outside the window. It takes a Newton
 * step, with the window's mean weight for the slope. Every fourth try bisects, which bounds the
 * number of tries. The function has a barrier. */
RFI_INLINE uint32_t estimate_again(const sample_block *self, int64_t missing, uint64_t inside) {
    block_state *state = self->state;
    uint32_t above = state->tally.above_count, listed = state->tally.listed;
    uint32_t fewest = missing > 0 ? max(state->fewest, above + listed + 1) : state->fewest;
    uint32_t most = missing > 0 ? state->most : min(state->most, above);
    __syncthreads();
    if (threadIdx.x == 0)
        state->fewest = fewest, state->most = most;
    float newton = above + ceilf(__fdividef(missing, inside) * listed);
    uint32_t wanted = inside == 0 || state->tries % 4 == 3 ? (fewest + most) / 2 : (uint32_t)newton;
    return max(min(max(wanted, fewest), most), 1);
}

/* A conclusion is the team's next state and, where that is FINISHED, the way that the leader
 * draws. */
enum { NO_DRAW, TAKE_THE_BEST, DRAW_FROM_LIST, DRAW_FROM_TILES };
typedef struct conclusion {
    next_state next;
    int32_t draw;
    uint32_t kept; /* The cuts keep this many tokens of the list, which is sorted. */
} conclusion;

/* Decides from the tally whether the pass listed the cut that `step` looked for. The whole leader
 * block calls this, because it has barriers. */
RFI_INLINE conclusion conclude(rfi_type type, int32_t step, const sample_block *self,
                               const ranked_row *row) {
    block_state *state = self->state;
    const sample_rule *rule = &state->rule;
    const pass_tally *tally = &state->tally;
    bool wide = is_wide(type), lists_best = step == LIST_TOP_K;
    if (!lists_best && state->tries == MOST_TRIES)
        return {{FINISHED, 0, state->next.best}};
    uint32_t kept =
        step == CUT_TOP_K || lists_best ? rule->top_k - tally->above_count : tally->listed;
    bool has_missed = kept > tally->listed || (kept == 0 && step == CUT_TOP_K);
    if (has_missed || tally->listed > self->settings->capacity) {
        if (lists_best)
            return {{SURVEY}};
        return {{step, state->guesses[step].wanted, state->next.best}};
    }
    if (!lists_best && tally->listed <= FEW_TOKENS)
        sort_few(wide, own_list(self), tally->listed);
    else
        select_best(wide, own_memory(self), tally->listed, kept, true);

    rank first = load_rank(wide, own_list(self), 0);
    uint64_t best = lists_best ? logit_of(type, first) : state->next.best;
    if (!can_draw(rfi_work_type_of(type), best))
        return {{FINISHED, 0, best}};
    if (lists_best && kept == 1)
        return {{FINISHED, 0, best}, TAKE_THE_BEST};

    weight_sequence listed = {LISTED_TOKENS, row};
    listed.scale =
        lists_best ? make_exp_scale(rfi_work_type_of(type), best, rule->temperature) : state->scale;
    if (lists_best && threadIdx.x == 0)
        state->scale = listed.scale;
    if (rule->top_p < 1) {
        item_run run = scan_items(type, self, listed, 0, kept);
        uint64_t above = sum_of_limbs(tally->above), pool = above + run.sums.total;
        if (step == CUT_TOP_K) {
            if (threadIdx.x == 0)
                state->pool = pool;
            return {{CUT_TOP_P, 0, best}};
        }
        if (step == CUT_TOP_P)
            pool = rule->top_k < row_length(row) ? state->pool : sum_of_limbs(tally->total);
        int64_t missing = nucleus_weight(rule->top_p, pool) - above;
        if (missing <= 0 || missing > run.sums.total)
            return {{CUT_TOP_P, estimate_again(self, missing, run.sums.total), best}};
        kept = find_crossing(type, self, listed, run, kept, missing).index + 1;
    }
    bool are_few = kept <= FEW_TOKENS && (lists_best || tally->above_count == 0);
    return {{FINISHED, 0, best}, are_few ? DRAW_FROM_LIST : DRAW_FROM_TILES, kept};
}

/* Sets the state's token, which other threads may read only after a barrier. */
RFI_INLINE void draw(rfi_type type, const sample_block *self, ranked_row row, int32_t how,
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
