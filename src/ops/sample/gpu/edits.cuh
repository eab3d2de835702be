/* A row's logits are never written, so a warp edits each tile on its way through shared memory.
 *
 * It widens the tile into a copy of its own, with -inf for what the grammar forbids. Biases are
 * few, so in a tile that has any it looks through all of them. A history is long, so the block
 * first sorts that by tile, and the warp counts only its tile's entries. */
#pragma once

#include "ops/sample/gpu/state.cuh"

/* An entry of the sorted history is its token's place in the tile, and this bit after the prompt.
 */
enum { IS_GENERATED = 1 << 15 };

/* Entry t says where tile t's part of the sorted history ends. */
RFI_INLINE uint32_t *history_ends(const sample_block *self) {
    return (uint32_t *)(self->shared + self->settings->ends_offset);
}

/* Bit t says whether tile t has a bias. */
RFI_INLINE uint32_t *biased_tiles(rfi_type type, const sample_block *self, const ranked_row *row) {
    return history_ends(self) + tile_count(type, row);
}

RFI_INLINE uint16_t *sorted_history(const sample_block *self) {
    uint32_t length = self->edits->history.length;
    if (length > SAMPLE_SHARED_HISTORY)
        return (uint16_t *)self->context->workspace + block_number() * length;
    return (uint16_t *)(self->shared + self->settings->history_offset);
}

/* A warp's copy of a tile is followed by a tally for each element, which is 0 between uses. */
RFI_INLINE char *copy_of_warp(rfi_type type, const sample_block *self, uint32_t warp) {
    return self->shared + self->settings->copies_offset + warp * 2 * rfi_tile_bytes(type);
}

RFI_INLINE uint32_t *own_tallies(rfi_type type, const sample_block *self) {
    return (uint32_t *)(copy_of_warp(type, self, warp_index()) + rfi_tile_bytes(type));
}

RFI_INLINE void prefetch_list(const sample_block *self, const row_list *list, int64_t row) {
    enum { APART = 16 }; /* So many of the widest entries fill a line. */
    rfi_line line = rfi_line_of(&self->problem->rows, &list->tensor, row, 0);
    RFI_ROLLED
    for (uint32_t at = threadIdx.x * APART; at < min(list->length, SAMPLE_SHARED_HISTORY);
         at += blockDim.x * APART)
        prefetch_line(rfi_at(line, at));
}

/* This reads no global memory, but prefetches the lists into L2. A barrier must follow. */
RFI_INLINE void prepare_edits(rfi_type type, const sample_block *self, const ranked_row *row,
                              int64_t number) {
    prefetch_list(self, &self->edits->history, number);
    prefetch_list(self, &self->edits->allowed, number);
    prefetch_list(self, &self->edits->bias_tokens, number);
    RFI_ROLLED
    for (uint32_t i = threadIdx.x; i <= tile_count(type, row) * 33 / 32; i += blockDim.x)
        history_ends(self)[i] = 0; /* The bits of biased_tiles follow the ends. */
#pragma unroll
    for (uint32_t i = 0; i < tile_elements(type) / 4; i += WARP_SIZE)
        ((uint4 *)own_tallies(type, self))[i + lane_index()] = {};
}

enum { TOKENS_IN_FLIGHT = 4 };

/* Loads a list's entries `first`, `first + blockDim.x` and so on. One that is past the list's end
 * or out of range becomes -1. Unless `rule` is none, the leader reports the second kind. */
RFI_INLINE void load_tokens(const sample_block *self, const row_list *list, int32_t rule,
                            uint32_t first, int32_t *tokens) {
    int64_t row = self->state->row_number, loaded[TOKENS_IN_FLIGHT];
    rfi_line line = rfi_line_of(&self->problem->rows, &list->tensor, row, 0);
#pragma unroll
    for (uint32_t i = 0; i < TOKENS_IN_FLIGHT; i++)
        loaded[i] = rfi_index_at(line, min(first + i * blockDim.x, list->length - 1));
    rfi_fault fault = {};
#pragma unroll
    for (uint32_t i = 0, entry = first; i < TOKENS_IN_FLIGHT; i++, entry += blockDim.x) {
        bool is_bad = is_bad_token(loaded[i], self->problem->length);
        if (is_bad && entry < list->length)
            rfi_set_fault(&fault, rule, row * list->length + entry, loaded[i]);
        tokens[i] = is_bad || entry >= list->length ? -1 : (int32_t)loaded[i];
    }
    if (fault.rule != RFI_FAULT_NONE && is_leader(&self->group))
        report_fault(self->context, fault);
}

/* Checks both lists of tokens, counts the history's by tile, and marks the biases' tiles. A barrier
 * must follow. */
RFI_INLINE void count_history(rfi_type type, const sample_block *self, const ranked_row *row) {
    const row_list *history = &self->edits->history, *biases = &self->edits->bias_tokens;
    int32_t tokens[TOKENS_IN_FLIGHT];
    RFI_ROLLED
    for (uint32_t at = threadIdx.x; at < history->length; at += TOKENS_IN_FLIGHT * blockDim.x) {
        load_tokens(self, history, SAMPLE_FAULT_HISTORY, at, tokens);
#pragma unroll
        for (uint32_t i = 0; i < TOKENS_IN_FLIGHT; i++)
            if (tokens[i] >= 0)
                atomicAdd(history_ends(self) +
                              (row->elements.begin + tokens[i]) / tile_elements(type),
                          1);
    }
    /* The last threads take the biases, since the first have the row's settings to read. */
    RFI_ROLLED
    for (uint32_t at = blockDim.x - 1 - threadIdx.x; at < biases->length;
         at += TOKENS_IN_FLIGHT * blockDim.x) {
        load_tokens(self, biases, SAMPLE_FAULT_BIAS_TOKEN, at, tokens);
#pragma unroll
        for (uint32_t i = 0; i < TOKENS_IN_FLIGHT; i++) {
            uint32_t number = (row->elements.begin + tokens[i]) / tile_elements(type);
            if (tokens[i] >= 0)
                atomicOr(biased_tiles(type, self, row) + number / 32, 1u << number % 32);
        }
    }
}

/* Finishes the counting sort that count_history began, and ends with a barrier. */
RFI_INLINE void sort_history(rfi_type type, const sample_block *self, const ranked_row *row) {
    const row_list *history = &self->edits->history;
    uint32_t *ends = history_ends(self), tiles = tile_count(type, row);
    uint32_t per_thread = (tiles + blockDim.x - 1) / blockDim.x, sum = 0;
    uint32_t first = threadIdx.x * per_thread, last = min(first + per_thread, tiles);
    RFI_ROLLED
    for (uint32_t i = first; i < last; i++)
        sum += ends[i];
    sum = block_scan(sum, self->state->scratch.scan.narrow[0]).before;
    RFI_ROLLED
    for (uint32_t i = first; i < last; i++) {
        uint32_t count = ends[i];
        ends[i] = sum, sum += count;
    }
    __syncthreads();
    RFI_ROLLED
    for (uint32_t at = threadIdx.x; at < history->length; at += TOKENS_IN_FLIGHT * blockDim.x) {
        int32_t tokens[TOKENS_IN_FLIGHT];
        load_tokens(self, history, RFI_FAULT_NONE, at, tokens);
#pragma unroll
        for (uint32_t i = 0; i < TOKENS_IN_FLIGHT; i++) {
            if (tokens[i] < 0)
                continue;
            uint32_t element = row->elements.begin + tokens[i];
            uint32_t slot = atomicAdd(&ends[element / tile_elements(type)], 1);
            bool is_generated = at + i * blockDim.x >= self->state->edits.prompt_length;
            if (slot < history->length) /* It is, unless the history is being overwritten. */
                sorted_history(self)[slot] =
                    element % tile_elements(type) | (is_generated ? IS_GENERATED : 0);
        }
    }
    __syncthreads();
}

/* Starts to load the grammar's words for the tile at element `first`, a lane each. A row's first
 * tile may start before its first token. */
RFI_INLINE void ask_for_grammar(sample_block *self, const ranked_row *row, uint32_t first) {
    if (self->edits)
        self->grammar = allowed_word(self->edits, &self->state->edits,
                                     ((int32_t)(first - row->elements.begin) >> 5) + lane_index());
}

/* Lane w of `allowed` has the bits of the tile's elements from 32 * w on. */
RFI_INLINE bool is_allowed_in_tile(uint32_t allowed, uint32_t offset) {
    return __shfl_sync(ALL_LANES, allowed, offset / 32) >> offset % 32 & 1;
}

RFI_INLINE void widen_tile(rfi_type type, rfi_type stored, tile raw, uint32_t allowed, char *copy) {
    const int32_t size = rfi_size_of(type), per = per_vector(size),
                  bytes = per * rfi_size_of(stored);
#pragma unroll
    for (uint32_t v = 0; v < vectors_per_lane(type); v++) {
        uint32_t index = v * WARP_SIZE + lane_index();
        uint32_t bits = __shfl_sync(ALL_LANES, allowed, index * per / 32) >> index * per % 32;
        uint64_t narrow = bytes < VECTOR_BYTES ? rfi_load_bits(bytes, raw.slot + index * bytes) : 0;
        vector from = bytes < VECTOR_BYTES ? vector{{(uint32_t)narrow, (uint32_t)(narrow >> 32)}}
                                           : lane_vector(raw, v);
        vector to = {};
#pragma unroll
        for (int32_t i = 0; i < per; i++)
            put_in_words(size, to.words, i,
                         bits >> i & 1
                             ? widened(stored, vector_element(rfi_size_of(stored), &from, i))
                             : rfi_types[type].lowest);
        ((vector *)copy)[index] = to;
    }
    __syncwarp();
}

/* Each bias is added to the raw logit, in order, so of a repeated token the last counts. */
RFI_INLINE void add_biases(rfi_type type, const sample_block *self, tile raw, int32_t first,
                           uint32_t allowed, char *copy) {
    const row_edits *own = &self->state->edits;
    const int32_t size = rfi_size_of(self->stored);
    uint32_t count = self->edits->bias_tokens.length;
    RFI_ROLLED
    for (uint32_t entry = lane_index(); entry - lane_index() < count; entry += WARP_SIZE) {
        int64_t token = entry < count ? rfi_index_at(own->bias_tokens, entry) : -1;
        uint32_t offset = token - first;
        bool is_here = (uint64_t)token < self->problem->length && offset < tile_elements(type);
        if (!__any_sync(ALL_LANES, is_here))
            continue;
        bool is_last =
            !(__match_any_sync(ALL_LANES, is_here ? offset : UINT32_MAX) & lanes_after());
        if (is_allowed_in_tile(allowed, offset) && is_here && is_last)
            rfi_store_bits(
                rfi_size_of(type), copy + offset * rfi_size_of(type),
                biased(type, self->edits, own, entry,
                       widened(self->stored, rfi_load_bits(size, raw.slot + offset * size))));
        __syncwarp();
    }
}

RFI_INLINE void penalise_at(rfi_type type, const sample_block *self, uint32_t count, char *logit) {
    const int32_t size = rfi_size_of(type);
    rfi_store_bits(size, logit,
                   penalised(type, &self->state->edits, count, rfi_load_bits(size, logit)));
}

/* Most tiles have an entry for each lane at most. Of the lanes that have one token, the last
 * applies it. */
RFI_INLINE void penalise_few(rfi_type type, const sample_block *self, const uint16_t *entries,
                             uint32_t count, uint32_t allowed, char *copy) {
    uint32_t entry = entries[min(lane_index(), count - 1)], offset = entry % tile_elements(type);
    uint32_t alike = __match_any_sync(ALL_LANES, offset);
    uint32_t generated = __ballot_sync(ALL_LANES, lane_index() < count && (entry & IS_GENERATED));
    if (is_allowed_in_tile(allowed, offset) && !(alike & lanes_after()))
        penalise_at(type, self, __popc(alike & generated), copy + offset * rfi_size_of(type));
}

/* A vocabulary's commonest tokens lie together. The lanes tally such a tile's entries, and then go
 * through its elements. */
RFI_INLINE void penalise_many(rfi_type type, const sample_block *self, const uint16_t *entries,
                              uint32_t count, uint32_t allowed, char *copy) {
    enum { IN_FLIGHT = 4 };
    uint32_t *tallies = own_tallies(type, self);
    RFI_ROLLED
    for (uint32_t first = lane_index(); first - lane_index() < count;
         first += IN_FLIGHT * WARP_SIZE) {
        uint32_t loaded[IN_FLIGHT];
#pragma unroll
        for (uint32_t i = 0; i < IN_FLIGHT; i++)
            loaded[i] = entries[min(first + i * WARP_SIZE, count - 1)];
#pragma unroll
        for (uint32_t i = 0; i < IN_FLIGHT; i++) {
            uint32_t *tally = &tallies[loaded[i] % tile_elements(type)];
            atomicAdd(tally, first + i * WARP_SIZE < count && (loaded[i] & IS_GENERATED));
            atomicOr(tally, IN_HISTORY);
        }
    }
    __syncwarp();
#pragma unroll 2
    for (uint32_t offset = lane_index(); offset < tile_elements(type); offset += WARP_SIZE) {
        uint32_t tally = tallies[offset];
        tallies[offset] = 0;
        if (is_allowed_in_tile(allowed, offset) && tally)
            penalise_at(type, self, tally & ~IN_HISTORY, copy + offset * rfi_size_of(type));
    }
}

RFI_INLINE void penalise(rfi_type type, const sample_block *self, uint32_t number, uint32_t allowed,
                         char *copy) {
    uint32_t begin = number ? history_ends(self)[number - 1] : 0;
    uint32_t count =
        max(min(history_ends(self)[number], self->edits->history.length), begin) - begin;
    if (agreed(count > WARP_SIZE))
        penalise_many(type, self, sorted_history(self) + begin, count, allowed, copy);
    else if (agreed(count > 0))
        penalise_few(type, self, sorted_history(self) + begin, count, allowed, copy);
    __syncwarp();
}

RFI_INLINE bool has_history(const sample_block *self) {
    return self->edits->history.length > 0 && has_penalties(&self->state->edits);
}

/* Waits for the warp's next tile, and returns its copy. */
RFI_INLINE tile next_edited_tile(rfi_type type, sample_block *self, const ranked_row *row) {
    int32_t first = self->tiles.first - row->elements.begin;
    uint32_t number = self->tiles.first / tile_elements(type), allowed = UINT32_MAX;
    if (self->edits)
        allowed =
            __funnelshift_r(self->grammar, __shfl_down_sync(ALL_LANES, self->grammar, 1), first);
    ask_for_grammar(self, row, self->tiles.first + self->tiles.stride);
    tile raw = next_tile(self->stored, &self->tiles, row);
    char *copy = copy_of_warp(type, self, warp_index());
    widen_tile(type, self->stored, raw, allowed, copy);
    if (self->edits && biased_tiles(type, self, row)[number / 32] >> number % 32 & 1)
        add_biases(type, self, raw, first, allowed, copy);
    if (self->edits && has_history(self))
        penalise(type, self, number, allowed, copy);
    return {copy, raw.first};
}
