/* A warp's passes over its tiles of the row: the survey, and the recount that replaces a list. */
#pragma once

#include "ops/quantile/gpu/counting.cuh"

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

/* Makes the compiler work keys out again, where it would keep them and spill. */
RFI_INLINE void forget_keys(const team_block *self, held_tile *held) {
#pragma unroll
    for (uint32_t i = 0; i < 4 * vectors_per_lane(word_type(self)); i++)
        held->elements.words[i] = pinned_word(held->elements.words[i]);
}

/* Returns a bit for each of a word's bytes that is not 0. The product gathers their top bits. */
RFI_INLINE uint32_t nonzero_bytes(uint32_t word) {
    return (((word & 0x7f7f7f7f) + 0x7f7f7f7f | word) & 0x80808080) * 0x00204081 >> 28;
}

/* Reads a whole tile's flags, which lie side by side, with one load for each vector of elements. */
RFI_INLINE uint32_t read_flags(const team_block *self, const char *flags) {
    uint32_t per = per_vector(self->size), present = 0;
    pack loaded[4] = {};
#pragma unroll
    for (uint32_t v = 0; v < vectors_per_lane(word_type(self)); v++)
        load_pack_if(true, 1, per, flags + hit_offset(word_type(self), v * per), &loaded[v]);
#pragma unroll
    for (uint32_t bit = 0; bit < lane_elements(self); bit += min(per, 4))
        present |= nonzero_bytes(loaded[bit / per].words[bit % per / 4]) << bit;
    return present;
}

RFI_INLINE uint32_t drop_unless_present(const team_block *self, const ranked_row *row, tile at,
                                        uint32_t hits) {
    bool is_edge = is_edge_tile(word_type(self), row, at);
    if (is_edge)
        hits = drop_outside_row(word_type(self), row, at, hits);
    if (!row->mask)
        return hits;
    const char *flags = row->mask + at.first - row->elements.begin;
    if (is_edge || row->mask_step != 1 || (uintptr_t)flags % per_vector(self->size) != 0)
        return drop_absent(word_type(self), row, at, hits);
    return hits & read_flags(self, flags);
}

/* The list must have room for the warp's `total` hits. A whole tile goes in by columns, since by
 * lanes every store would meet in two banks. */
RFI_INLINE void append_tile(const team_block *self, warp_list *list, held_tile *held, uint32_t hits,
                            uint32_t total) {
    bool is_whole = total == tile_elements(word_type(self));
    uint32_t before = is_whole ? lane_index() : warp_scan(__popc(hits));
    uint32_t place = (uint32_t)(list_entry(self, list->count + before) - self->shared);
    uint32_t step = (is_whole ? WARP_SIZE : 1) * self->size;
#pragma unroll
    for (uint32_t i = 0; i < lane_elements(self); i++) {
        if (hits >> i & 1) {
            rfi_store_bits(self->size, self->shared + place, held_bits(self, held, i));
            place += step;
        }
    }
    list->count += total;
}

/* Counts hits that lie in the guess, without their extremes. The other elements go to a spare word,
 * and the empty PTX keeps the compiler from branching around them. */
RFI_INLINE void count_tile(const team_block *self, held_tile *held, uint32_t hits) {
    quantile_range guess = self->state->guess;
    uint32_t spare = bucket_count(self) + QUANTILE_SPARE;
    forget_keys(self, held);
#pragma unroll
    for (uint32_t i = 0; i < lane_elements(self); i++) {
        uint64_t key = key_from(self, held_bits(self, held, i));
        uint32_t bucket = pinned_word(bucket_at(&guess, offset_in(self->size, &guess, key)));
        atomicAdd(&tally_of(self)[hits >> i & 1 ? bucket : spare], 1);
    }
}

/* Returns a bit for each of the lane's elements whose key lies within bounds. */
RFI_INLINE uint32_t find_between(const team_block *self, held_tile *held, key_bounds keys) {
    uint32_t outside = 0;
    forget_keys(self, held);
#pragma unroll
    for (uint32_t i = 0; i < lane_elements(self); i++)
        outside = add_if_above(self->size, outside, 1u << i,
                               key_from(self, held_bits(self, held, i)) - keys.least,
                               keys.most - keys.least);
    return ~outside;
}

RFI_INLINE void add_to_total(const team_block *self, int32_t total, uint32_t mine) {
    uint32_t sum = warp_fold(RFI_OP_SUM, mine);
    if (lane_index() == 0)
        atomicAdd(&totals_of(self)[total], sum);
}

RFI_INLINE void count_ties(const team_block *self, held_tile *held, uint32_t present) {
    RFI_ROLLED
    for (int32_t total = QUANTILE_TIES_BELOW; total <= QUANTILE_TIES_ABOVE; total++) {
        const quantile_range *guess = &self->state->guess;
        uint64_t key = total == QUANTILE_TIES_BELOW ? guess->least - 1 : guess->most + 1;
        add_to_total(self, total, __popc(find_between(self, held, {key, key}) & present));
    }
}

/* This is a row's first round, whose one range is the guess. It finishes a started pass, and also
 * counts the elements that are present and those below the range, and looks for NaNs. */
RFI_INLINE warp_list survey_row(team_block *self) {
    int32_t size = self->size;
    const ranked_row *row = &self->state->elements;
    uint64_t least = self->state->guess.least, most = self->state->guess.most;
    uint64_t top = self->problem->order.top;
    warp_list list = {0, true};
    uint32_t present_count = 0, below_count = 0;
    RFI_ROLLED
    while (ring_has_tile(&self->tiles, &row->elements)) {
        held_tile held = hold_tile(self, row);
        uint32_t below = 0, above = 0;
        uint64_t greatest = 0;
#pragma unroll
        for (uint32_t i = 0; i < lane_elements(self); i++) {
            uint64_t key = key_from(self, held_bits(self, &held, i));
            below = add_if_above(size, below, 1u << i, least, key);
            above = add_if_above(size, above, 1u << i, key, most);
            greatest = greater_key(size, greatest, key);
        }
        uint32_t present =
            drop_unless_present(self, row, held.at, UINT32_MAX >> (32 - lane_elements(self)));
        present_count += __popc(present), below_count += __popc(below & present);
        if (is_above(size, greatest, top) && present & ~find_between(self, &held, {0, top}))
            atomicOr(&totals_of(self)[QUANTILE_NANS], 1);
        if (self->state->counts_ties)
            count_ties(self, &held, present);

        uint32_t hits = present & ~(below | above), total = warp_fold(RFI_OP_SUM, __popc(hits));
        if (total == 0)
            continue;
        if (list.count + total <= self->settings->capacity && !self->settings->are_distant) {
            append_tile(self, &list, &held, hits, total);
        } else {
            list.is_complete = false;
            count_tile(self, &held, hits);
        }
    }
    count_list(self, list);
    add_to_total(self, QUANTILE_PRESENT, present_count);
    add_to_total(self, QUANTILE_BELOW, below_count);
    return list;
}

/* Each of the survey's buckets has a byte here, which is 1 if a range meets it. The keys outside
 * the guess go with its first and last buckets. */
RFI_INLINE uint8_t *marks_of(const team_block *self) {
    return (uint8_t *)self->shared + self->settings->marks_offset;
}

RFI_INLINE uint32_t mark_number(int32_t size, const quantile_range *guess, uint64_t key) {
    uint64_t inside = lesser_key(size, greater_key(size, key, guess->least), guess->most);
    return bucket_at(guess, offset_in(size, guess, inside));
}

/* The whole block calls this, which ends with a barrier. */
RFI_INLINE void mark_ranges(const team_block *self) {
    const quantile_range *ranges = ranges_of(self), *guess = &self->state->guess;
    uint32_t *words = (uint32_t *)marks_of(self); /* Ranges may share a mark, hence the atomics. */
    RFI_ROLLED
    for (uint32_t i = threadIdx.x; i < bucket_count(self) / VECTOR_BYTES; i += blockDim.x)
        ((uint4 *)words)[i] = make_uint4(0, 0, 0, 0);
    __syncthreads();
    RFI_ROLLED
    for (uint32_t range = threadIdx.x; range < self->state->ranges; range += blockDim.x) {
        /* A range lies in one of the survey's buckets, or on one side of them all. */
        uint32_t mark = mark_number(self->size, guess, ranges[range].least);
        atomicOr(&words[mark / 4], 1u << mark % 4 * 8);
    }
    __syncthreads();
}

/* A warp whose list is not complete reads its tiles again, and makes a new list. */
RFI_INLINE warp_list recount_row(team_block *self, extremes *seen) {
    const ranked_row *row = &self->state->elements;
    warp_list list = {0, true};
    uint32_t sifted = 0;
    start_pass(word_type(self), &self->state->group, &self->tiles, row);
    RFI_ROLLED
    while (ring_has_tile(&self->tiles, &row->elements)) {
        held_tile held = hold_tile(self, row);
        quantile_range guess = self->state->guess;
        uint32_t hits = 0;
#pragma unroll
        for (uint32_t i = 0; i < lane_elements(self); i++)
            hits += marks_of(self)[mark_number(self->size, &guess,
                                               key_from(self, held_bits(self, &held, i)))]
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
