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

/* Lists a word's hits so that the last is just before `end`. */
RFI_INLINE void list_hits(shape of, const warp_row *row, uint32_t first, uint32_t hits,
                          uint32_t end) {
    int32_t size = topk_warp_index_bytes(of);
    uint32_t address = pinned_word(shared_address(row->list) + end * size);
    first = pinned_word(first);
    RFI_ROLLED
    while (hits)
        rfi_store_bits(size, __cvta_shared_to_generic(address -= size), first + take_hit(&hits));
}

/* Lists the chunk's elements that reach the bound, if the list has room for them all. */
RFI_INLINE bool try_to_list(shape of, const warp_row *row, uint64_t bound, survivors *list) {
    uint32_t last_word = 0, count = mark_hits(of, row, bound, &last_word);
    uint32_t total = list->count + warp_fold(RFI_OP_SUM, count);
    uint32_t slot = list->count + warp_scan(count), first = row->first + lane_run(of, row);
    if (agreed(total > of.slots * WARP_SIZE))
        return false;
    const uint32_t *word = row->hits + lane_index();
    RFI_ROLLED
    for (uint32_t left = row->turns; left > of.vectors; left -= of.vectors, word += WARP_SIZE) {
        uint32_t hits = *word;
        list_hits(of, row, first, hits, slot += __popc(hits));
        first += of.vectors * per_vector(rfi_size_of(of.type));
    }
    list_hits(of, row, first, last_word, slot + __popc(last_word));
    list->count = total;
    return true;
}

/* Each lane takes `items` neighbours in the list. Past the last, the keys are 0. */
RFI_INLINE void load_survivors(shape of, const warp_row *row, uint32_t count, int32_t items,
                               uint32_t *indices, uint64_t *keys) {
    int32_t first = lane_index() * items, left = count - first;
    __syncwarp();
#pragma unroll
    for (int32_t i = 0; i < items; i++)
        indices[i] = listed_index(of, row, first + i);
#pragma unroll
    for (int32_t i = 0; i < items; i++) {
        uint64_t bits = bits_at(of, row, i < left ? indices[i] : row->first);
        keys[i] = i < left ? quick_key(of.type, bits, row->problem->flip) : 0;
    }
    __syncwarp();
}

RFI_INLINE uint32_t keys_reaching(shape of, const uint64_t *keys, int32_t items, uint64_t bound) {
    uint32_t reaching = 0;
#pragma unroll
    for (int32_t i = 0; i < items; i++)
        reaching |= reaches(is_wide(of.type), keys[i], bound) ? 1u << i : 0;
    return reaching;
}

/* Cuts a list of more than `wanted` back to its best `wanted`. It has at most `items` for each
 * lane. */
RFI_INLINE survivors keep_best(shape of, const warp_row *row, int32_t items, survivors list,
                               uint32_t wanted) {
    uint32_t indices[MOST_SLOTS];
    uint64_t keys[MOST_SLOTS];
    load_survivors(of, row, list.count, items, indices, keys);
    threshold cut = raise_threshold(of, keys, items, {list.least, list.count}, wanted, wanted);
    uint32_t kept = keys_reaching(of, keys, items, cut.key);
    if (agreed(cut.reached > wanted)) { /* The latest of the ties go. */
        uint32_t above = cut.exceeded > 0 ? keys_reaching(of, keys, items, cut.key + 1) : 0;
        uint32_t ties = kept ^ above;
        int32_t room = wanted - cut.exceeded - warp_scan(__popc(ties));
        for (ties = room > 0 ? ties : 0; __popc(ties) > max(room, 0);)
            take_hit(&ties);
        kept = above | ties;
    }
    uint32_t slot = warp_scan(__popc(kept));
#pragma unroll
    for (int32_t i = 0; i < items; i++)
        if (kept & 1u << i)
            list_index(of, row, slot++, indices[i]);
    return {wanted, cut.key};
}

/* Lists the chunk 32 elements at a time. Whenever the list fills it is cut back to the results so
 * far, and a later element must beat the last of them. */
RFI_INLINE void list_with_cuts(shape of, const warp_row *row, uint64_t bound, survivors *list) {
    const uint32_t capacity = of.slots * WARP_SIZE, wanted = row->segment.wanted;
    bool wide = is_wide(of.type), is_cut = false;
    RFI_ROLLED
    for (uint32_t at = 0; at < row->turns * turn_length(of); at += WARP_SIZE) {
        uint32_t index = row->first + at + lane_index();
        uint64_t key = quick_key(of.type, bits_at(of, row, index), row->problem->flip);
        bool is_hit = reaches(wide, key, bound) && is_present_at(row, index);
        RFI_ROLLED
        for (;; is_cut = true) {
            is_hit &= !is_cut || !reaches(wide, list->least, key);
            uint32_t lanes = __ballot_sync(ALL_LANES, is_hit);
            uint32_t slot = list->count + __popc(lanes & lanes_before());
            if (is_hit && slot < capacity)
                list_index(of, row, slot, index);
            list->count += __popc(lanes);
            if (agreed(list->count <= capacity))
                break;
            is_hit &= slot >= capacity;
            *list = keep_best(of, row, of.slots, {capacity, list->least}, wanted);
        }
    }
}

/* Sorts up to 32 survivors, best first. Each one's place is the number of better ones. */
RFI_INLINE void sort_by_counting(shape of, const warp_row *row, uint32_t count) {
    bool wide = is_wide(of.type);
    uint32_t index, place = 0;
    uint64_t key;
    load_survivors(of, row, count, 1, &index, &key);
    rank mine = make_rank(wide, key, ~lane_index());
#pragma unroll
    for (uint32_t lane = 0; lane < WARP_SIZE && (lane % 4 || lane < 8 || agreed(lane < count));
         lane++)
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
        mine[i] = make_entry(of.type, keys[i], ENTRY_TIE_MASK - lane_index() * of.sorted - i);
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
