/* What one block of a team holds while the team looks for its targets. */
#pragma once

#include "cuda/device/kernel.cuh"
#include "engines/select/gpu/passes.cuh"
#include "ops/quantile/gpu/keys.cuh"

/* The passes have no registers to spare, so this waits in shared memory. Only the first warp writes
 * it, apart from the barriers and the scratch. */
typedef struct block_state {
    uint64_t barriers[WARP_SIZE * RFI_MAX_STAGES];
    uint32_t scratch[WARP_SIZE];
    team group;      /* This is numbered as a grid team, whatever its kind. */
    uint32_t rounds; /* A grid team has finished this many. */
    int64_t row;
    ranked_row elements;
    quantile_range guess; /* This is the first round's one range. */
    bool counts_ties;     /* The survey counts the keys on either side of it. */
    uint32_t ranges;      /* The next round has this many ranges, */
    uint32_t range_bits;  /* and gives each 2^range_bits buckets. */
    uint32_t present;     /* The row has this many elements. */
    bool has_nan;
    bool has_missed; /* A target lies outside the guess. */
} block_state;

static_assert(sizeof(block_state) <= RFI_STATIC_SHARED_BYTES, "the planner counts on this");

typedef struct team_block {
    int32_t size; /* This is the element's, and a constant. */
    const quantile_problem *problem;
    const quantile_team_settings *settings;
    const rfi_context *context;
    block_state *state;
    char *shared;
    ring tiles;
} team_block;

/* The select engine's functions need only a type's size here. */
RFI_INLINE rfi_type word_type(const team_block *self) {
    return rfi_unsigned_of_size(self->size);
}

RFI_INLINE uint64_t key_from(const team_block *self, uint64_t bits) {
    return quantile_key(self->size, &self->problem->order, bits);
}

RFI_INLINE uint32_t bucket_count(const team_block *self) {
    return 1u << self->settings->bucket_bits;
}

RFI_INLINE uint32_t *tally_of(const team_block *self) {
    return (uint32_t *)(self->shared + self->settings->tally_offset);
}

RFI_INLINE uint32_t *totals_of(const team_block *self) {
    return tally_of(self) + bucket_count(self);
}

/* A range's two words are its keys' greatest offset, and the complement of their least. So both
 * start at zero and only grow. */
RFI_INLINE uint32_t *extremes_of(const team_block *self, uint32_t range) {
    return totals_of(self) + QUANTILE_TOTALS + 2 * range;
}

RFI_INLINE quantile_target *targets_of(const team_block *self) {
    return (quantile_target *)(self->shared + self->settings->targets_offset);
}

/* The ranges ascend, and do not overlap. */
RFI_INLINE quantile_range *ranges_of(const team_block *self) {
    return (quantile_range *)(self->shared + self->settings->ranges_offset);
}

RFI_INLINE uint32_t offset_in(int32_t size, const quantile_range *range, uint64_t key) {
    uint64_t distance = key - range->least;
    return (uint32_t)(size == 8 ? distance >> range->coarseness : distance);
}

RFI_INLINE uint32_t bucket_at(const quantile_range *range, uint32_t offset) {
    return (min(offset, range->hole_first) + max(offset, range->hole_last) - range->hole_last) >>
           range->shift;
}

/* Cuts `keys` into at most 2^bucket_bits buckets. `hole` lies within them, and may be one key. */
RFI_INLINE quantile_range make_range(int32_t size, key_bounds keys, key_bounds hole,
                                     uint32_t bucket_bits) {
    quantile_range range = {keys.least, keys.most};
    range.coarseness = size == 8 ? max(32 - __clzll(keys.most - keys.least), 0) : 0;
    range.hole_first = offset_in(size, &range, hole.least);
    range.hole_last = offset_in(size, &range, hole.most);
    uint32_t last = bucket_at(&range, offset_in(size, &range, keys.most));
    range.shift = max(32 - __clz(last) - (int32_t)bucket_bits, 0);
    return range;
}

RFI_INLINE bool is_between(int32_t size, uint64_t key, uint64_t least, uint64_t most) {
    return !is_above(size, key - least, most - least);
}
