/* This kernel serves short rows, each of which a group of lanes holds in registers. For few q it
 * bisects on counts, and for many it sorts the keys with a network. The warps of a block sort a
 * run each, and then bisect over the runs for several q at once. */
#include "cuda/device/kernel.cuh"
#include "engines/sort/gpu/network.cuh"
#include "ops/quantile/gpu/group.cuh"

/* A cut has `above` keys above its bound. */
typedef struct key_cut {
    uint64_t bound;
    uint32_t above;
} key_cut;

/* Bisects for a cut that has just `wanted` keys above it. If ties allow none, it returns the lowest
 * cut that has fewer. `low` is below every key but 0, and `high` is the greatest key. */
RFI_INLINE key_cut find_cut(lane_group *group, uint64_t low, uint64_t high, uint32_t wanted) {
    int32_t size = group->size;
    key_cut cut = {high, 0};
    RFI_ROLLED
    while (__any_sync(ALL_LANES, cut.above != wanted && is_above(size, cut.bound, low))) {
        uint64_t middle = as_key(size, low + (as_key(size, cut.bound - low) >> 1));
        uint32_t above = count_above(group, middle);
        if (above <= wanted)
            cut = {middle, above};
        else
            low = middle + 1;
    }
    return cut;
}

/* The whole warp calls this. It finds q[first + offset] and every `stride` on, where only `offset`
 * may differ between its groups. */
RFI_INLINE void bisect_for_results(lane_group *group, const quantile_problem *problem,
                                   int32_t first, int32_t offset, int32_t stride) {
    uint64_t high = greatest_up_to(group, UINT64_MAX);
    uint64_t low = as_key(group->size, least_above(group, 0) - 1);
    uint32_t present = max(group->present, 1);
    RFI_ROLLED
    for (; first < problem->count; first += stride) {
        int32_t index = min(first + offset, problem->count - 1);
        quantile_ranks ranks = quantile_ranks_of(problem, index, present);
        uint32_t wanted = present - 1 - ranks.lower;
        key_cut cut = find_cut(group, low, high, wanted);
        uint64_t lower = greatest_up_to(group, cut.bound), next = least_above(group, cut.bound);
        uint64_t upper = ranks.upper > ranks.lower && cut.above == wanted ? next : lower;
        if (lane_in(group) == 0 && index == first + offset)
            write_result(group, problem, index, high, lower, upper, ranks.weight);
    }
}

RFI_INLINE char *run_of_warp(const lane_group *group, uint32_t warp) {
    return group->shared + QUANTILE_SCRATCH_BYTES +
           warp * quantile_run_bytes(group->size, group->items);
}

/* Sorts each group's keys, or in a block each warp's, into shared memory. The network takes a
 * 32-bit key as an entry of one word: a 16-bit key and its tie-break. */
RFI_INLINE void sort_into_runs(const lane_group *group) {
    bool wide = group->size == 8;
    rfi_type type = wide ? RFI_UINT64 : RFI_UINT16;
    entry entries[QUANTILE_MOST_ITEMS];
#pragma unroll
    for (int32_t i = 0; i < group->items; i++)
        entries[i] = wide ? make_entry(type, group->keys[i], 0)
                          : make_entry(type, group->keys[i] >> ENTRY_TIE_BITS,
                                       group->keys[i] & ENTRY_TIE_MASK);
    sort_in_lanes(type, entries, group->items, group->is_block ? WARP_SIZE : group->lanes);
    char *mine = run_of_warp(group, warp_index()) + lane_index() * key_width(group);
    __syncwarp(); /* All lanes have read the last rows' runs. */
#pragma unroll
    for (int32_t i = 0; i < group->items; i++)
        rfi_store_bits(key_width(group), mine + i * WARP_SIZE * key_width(group),
                       wide ? entry_key(type, entries[i]) : entry_bits(type, entries[i]));
}

/* Each lane looks up the keys of its own q in the group's one run. */
RFI_INLINE void look_up_results(lane_group *group, const quantile_problem *problem) {
    group->run =
        run_of_warp(group, warp_index()) + (lane_index() - lane_in(group)) * key_width(group);
    uint32_t last = max(group->present, 1) - 1;
    __syncwarp();
    RFI_ROLLED
    for (int32_t index = lane_in(group); index < problem->count; index += group->lanes) {
        quantile_ranks ranks = quantile_ranks_of(problem, index, last + 1);
        write_result(group, problem, index, key_at_place(group, 0),
                     key_at_place(group, last - ranks.lower),
                     key_at_place(group, last - ranks.upper), ranks.weight);
    }
}

/* The block splits into small groups, with a lane for each run, and each group takes a q. */
RFI_INLINE void search_for_results(const lane_group *block, const quantile_problem *problem) {
    lane_group group = *block;
    group.is_block = false, group.searches = true;
    group.lanes = 1 << 32 - __clz(warp_count() - 1);
    group.is_spare = lane_in(&group) >= warp_count();
    group.run = run_of_warp(&group, group.is_spare ? 0 : lane_in(&group));
    int32_t first = over_lanes(&group, warp_index() * WARP_SIZE);
    __syncthreads();
    if (first < problem->count)
        bisect_for_results(&group, problem, first, over_lanes(&group, lane_index()),
                           over_lanes(&group, blockDim.x));
}

RFI_INLINE quantile_segment open_segment(const quantile_problem *problem,
                                         const rfi_context *context, int64_t row) {
    rfi_fault fault = {};
    quantile_segment segment = {};
    if (row >= 0)
        segment = quantile_open_segment(problem, row, &fault);
    if (fault.rule != RFI_FAULT_NONE)
        report_fault(context, fault);
    return segment;
}

RFI_INLINE void take_rows(bool sorts, lane_group *group, const quantile_problem *problem,
                          const rfi_context *context) {
    quantile_segment segment = open_segment(problem, context, group->row);
    segment.length = min(segment.length, group->items * group->lanes);
    load_keys(group, problem, &segment);
    if (!sorts)
        return bisect_for_results(group, problem, 0, 0, 1);
    sort_into_runs(group);
    if (group->is_block)
        search_for_results(group, problem);
    else
        look_up_results(group, problem);
}

RFI_INLINE void queue_segment(const quantile_problem *problem,
                              const quantile_short_settings *settings, quantile_queues *queues,
                              int64_t row, uint32_t length) {
    if (length > settings->longest_long) {
        uint64_t giant = atomicAdd(&queues->queued[QUANTILE_GIANT], 1);
        if (giant < settings->most_giants) { /* Only segments that overlap can be more. */
            queues->giant_rows[giant] = row, queues->giant_lengths[giant] = length;
            return;
        }
    }
    int32_t queue = length > settings->longest_medium ? QUANTILE_LONG : QUANTILE_MEDIUM;
    *quantile_queue_entry(problem, queues, queue, atomicAdd(&queues->queued[queue], 1)) = row;
}

/* Each lane measures a segment. The warp takes the short ones longest first, as many at a time as
 * fit its registers. */
RFI_INLINE void take_ragged_rows(bool sorts, lane_group *group, const quantile_problem *problem,
                                 const quantile_short_settings *settings,
                                 const rfi_context *context, int64_t first) {
    int64_t row = first + lane_index();
    bool exists = lane_index() < settings->rows && row < problem->segments.rows.count;
    uint32_t length = open_segment(problem, context, exists ? row : -1).length;
    bool is_short = length <= group->items * WARP_SIZE;
    if (!is_short)
        queue_segment(problem, settings, (quantile_queues *)context->workspace, row, length);
    uint32_t count = __popc(__ballot_sync(ALL_LANES, exists && is_short));
    entry mine = exists && is_short ? make_entry(RFI_UINT16, length, lane_index() + 1) : no_entry();
    sort_in_lanes(RFI_UINT16, &mine, 1, WARP_SIZE);

    RFI_ROLLED
    for (uint32_t taken = 0; taken < count; taken += over_lanes(group, WARP_SIZE)) {
        uint32_t longest = __shfl_sync(ALL_LANES, (uint32_t)entry_key(RFI_UINT16, mine), taken);
        group->lanes = 1 << 32 - __clz((max(longest, 1) - 1) / group->items);
        uint32_t place = taken + over_lanes(group, lane_index());
        uint32_t number = __shfl_sync(ALL_LANES, entry_tie(mine), place) - 1;
        group->row = place < count ? first + number : -1;
        take_rows(sorts, group, problem, context);
    }
}

#include "constants.h"

KERNEL(SPEC_FORM == QUANTILE_BY_BLOCK ? QUANTILE_SHORT_MOST_THREADS : QUANTILE_SHORT_THREADS,
       SPEC_SIZE == 8 ? 1 : 2)
quantile_short(PARAMETER quantile_problem problem, PARAMETER quantile_short_settings settings,
               PARAMETER rfi_context context) {
    extern __shared__ __align__(16) char shared[];
    uint64_t keys[SPEC_ITEMS];
    lane_group group = {
        SPEC_SIZE, SPEC_ITEMS, SPEC_FORM == QUANTILE_BY_BLOCK, false, settings.lanes, keys, shared};
    int64_t first = block_number(), rows = problem.segments.rows.count;
    if (!group.is_block)
        first = (first * (QUANTILE_SHORT_THREADS / WARP_SIZE) + warp_index()) * settings.rows;
    wait_for_previous_kernel();
    let_next_kernel_start();
    if (first >= rows)
        return;
    if (SPEC_FORM == QUANTILE_BY_LENGTH)
        return take_ragged_rows(SPEC_SORTS, &group, &problem, &settings, &context, first);
    int64_t row = first + (group.is_block ? 0 : over_lanes(&group, lane_index()));
    group.row = row < rows ? row : -1;
    take_rows(SPEC_SORTS, &group, &problem, &context);
}
