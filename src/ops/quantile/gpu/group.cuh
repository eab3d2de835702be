/* A group of neighbouring lanes holds a short row's keys in registers. It is a power of two of a
 * warp's lanes, or a whole block.
 *
 * An absent element gets the key 0. No key is less, so ranks that count from the greatest key never
 * notice it. */
#pragma once

#include "cuda/device/block.cuh"
#include "cuda/device/pack.cuh"
#include "ops/quantile/gpu/keys.cuh"

enum { MOST_ITEMS = 32 };

/* The first three members are constants. */
typedef struct lane_group {
    int32_t size, items; /* Each lane holds `items` keys. */
    bool is_block;
    uint32_t lanes;
    uint64_t *keys;
    char *shared;
    int64_t row;      /* This is -1 for a group that only keeps step with the warp. */
    uint32_t present; /* The row has this many elements. */
    uint32_t turn;    /* A block's folds use two halves of shared memory in turn. */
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

/* Returns the distance from `key` to the group's nearest key at or above it, or with `downwards` at
 * or below it. The keys on the other side wrap around, to greater distances. */
RFI_INLINE uint64_t distance_to_nearest(lane_group *group, uint64_t key, bool downwards) {
    int32_t size = group->size;
    uint64_t least = UINT64_MAX;
#pragma unroll
    for (int32_t i = 0; i < group->items; i++)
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
    uint32_t present = mine < MOST_ITEMS ? (1u << mine) - 1 : UINT32_MAX;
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
