/* This kernel serves long rows, with a k that fits shared memory. One block, a cluster or part of a
 * grid works on each row as a team.
 *
 * Every warp streams its own tiles of the row past a threshold that a sample has suggested, and
 * lists the few survivors. The results are then selected exactly among those. */
#include "engines/select/gpu/team_guess.cuh"
#include "engines/select/gpu/team_staged.cuh"

/* The row's best lies above the sample's, so the slices cover twice the guess's range. The guess
 * for a small k lies close to the sample's best, and they then cover up to ten times that. */
RFI_INLINE float stretch_for(uint32_t wanted) {
    enum { LEAST = 2, MOST = 10, SMALL_K = 64 };
    return LEAST + __fdividef((MOST - LEAST) * SMALL_K, wanted + SMALL_K);
}

/* Finishes a started pass, listing what reaches the guess's worst. A cluster's blocks each fill a
 * list of their own, and count it by slices. */
RFI_INLINE survivors list_survivors(rfi_type type, team_block *self, const ranked_row *row,
                                    rank_range guess, uint32_t wanted) {
    bool wide = is_wide(type), is_cluster = self->group.kind == RFI_TEAM_CLUSTER;
    common_list own = {own_memory(type, self).ranks, &self->state->tally.listed,
                       self->settings->capacity};
    keep_at_least(type, &self->tiles, row, guess.worst, is_cluster ? own : common_survivors(self));
    let_next_kernel_start(); /* Its prefetches then come while this one leaves memory idle. */
    if (!is_cluster) {
        team_sync(&self->group);
        return {common_tally(self)->listed};
    }
    slicing slices = slice_range(type, guess, stretch_for(wanted));
    clear_slices(self);
    __syncthreads();
#pragma unroll 2
    for (uint32_t i = threadIdx.x; i < *own.count && *own.count <= own.capacity; i += blockDim.x)
        count_in_slice(wide, self, slices, load_rank(wide, own.ranks, i));
    return place_slices(self, slices, wanted);
}

RFI_INLINE void start_again(team_block *self) {
    team_sync(&self->group); /* Every block has now read the count. */
    reset_team(self);
}

/* Starts a pass, and returns a rank key that `wanted` elements reach, or all if there are fewer,
 * and no more than the list holds. That takes a pass for each nine bits or so of a rank key. */
RFI_INLINE rank start_exactly(rfi_type type, team_block *self, const ranked_row *row,
                              uint32_t wanted) {
    boundary edge = {{NO_RANK, top_rank(type)}, 0, row_length(row)};
    while (edge.above + edge.inside > self->settings->capacity)
        edge = narrow_boundary(type, &self->group, &self->tiles, row, edge, edge.range, wanted,
                               common_histogram(self));
    start_pass(type, &self->group, &self->tiles, row);
    return edge.range.worst;
}

/* The row is usually read once. The guess only decides how much work is left, never the answer. */
RFI_INLINE survivors stream_and_list(rfi_type type, team_block *self, const ranked_row *row,
                                     uint32_t wanted) {
    rank_range guess = start_and_guess(type, self, row, wanted);
    survivors kept = list_survivors(type, self, row, guess, wanted);
    if (kept.count > self->settings->capacity || (kept.count < wanted && guess.worst != NO_RANK)) {
        start_again(self);
        guess.worst = start_exactly(type, self, row, wanted);
        kept = list_survivors(type, self, row, guess, wanted);
    }
    return kept;
}

/* A staged row's guess knows only keys, so many ties leave too many survivors. */
RFI_INLINE survivors find_survivors(rfi_type type, int32_t staged_vectors, team_block *self,
                                    const ranked_row *row, uint32_t wanted) {
    if (staged_vectors > 0) {
        survivors kept = stage_and_list(type, staged_vectors, self, row, wanted);
        if (kept.count <= self->settings->capacity && kept.count >= wanted)
            return kept;
        start_again(self);
    }
    return stream_and_list(type, self, row, wanted);
}

RFI_INLINE void write_best(rfi_type type, team_block *self, tie_rule ties, survivors kept,
                           uint32_t wanted) {
    uint32_t taken = min(kept.count, wanted);
    pad_results(type, self, taken);
    if (self->group.kind == RFI_TEAM_CLUSTER)
        write_slices(type, self, ties, kept.slices, kept.is_crowded, wanted);
    else if (is_leader(&self->group))
        write_best_of(type, self, ties, fetch_survivors(type, self, kept.count), kept.count, taken,
                      0);
}

RFI_INLINE void select_segment(rfi_type type, int32_t staged_vectors, team_block *self,
                               const topk_segment *segment) {
    ranked_row row = rank_segment(type, self->problem, segment);
    if (staged_vectors == 0)
        row.elements = from_line(rfi_size_of(type), row.elements);
    uint32_t wanted = segment->wanted;
    if (wanted > 0)
        return write_best(type, self, row.ties,
                          find_survivors(type, staged_vectors, self, &row, wanted), wanted);
    wait_for_previous_kernel();
    __syncthreads();
    pad_results(type, self, 0);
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

/* A loop over rows makes the compiler hoist addresses until it spills, so only a queue has one. */
KERNEL(TOPK_RESIDENT_THREADS(SPEC_TYPE, SPEC_FORM), 1)
topk_team(PARAMETER topk_problem problem, PARAMETER topk_team_settings settings,
          PARAMETER rfi_context context) {
    __shared__ block_state state;
    extern __shared__ __align__(128) char shared[];
    team_block self = {&problem, &settings, &context, &state, shared, SPEC_FORM};
    self.group = join_team(SPEC_TEAM, settings.blocks,
                           (uint32_t *)(context.workspace + settings.arrivals_offset));
    self.tiles = make_ring(shared + lists_end(SPEC_TYPE, &self), state.barriers,
                           rfi_tile_bytes(SPEC_TYPE), settings.stages);
    if (SPEC_FORM == TOPK_PLAIN && SPEC_STAGED == 0)
        prefetch_row(SPEC_TYPE, &self);
    if (SPEC_TEAM == RFI_TEAM_CLUSTER)
        prepare_slices(&self);
    if (SPEC_TEAM != RFI_TEAM_GRID) /* A grid team's tally is in the zeroed workspace. */
        reset_team(&self);
    if (SPEC_TEAM == RFI_TEAM_CLUSTER || is_small_launch())
        start_early(&problem, &settings, sizeof settings);
    /* A plain row's addresses are worked out first, and the wait comes just before its loads. */
    if (SPEC_FORM != TOPK_PLAIN)
        wait_for_previous_kernel();

    int64_t row;
    topk_segment segment;
    RFI_ROLLED
    for (uint32_t turn = 0; find_row(&self, turn, &row); turn++)
        if (take_segment(SPEC_TYPE, &self, row, &segment))
            select_segment(SPEC_TYPE, SPEC_STAGED, &self, &segment);
}
