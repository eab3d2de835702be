/* Long rows and any k: a team of blocks per row. The team is one block, a cluster or part of a
 * grid.
 *
 * The row is read once. A sample gives a threshold, every warp streams its tiles past it, and the
 * few survivors go straight into the leader's list, where the leader selects exactly. If too few or
 * too many survive, exact histogram passes find the threshold instead. Those passes also serve a k
 * too large for the list, which then holds only the elements near the boundary. */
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
static_assert(sizeof(block_state) <= TOPK_STATIC_SHARED_BYTES, "the planner counts on this");

/* Registers are short, so this holds no addresses that the functions below can work out. */
typedef struct worker {
    const topk_problem *problem;
    const topk_team_settings *settings;
    const rfi_context *context;
    block_state *state;
    char *shared; /* buckets, the list, then the ring's slots */
    team crew;
    ring tiles;
} worker;

RFI_INLINE uint32_t bucket_bytes(void) {
    return RFI_BUCKETS_PER_THREAD * sizeof(uint32_t) * opaque(blockDim.x);
}

RFI_INLINE uint32_t lists_end(rfi_type type, const worker *self) {
    return bucket_bytes() + self->settings->capacity * rfi_rank_bytes(type);
}

/* The spare list is the ring's slots, which are idle by the time it is used. */
RFI_INLINE select_memory own_memory(rfi_type type, const worker *self) {
    uint32_t capacity = self->settings->capacity;
    select_memory own = {rank_list_in(self->shared + bucket_bytes(), capacity),
                         rank_list_in(self->shared + lists_end(type, self), capacity),
                         (uint32_t *)self->shared, &self->state->scratch};
    return own;
}

/* A grid team's region of the workspace is laid out like shared memory. */
RFI_INLINE char *common_bytes(const worker *self, uint32_t offset) {
    const topk_team_settings *settings = self->settings;
    char *region = self->context->workspace + settings->regions_offset +
                   opaque(self->crew.index) * settings->region_bytes;
    return (char *)common_memory(&self->crew, self->shared + offset, region + offset);
}

RFI_INLINE topk_tally *common_tally(const worker *self) {
    topk_tally *tallies = (topk_tally *)(self->context->workspace + self->settings->tallies_offset);
    return (topk_tally *)common_memory(&self->crew, &self->state->tally,
                                       tallies + opaque(self->crew.index));
}

RFI_INLINE common_list common_survivors(const worker *self) {
    uint32_t capacity = self->settings->capacity;
    common_list list = {rank_list_in(common_bytes(self, bucket_bytes()), capacity),
                        &common_tally(self)->listed, capacity};
    return list;
}

RFI_INLINE histogram_memory common_histogram(const worker *self) {
    histogram_memory memory = {(uint32_t *)self->shared, (uint32_t *)common_bytes(self, 0),
                               &self->state->scratch.scan};
    return memory;
}

/* Readies the tally and the ring. No block may still be using either. */
RFI_INLINE void reset_team(worker *self) {
    if (is_leader(&self->crew) && threadIdx.x == 0)
        *common_tally(self) = {};
    fence_before_bulk_copy(); /* the ring's slots were the spare list */
    team_sync(&self->crew);
}

/* A grid samples together. Each block folds its threads' maxima into a few groups and publishes
 * them, and each thread takes back a share of them all. Has a team barrier. */
RFI_INLINE rank pool_samples(rfi_type type, worker *self, rank mine) {
    bool wide = is_wide(type);
    uint32_t per_block = self->settings->groups_per_block;
    rank_list in_block = own_memory(type, self).ranks;
    rank_list in_team =
        rank_list_in(common_bytes(self, lists_end(type, self)), self->crew.blocks * per_block);
    store_rank(wide, in_block, threadIdx.x, mine);
    __syncthreads();
    if (threadIdx.x < WARP_SIZE) {
        for (uint32_t i = threadIdx.x + WARP_SIZE; i < blockDim.x; i += WARP_SIZE)
            mine = better_rank(wide, mine, load_rank(wide, in_block, i));
        for (uint32_t distance = WARP_SIZE / 2; distance >= per_block; distance /= 2)
            mine = better_rank(wide, mine, shuffle_rank(wide, mine, lane_index() ^ distance));
        if (threadIdx.x < per_block)
            store_rank(wide, in_team, self->crew.block * per_block + threadIdx.x, mine);
    }
    team_sync(&self->crew);
    mine = NO_RANK;
    for (uint32_t i = threadIdx.x; i < self->crew.blocks * per_block; i += blockDim.x)
        mine = better_rank(wide, mine, load_rank(wide, in_team, i));
    return mine;
}

typedef struct sample {
    rank mine; /* the best of this thread's group */
    group_counts expected;
} sample;

/* Unless a grid pools them, all blocks read the same sample, which is quicker than exchanging parts
 * of it. A short row gets none, and then no rank is reached by the groups expected. */
RFI_INLINE sample take_sample(rfi_type type, worker *self, const ranked_row *row, uint32_t wanted) {
    const team *crew = &self->crew;
    bool pooled = crew->kind == RFI_TEAM_GRID && self->settings->groups_per_block > 0;
    uint32_t blocks = pooled ? crew->blocks : 1, threads = blocks * blockDim.x;
    uint32_t length = row_length(row);
    sample taken = {NO_RANK, {0, UINT32_MAX}};
    if (length < 2 * threads || wanted == length)
        return taken;

    uint32_t draws = (length - 1) / (threads * self->settings->sample_stride) + 1;
    uint32_t run = threadIdx.x / RFI_SAMPLE_RUN * blocks + (pooled ? crew->block : 0);
    taken.mine = best_of_draws(type, row, plan_draws(length, draws, run, threads / RFI_SAMPLE_RUN));
    if (pooled)
        taken.mine = pool_samples(type, self, taken.mine);
    taken.expected = expect_groups(blockDim.x, draws * blocks, wanted, length);
    return taken;
}

RFI_INLINE void write_unsorted(rfi_type type, const worker *self, tie_rule ties, uint32_t slot,
                               rank value) {
    bool wide = is_wide(type);
    result found = result_by_value(wide, ties, value);
    if (self->settings->spill.row_capacity == 0)
        write_result(type, self->problem, &self->state->output, slot, found);
    else
        store_rank(
            wide,
            spilled_ranks(self->problem, &self->settings->spill, self->context, self->state->row),
            slot, self->problem->order == TOPK_BY_INDEX ? rank_by_position(wide, found) : value);
}

/* One pass that lists the elements within `range` and writes out those above it. */
RFI_INLINE void split_at_range(rfi_type type, worker *self, const ranked_row *row,
                               rank_range range) {
    filter wanted = make_filter(type, row, range.worst);
    for (; ring_has_tile(&self->tiles, &row->elements);
         release_tile(rfi_size_of(type), &self->tiles, &row->elements)) {
        tile at = next_tile(type, &self->tiles, row);
        uint32_t hits = find_hits(type, row, at, &wanted), inside = 0;
        for (uint32_t left = hits; left;) {
            uint32_t bit = take_hit(&left);
            inside |= !outranks(is_wide(type), rank_hit(type, row, at, bit), range.best) << bit;
        }
        append_hits(type, row, at, inside, common_survivors(self));

        /* Lanes take slots in turn, so that their writes lie side by side. */
        uint32_t above = hits ^ inside, count = warp_fold(FOLD_ADD, __popc(above));
        if (count == 0)
            continue;
        uint32_t slot = warp_add_once(&common_tally(self)->written, count);
        for (uint32_t lanes; (lanes = __ballot_sync(ALL_LANES, above)); slot += __popc(lanes))
            if (above)
                write_unsorted(type, self, row->ties, slot + __popc(lanes & lanes_before()),
                               rank_hit(type, row, at, take_hit(&above)));
    }
}

/* Fills the list whatever the data. That takes two passes if the last rank wanted is within
 * `window`, and at worst one more for each nine bits of a rank. */
RFI_INLINE void collect_exactly(rfi_type type, worker *self, const topk_segment *segment,
                                const ranked_row *row, rank_range window) {
    bool lists_all = self->settings->lists_all;
    boundary edge = {{NO_RANK, top_rank(type)}, 0, segment->length};
    if (!lists_all && segment->wanted == segment->length)
        edge = {{NO_RANK, NO_RANK}, segment->length, 0};
    for (; (lists_all ? edge.above : 0) + edge.inside > self->settings->capacity;
         window = edge.range)
        edge = narrow_boundary(type, &self->crew, &self->tiles, row, edge, window, segment->wanted,
                               common_histogram(self));
    if (lists_all)
        edge.range.best = top_rank(type);
    start_pass(type, &self->crew, &self->tiles, row);
    split_at_range(type, self, row, edge.range);
    team_sync(&self->crew);
}

/* Returns the tally, the same in every block, once the list holds all the results not yet written.
 */
RFI_INLINE topk_tally collect(rfi_type type, worker *self, const topk_segment *segment,
                              const ranked_row *row) {
    bool lists_all = self->settings->lists_all;
    sample taken = take_sample(type, self, row, segment->wanted);
    if (lists_all) /* after the sample, whose loads would queue behind the tiles */
        start_pass(type, &self->crew, &self->tiles, row);
    rank_range guess = {NO_RANK, top_rank(type)};
    if (taken.expected.most <= blockDim.x)
        guess.worst = bisect_threads(type, taken.mine, taken.expected.most);

    if (lists_all) {
        keep_at_least(type, &self->tiles, row, guess.worst, common_survivors(self));
        team_sync(&self->crew);
        topk_tally tally = {common_tally(self)->listed, 0};
        if (tally.listed <= self->settings->capacity &&
            (tally.listed >= segment->wanted || guess.worst == NO_RANK))
            return tally;
        team_sync(&self->crew); /* all have read the tally */
        reset_team(self);
        guess.worst = NO_RANK;
    } else if (taken.expected.fewest > 0) {
        guess.best = better_rank(is_wide(type), guess.worst,
                                 bisect_threads(type, taken.mine, taken.expected.fewest));
    }
    collect_exactly(type, self, segment, row, guess);
    return *common_tally(self);
}

/* For the leader. Returns the best `taken` survivors, as ranks of `order`. */
RFI_INLINE rank_list order_survivors(rfi_type type, const worker *self, tie_rule ties,
                                     uint32_t listed, uint32_t taken, int32_t order) {
    bool wide = is_wide(type);
    select_memory own = own_memory(type, self);
    rank_list ranks = own.ranks;
    if (self->crew.kind == RFI_TEAM_GRID) {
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

/* For the leader. */
RFI_INLINE void write_best(rfi_type type, const worker *self, const topk_segment *segment,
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

RFI_INLINE void select_segment(rfi_type type, bool plain, worker *self,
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

    team_arrive_after_reading(&self->crew); /* the leader must outlive the reads of its tally */
    if (is_leader(&self->crew))
        write_best(type, self, segment, row.ties, tally);
    if (self->crew.kind != RFI_TEAM_BLOCK)
        team_wait(&self->crew);
}

RFI_INLINE void take_row(rfi_type type, int32_t form, worker *self, int64_t row) {
    const topk_routing *routing = &self->settings->routing;
    bool speaks = is_leader(&self->crew) && threadIdx.x == 0, plain = form == TOPK_PLAIN;
    topk_segment segment =
        open_segment(rfi_size_of(type), plain, self->problem, self->context, row, speaks);
    if (form != TOPK_GENERAL || segment.length <= routing->longest_kept)
        select_segment(type, plain, self, &segment);
    else if (speaks)
        queue_segment(self->problem, routing, self->context, &segment);
}

RFI_INLINE void serve_queue(rfi_type type, worker *self) {
    bool giant = self->crew.kind == RFI_TEAM_CLUSTER;
    RFI_ROLLED
    for (int64_t item = self->crew.index; item < *queue_count(self->context, giant);
         item += self->crew.count) {
        take_row(type, TOPK_QUEUED, self, *queue_entry(self->problem, self->context, giant, item));
        __syncthreads(); /* a team of one has not waited yet */
        reset_team(self);
    }
}

/* Keeps the memory busy while the previous kernel ends and while the sample is taken. */
RFI_INLINE void prefetch_row(rfi_type type, const worker *self) {
    int32_t size = rfi_size_of(type);
    span row = span_of(size, topk_plain_line(size, &self->problem->x, self->crew.index).first, size,
                       self->problem->segments.row_length);
    uint32_t share = self->settings->prefetch_bytes / VECTOR_BYTES;
    prefetch_vectors(size, &row, (warp_index() * self->crew.blocks + self->crew.block) * share,
                     share);
}

#include "constants.h"

/* A team takes one row, unless it serves a queue: a loop over rows costs registers. */
KERNEL(TOPK_RESIDENT_THREADS(SPEC_TYPE, SPEC_FORM), 1)
topk_team(PARAMETER topk_problem problem, PARAMETER topk_team_settings settings,
          PARAMETER rfi_context context) {
    __shared__ block_state state;
    extern __shared__ __align__(128) char shared[];
    worker self = {&problem, &settings,
                   &context, &state,
                   shared,   join_team(SPEC_TEAM, settings.blocks, (uint32_t *)context.workspace)};
    self.tiles = make_ring(shared + lists_end(SPEC_TYPE, &self), state.barriers,
                           rfi_tile_bytes(SPEC_TYPE), settings.stages);
    if (SPEC_TEAM != RFI_TEAM_GRID) /* whose tally is in the zeroed workspace */
        reset_team(&self);
    if (SPEC_FORM == TOPK_PLAIN)
        prefetch_row(SPEC_TYPE, &self);
    wait_for_previous_kernel();
    let_next_kernel_start();

    if (SPEC_FORM == TOPK_QUEUED)
        serve_queue(SPEC_TYPE, &self);
    else
        take_row(SPEC_TYPE, SPEC_FORM, &self, self.crew.index);
}
