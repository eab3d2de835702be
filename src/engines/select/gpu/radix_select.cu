/* This kernel serves any k, and finishes what the sieve began. A team narrows the boundary between
 * the results and the rest by histograms, until it fits a list in shared memory. A last pass lists
 * the elements there, and writes out those above as it meets them.
 *
 * The passes read the sieve's candidates. Where there are none, or the sieve's guess missed, they
 * read the row itself. A guessed window usually makes one histogram enough. */
#include "engines/select/gpu/team_block.cuh"

enum { BATCH = 8 }; /* A thread loads this many elements at a time. */

typedef struct source {
    ranked_row row;
    rank_list candidates; /* Their address is NULL if the passes read the row. */
    uint32_t count;
    rank_range window;
} source;

RFI_INLINE source open_source(rfi_type type, const team_block *self, const topk_segment *segment) {
    const topk_team_settings *settings = self->settings;
    const topk_lists *lists = &settings->sieve.candidates;
    bool wide = is_wide(type);
    source from = {rank_segment(type, self->problem, segment), {}, segment->length};
    if (lists->row_capacity > 0) {
        rank_list window = stored_window(&settings->sieve, self->context, segment->row);
        rank worst = load_rank(wide, window, 0), best = load_rank(wide, window, 1);
        uint32_t count = *stored_count(lists, self->context, segment->row);
        if (count <= lists->row_capacity && (count >= segment->wanted || worst == NO_RANK))
            return {from.row,
                    stored_ranks(self->problem, lists, self->context, segment->row),
                    count,
                    {worst, best}};
    }
    from.window = estimate_window(type, &from.row, segment->wanted, settings->sample_stride,
                                  settings->run_bits, self->state->scratch.warp_ranges);
    return from;
}

/* Warps take runs of the source in turn. This returns where this warp's first one starts. */
RFI_INLINE uint32_t first_run(const team *group) {
    return (warp_index() * group->blocks + group->block) * BATCH * WARP_SIZE;
}

RFI_INLINE uint32_t run_stride(const team *group) {
    return group->blocks * blockDim.x * BATCH;
}

/* What is absent gets NO_RANK. */
RFI_INLINE void load_run(rfi_type type, const source *from, uint32_t first, rank *ranks) {
    const ranked_row *row = &from->row;
    int32_t size = rfi_size_of(type), left = from->count - (first += lane_index());
    if (from->candidates.leading) {
        rank_list mine = list_from(from->candidates, first);
#pragma unroll
        for (int32_t i = 0; i < BATCH; i++)
            ranks[i] =
                i * WARP_SIZE < left ? load_rank(is_wide(type), mine, i * WARP_SIZE) : NO_RANK;
        return;
    }
    uint64_t bits[BATCH];
    const char *address = row->elements.origin + (row->elements.begin + first) * row->elements.step;
#pragma unroll
    for (int32_t i = 0; i < BATCH; i++, address += WARP_SIZE * row->elements.step)
        bits[i] = i * WARP_SIZE < left ? rfi_load_bits(size, address) : 0;
#pragma unroll
    for (int32_t i = 0; i < BATCH; i++, first += WARP_SIZE)
        ranks[i] = i * WARP_SIZE < left && is_present(row, first)
                       ? rank_element(type, row, bits[i], first)
                       : NO_RANK;
}

/* No element's rank key is NO_RANK, so this leaves out only what is absent. */
RFI_INLINE rank least_present(bool wide, rank_range range) {
    return better_rank(wide, range.worst, NO_RANK + 1);
}

RFI_INLINE boundary narrow(rfi_type type, team_block *self, const source *from, boundary edge,
                           rank_range window, uint32_t wanted) {
    bool wide = is_wide(type);
    histogram_memory memory = common_histogram(self);
    bucketing buckets = divide_range(wide, window);
    rank least = least_present(wide, window);
    uint32_t above_window = 0;
    clear_histograms(&self->group, memory);
    RFI_ROLLED
    for (uint32_t at = first_run(&self->group); at < from->count; at += run_stride(&self->group)) {
        rank ranks[BATCH];
        load_run(type, from, at, ranks);
#pragma unroll
        for (int32_t i = 0; i < BATCH; i++)
            if (outranks(wide, ranks[i], window.best))
                above_window += !outranks(wide, ranks[i], edge.range.best);
            else if (!outranks(wide, least, ranks[i]))
                atomicAdd(&memory.own[bucket_of(wide, buckets, ranks[i])], 1);
    }
    warp_add_once(&memory.own[0], warp_fold(RFI_OP_SUM, above_window));
    return narrowed_boundary(wide, edge, window, wanted, sum_histograms(&self->group, memory),
                             memory.scratch);
}

/* Results are spilled if merge.cu is to order them, or write_columns.cu to write them. */
RFI_INLINE void emit_result(rfi_type type, const team_block *self, tie_rule ties, uint32_t slot,
                            result found) {
    const topk_lists *spill = &self->settings->spill;
    topk_output output = own_output(type, self);
    if (spill->row_capacity == 0)
        write_result(type, self->problem, &output, slot, found);
    else
        store_rank(is_wide(type), stored_ranks(self->problem, spill, self->context, own_row(self)),
                   slot, rank_in_order(is_wide(type), self->problem->order, ties, found));
}

/* The warp takes slots from a counter for its lanes' chosen elements. The lanes take them in turn,
 * so that their writes lie side by side. Returns whether any lane chose any. */
RFI_INLINE bool take_slots(uint32_t *counter, uint32_t chosen, uint32_t *slots) {
    uint32_t count = warp_fold(RFI_OP_SUM, __popc(chosen));
    if (count == 0)
        return false;
    uint32_t next = warp_add_once(counter, count);
#pragma unroll
    for (int32_t i = 0; i < BATCH; i++) {
        uint32_t lanes = __ballot_sync(ALL_LANES, chosen >> i & 1);
        slots[i] = next + __popc(lanes & lanes_before());
        next += __popc(lanes);
    }
    return true;
}

/* Makes the pass that lists the elements within `range` and writes out those above it. */
RFI_INLINE void split_at(rfi_type type, team_block *self, const source *from, rank_range range) {
    bool wide = is_wide(type);
    rank least = least_present(wide, range);
    RFI_ROLLED
    for (uint32_t at = first_run(&self->group); at < from->count; at += run_stride(&self->group)) {
        rank ranks[BATCH];
        uint32_t above = 0, inside = 0, slots[BATCH];
        load_run(type, from, at, ranks);
#pragma unroll
        for (int32_t i = 0; i < BATCH; i++) {
            above |= outranks(wide, ranks[i], range.best) << i;
            inside |= !outranks(wide, least, ranks[i]) << i;
        }
        inside &= ~above;
        if (take_slots(&common_tally(self)->listed, inside, slots)) {
#pragma unroll
            for (int32_t i = 0; i < BATCH; i++)
                if (inside >> i & 1)
                    store_rank(wide, common_survivors(self).ranks, slots[i], ranks[i]);
        }
        if (take_slots(&common_tally(self)->written, above, slots)) {
#pragma unroll
            for (int32_t i = 0; i < BATCH; i++)
                if (above >> i & 1)
                    emit_result(type, self, from->row.ties, slots[i],
                                result_by_value(wide, from->row.ties, ranks[i]));
        }
    }
    team_sync(&self->group);
}

/* Only the leader calls this. The rest of the results are the best in the list. */
RFI_INLINE void write_rest(rfi_type type, const team_block *self, tie_rule ties, uint32_t wanted) {
    const topk_lists *spill = &self->settings->spill;
    topk_tally tally = *common_tally(self);
    uint32_t taken = min(wanted - tally.written, tally.listed);
    select_memory memory = fetch_survivors(type, self, tally.listed);
    int32_t order = self->settings->lists_all ? self->problem->order : TOPK_ANY_ORDER;
    order_best(is_wide(type), order, ties, memory, tally.listed, taken);
    RFI_ROLLED
    for (uint32_t i = threadIdx.x; i < taken; i += blockDim.x) {
        rank best = load_rank(is_wide(type), memory.ranks, i);
        emit_result(type, self, ties, tally.written + i,
                    result_in_order(is_wide(type), order, ties, best));
    }
    if (spill->row_capacity == 0)
        pad_results(type, self, tally.written + taken);
    else if (threadIdx.x == 0)
        *stored_count(spill, self->context, own_row(self)) = tally.written + taken;
}

RFI_INLINE void select_segment(rfi_type type, team_block *self, const topk_segment *segment) {
    bool lists_all = self->settings->lists_all;
    uint32_t wanted = segment->wanted;
    source from = open_source(type, self, segment);
    from.count = wanted > 0 ? from.count : 0;
    boundary edge = {{NO_RANK, top_rank(type)}, 0, from.count};
    if (!lists_all && from.count <= wanted)
        edge = {{NO_RANK, NO_RANK}, from.count, 0};
    __syncthreads(); /* This publishes the outputs' addresses, even if nothing is narrowed. */

    for (rank_range window = from.window;
         (lists_all ? edge.above : 0) + edge.inside > self->settings->capacity; window = edge.range)
        edge = narrow(type, self, &from, edge, window, wanted);
    split_at(type, self, &from, {edge.range.worst, lists_all ? top_rank(type) : edge.range.best});
    if (is_leader(&self->group))
        write_rest(type, self, from.row.ties, wanted);
}

#include "constants.h"

/* The loop over a queue needs the registers of a wide type. */
KERNEL(TOPK_RESIDENT_THREADS(SPEC_FORM == TOPK_QUEUED ? RFI_UINT64 : SPEC_TYPE, SPEC_FORM), 1)
topk_radix_select(PARAMETER topk_problem problem, PARAMETER topk_team_settings settings,
                  PARAMETER rfi_context context) {
    __shared__ block_state state;
    extern __shared__ __align__(128) char shared[];
    team_block self = {&problem, &settings, &context, &state, shared, SPEC_FORM};
    self.group = join_team(SPEC_TEAM, settings.blocks,
                           (uint32_t *)(context.workspace + settings.arrivals_offset));
    if (SPEC_TEAM != RFI_TEAM_GRID) /* A grid team's tally is in the zeroed workspace. */
        reset_team(&self);
    start_early(&problem, &settings, sizeof settings);
    wait_for_previous_kernel();
    let_next_kernel_start();

    int64_t row;
    topk_segment segment;
    RFI_ROLLED
    for (uint32_t turn = 0; find_row(&self, turn, &row); turn++)
        if (take_segment(SPEC_TYPE, &self, row, &segment))
            select_segment(SPEC_TYPE, &self, &segment);
}
