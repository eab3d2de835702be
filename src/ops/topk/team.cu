/* Long rows and any k: a team of blocks per row. The team is one block, a cluster or part of a grid.
 *
 * The row is read once. A sample gives a threshold, every warp streams its tiles past it, and the few
 * survivors go straight into the leader's list, where the leader selects exactly. If too few or too
 * many survive, exact histogram passes find the threshold instead. Those passes also serve a k too
 * large for the list, which then holds only the elements near the boundary. */
#include "cuda/device/guess.h"
#include "cuda/device/select.h"
#include "cuda/device/stream.h"
#include "ops/topk/device.h"

typedef struct block_state {
    topk_output output; /* waits here while the row streams, since registers are short */
    int64_t row;
    select_scratch scratch;
    topk_tally tally;
    uint64_t barriers[WARP_SIZE * RFI_MAX_STAGES];
} block_state;

typedef struct worker {
    const topk_problem *problem;
    const topk_team_settings *settings;
    const rfi_context *context;
    block_state *state;
    team crew;
    ring tiles;
    select_memory own; /* its spare list is the ring's slots, idle by the time it is used */

    /* Common to the team. */
    topk_tally *tally;
    common_list survivors;
    histogram_memory histogram;
    rank_list group_maxima;
} worker;

RFI_INLINE worker make_worker(rfi_type type, int32_t kind, const topk_problem *problem,
                              const topk_team_settings *settings, const rfi_context *context,
                              block_state *state, char *shared) {
    worker self = {problem, settings, context, state};
    self.crew = join_team(kind, settings->blocks, (uint32_t *)context->workspace);
    uint32_t capacity = settings->capacity, list_bytes = capacity * rfi_rank_bytes(type);
    uint32_t bucket_bytes = RFI_BUCKETS_PER_THREAD * blockDim.x * sizeof(uint32_t);
    char *list = shared + bucket_bytes, *slots = list + list_bytes;
    self.tiles = make_ring(slots, state->barriers, rfi_tile_bytes(type), settings->stages);
    self.own = {rank_list_in(list, capacity), rank_list_in(slots, capacity), (uint32_t *)shared,
                &state->scratch};

    char *region =
        context->workspace + settings->regions_offset + self.crew.index * settings->region_bytes;
    char *buckets = region + sizeof(topk_tally), *survivors = buckets + bucket_bytes;
    self.tally = (topk_tally *)common_memory(&self.crew, &state->tally, region);
    self.survivors = {rank_list_in(common_memory(&self.crew, list, survivors), capacity),
                      &self.tally->listed, capacity};
    self.histogram = {self.own.buckets, (uint32_t *)common_memory(&self.crew, shared, buckets),
                      &state->scratch.scan};
    self.group_maxima =
        rank_list_in(survivors + list_bytes, settings->blocks * settings->groups_per_block);
    return self;
}

/* The team sees this after its next barrier. */
RFI_INLINE void clear_tally(const worker *self) {
    if (is_leader(&self->crew) && threadIdx.x == 0)
        self->tally->listed = self->tally->written = 0;
}

/* A grid samples together. Each block folds its threads' maxima into a few groups and publishes them,
 * and each thread takes back a share of them all. Has a team barrier. */
RFI_INLINE rank pool_samples(bool wide, worker *self, rank mine) {
    uint32_t per_block = self->settings->groups_per_block;
    store_rank(wide, self->own.ranks, threadIdx.x, mine);
    __syncthreads();
    if (threadIdx.x < WARP_SIZE) {
        for (uint32_t i = threadIdx.x + WARP_SIZE; i < blockDim.x; i += WARP_SIZE)
            mine = better_rank(wide, mine, load_rank(wide, self->own.ranks, i));
        for (uint32_t distance = WARP_SIZE / 2; distance >= per_block; distance /= 2)
            mine = better_rank(wide, mine, shuffle_rank(wide, mine, lane_index() ^ distance));
        if (threadIdx.x < per_block)
            store_rank(wide, self->group_maxima, self->crew.block * per_block + threadIdx.x, mine);
    }
    team_sync(&self->crew);
    mine = NO_RANK;
    for (uint32_t i = threadIdx.x; i < self->crew.blocks * per_block; i += blockDim.x)
        mine = better_rank(wide, mine, load_rank(wide, self->group_maxima, i));
    return mine;
}

/* Starts the pass too, so that tiles arrive meanwhile, and has a team barrier. The blocks of a cluster
 * each read the same sample, which is quicker than exchanging parts of it. */
RFI_INLINE rank guess_threshold(rfi_type type, worker *self, const ranked_row *row,
                                uint32_t wanted) {
    team *crew = &self->crew;
    bool pooled = crew->kind == RFI_TEAM_GRID;
    uint32_t blocks = pooled ? crew->blocks : 1, threads = blocks * blockDim.x;
    uint32_t length = row_length(row);
    if (length < 2 * threads || length == wanted) {
        start_pass(type, crew, &self->tiles, row);
        team_sync(crew);
        return NO_RANK;
    }

    if (!pooled)
        team_arrive(crew);
    if (self->settings->regions_offset != 1)
        start_pass(type, crew, &self->tiles, row);
    uint32_t draws = (length - 1) / (threads * self->settings->sample_stride) + 1;
    uint32_t run = threadIdx.x / RFI_SAMPLE_RUN * blocks + (pooled ? crew->block : 0);
    rank mine = best_of_draws(type, row, draws, run, threads / RFI_SAMPLE_RUN);
    if (self->settings->regions_offset == 1)
        start_pass(type, crew, &self->tiles, row);
    uint32_t groups = blockDim.x;
    if (pooled) {
        mine = pool_samples(is_wide(type), self, mine);
        groups = min(groups, blocks * self->settings->groups_per_block);
    } else {
        team_wait(crew);
    }
    return bisect_threads(type, mine,
                          groups_needed(groups, __fdividef(draws * threads, groups), wanted, length));
}

RFI_INLINE void write_unsorted(rfi_type type, const worker *self, tie_rule ties, uint32_t slot,
                               rank value) {
    bool wide = is_wide(type);
    result found = result_by_value(wide, ties, value);
    if (self->settings->spill.row_capacity == 0)
        write_result(type, self->problem, &self->state->output, slot, found);
    else
        store_rank(wide, spilled_ranks(self->problem, &self->settings->spill, self->context, self->state->row), slot,
                   self->problem->order == TOPK_BY_INDEX ? rank_by_position(wide, found) : value);
}

/* One pass that lists the elements within `range` and writes out those above it. */
RFI_INLINE void split_at_range(rfi_type type, worker *self, const ranked_row *row, rank_range range) {
    filter wanted = make_filter(type, row, range.worst);
    for (; ring_has_tile(&self->tiles, &row->elements);
         release_tile(rfi_size_of(type), &self->tiles, &row->elements)) {
        tile at = next_tile(type, &self->tiles, row);
        uint32_t hits = find_hits(type, row, at, &wanted), inside = 0;
        for (uint32_t left = hits; left;) {
            uint32_t bit = take_hit(&left);
            inside |= !outranks(is_wide(type), rank_hit(type, row, at, bit), range.best) << bit;
        }
        append_hits(type, row, at, inside, &self->survivors);

        /* Lanes take slots in turn, so that their writes lie side by side. */
        uint32_t above = hits ^ inside, count = warp_fold(FOLD_ADD, __popc(above));
        if (count == 0)
            continue;
        uint32_t slot = lane_index() == 0 ? atomicAdd(&self->tally->written, count) : 0;
        slot = __shfl_sync(ALL_LANES, slot, 0);
        for (uint32_t lanes; (lanes = __ballot_sync(ALL_LANES, above)); slot += __popc(lanes))
            if (above)
                write_unsorted(type, self, row->ties, slot + __popc(lanes & lanes_before()),
                               rank_hit(type, row, at, take_hit(&above)));
    }
}

/* Fills the list whatever the data, in at most one pass for each nine bits of a rank, and one more. */
RFI_INLINE void collect_exactly(rfi_type type, worker *self, const topk_segment *segment,
                                const ranked_row *row) {
    bool lists_all = self->settings->sample_stride > 0;
    boundary edge = {{NO_RANK, top_rank(type)}, 0, segment->length};
    if (!lists_all && segment->wanted == segment->length)
        edge = {{NO_RANK, NO_RANK}, segment->length, 0};
    team_sync(&self->crew); /* all have read the tally */
    clear_tally(self);
    while ((lists_all ? edge.above : 0) + edge.inside > self->survivors.capacity)
        edge = narrow_boundary(type, &self->crew, &self->tiles, row, edge, segment->wanted,
                               &self->histogram);
    if (lists_all)
        edge.range.best = top_rank(type);
    start_pass(type, &self->crew, &self->tiles, row);
    team_sync(&self->crew);
    split_at_range(type, self, row, edge.range);
    team_sync(&self->crew);
}

/* Returns the tally, the same in every block, once the list holds all the results not yet written. */
RFI_INLINE topk_tally collect(rfi_type type, worker *self, const topk_segment *segment,
                              const ranked_row *row) {
    if (self->settings->sample_stride > 0) {
        clear_tally(self);
        rank guess = guess_threshold(type, self, row, segment->wanted);
        keep_at_least(type, &self->tiles, row, guess, &self->survivors);
        team_sync(&self->crew);
        topk_tally tally = {self->tally->listed, 0};
        if (tally.listed <= self->survivors.capacity &&
            (tally.listed >= segment->wanted || guess == NO_RANK))
            return tally;
    }
    collect_exactly(type, self, segment, row);
    return *self->tally;
}

/* Leaves the best `taken` survivors at the front of the leader's list, as ranks of `order`. */
RFI_INLINE void order_survivors(bool wide, const worker *self, tie_rule ties, uint32_t listed,
                                uint32_t taken, int32_t order) {
    rank_list ranks = self->own.ranks;
    if (self->crew.kind == RFI_TEAM_GRID) {
        copy_ranks(wide, ranks, self->survivors.ranks, listed);
        __syncthreads();
    }
    for (;; order = TOPK_BY_VALUE, listed = taken) {
        select_best(wide, self->own, listed, taken, order == TOPK_BY_VALUE);
        if (order != TOPK_BY_INDEX)
            return;
        for (uint32_t i = threadIdx.x; i < taken; i += blockDim.x)
            store_rank(wide, ranks, i,
                       rank_by_position(wide, result_by_value(wide, ties, load_rank(wide, ranks, i))));
        __syncthreads();
    }
}

/* For the leader. */
RFI_INLINE void write_best(rfi_type type, const worker *self, const topk_segment *segment,
                           tie_rule ties, topk_tally tally) {
    const topk_problem *problem = self->problem;
    const topk_spill *spill = &self->settings->spill;
    bool wide = is_wide(type);
    uint32_t taken = min(segment->wanted - tally.written, tally.listed);
    order_survivors(wide, self, ties, tally.listed, taken,
                    spill->row_capacity > 0 ? TOPK_ANY_ORDER : problem->order);

    if (spill->row_capacity > 0) {
        RFI_ROLLED
        for (uint32_t i = threadIdx.x; i < taken; i += blockDim.x)
            write_unsorted(type, self, ties, tally.written + i, load_rank(wide, self->own.ranks, i));
        if (threadIdx.x == 0)
            *spilled_count(spill, self->context, self->state->row) = tally.written + taken;
        return;
    }
    topk_output output = self->state->output;
    RFI_ROLLED
    for (uint32_t i = threadIdx.x; i < taken; i += blockDim.x)
        write_result(type, problem, &output, tally.written + i,
                     result_in_order(wide, problem, ties, load_rank(wide, self->own.ranks, i)));
    topk_write_padding(rfi_size_of(type), problem, &output,
                       tally.written + taken + threadIdx.x, problem->k, blockDim.x);
}

RFI_INLINE void select_segment(rfi_type type, bool plain, worker *self, const topk_segment *segment) {
    const topk_problem *problem = self->problem;
    ranked_row row = {span_of(rfi_size_of(type), segment->x.first, segment->x.step, segment->length),
                      problem->flip, tie_rule_for(segment->length, problem->later_wins),
                      segment->mask.first, segment->mask.step};
    if (threadIdx.x == blockDim.x - 1) {
        self->state->output = topk_open_output(rfi_size_of(type), plain, problem, segment);
        self->state->row = segment->row;
    }
    topk_tally tally = {};
    if (segment->wanted > 0)
        tally = collect(type, self, segment, &row);
    else
        __syncthreads();

    team_arrive(&self->crew); /* this block is done with the common memory */
    if (is_leader(&self->crew))
        write_best(type, self, segment, row.ties, tally);
    fence_before_bulk_copy(); /* the spare list becomes the ring again */
    team_wait(&self->crew);
    if (self->crew.kind == RFI_TEAM_CLUSTER)
        __syncthreads();
}

#include "constants.h"

KERNEL(1024, 1)
topk_team(PARAMETER topk_problem problem, PARAMETER topk_team_settings settings,
          PARAMETER rfi_context context) {
    __shared__ block_state state;
    extern __shared__ __align__(128) char shared[];
    worker self = make_worker(SPEC_TYPE, SPEC_TEAM, &problem, &settings, &context, &state, shared);
    wait_for_previous_kernel();
    if (settings.groups_per_block != 1)
        let_next_kernel_start();

    const topk_routing all_rows = {TOPK_ALL_ROWS, UINT32_MAX, UINT32_MAX};
    const topk_routing *routing = SPEC_PLAIN ? &all_rows : &settings.routing;
    bool speaks = is_leader(&self.crew) && threadIdx.x == 0;
    RFI_ROLLED
    for (int64_t item = self.crew.index; item < count_work(&problem, routing, &context);
         item += self.crew.count) {
        topk_segment segment =
            open_segment(rfi_size_of(SPEC_TYPE), SPEC_PLAIN, &problem, &context, row_of_work(&problem, routing, &context, item), speaks);
        if (segment.length <= routing->longest_kept)
            select_segment(SPEC_TYPE, SPEC_PLAIN, &self, &segment);
        else if (speaks)
            queue_segment(&problem, routing, &context, &segment);
    }
}
