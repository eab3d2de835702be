/* A block of team.cu, and where its own and its team's memory lie. */
#pragma once

#include "cuda/device/kernel.cuh"
#include "engines/select/gpu/best.cuh"
#include "engines/select/gpu/guess.cuh"
#include "engines/select/gpu/passes.cuh"
#include "ops/sample/gpu/limbs.cuh"
#include "ops/sample/params.h"

/* What a team does next. */
enum { CUT_TOP_K, CUT_TOP_P, KEEP_ALL, LIST_TOP_K, SURVEY, FINISHED };

typedef struct verdict {
    int32_t step;
    uint32_t wanted; /* how many tokens the cut seems to keep; 0 to try the survey's window */
    uint64_t best;   /* the greatest logit, in the working type */
    bool is_started; /* the next pass's first tiles have been asked for */
} verdict;

/* Where the survey expects a cut. */
typedef struct cut_guess {
    rank_range window;
    rank_range among_ties;   /* a better guess if the window is too crowded for the list */
    uint32_t above, reached; /* how many tokens rank above the window, and reach it */
    uint32_t wanted;
} cut_guess;

typedef struct row_summary {
    uint64_t best_key; /* in the working type */
    float mass;        /* roughly, where a logit at the top of the histogram has 1 */
} row_summary;

/* A run of the survey's buckets from `number` on, and all that lie above them. */
typedef struct bucket_run {
    uint32_t number, above, count;
    uint64_t weight_above, weight;
} bucket_run;

enum { WINDOW_TOP, LIKELY_CUT, WINDOW_BOTTOM, LANDMARKS }; /* of a guess at top_p's cut */

/* What a pass leaves with the leader. */
typedef struct pass_tally {
    uint32_t listed, above_count;
    uint32_t above[LIMBS], total[LIMBS]; /* weights */
} pass_tally;

/* An item at which a running sum reaches what is needed, and the sum before it. */
typedef struct crossing {
    uint32_t index;
    uint64_t before;
} crossing;

/* Registers are short, so whatever outlives a pass waits here. */
typedef struct block_state {
    int64_t row_number;
    span logits;
    tie_rule ties;
    sample_rule rule;
    verdict next;
    cut_guess guesses[2];
    filter reaching, exceeding; /* the window of this pass */
    weigher scale;
    row_summary block_summaries[SAMPLE_MOST_BLOCKS];
    uint64_t pool; /* the weight that top_k leaves */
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

    /* The leader's. */
    pass_tally tally;
    crossing found;
    int32_t token;
    uint32_t tries;
    uint32_t fewest, most; /* tokens that top_p may yet keep */
} block_state;
static_assert(sizeof(block_state) <= RFI_STATIC_SHARED_BYTES, "the planner counts on this");

typedef struct worker {
    const sample_problem *problem;
    const sample_settings *settings;
    block_state *state;
    char *shared; /* buckets, the list, the tiles' weights, then the ring's slots */
    team crew;
    ring tiles;
} worker;

/* Each step fetches the row afresh. Otherwise the compiler keeps what it has worked out from the
 * row for the later steps, until it spills. */
RFI_INLINE ranked_row own_row(const worker *self) {
    ranked_row row = {self->state->logits, 0, self->state->ties};
    return row;
}

RFI_INLINE rank_list own_list(const worker *self) {
    return rank_list_in(self->shared + rfi_bucket_bytes(blockDim.x), self->settings->capacity);
}

/* The kept weight in each tile, as a pair of limbs. */
RFI_INLINE uint2 *tile_weights(const worker *self) {
    return (uint2 *)(self->shared + self->settings->tiles_offset);
}

RFI_INLINE uint32_t tile_count(rfi_type type, const ranked_row *row) {
    return (row->elements.end + tile_elements(type) - 1) / tile_elements(type);
}

/* The spare list is the ring's slots, which are idle by the time it is used. */
RFI_INLINE select_memory own_memory(const worker *self) {
    const sample_settings *settings = self->settings;
    select_memory own = {own_list(self),
                         rank_list_in(self->shared + settings->slots_offset, settings->capacity),
                         (uint32_t *)self->shared, &self->state->scratch.select};
    return own;
}

RFI_INLINE void *in_leader(const worker *self, void *shared) {
    return common_memory(&self->crew, shared, NULL);
}

RFI_INLINE common_list leaders_list(const worker *self) {
    uint32_t capacity = self->settings->capacity;
    common_list list = {rank_list_in(in_leader(self, own_list(self).leading), capacity),
                        (uint32_t *)in_leader(self, &self->state->tally.listed), capacity};
    return list;
}

RFI_INLINE uint64_t widened(rfi_type type, uint64_t bits) {
    return rfi_cast(type, rfi_work_type_of(type), bits);
}

RFI_INLINE float weigh_bits(rfi_type type, weigher scale, uint64_t bits) {
    return weigh(rfi_work_type_of(type), scale, widened(type, bits));
}

/* The two limbs of a weight, truncated. Each lands in the fraction of a sum with a power of two,
 * which is several times as fast as a conversion to 64 bits. */
RFI_INLINE uint2 limbs_of_weight(float weight) {
    const float low_carrier = 0x1p23F, high_carrier = low_carrier * (1 << LIMB_BITS);
    float high = __fadd_rz(weight, high_carrier);
    float low = __fadd_rz(weight - (high - high_carrier), low_carrier);
    return make_uint2(rfi_float_bits(low) - rfi_float_bits(low_carrier),
                      rfi_float_bits(high) - rfi_float_bits(high_carrier));
}

RFI_INLINE uint64_t logit_of(rfi_type type, rank token) {
    return widened(type, rfi_key_bits(type, key_of(is_wide(type), token), 0));
}

/* The least or the greatest rank that a logit may have. */
RFI_INLINE rank rank_bound(rfi_type type, rfi_type from, uint64_t logit, bool greatest) {
    uint64_t key = rfi_key(type, rfi_cast(from, type, logit), 0);
    return make_rank(is_wide(type), key, greatest ? UINT32_MAX : 0);
}

/* No token ranks above this. A cast to fp8 would saturate an infinite `best`. */
RFI_INLINE rank best_rank(rfi_type type, uint64_t best) {
    rfi_type work = rfi_work_type_of(type);
    return best == rfi_types[work].highest ? rank_bound(type, type, rfi_types[type].highest, true)
                                           : rank_bound(type, work, best, true);
}

RFI_INLINE uint64_t logit_bits(rfi_type type, const ranked_row *row, uint32_t position) {
    const span *elements = &row->elements;
    return rfi_load_bits(rfi_size_of(type),
                         elements->origin + (elements->begin + position) * elements->step);
}

RFI_INLINE draw_pattern pattern_of_draws(const worker *self, const ranked_row *row) {
    return plan_draws(row_length(row), self->settings->draws, SAMPLE_RUN_BITS, 0, 1);
}

/* Fills what this lane has of a tile outside the row with the type's lowest value, so that loops
 * need no test for it. Returns how many elements that is. */
RFI_INLINE uint32_t pad_tile(rfi_type type, const ranked_row *row, tile at) {
    if (!is_edge_tile(type, row, at))
        return 0;
    uint32_t all = UINT32_MAX >> (WARP_SIZE - tile_elements(type) / WARP_SIZE);
    uint32_t outside = all ^ drop_outside_row(type, row, at, all), count = __popc(outside);
    while (outside)
        rfi_store_bits(rfi_size_of(type),
                       (char *)at.slot + hit_offset(type, take_hit(&outside)) * rfi_size_of(type),
                       rfi_types[type].lowest);
    return count;
}
