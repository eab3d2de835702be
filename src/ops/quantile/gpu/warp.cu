/* This kernel serves short rows. A group of neighbouring lanes, from one to a whole warp, holds a
 * row's keys in registers. For few q it bisects on counts, and for many it sorts the keys with a
 * network. Neither needs a barrier.
 *
 * An absent element gets the key 0. No key is less, so ranks that count from the greatest key never
 * notice it. */
#include "cuda/device/kernel.cuh"
#include "cuda/device/pack.cuh"
#include "engines/sort/gpu/network.cuh"
#include "ops/quantile/gpu/keys.cuh"

enum { MOST_ITEMS = 32 };

/* `size` and `items` are constants. */
typedef struct lane_group {
    int32_t size, items; /* Each lane holds `items` keys. */
    uint32_t lane_bits;  /* The group has 2^lane_bits lanes. */
    int64_t row;         /* This is -1 for a group that only keeps step with the warp. */
    uint64_t *keys;
    uint32_t present; /* The row has this many elements. */
} lane_group;

RFI_INLINE uint32_t lanes_of(const lane_group *group) {
    return 1u << group->lane_bits;
}

RFI_INLINE uint32_t lane_in(const lane_group *group) {
    return lane_index() & lanes_of(group) - 1;
}

RFI_INLINE uint32_t sum_in(const lane_group *group, uint32_t value) {
    if (lanes_of(group) == WARP_SIZE)
        return warp_fold(RFI_OP_SUM, value);
    RFI_ROLLED
    for (uint32_t distance = 1; distance < lanes_of(group); distance *= 2)
        value += __shfl_xor_sync(ALL_LANES, value, distance);
    return value;
}

/* Returns the distance from `key` to the group's nearest key at or above it, or with `downwards` at
 * or below it. The keys on the other side wrap around, to greater distances. */
RFI_INLINE uint64_t distance_to_nearest(const lane_group *group, uint64_t key, bool downwards) {
    int32_t size = group->size;
    uint64_t least = UINT64_MAX;
#pragma unroll
    for (int32_t i = 0; i < group->items; i++)
        least = lesser_key(size, least, downwards ? key - group->keys[i] : group->keys[i] - key);
    if (size < 8 && lanes_of(group) == WARP_SIZE)
        return warp_fold(RFI_OP_MIN, (uint32_t)least);
    RFI_ROLLED
    for (uint32_t distance = 1; distance < lanes_of(group); distance *= 2)
        least = lesser_key(size, least, swap_with_lane(size == 8, least, distance));
    return least;
}

RFI_INLINE uint64_t greatest_up_to(const lane_group *group, uint64_t bound) {
    return as_key(group->size, bound - distance_to_nearest(group, bound, true));
}

RFI_INLINE uint64_t least_above(const lane_group *group, uint64_t bound) {
    return as_key(group->size, bound + 1 + distance_to_nearest(group, bound + 1, false));
}

RFI_INLINE uint32_t count_above(const lane_group *group, uint64_t bound) {
    uint32_t counts[2] = {}; /* Two chains of additions hide each other's latency. */
#pragma unroll
    for (int32_t i = 0; i < group->items; i++)
        counts[i % 2] = add_if_above(group->size, counts[i % 2], 1, group->keys[i], bound);
    return sum_in(group, counts[0] + counts[1]);
}

/* A lane takes every so-manyth element of a line, from its own number on. It loads those that have
 * a bit in `wanted`, all at once, and gets `filler` for the rest. */
RFI_INLINE void load_items(int32_t size, const lane_group *group, rfi_line line, uint32_t wanted,
                           uint64_t filler, uint64_t *items) {
    const char *address = rfi_at(line, lane_in(group));
#pragma unroll
    for (int32_t i = 0; i < group->items; i++, address += line.step << group->lane_bits) {
        pack loaded = {{(uint32_t)filler, (uint32_t)(filler >> 32)}};
        load_pack_if(wanted >> i & 1, size, 1, address, &loaded);
        items[i] = size == 8 ? element_in_words(size, loaded.words, 0) : loaded.words[0];
    }
}

RFI_INLINE void load_keys(lane_group *group, const quantile_problem *problem,
                          const quantile_segment *segment) {
    uint32_t mine = (segment->length + lanes_of(group) - 1 - lane_in(group)) >> group->lane_bits;
    uint32_t present = mine < MOST_ITEMS ? (1u << mine) - 1 : UINT32_MAX;
    group->present = segment->length;
    if (problem->mask.size) {
        load_items(1, group, segment->mask, present, 0, group->keys);
        present = 0;
#pragma unroll
        for (int32_t i = 0; i < group->items; i++)
            present = add_if_above(1, present, 1u << i, group->keys[i], 0);
        group->present = sum_in(group, __popc(present));
    }
    uint64_t least = quantile_element(rfi_unsigned_of_size(group->size), &problem->order, 0);
    load_items(group->size, group, segment->x, present, least, group->keys);
#pragma unroll
    for (int32_t i = 0; i < group->items; i++)
        group->keys[i] = quantile_key(group->size, &problem->order, group->keys[i]);
}

RFI_INLINE void write_result(const lane_group *group, const quantile_problem *problem,
                             int32_t index, uint64_t greatest, uint64_t lower, uint64_t upper,
                             double weight) {
    uint64_t bits = group->present ? problem->nan : problem->empty;
    if (group->present && !is_above(group->size, greatest, problem->order.top))
        bits = quantile_result(group->size, problem, lower, upper, weight);
    if (group->row >= 0)
        quantile_write(problem, group->row, index, bits);
}

/* A cut has `above` keys above its bound. */
typedef struct key_cut {
    uint64_t bound;
    uint32_t above;
} key_cut;

/* Bisects for a cut that has just `wanted` keys above it. If ties allow none, it returns the lowest
 * cut that has fewer. `low` is below every key but 0, and `high` is the greatest key. */
RFI_INLINE key_cut find_cut(const lane_group *group, uint64_t low, uint64_t high, uint32_t wanted) {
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

RFI_INLINE void bisect_for_results(const lane_group *group, const quantile_problem *problem) {
    uint64_t high = greatest_up_to(group, UINT64_MAX);
    uint64_t low = as_key(group->size, least_above(group, 0) - 1);
    uint32_t present = max(group->present, 1);
    RFI_ROLLED
    for (int32_t index = 0; index < problem->count; index++) {
        quantile_ranks ranks = quantile_ranks_of(problem, index, present);
        uint32_t wanted = present - 1 - ranks.lower;
        key_cut cut = find_cut(group, low, high, wanted);
        uint64_t lower = greatest_up_to(group, cut.bound), next = least_above(group, cut.bound);
        uint64_t upper = ranks.upper > ranks.lower && cut.above == wanted ? next : lower;
        if (lane_in(group) == 0)
            write_result(group, problem, index, high, lower, upper, ranks.weight);
    }
}

/* The network takes a 32-bit key as an entry of one word: a 16-bit key and its tie-break. */
RFI_INLINE void sort_keys(lane_group *group) {
    bool wide = group->size == 8;
    rfi_type type = wide ? RFI_UINT64 : RFI_UINT16;
    entry entries[MOST_ITEMS];
#pragma unroll
    for (int32_t i = 0; i < group->items; i++)
        entries[i] = wide ? make_entry(type, group->keys[i], 0)
                          : make_entry(type, group->keys[i] >> ENTRY_TIE_BITS,
                                       group->keys[i] & ENTRY_TIE_MASK);
    sort_in_lanes(type, entries, group->items, lanes_of(group));
#pragma unroll
    for (int32_t i = 0; i < group->items; i++)
        group->keys[i] = wide ? entry_key(type, entries[i]) : entry_bits(type, entries[i]);
}

/* The sorted keys go to shared memory, where each lane looks up those of its own q. */
RFI_INLINE void sort_for_results(lane_group *group, const quantile_problem *problem, char *shared) {
    int32_t width = group->size == 8 ? 8 : 4, items = group->items;
    char *keys =
        shared + (warp_index() * items * WARP_SIZE + lane_index() - lane_in(group)) * width;
    sort_keys(group);
    __syncwarp();
#pragma unroll
    for (int32_t i = 0; i < items; i++)
        rfi_store_bits(width, keys + (i * WARP_SIZE + lane_in(group)) * width, group->keys[i]);
    __syncwarp();

    uint32_t present = max(group->present, 1);
    RFI_ROLLED
    for (int32_t index = lane_in(group); index < problem->count; index += lanes_of(group)) {
        quantile_ranks ranks = quantile_ranks_of(problem, index, present);
        uint32_t places[] = {0, present - 1 - ranks.lower, present - 1 - ranks.upper};
        uint64_t found[3];
#pragma unroll
        for (int32_t i = 0; i < 3; i++)
            found[i] = rfi_load_bits(
                width, keys + (places[i] % items * WARP_SIZE + places[i] / items) * width);
        write_result(group, problem, index, found[0], found[1], found[2], ranks.weight);
    }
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
                          const rfi_context *context, char *shared) {
    quantile_segment segment = open_segment(problem, context, group->row);
    segment.length = min(segment.length, group->items << group->lane_bits);
    load_keys(group, problem, &segment);
    if (sorts)
        sort_for_results(group, problem, shared);
    else
        bisect_for_results(group, problem);
}

RFI_INLINE void queue_segment(const quantile_problem *problem,
                              const quantile_warp_settings *settings, quantile_queues *queues,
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
                                 const quantile_warp_settings *settings, const rfi_context *context,
                                 int64_t first, char *shared) {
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
    for (uint32_t taken = 0; taken < count; taken += WARP_SIZE >> group->lane_bits) {
        uint32_t longest = __shfl_sync(ALL_LANES, (uint32_t)entry_key(RFI_UINT16, mine), taken);
        group->lane_bits = 32 - __clz((max(longest, 1) - 1) / group->items);
        uint32_t place = taken + (lane_index() >> group->lane_bits);
        uint32_t number = __shfl_sync(ALL_LANES, entry_tie(mine), place) - 1;
        group->row = place < count ? first + number : -1;
        take_rows(sorts, group, problem, context, shared);
    }
}

#include "constants.h"

KERNEL(QUANTILE_WARPS *WARP_SIZE, SPEC_SIZE == 8 ? 2 : 4)
quantile_warp(PARAMETER quantile_problem problem, PARAMETER quantile_warp_settings settings,
              PARAMETER rfi_context context) {
    extern __shared__ __align__(16) char shared[];
    int64_t first = (block_number() * QUANTILE_WARPS + warp_index()) * settings.rows;
    int64_t row = first + (lane_index() >> settings.lane_bits);
    uint64_t keys[SPEC_ITEMS];
    lane_group group = {SPEC_SIZE, SPEC_ITEMS, settings.lane_bits,
                        row < problem.segments.rows.count ? row : -1, keys};
    wait_for_previous_kernel();
    let_next_kernel_start();
    if (first >= problem.segments.rows.count)
        return;
    if (SPEC_RAGGED)
        take_ragged_rows(SPEC_SORTS, &group, &problem, &settings, &context, first, shared);
    else
        take_rows(SPEC_SORTS, &group, &problem, &context, shared);
}
