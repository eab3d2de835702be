/* A block of team.cu or radix_select.cu: where its own and its team's memory lie, which segments it
 * takes, and how it writes results. */
#pragma once

#include "engines/select/gpu/best.cuh"
#include "engines/select/gpu/guess.cuh"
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
    int32_t form; /* This is a constant. */
    team group;
    ring tiles;
    uint32_t parities; /* See slices.cuh. */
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

/* Readies the tallies and the ring for a pass. No block may still be using either. */
RFI_INLINE void reset_team(team_block *self) {
    if (threadIdx.x == 0)
        self->state->tally = {};
    if (threadIdx.x == 0 && self->group.kind == RFI_TEAM_GRID && is_leader(&self->group))
        *common_tally(self) = {};
    fence_async_proxy(); /* The ring's slots were the spare list. */
    team_sync(&self->group);
}

RFI_INLINE int64_t own_row(const team_block *self) {
    return self->form == TOPK_PLAIN ? self->group.index : self->state->row;
}

RFI_INLINE topk_output own_output(rfi_type type, const team_block *self) {
    if (self->form != TOPK_PLAIN)
        return self->state->output;
    int32_t size = rfi_size_of(type);
    topk_segment row = topk_open_segment(size, true, self->problem, own_row(self), NULL);
    return topk_open_output(size, true, self->problem, &row);
}

/* Opens a segment, and returns false if it is queued for a later launch. The outputs' addresses are
 * ready after the next barrier. */
RFI_INLINE bool take_segment(rfi_type type, const team_block *self, int64_t row,
                             topk_segment *segment) {
    const topk_routing *routing = &self->settings->routing;
    int32_t size = rfi_size_of(type);
    bool is_elected = is_leader(&self->group) && threadIdx.x == 0, plain = self->form == TOPK_PLAIN;
    *segment = open_segment(size, plain, self->problem, self->context, row, is_elected);
    if (self->form == TOPK_GENERAL && segment->length > routing->longest_kept) {
        if (is_elected)
            queue_segment(self->problem, routing, self->context, segment);
        return false;
    }
    if (!plain && threadIdx.x == blockDim.x - 1) {
        self->state->output = topk_open_output(size, plain, self->problem, segment);
        self->state->row = row;
    }
    return true;
}

/* Finds the team's row for this turn. A team has only one, unless it serves a queue. */
RFI_INLINE bool find_row(team_block *self, uint32_t turn, int64_t *row) {
    bool giant = self->group.kind == RFI_TEAM_CLUSTER;
    *row = self->group.index + (int64_t)turn * self->group.count;
    if (self->form != TOPK_QUEUED)
        return turn == 0;
    if (*row >= *queue_count(self->context, giant))
        return false;
    *row = *queue_entry(self->problem, self->context, giant, *row);
    if (turn > 0) {
        __syncthreads();
        reset_team(self);
    }
    return true;
}

/* The whole block calls this, after a barrier. It moves the best `taken` of `count` rank keys to
 * the front, in `order`. To be ordered by index they get new rank keys, and go round again. */
RFI_INLINE void order_best(bool wide, int32_t order, tie_rule ties, select_memory memory,
                           uint32_t count, uint32_t taken) {
    for (;; order = TOPK_BY_VALUE, count = taken) {
        select_best(wide, memory, count, taken, order == TOPK_BY_VALUE);
        if (order != TOPK_BY_INDEX)
            return;
        RFI_ROLLED
        for (uint32_t i = threadIdx.x; i < taken; i += blockDim.x) {
            result found = result_by_value(wide, ties, load_rank(wide, memory.ranks, i));
            store_rank(wide, memory.ranks, i, rank_by_position(wide, found));
        }
        __syncthreads();
    }
}

/* Does that in the problem's order, and writes them from `slot` on. */
RFI_INLINE void write_best_of(rfi_type type, const team_block *self, tie_rule ties,
                              select_memory memory, uint32_t count, uint32_t taken, uint32_t slot) {
    const topk_problem *problem = self->problem;
    bool wide = is_wide(type);
    order_best(wide, problem->order, ties, memory, count, taken);
    topk_output output = own_output(type, self);
    RFI_ROLLED
    for (uint32_t i = threadIdx.x; i < taken; i += blockDim.x)
        write_result(type, problem, &output, slot + i,
                     result_in_order(wide, problem->order, ties, load_rank(wide, memory.ranks, i)));
}

/* Only the leader calls this, once the team has listed `count` rank keys in its common list. */
RFI_INLINE select_memory fetch_survivors(rfi_type type, const team_block *self, uint32_t count) {
    select_memory own = own_memory(type, self);
    if (self->group.kind == RFI_TEAM_GRID) {
        copy_ranks(is_wide(type), own.ranks, common_survivors(self).ranks, count);
        __syncthreads();
    }
    return own;
}

RFI_INLINE void pad_results(rfi_type type, const team_block *self, uint32_t count) {
    if (!is_leader(&self->group) || count >= self->problem->k)
        return;
    topk_output output = own_output(type, self);
    topk_write_padding(rfi_size_of(type), self->problem, &output, count + threadIdx.x,
                       self->problem->k, blockDim.x);
}
