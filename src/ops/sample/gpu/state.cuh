/* This header holds the state of a block of team.cu, and says where its own and its team's memory
 * lie. */
#pragma once

#include "cuda/device/kernel.cuh"
#include "engines/select/gpu/best.cuh"
#include "engines/select/gpu/guess.cuh"
#include "engines/select/gpu/passes.cuh"
#include "ops/sample/edits.h"
#include "ops/sample/gpu/limbs.cuh"

/* A team starts in LIST_TOP_K or SURVEY, or in FINISHED if its row is empty or has bad settings.
 * Any step leads to FINISHED when the leader can draw, or the row has no token to draw. The other
 * transitions are these:
 *
 *   LIST_TOP_K -> SURVEY      the list overflowed, or holds fewer than top_k tokens
 *   SURVEY     -> CUT_TOP_K   top_k is on
 *   SURVEY     -> CUT_TOP_P   top_p is on, and top_k is off
 *   SURVEY     -> KEEP_ALL    both are off
 *   CUT_TOP_K  -> CUT_TOP_P   top_k's cut was found, and top_p is on
 *   either cut -> itself      the window missed the cut, or overflowed the list
 *
 * The two cuts come first, because they index block_state's `guesses`. */
enum { CUT_TOP_K, CUT_TOP_P, KEEP_ALL, LIST_TOP_K, SURVEY, FINISHED };

typedef struct next_state {
    int32_t step;
    /* The cut seems to keep this many tokens. 0 means that the survey's window is to be tried. */
    uint32_t wanted;
    uint64_t best;   /* This is the greatest logit, in the working type. */
    bool is_started; /* The next pass's first tiles have been requested. */
} next_state;

/* A guess says where the survey expects a cut. */
typedef struct cut_guess {
    rank_range window;
    /* This is a better window if the first is too crowded for the list. */
    rank_range among_ties;
    uint32_t above, reached; /* So many tokens rank above the window, and so many reach it. */
    uint32_t wanted;
} cut_guess;

typedef struct row_summary {
    uint64_t best_key; /* This is the key of a logit in the working type. */
    /* This is the rough total weight, where a logit at the top of the histogram has 1. */
    float mass;
} row_summary;

/* A run covers some of the survey's buckets from `number` on, and also totals all that lie above
 * them. */
typedef struct bucket_run {
    uint32_t number, above, count;
    uint64_t weight_above, weight;
} bucket_run;

/* A guess at top_p's cut looks for these three places in the histogram. */
enum { WINDOW_TOP, LIKELY_CUT, WINDOW_BOTTOM, LANDMARKS };

/* A pass leaves its tally with the leader. */
typedef struct pass_tally {
    uint32_t listed, above_count;
    uint32_t above[LIMBS], total[LIMBS]; /* Both are sums of weights. */
} pass_tally;

/* A crossing is the item at which a running sum reaches what is needed, with the sum before it. */
typedef struct crossing {
    uint32_t index;
    uint64_t before;
} crossing;

/* Registers are scarce, so whatever outlives a pass waits here in shared memory. */
typedef struct block_state {
    int64_t row_number;
    span logits;
    tie_rule ties;
    sample_rule rule;
    row_edits edits;
    next_state next;
    cut_guess guesses[2];
    filter reaching, exceeding; /* These filters bound the window of this pass. */
    exp_scale scale;
    row_summary block_summaries[SAMPLE_MOST_BLOCKS];
    uint64_t pool; /* This is the weight that top_k leaves. */
    union {
        select_scratch select;
        row_summary warp_summaries[WARP_SIZE];
        struct {
            uint64_t wide[WARP_SIZE];
            uint32_t narrow[2][WARP_SIZE];
            bucket_run landmarks[LANDMARKS];
        } scan;
    } scratch;
    uint64_t barriers[SAMPLE_MOST_SLOTS];

    /* Only the leader uses the rest. */
    pass_tally tally;
    crossing found;
    int32_t token;
    uint32_t tries;
    uint32_t fewest, most; /* These bound the number of tokens that top_p may yet keep. */
} block_state;
static_assert(sizeof(block_state) <= RFI_STATIC_SHARED_BYTES, "the planner counts on this");

/* The functions that take a block also take the `type` in which its logits are ranked. That is the
 * type that they are `stored` in, or with edits the working type. */
typedef struct sample_block {
    rfi_type stored;           /* This is a constant. */
    const sample_edits *edits; /* So is whether this is NULL. */
    const sample_problem *problem;
    const sample_settings *settings;
    const rfi_context *context;
    block_state *state;
    /* It holds the buckets, the list, the tiles' weights, the ring's slots, and then what edits.cuh
     * needs. */
    char *shared;
    team group;
    ring tiles;
    uint32_t grammar; /* This is the lane's word for the warp's next tile. */
} sample_block;

/* Each step fetches the row afresh. Otherwise the compiler keeps what it has worked out from the
 * row for the later steps, until it spills. */
RFI_INLINE ranked_row own_row(const sample_block *self) {
    ranked_row row = {self->state->logits, 0, self->state->ties};
    return row;
}

RFI_INLINE rank_list own_list(const sample_block *self) {
    return rank_list_in(self->shared + rfi_bucket_bytes(blockDim.x), self->settings->capacity);
}

/* Returns the kept weight of each tile, as a pair of limbs. */
RFI_INLINE uint2 *tile_weights(const sample_block *self) {
    return (uint2 *)(self->shared + self->settings->tiles_offset);
}

RFI_INLINE uint32_t tile_count(rfi_type type, const ranked_row *row) {
    return (row->elements.end + tile_elements(type) - 1) / tile_elements(type);
}

/* The spare list is the ring's slots, which are idle by the time it is used. */
RFI_INLINE select_memory own_memory(const sample_block *self) {
    const sample_settings *settings = self->settings;
    select_memory own = {own_list(self),
                         rank_list_in(self->shared + settings->slots_offset, settings->capacity),
                         (uint32_t *)self->shared, &self->state->scratch.select};
    return own;
}

RFI_INLINE void *in_leader(const sample_block *self, void *shared) {
    return common_memory(&self->group, shared, NULL);
}

RFI_INLINE common_list leaders_list(const sample_block *self) {
    uint32_t capacity = self->settings->capacity;
    common_list list = {rank_list_in(in_leader(self, own_list(self).leading), capacity),
                        (uint32_t *)in_leader(self, &self->state->tally.listed), capacity};
    return list;
}

RFI_INLINE uint64_t widened(rfi_type type, uint64_t bits) {
    return rfi_cast(type, rfi_work_type_of(type), bits);
}

RFI_INLINE float exponentiate_bits(rfi_type type, exp_scale scale, uint64_t bits) {
    return exponentiate(rfi_work_type_of(type), scale, widened(type, bits));
}

RFI_INLINE uint64_t logit_of(rfi_type type, rank token) {
    return widened(type, rfi_key_bits(type, key_of(is_wide(type), token), 0));
}

/* Returns the least or the greatest rank that a token with this logit may have. */
RFI_INLINE rank rank_bound(rfi_type type, rfi_type from, uint64_t logit, bool greatest) {
    uint64_t key = rfi_key(type, rfi_cast(from, type, logit), 0);
    return make_rank(is_wide(type), key, greatest ? UINT32_MAX : 0);
}

/* No token ranks above the result. An infinite `best` is a special case, because a cast to fp8
 * would saturate it. */
RFI_INLINE rank best_rank(rfi_type type, uint64_t best) {
    rfi_type work = rfi_work_type_of(type);
    return best == rfi_types[work].highest ? rank_bound(type, type, rfi_types[type].highest, true)
                                           : rank_bound(type, work, best, true);
}
