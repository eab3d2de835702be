/* Counting the keys that lie in a round's ranges into the block's tally.
 *
 * Each warp streams its own tiles of the row, and keeps a list of their elements that lie in a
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
    atomicAdd(&tally_of(self)[first_bucket + (offset >> range->shift)], 1);
    seen->words[0] = max(seen->words[0], offset);
    seen->words[1] = max(seen->words[1], ~offset);
}

/* Counts a list that lies wholly in the round's one range. */
RFI_INLINE void count_list(const team_block *self, uint32_t count, extremes *seen) {
    quantile_range range = ranges_of(self)[0];
    __syncwarp();
#pragma unroll 4
    for (uint32_t i = lane_index(); i < count; i += WARP_SIZE)
        count_key(self, &range, 0, key_from(self, rfi_load_bits(self->size, list_entry(self, i))),
                  seen);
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

/* A lane's elements of a tile are numbered as in the select engine's filter. */
typedef struct held_tile {
    tile at;
    pack elements;
} held_tile;

RFI_INLINE uint32_t lane_elements(const team_block *self) {
    return tile_elements(word_type(self)) / WARP_SIZE;
}

RFI_INLINE uint64_t held_bits(const team_block *self, const held_tile *held, uint32_t index) {
    return element_in_words(self->size, held->elements.words, index);
}

/* Moves the next tile to registers, so that its slot is refilled while the warp works. */
RFI_INLINE held_tile hold_tile(team_block *self, const ranked_row *row) {
    held_tile held = {next_tile(word_type(self), &self->tiles, row)};
#pragma unroll
    for (uint32_t v = 0; v < vectors_per_lane(word_type(self)); v++) {
        vector mine = lane_vector(held.at, v);
        memcpy(&held.elements.words[4 * v], mine.words, sizeof mine);
    }
    release_tile(self->size, &self->tiles, &row->elements);
    return held;
}

/* Makes the compiler work keys out again, where it would keep them until registers spill. */
RFI_INLINE void forget_keys(const team_block *self, held_tile *held) {
#pragma unroll
    for (uint32_t i = 0; i < 4 * vectors_per_lane(word_type(self)); i++)
        asm volatile("" : "+r"(held->elements.words[i]));
}

RFI_INLINE uint32_t drop_unless_present(const team_block *self, const ranked_row *row, tile at,
                                        uint32_t hits) {
    if (is_edge_tile(word_type(self), row, at))
        hits = drop_outside_row(word_type(self), row, at, hits);
    return row->mask ? drop_absent(word_type(self), row, at, hits) : hits;
}

/* The list must have room for the warp's `total` hits. A whole tile goes in by columns, since by
 * lanes every store would meet in two banks. */
RFI_INLINE void append_tile(const team_block *self, warp_list *list, held_tile *held, uint32_t hits,
                            uint32_t total) {
    bool is_whole = total == tile_elements(word_type(self));
    uint32_t before = is_whole ? lane_index() : warp_scan(__popc(hits));
    uint32_t place = (uint32_t)(list_entry(self, list->count + before) - self->shared);
    uint32_t step = (is_whole ? WARP_SIZE : 1) * self->size;
    forget_keys(self, held);
#pragma unroll
    for (uint32_t i = 0; i < lane_elements(self); i++) {
        if (hits >> i & 1) {
            rfi_store_bits(self->size, self->shared + place, held_bits(self, held, i));
            place += step;
        }
    }
    list->count += total;
}

/* Counts hits that lie in the round's one range. The other elements go to a spare word, so that
 * nothing branches. */
RFI_INLINE void count_tile(const team_block *self, const quantile_range *range, held_tile *held,
                           uint32_t hits, extremes *seen) {
    uint32_t farthest = seen->words[0], nearest = ~seen->words[1];
    forget_keys(self, held);
#pragma unroll
    for (uint32_t i = 0; i < lane_elements(self); i++) {
        uint32_t offset = offset_in(self->size, range, key_from(self, held_bits(self, held, i)));
        uint32_t bucket = bucket_count(self) + QUANTILE_SPARE;
        if (hits >> i & 1) {
            bucket = offset >> range->shift;
            farthest = max(farthest, offset), nearest = min(nearest, offset);
        }
        atomicAdd(&tally_of(self)[bucket], 1);
    }
    *seen = {0, {farthest, ~nearest}};
}

RFI_INLINE uint32_t find_nans(const team_block *self, held_tile *held) {
    uint32_t nans = 0;
    forget_keys(self, held);
#pragma unroll
    for (uint32_t i = 0; i < lane_elements(self); i++)
        nans = add_if_above(self->size, nans, 1u << i, key_from(self, held_bits(self, held, i)),
                            self->problem->order.top);
    return nans;
}

RFI_INLINE void add_to_total(const team_block *self, int32_t total, uint32_t mine) {
    uint32_t sum = warp_fold(RFI_OP_SUM, mine);
    if (lane_index() == 0)
        atomicAdd(&totals_of(self)[total], sum);
}

/* This is a row's first round, whose one range is the guess. It finishes a started pass, and also
 * counts the elements that are present and those below the range, and looks for NaNs. */
RFI_INLINE warp_list survey_row(team_block *self) {
    int32_t size = self->size;
    const ranked_row *row = &self->state->elements;
    quantile_range range = ranges_of(self)[0];
    warp_list list = {0, true};
    extremes seen = {};
    uint32_t present_count = 0, below_count = 0, any_nan = 0;
    RFI_ROLLED
    while (ring_has_tile(&self->tiles, &row->elements)) {
        held_tile held = hold_tile(self, row);
        uint32_t below = 0, above = 0;
        uint64_t greatest = 0;
#pragma unroll
        for (uint32_t i = 0; i < lane_elements(self); i++) {
            uint64_t key = key_from(self, held_bits(self, &held, i));
            below = add_if_above(size, below, 1u << i, range.least, key);
            above = add_if_above(size, above, 1u << i, key, range.most);
            greatest = greater_key(size, greatest, key);
        }
        uint32_t present =
            drop_unless_present(self, row, held.at, UINT32_MAX >> (32 - lane_elements(self)));
        present_count += __popc(present), below_count += __popc(below & present);
        if (is_above(size, greatest, self->problem->order.top))
            any_nan |= find_nans(self, &held) & present;

        uint32_t hits = present & ~(below | above), total = warp_fold(RFI_OP_SUM, __popc(hits));
        if (total == 0)
            continue;
        if (list.count + total <= self->settings->capacity) {
            append_tile(self, &list, &held, hits, total);
            continue;
        }
        list.is_complete = false;
        count_tile(self, &range, &held, hits, &seen);
    }
    count_list(self, list.count, &seen);
    report_last_extremes(self, seen);
    add_to_total(self, QUANTILE_PRESENT, present_count);
    add_to_total(self, QUANTILE_BELOW, below_count);
    add_to_total(self, QUANTILE_NANS, any_nan != 0);
    return list;
}

/* The keys from the first range to the last are cut into as many cells as there are buckets, and
 * one more cell takes all other keys. A cell has a mark if it meets a range. */
typedef struct cell_marks {
    uint64_t least;
    uint32_t shift;
} cell_marks;

RFI_INLINE uint8_t *marks_of(const team_block *self) {
    return (uint8_t *)self->shared + self->settings->marks_offset;
}

RFI_INLINE uint32_t cell_of(const team_block *self, const cell_marks *cells, uint64_t key) {
    uint64_t distance = as_key(self->size, key - cells->least);
    uint64_t cell = self->size == 8 ? distance >> cells->shift : (uint32_t)distance >> cells->shift;
    return (uint32_t)lesser_key(self->size, cell, bucket_count(self));
}

/* The whole block calls this, which ends with a barrier. */
RFI_INLINE cell_marks mark_cells(const team_block *self) {
    const quantile_range *ranges = ranges_of(self);
    uint32_t count = self->state->ranges;
    quantile_range all = make_range(self->size, ranges[0].least, ranges[count - 1].most,
                                    self->settings->bucket_bits);
    cell_marks cells = {all.least, all.coarseness + all.shift};
    uint32_t *words = (uint32_t *)marks_of(self); /* Ranges may share a cell, hence the atomics. */
    RFI_ROLLED
    for (uint32_t word = threadIdx.x; word <= bucket_count(self) / 4; word += blockDim.x)
        words[word] = 0;
    __syncthreads();
    RFI_ROLLED
    for (uint32_t range = warp_index(); range < count; range += warp_count()) {
        uint32_t last = cell_of(self, &cells, ranges[range].most);
        RFI_ROLLED
        for (uint32_t cell = cell_of(self, &cells, ranges[range].least) + lane_index();
             cell <= last; cell += WARP_SIZE)
            atomicOr(&words[cell / 4], 1u << cell % 4 * 8);
    }
    __syncthreads();
    return cells;
}

/* A warp whose list is not complete reads its tiles again, and makes a new list. */
RFI_INLINE warp_list recount_row(team_block *self, cell_marks cells, extremes *seen) {
    const ranked_row *row = &self->state->elements;
    warp_list list = {0, true};
    uint32_t sifted = 0;
    start_pass(word_type(self), &self->state->group, &self->tiles, row);
    RFI_ROLLED
    while (ring_has_tile(&self->tiles, &row->elements)) {
        held_tile held = hold_tile(self, row);
        uint32_t hits = 0;
#pragma unroll
        for (uint32_t i = 0; i < lane_elements(self); i++)
            hits += marks_of(self)[cell_of(self, &cells, key_from(self, held_bits(self, &held, i)))]
                    << i;
        hits = drop_unless_present(self, row, held.at, hits);
        uint32_t total = warp_fold(RFI_OP_SUM, __popc(hits));
        if (list.count + total > self->settings->capacity) {
            sift_list(self, &list, sifted, seen);
            if (list.count + total > self->settings->capacity || !list.is_complete)
                list = {0, false};
            sifted = list.count;
        }
        if (total > 0)
            append_tile(self, &list, &held, hits, total);
    }
    sift_list(self, &list, sifted, seen);
    return list;
}
