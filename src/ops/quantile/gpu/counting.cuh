/* Counting the keys that lie in a round's ranges into the block's tally.
 *
 * Each warp has its own tiles of the row, and keeps a list of their elements that lie in a
 * range. While the list has them all, later rounds read it in place of the row. So no warp waits
 * for another, and a list that overflows costs only its own warp another read. */
#pragma once

#include "ops/quantile/gpu/block.cuh"

typedef struct warp_list {
    uint32_t count;
    bool is_complete;
} warp_list;

RFI_INLINE char *list_entry(const team_block *self, uint32_t index) {
    const quantile_team_settings *settings = self->settings;
    return self->shared + settings->lists_offset +
           (threadIdx.x / WARP_SIZE * settings->capacity + index) * self->size;
}

/* A lane gathers the extremes of one range at a time, and so seldom needs an atomic for them. The
 * words are those of extremes_of. */
typedef struct extremes {
    uint32_t range, words[2];
} extremes;

RFI_INLINE void report_extremes(const team_block *self, const extremes *seen) {
    if (!(seen->words[0] | seen->words[1]))
        return;
    atomicMax(&extremes_of(self, seen->range)[0], seen->words[0]);
    atomicMax(&extremes_of(self, seen->range)[1], seen->words[1]);
}

/* The whole warp calls this at the end of its counting. */
RFI_INLINE void report_last_extremes(const team_block *self, extremes seen) {
    if (self->state->ranges == 1) {
        seen = {0, {warp_fold(RFI_OP_MAX, seen.words[0]), warp_fold(RFI_OP_MAX, seen.words[1])}};
        if (lane_index() > 0)
            return;
    }
    report_extremes(self, &seen);
}

RFI_INLINE void count_key(const team_block *self, const quantile_range *range,
                          uint32_t first_bucket, uint64_t key, extremes *seen) {
    uint32_t offset = offset_in(self->size, range, key);
    atomicAdd(&tally_of(self)[first_bucket + bucket_at(range, offset)], 1);
    seen->words[0] = max(seen->words[0], offset);
    seen->words[1] = max(seen->words[1], ~offset);
}

/* Counts a list that lies wholly in the round's one range. If it is not complete, the extremes may
 * be anything. */
RFI_INLINE void count_list(const team_block *self, warp_list list) {
    quantile_range range = ranges_of(self)[0];
    uint32_t word = list.is_complete ? 0 : UINT32_MAX;
    extremes seen = {0, {word, word}};
    __syncwarp();
#pragma unroll 4
    for (uint32_t i = lane_index(); i < list.count; i += WARP_SIZE)
        count_key(self, &range, 0, key_from(self, rfi_load_bits(self->size, list_entry(self, i))),
                  &seen);
    report_last_extremes(self, seen);
}

/* Counts a key if it lies in any of the round's ranges, and returns whether it does. */
RFI_INLINE bool count_if_in_range(const team_block *self, uint64_t key, extremes *seen) {
    const quantile_range *ranges = ranges_of(self);
    uint32_t found = 0;
    RFI_ROLLED
    for (uint32_t left = self->state->ranges; left > 1; left -= left / 2)
        found += is_above(self->size, ranges[found + left / 2].least, key) ? 0 : left / 2;
    if (is_above(self->size, key, ranges[found].most))
        return false;
    if (found != seen->range) {
        report_extremes(self, seen);
        *seen = {found};
    }
    count_key(self, &ranges[found], found << self->state->range_bits, key, seen);
    return true;
}

/* Counts the list's entries from `first` on, and drops those that lie in no range. */
RFI_INLINE void sift_list(const team_block *self, warp_list *list, uint32_t first, extremes *seen) {
    enum { IN_FLIGHT = 4 };
    int32_t size = self->size;
    uint64_t least = ranges_of(self)[0].least, most = ranges_of(self)[self->state->ranges - 1].most;
    uint32_t end = list->count;
    list->count = first;
    __syncwarp();
    RFI_ROLLED
    for (; first < end; first += IN_FLIGHT * WARP_SIZE) {
        uint64_t bits[IN_FLIGHT];
        uint32_t near = 0;
#pragma unroll
        for (uint32_t i = 0; i < IN_FLIGHT; i++) {
            uint32_t index = first + i * WARP_SIZE + lane_index();
            bits[i] = rfi_load_bits(size, list_entry(self, min(index, end - 1)));
            near |= (index < end && is_between(size, key_from(self, bits[i]), least, most)) << i;
        }
        __syncwarp(); /* The entries that are kept may overwrite these. */
        RFI_ROLLED
        while (__any_sync(ALL_LANES, near)) {
            uint64_t mine = near & 1 ? bits[0] : near & 2 ? bits[1] : near & 4 ? bits[2] : bits[3];
            bool stays = near && count_if_in_range(self, key_from(self, mine), seen);
            uint32_t staying = __ballot_sync(ALL_LANES, stays);
            if (stays)
                rfi_store_bits(
                    size, list_entry(self, list->count + __popc(staying & lanes_before())), mine);
            list->count += __popc(staying);
            near &= near - 1;
        }
    }
    __syncwarp();
}
