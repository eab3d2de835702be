/* A warp's list of survivors in warp.cu. It holds their indices in ascending order, so a survivor's
 * slot settles its ties, and keys alone are compared. */
#pragma once

#include "engines/select/gpu/warp_bound.cuh"
#include "engines/sort/gpu/network.cuh"

typedef struct survivors {
    uint32_t count;
    uint64_t least; /* All their keys reach this. */
} survivors;

RFI_INLINE uint32_t listed_index(shape of, const warp_row *row, uint32_t slot) {
    int32_t size = topk_warp_index_bytes(of);
    return rfi_load_bits(size, row->list + slot * size);
}

RFI_INLINE void list_index(shape of, const warp_row *row, uint32_t slot, uint32_t index) {
    int32_t size = topk_warp_index_bytes(of);
    rfi_store_bits(size, row->list + slot * size, index);
}

/* Moves as many hits to the list as it has room for, the earliest first. Returns whether that was
 * all of them. */
RFI_INLINE bool append_hits(shape of, const warp_row *row, uint32_t tile, uint32_t *hits,
                            survivors *list) {
    uint32_t capacity = of.slots * WARP_SIZE, first = row->first + lane_run(of, tile);
    uint32_t slot = list->count + warp_scan(__popc(*hits));
    uint32_t total = __shfl_sync(ALL_LANES, slot + __popc(*hits), WARP_SIZE - 1);
    for (; *hits && slot < capacity; *hits &= *hits - 1)
        list_index(of, row, slot++, first + __ffs(*hits) - 1);
    list->count = min(total, capacity);
    return total <= capacity;
}

/* Lanes take the survivors in turn. Past the last, the keys are 0. */
RFI_INLINE void load_survivors(shape of, const warp_row *row, uint32_t count, int32_t items,
                               uint32_t *indices, uint64_t *keys) {
    __syncwarp();
#pragma unroll
    for (int32_t i = 0; i < items; i++) {
        bool is_listed = i * WARP_SIZE + lane_index() < count;
        indices[i] = is_listed ? listed_index(of, row, i * WARP_SIZE + lane_index()) : row->first;
        uint64_t key = quick_key(of.type, bits_at(of, row, indices[i]), row->problem->flip);
        keys[i] = is_listed ? key : 0;
    }
    __syncwarp();
}

/* Cuts a list of more than `wanted` back to its best `wanted`. */
RFI_INLINE survivors keep_best(shape of, const warp_row *row, survivors list, uint32_t wanted) {
    uint32_t indices[MOST_SLOTS], kept = 0;
    uint64_t keys[MOST_SLOTS];
    load_survivors(of, row, list.count, of.slots, indices, keys);
    threshold cut = raise_threshold(of, keys, {list.least, list.count}, wanted, wanted);
    int32_t ties = wanted - cut.exceeded;
#pragma unroll
    for (int32_t i = 0; i < of.slots && (i % 4 || i * WARP_SIZE < list.count); i++) {
        bool is_kept = reaches(is_wide(of.type), keys[i], cut.key);
        if (cut.reached > wanted) {
            bool is_tie = is_kept && reaches(is_wide(of.type), cut.key, keys[i]);
            uint32_t lanes = __ballot_sync(ALL_LANES, is_tie);
            is_kept &= !is_tie || __popc(lanes & lanes_before()) < ties;
            ties -= __popc(lanes);
        }
        uint32_t lanes = __ballot_sync(ALL_LANES, is_kept);
        if (is_kept)
            list_index(of, row, kept + __popc(lanes & lanes_before()), indices[i]);
        kept += __popc(lanes);
    }
    return {wanted, cut.key};
}

/* Sorts up to 32 survivors, best first. Each one's place is the number of better ones. */
RFI_INLINE void sort_by_counting(shape of, const warp_row *row, uint32_t count) {
    bool wide = is_wide(of.type);
    uint32_t index, place = 0;
    uint64_t key;
    load_survivors(of, row, count, 1, &index, &key);
    rank mine = make_rank(wide, key, ~lane_index());
#pragma unroll
    for (uint32_t lane = 0; lane < WARP_SIZE && (lane % 4 || lane < count); lane++)
        place =
            count_if_better(wide, place, make_rank(wide, from_lane(wide, key, lane), ~lane), mine);
    if (lane_index() < count)
        list_index(of, row, place, index);
}

RFI_INLINE void sort_by_network(shape of, const warp_row *row, uint32_t count) {
    uint32_t indices[MOST_SLOTS];
    uint64_t keys[MOST_SLOTS];
    entry mine[MOST_SLOTS];
    load_survivors(of, row, count, of.sorted, indices, keys);
#pragma unroll
    for (int32_t i = 0; i < of.sorted; i++)
        mine[i] = make_entry(of.type, keys[i], ENTRY_TIE_MASK - i * WARP_SIZE - lane_index());
    sort_in_lanes(of.type, mine, of.sorted, WARP_SIZE);
#pragma unroll
    for (int32_t i = 0; i < of.sorted; i++)
        if (lane_index() * of.sorted + i < count)
            indices[i] = listed_index(of, row, ENTRY_TIE_MASK - entry_tie(mine[i]));
    __syncwarp();
#pragma unroll
    for (int32_t i = 0; i < of.sorted; i++)
        if (lane_index() * of.sorted + i < count)
            list_index(of, row, lane_index() * of.sorted + i, indices[i]);
}
