/* A group of neighbouring lanes holds a short row's keys in registers. It is a power of two of a
 * warp's lanes, or a whole block. In a group that searches, each lane instead stands for a sorted
 * run of the row's keys in shared memory.
 *
 * An absent element gets the key 0. No key is less, so ranks that count from the greatest key never
 * notice it. */
#pragma once

#include "cuda/device/block.cuh"
#include "cuda/device/pack.cuh"
#include "ops/quantile/gpu/keys.cuh"

/* The first four members are constants. */
typedef struct lane_group {
    int32_t size, items; /* Each lane holds `items` keys. */
    bool is_block, searches;
    uint32_t lanes;
    uint64_t *keys;
    char *shared;
    int64_t row;      /* This is -1 for a group that only keeps step with the warp. */
    uint32_t present; /* The row has this many elements. */
    uint32_t turn;    /* A block's folds use two halves of shared memory in turn. */
    const char *run;  /* A searching lane has this run, */
    bool is_spare;    /* unless it only fills the group, and must count nothing. */
} lane_group;

RFI_INLINE uint32_t lane_in(const lane_group *group) {
    return group->is_block ? threadIdx.x : lane_index() & group->lanes - 1;
}

RFI_INLINE uint32_t over_lanes(const lane_group *group, uint32_t number) {
    return group->is_block ? number / group->lanes : number >> 31 - __clz(group->lanes);
}

RFI_INLINE uint32_t fold_in(lane_group *group, rfi_op op, uint32_t value) {
    if (group->is_block)
        return block_fold(op, value, (uint32_t *)group->shared + (group->turn ^= WARP_SIZE));
    if (group->lanes == WARP_SIZE)
        return warp_fold(op, value);
    RFI_ROLLED
    for (uint32_t distance = 1; distance < group->lanes; distance *= 2)
        value = rfi_combine(op, RFI_UINT32, value, __shfl_xor_sync(ALL_LANES, value, distance));
    return value;
}

RFI_INLINE int32_t key_width(const lane_group *group) {
    return group->size == 8 ? 8 : 4;
}

/* A run descends through each lane's items in turn. The lanes lie side by side. */
RFI_INLINE uint64_t key_in_run(const lane_group *group, uint32_t lane, uint32_t item) {
    return rfi_load_bits(key_width(group),
                         group->run + (item * WARP_SIZE + lane) * key_width(group));
}

RFI_INLINE uint64_t key_at_place(const lane_group *group, uint32_t place) {
    return key_in_run(group, place / group->items, place % group->items);
}

/* This binary search returns how many of the lane's run are above `bound`. */
RFI_INLINE uint32_t search_run(const lane_group *group, uint64_t bound) {
    int32_t size = group->size;
    uint32_t lane = 0, item = 0;
#pragma unroll
    for (uint32_t step = WARP_SIZE / 2; step > 0; step /= 2)
        lane = add_if_above(size, lane, step, key_in_run(group, lane + step - 1, group->items - 1),
                            bound);
#pragma unroll
    for (uint32_t step = group->items / 2; step > 0; step /= 2)
        item = add_if_above(size, item, step, key_in_run(group, lane, item + step - 1), bound);
    return add_if_above(size, lane * group->items + item, 1, key_in_run(group, lane, item), bound);
}

/* Returns the distance from `key` to the group's nearest key at or above it, or with `downwards` at
 * or below it. The keys on the other side wrap around, to greater distances. */
RFI_INLINE uint64_t distance_to_nearest(lane_group *group, uint64_t key, bool downwards) {
    int32_t size = group->size;
    uint64_t least = UINT64_MAX;
    if (group->searches && downwards)
        least =
            key - key_at_place(group, min(search_run(group, key), group->items * WARP_SIZE - 1));
    else if (group->searches)
        least = key_at_place(group, max(search_run(group, key - 1), 1) - 1) - key;
    least = as_key(size, least);
#pragma unroll
    for (int32_t i = 0; i < group->items && !group->searches; i++)
        least = lesser_key(size, least, downwards ? key - group->keys[i] : group->keys[i] - key);
    uint64_t high = size == 8 ? fold_in(group, RFI_OP_MIN, least >> 32) : 0;
    return high << 32 | fold_in(group, RFI_OP_MIN, least >> 32 == high ? least : UINT32_MAX);
}

RFI_INLINE uint64_t greatest_up_to(lane_group *group, uint64_t bound) {
    return as_key(group->size, bound - distance_to_nearest(group, bound, true));
}

RFI_INLINE uint64_t least_above(lane_group *group, uint64_t bound) {
    return as_key(group->size, bound + 1 + distance_to_nearest(group, bound + 1, false));
}

RFI_INLINE uint32_t count_above(lane_group *group, uint64_t bound) {
    if (group->searches)
        return fold_in(group, RFI_OP_SUM, group->is_spare ? 0 : search_run(group, bound));
    uint32_t counts[2] = {}; /* Two chains of additions hide each other's latency. */
#pragma unroll
    for (int32_t i = 0; i < group->items; i++)
        counts[i % 2] = add_if_above(group->size, counts[i % 2], 1, group->keys[i], bound);
    return fold_in(group, RFI_OP_SUM, counts[0] + counts[1]);
}

/* A lane takes every so-manyth element of a line, from its own number on. It loads those that have
 * a bit in `wanted`, all at once, and gets `filler` for the rest. */
RFI_INLINE void load_items(int32_t size, const lane_group *group, rfi_line line, uint32_t wanted,
                           uint64_t filler, uint64_t *items) {
    const char *address = rfi_at(line, lane_in(group));
#pragma unroll
    for (int32_t i = 0; i < group->items; i++, address += line.step * group->lanes) {
        pack loaded = {{(uint32_t)filler, (uint32_t)(filler >> 32)}};
        load_pack_if(wanted >> i & 1, size, 1, address, &loaded);
        items[i] = size == 8 ? element_in_words(size, loaded.words, 0) : loaded.words[0];
    }
}

RFI_INLINE void load_keys(lane_group *group, const quantile_problem *problem,
                          const quantile_segment *segment) {
    uint32_t mine = over_lanes(group, segment->length + group->lanes - 1 - lane_in(group));
    uint32_t present = mine < QUANTILE_MOST_ITEMS ? (1u << mine) - 1 : UINT32_MAX;
    group->present = segment->length;
    if (problem->mask.size) {
        load_items(1, group, segment->mask, present, 0, group->keys);
        present = 0;
#pragma unroll
        for (int32_t i = 0; i < group->items; i++)
            present = add_if_above(1, present, 1u << i, group->keys[i], 0);
        group->present = fold_in(group, RFI_OP_SUM, __popc(present));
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
