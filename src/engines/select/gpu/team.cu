/* This kernel serves long rows, with any k. One block, a cluster or part of a grid works on each
 * row as a team.
 *
 * All of the team's warps stream the row and append its few survivors straight to the leader's
 * list, so nothing is gathered afterwards. The leader then selects among them exactly, and
 * writes. */
#include "engines/select/gpu/team_collect.cuh"

/* Only the leader calls this. It returns the best `taken` survivors, as rank keys of `order`. */
RFI_INLINE rank_list order_survivors(rfi_type type, const team_block *self, tie_rule ties,
                                     uint32_t listed, uint32_t taken, int32_t order) {
    bool wide = is_wide(type);
    select_memory own = own_memory(type, self);
    rank_list ranks = own.ranks;
    if (self->group.kind == RFI_TEAM_GRID) {
        copy_ranks(wide, ranks, common_survivors(self).ranks, listed);
        __syncthreads();
    }
    for (;; order = TOPK_BY_VALUE, listed = taken) {
        select_best(wide, own, listed, taken, order == TOPK_BY_VALUE);
        if (order != TOPK_BY_INDEX)
            return ranks;
        RFI_ROLLED
        for (uint32_t i = threadIdx.x; i < taken; i += blockDim.x)
            store_rank(
                wide, ranks, i,
                rank_by_position(wide, result_by_value(wide, ties, load_rank(wide, ranks, i))));
        __syncthreads();
    }
}

/* Only the leader calls this. */
RFI_INLINE void write_best(rfi_type type, const team_block *self, const topk_segment *segment,
                           tie_rule ties, topk_tally tally) {
    const topk_problem *problem = self->problem;
    const topk_spill *spill = &self->settings->spill;
    bool wide = is_wide(type);
    uint32_t taken = min(segment->wanted - tally.written, tally.listed);
    rank_list best = order_survivors(type, self, ties, tally.listed, taken,
                                     spill->row_capacity > 0 ? TOPK_ANY_ORDER : problem->order);

    if (spill->row_capacity > 0) {
        RFI_ROLLED
        for (uint32_t i = threadIdx.x; i < taken; i += blockDim.x)
            write_unsorted(type, self, ties, tally.written + i, load_rank(wide, best, i));
        if (threadIdx.x == 0)
            *spilled_count(spill, self->context, self->state->row) = tally.written + taken;
        return;
    }
    topk_output output = self->state->output;
    RFI_ROLLED
    for (uint32_t i = threadIdx.x; i < taken; i += blockDim.x)
        write_result(type, problem, &output, tally.written + i,
                     result_in_order(wide, problem, ties, load_rank(wide, best, i)));
    topk_write_padding(rfi_size_of(type), problem, &output, tally.written + taken + threadIdx.x,
                       problem->k, blockDim.x);
}

RFI_INLINE void select_segment(rfi_type type, bool plain, team_block *self,
                               const topk_segment *segment) {
    const topk_problem *problem = self->problem;
    ranked_row row = {
        span_of(rfi_size_of(type), segment->x.first, segment->x.step, segment->length),
        problem->flip, tie_rule_for(segment->length, problem->later_wins), segment->mask.first,
        segment->mask.step};
    if (threadIdx.x == blockDim.x - 1) {
        self->state->output = topk_open_output(rfi_size_of(type), plain, problem, segment);
        self->state->row = segment->row;
    }
    topk_tally tally = {};
    if (segment->wanted > 0)
        tally = collect(type, self, segment, &row);
    else
        __syncthreads();

    if (is_leader(&self->group)) {
        team_arrive_relaxed(&self->group);
        write_best(type, self, segment, row.ties, tally);
    } else {
        team_arrive(&self->group); /* The leader must outlive the reads of its tally. */
    }
    team_wait(&self->group);
}

RFI_INLINE void take_row(rfi_type type, int32_t form, team_block *self, int64_t row) {
    const topk_routing *routing = &self->settings->routing;
    bool is_elected = is_leader(&self->group) && threadIdx.x == 0, plain = form == TOPK_PLAIN;
    topk_segment segment =
        open_segment(rfi_size_of(type), plain, self->problem, self->context, row, is_elected);
    if (form != TOPK_GENERAL || segment.length <= routing->longest_kept)
        select_segment(type, plain, self, &segment);
    else if (is_elected)
        queue_segment(self->problem, routing, self->context, &segment);
}

RFI_INLINE void serve_queue(rfi_type type, team_block *self) {
    bool giant = self->group.kind == RFI_TEAM_CLUSTER;
    RFI_ROLLED
    for (int64_t item = self->group.index; item < *queue_count(self->context, giant);
         item += self->group.count) {
        take_row(type, TOPK_QUEUED, self, *queue_entry(self->problem, self->context, giant, item));
        reset_team(self);
    }
}

/* Keeps the memory busy while the previous kernel ends and while the sample is taken. */
RFI_INLINE void prefetch_row(rfi_type type, const team_block *self) {
    int32_t size = rfi_size_of(type);
    span row = span_of(size, rfi_plain_line(size, &self->problem->x, self->group.index).first, size,
                       self->problem->segments.row_length);
    uint32_t vectors = self->settings->prefetch_bytes / VECTOR_BYTES;
    prefetch_vectors(size, &row, (warp_index() * self->group.blocks + self->group.block) * vectors,
                     vectors);
}

#include "constants.h"

/* A team takes one row and exits, unless it serves a queue. A loop over rows makes the compiler
 * hoist addresses until it spills. */
KERNEL(TOPK_RESIDENT_THREADS(SPEC_TYPE, SPEC_FORM), 1)
topk_team(PARAMETER topk_problem problem, PARAMETER topk_team_settings settings,
          PARAMETER rfi_context context) {
    __shared__ block_state state;
    extern __shared__ __align__(128) char shared[];
    team_block self = {&problem, &settings, &context, &state, shared};
    self.group = join_team(SPEC_TEAM, settings.blocks, (uint32_t *)context.workspace);
    self.tiles = make_ring(shared + lists_end(SPEC_TYPE, &self), state.barriers,
                           rfi_tile_bytes(SPEC_TYPE), settings.stages);
    if (SPEC_TEAM != RFI_TEAM_GRID) /* A grid team's tally is in the zeroed workspace. */
        reset_team(&self);
    if (SPEC_FORM == TOPK_PLAIN)
        prefetch_row(SPEC_TYPE, &self);
    wait_for_previous_kernel();
    let_next_kernel_start();

    if (SPEC_FORM == TOPK_QUEUED)
        serve_queue(SPEC_TYPE, &self);
    else
        take_row(SPEC_TYPE, SPEC_FORM, &self, self.group.index);
}
