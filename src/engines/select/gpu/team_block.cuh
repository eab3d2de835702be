/* A block of team.cu, and where its own and its team's memory lie. */
#pragma once

#include "engines/select/gpu/best.cuh"
#include "engines/select/gpu/passes.cuh"
#include "engines/select/gpu/results.cuh"

typedef struct block_state {
    topk_output output; /* This waits here while the row streams, since registers are short. */
    int64_t row;
    select_scratch scratch;
    topk_tally tally;
    uint64_t barriers[WARP_SIZE * RFI_MAX_STAGES];
} block_state;
static_assert(sizeof(block_state) <= RFI_STATIC_SHARED_BYTES, "the planner counts on this");

/* Registers are short, so this holds no addresses that the functions below can work out. */
typedef struct team_block {
    const topk_problem *problem;
    const topk_team_settings *settings;
    const rfi_context *context;
    block_state *state;
    char *shared; /* This holds the buckets, the list, and then the ring's slots. */
    team group;
    ring tiles;
} team_block;

RFI_INLINE uint32_t lists_end(rfi_type type, const team_block *self) {
    return rfi_bucket_bytes(blockDim.x) + self->settings->capacity * rfi_rank_bytes(type);
}

/* The spare list is the ring's slots, which are idle by the time it is used. */
RFI_INLINE select_memory own_memory(rfi_type type, const team_block *self) {
    uint32_t capacity = self->settings->capacity;
    select_memory own = {rank_list_in(self->shared + rfi_bucket_bytes(blockDim.x), capacity),
                         rank_list_in(self->shared + lists_end(type, self), capacity),
                         (uint32_t *)self->shared, &self->state->scratch};
    return own;
}

/* A grid team's region of the workspace is laid out like shared memory. */
RFI_INLINE char *common_bytes(const team_block *self, uint32_t offset) {
    const topk_team_settings *settings = self->settings;
    char *region = self->context->workspace + settings->regions_offset +
                   self->group.index * settings->region_bytes;
    return (char *)common_memory(&self->group, self->shared + offset, region + offset);
}

RFI_INLINE topk_tally *common_tally(const team_block *self) {
    topk_tally *tallies = (topk_tally *)(self->context->workspace + self->settings->tallies_offset);
    return (topk_tally *)common_memory(&self->group, &self->state->tally,
                                       tallies + self->group.index);
}

RFI_INLINE common_list common_survivors(const team_block *self) {
    uint32_t capacity = self->settings->capacity;
    common_list list = {rank_list_in(common_bytes(self, rfi_bucket_bytes(blockDim.x)), capacity),
                        &common_tally(self)->listed, capacity};
    return list;
}

RFI_INLINE histogram_memory common_histogram(const team_block *self) {
    histogram_memory memory = {(uint32_t *)self->shared, (uint32_t *)common_bytes(self, 0),
                               &self->state->scratch.scan};
    return memory;
}

/* Readies the tally and the ring. No block may still be using either. */
RFI_INLINE void reset_team(team_block *self) {
    if (is_leader(&self->group) && threadIdx.x == 0)
        *common_tally(self) = {};
    fence_async_proxy(); /* The ring's slots were the spare list. */
    team_sync(&self->group);
}
