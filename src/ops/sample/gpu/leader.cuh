/* After a pass, the leader sorts the listed tokens and looks for the cut among them. It then knows
 * either which tokens to draw from, or which pass the team must take next. The whole leader block
 * calls these functions, because they have barriers. */
#pragma once

#include "ops/sample/gpu/few.cuh"

/* No row needs this many passes. The limit ends a call whose logits are being overwritten. */
enum { MOST_TRIES = 100 };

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

/* A conclusion is the team's next state and, where that is FINISHED, how the leader draws. */
typedef struct conclusion {
    next_state next;
    int32_t draw;
    uint32_t kept; /* The cuts keep this many tokens of the list, which is sorted. */
} conclusion;

RFI_INLINE conclusion no_token(uint64_t best) {
    return {{FINISHED, 0, best}, NO_DRAW};
}

RFI_INLINE conclusion another_pass(int32_t step, uint32_t wanted, uint64_t best) {
    return {{step, wanted, best}, NO_DRAW};
}

/* The cuts keep the list's first `kept` tokens, and the `above` that outrank the list. */
RFI_INLINE conclusion keep(uint32_t kept, uint32_t above, uint64_t best) {
    return {{FINISHED, 0, best},
            above == 0 && kept <= FEW_TOKENS ? DRAW_FROM_LIST : DRAW_FROM_TILES,
            kept};
}

/* Tells whether the list has its `kept` best tokens, and lost none. */
RFI_INLINE bool list_holds(const sample_block *self, uint32_t kept) {
    uint32_t listed = self->state->tally.listed;
    return kept <= listed && listed <= self->settings->capacity;
}

/* The pass listed what a sample took for the best top_k tokens, and then some. */
RFI_INLINE conclusion cut_likely_best(rfi_type type, const sample_block *self) {
    block_state *state = self->state;
    const rfi_type work = rfi_work_type_of(type);
    uint32_t k = state->rule.top_k;
    if (!list_holds(self, k))
        return another_pass(SURVEY, 0, 0);
    sort_best(is_wide(type), own_memory(self), state->tally.listed, k);
    uint64_t best = logit_of(type, load_rank(is_wide(type), own_list(self), 0));
    if (!can_draw(work, best))
        return no_token(best);
    if (k == 1)
        return {{FINISHED, 0, best}, TAKE_THE_BEST};

    weight_sequence listed = {LISTED_TOKENS, make_exp_scale(work, best, state->rule.temperature)};
    if (threadIdx.x == 0)
        state->scale = listed.scale;
    if (state->rule.top_p >= 1)
        return keep(k, 0, best);
    if (k <= FEW_BEST)
        return keep(nucleus_of_few(type, self, listed.scale, k), 0, best);
    item_run weights = scan_items(type, self, listed, 0, k);
    uint64_t nucleus = nucleus_weight(state->rule.top_p, weights.sums.total);
    return keep(find_crossing(type, self, listed, weights, k, nucleus).index + 1, 0, best);
}

/* `weights` are those of the whole list. The nucleus is top_p of what top_k leaves. */
RFI_INLINE conclusion cut_at_top_p(rfi_type type, const sample_block *self, weight_sequence listed,
                                   item_run weights) {
    const block_state *state = self->state;
    const pass_tally *tally = &state->tally;
    uint64_t pool =
        state->rule.top_k < self->problem->length ? state->pool : sum_of_limbs(tally->total);
    int64_t missing = nucleus_weight(state->rule.top_p, pool) - sum_of_limbs(tally->above);
    if (missing <= 0 || missing > weights.sums.total)
        return another_pass(CUT_TOP_P, estimate_again(self, missing, weights.sums.total),
                            state->next.best);
    crossing last = find_crossing(type, self, listed, weights, tally->listed, missing);
    return keep(last.index + 1, tally->above_count, state->next.best);
}

/* The pass listed a window that should hold the cut of `step`, and summed what lies above it. */
RFI_INLINE conclusion cut_window(rfi_type type, int32_t step, const sample_block *self) {
    block_state *state = self->state;
    const pass_tally *tally = &state->tally;
    uint64_t best = state->next.best;
    if (state->tries == MOST_TRIES)
        return no_token(best);
    uint32_t kept = step == CUT_TOP_K ? state->rule.top_k - tally->above_count : tally->listed;
    if (!list_holds(self, kept) || (step == CUT_TOP_K && kept == 0))
        return another_pass(step, state->guesses[step].wanted, best);
    if (tally->listed <= FEW_TOKENS)
        sort_few(is_wide(type), own_list(self), own_list(self), tally->listed);
    else
        select_best(is_wide(type), own_memory(self), tally->listed, kept, true);
    if (state->rule.top_p >= 1)
        return keep(kept, tally->above_count, best);

    weight_sequence listed = {LISTED_TOKENS, state->scale};
    item_run weights = scan_items(type, self, listed, 0, kept);
    if (step == CUT_TOP_P)
        return cut_at_top_p(type, self, listed, weights);
    if (threadIdx.x == 0)
        state->pool = sum_of_limbs(tally->above) + weights.sums.total;
    return another_pass(CUT_TOP_P, 0, best);
}
