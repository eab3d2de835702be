/* Finding a block's share of the work from its number, where only the GPU knows the lengths. Each
 * warp does so alone, counting the shares of 32 sequences at a time.
 *
 * Within a sequence come its parts, then sections of KV heads, and in a section the last tiles
 * first: with a causal mask they are the longest. */
#pragma once

#include "cuda/device/cluster.cuh"
#include "cuda/device/kernel.cuh"
#include "cuda/device/reals.cuh"
#include "ops/attention/shares.h"

typedef struct attention_call {
    const attention_problem *problem;
    const attention_settings *settings;
    const rfi_context *context;
} attention_call;

/* A unit is a part of a split launch's sequence, or a tile of another's, for all its KV heads. */
typedef struct walk {
    int32_t sequences_before;
    uint32_t units_before, part_keys;
} walk;

typedef struct share {
    sequence owner;
    int32_t slot; /* -1 if its results are final */
    int32_t kv_head;
    int32_t first_query, skew; /* the first row's query, and head within the group */
    int32_t rows;              /* at most 0 in an idle tile */
    key_range part, keys;      /* the second are those of the first that some row sees */
} share;

/* It has no queries if the launch does not take it. */
RFI_INLINE sequence read_sequence(attention_call call, int32_t index) {
    sequence found = {};
    rfi_fault fault = {};
    if (index < count_sequences(call.problem))
        found = find_sequence(call.problem, index, &fault);
    if (fault.rule)
        report_fault(call.context, fault);
    found.queries = is_taken(call.settings, &found) ? found.queries : 0;
    return found;
}

RFI_INLINE uint32_t count_used(attention_call call, const sequence *owner) {
    return count_keys(keys_in_use(call.problem, owner));
}

RFI_INLINE sequence uniform_sequence(const attention_problem *problem, int32_t number) {
    sequence found = {0, number, 0, problem->q_tokens, (int32_t)problem->kv_tokens};
    return found;
}

/* Of a dense q's sequence. */
RFI_INLINE void read_keys(attention_call call, sequence *owner) {
    rfi_fault fault = {};
    rfi_window keys = find_keys(call.problem, owner->number, &fault);
    if (fault.rule)
        report_fault(call.context, fault);
    owner->first_key = keys.start;
    owner->keys = (int32_t)keys.length;
}

RFI_INLINE walk start_walk(attention_call call) {
    walk start = {0, 0, (uint32_t)call.settings->part_keys};
    if (!call.settings->wanted_parts)
        return start;
    uint64_t all_keys = 0;
    RFI_ROLLED
    for (int32_t index = lane_index(); index < count_sequences(call.problem); index += WARP_SIZE) {
        sequence owner = read_sequence(call, index);
        all_keys += count_used(call, &owner);
    }
    start.part_keys = choose_part_keys(call.settings, sum_over_warp(RFI_UINT64, all_keys));
    return start;
}

RFI_INLINE uint32_t count_tiles(attention_call call, const sequence *owner) {
    uint32_t rows = owner->queries * call.problem->group;
    if (call.settings->split_tiles)
        return call.settings->split_tiles;
    return (rows + call.settings->tile_rows - 1) >> __ffs(call.settings->tile_rows) - 1;
}

RFI_INLINE uint32_t count_units(attention_call call, const walk *place, const sequence *owner) {
    if (!call.settings->split_tiles || owner->queries == 0)
        return owner->queries ? count_tiles(call, owner) : 0;
    return split_keys(call.settings, place->part_keys, count_used(call, owner)).parts;
}

RFI_INLINE sequence sequence_of_lane(sequence mine, uint32_t lane) {
    sequence theirs = {
        __shfl_sync(ALL_LANES, mine.first_key, lane), __shfl_sync(ALL_LANES, mine.number, lane),
        __shfl_sync(ALL_LANES, mine.first_query, lane), __shfl_sync(ALL_LANES, mine.queries, lane),
        __shfl_sync(ALL_LANES, mine.keys, lane)};
    return theirs;
}

/* Returns the first unit of the sequence that has this one, or -1. */
RFI_INLINE int32_t find_owner(attention_call call, walk *place, uint32_t unit, sequence *owner) {
    if (is_uniform(call.problem) || !(call.problem->q_offsets.size || call.settings->split_tiles)) {
        *owner = uniform_sequence(call.problem, 0);
        uint32_t units = count_units(call, place, owner);
        owner->number = unit / units;
        if (owner->number >= call.problem->batch)
            return -1;
        read_keys(call, owner);
        return owner->number * units;
    }
    RFI_ROLLED
    for (; place->sequences_before < count_sequences(call.problem);
         place->sequences_before += WARP_SIZE) {
        sequence mine = read_sequence(call, place->sequences_before + lane_index_here());
        uint32_t units = count_units(call, place, &mine), before = warp_scan(units);
        uint32_t reached = __ballot_sync(ALL_LANES, unit < place->units_before + before + units);
        if (reached) {
            *owner = sequence_of_lane(mine, __ffs(reached) - 1);
            return place->units_before + __shfl_sync(ALL_LANES, before, __ffs(reached) - 1);
        }
        place->units_before += __shfl_sync(ALL_LANES, before + units, WARP_SIZE - 1);
    }
    return -1;
}

RFI_INLINE void place_rows(attention_call call, uint32_t tile, share *mine) {
    const attention_problem *problem = call.problem;
    int32_t row = tile * call.settings->tile_rows;
    mine->rows = min(mine->owner.queries * problem->group - row, call.settings->tile_rows);
    mine->first_query = (uint32_t)row / problem->group;
    mine->skew = row - mine->first_query * problem->group;
}

/* `number` is among the tiles of all the part's KV heads. */
RFI_INLINE void place_tile(attention_call call, uint32_t tiles, uint32_t number, share *mine) {
    const attention_problem *problem = call.problem;
    uint32_t fitting = call.settings->section_keys / max(count_keys(mine->part), 1u);
    uint32_t together = min(max(fitting, 1u), (uint32_t)problem->kv_heads);
    uint32_t heads_before = number / (together * tiles) * together;
    number -= heads_before * tiles;
    together = min(together, problem->kv_heads - heads_before);
    mine->kv_head = heads_before + number % together;
    place_rows(call, tiles - 1 - number / together, mine);
}

/* Past the tile's end, the last row's. */
RFI_INLINE int32_t query_of_row(attention_call call, const share *mine, int32_t row) {
    return mine->first_query +
           (uint32_t)(mine->skew + min(row, mine->rows - 1)) / call.problem->group;
}

RFI_INLINE key_range keys_of_row(attention_call call, const share *mine, int32_t row) {
    return keys_seen_by(call.problem, &mine->owner, query_of_row(call, mine, row));
}

RFI_INLINE void narrow_part(attention_call call, share *mine) {
    mine->keys.first = max(mine->part.first, keys_of_row(call, mine, 0).first);
    mine->keys.end = min(mine->part.end, keys_of_row(call, mine, mine->rows).end);
}

/* Sequences that bad offsets make overlap may want more slots than there are, and go unsplit. */
RFI_INLINE void place_part(attention_call call, const walk *place, slot_entry *entry, uint32_t part,
                           share *mine) {
    key_range used = keys_in_use(call.problem, &mine->owner);
    key_split split = split_keys(call.settings, place->part_keys, count_keys(used));
    entry->parts = entry->first + split.parts <= call.settings->slots ? split.parts : 1;
    mine->part = used;
    mine->slot = entry->parts > 1 ? (int32_t)(entry->first + part) : -1;
    if (entry->parts > 1) {
        mine->part.first += part * split.size;
        mine->part.end = min(mine->part.first + split.size, (uint32_t)used.end);
    }
}

RFI_INLINE slot_entry *entry_of(attention_call call, const sequence *owner) {
    return (slot_entry *)(call.context->workspace + call.settings->entries_offset) + owner->number +
           1;
}

/* By a warp, with numbers that only rise. False if there are no more. */
RFI_INLINE bool find_share(attention_call call, walk *place, uint32_t number, share *mine) {
    uint32_t per_unit = call.problem->kv_heads * max(call.settings->split_tiles, 1);
    int32_t first = find_owner(call, place, number / per_unit, &mine->owner);
    if (first < 0 || number > INT32_MAX)
        return false;
    uint32_t tiles = count_tiles(call, &mine->owner), per_part = tiles * call.problem->kv_heads;
    uint32_t part = (number - first * per_unit) / per_part;
    uint32_t tile = (number - first * per_unit) % per_part;
    slot_entry entry = {(uint32_t)first};
    place_part(call, place, &entry, part, mine);
    if (call.settings->split_tiles && part == 0 && tile == 0 && threadIdx.x == 0)
        *entry_of(call, &mine->owner) = entry;
    place_tile(call, tiles, tile, mine);
    mine->rows = part < entry.parts ? mine->rows : 0;
    narrow_part(call, mine);
    return true;
}

/* Where each tile of a dense q has a cluster, there is no walk. This much reads no memory. */
RFI_INLINE void place_cluster(attention_call call, share *mine) {
    uint32_t tile = cluster_index() / call.problem->kv_heads, tiles = call.settings->split_tiles;
    mine->owner = uniform_sequence(call.problem, tile / tiles);
    mine->kv_head = cluster_index() % call.problem->kv_heads;
    mine->slot = -1;
    place_rows(call, tile % tiles, mine);
}

RFI_INLINE void divide_among_cluster(attention_call call, share *mine) {
    read_keys(call, &mine->owner);
    key_range used = keys_in_use(call.problem, &mine->owner);
    uint32_t count = count_keys(used),
             size = even_part(call.settings, max(count, 1u), cluster_size());
    mine->part.first = used.first + min(cluster_rank() * size, count);
    mine->part.end = used.first + min((cluster_rank() + 1) * size, count);
    narrow_part(call, mine);
}

RFI_INLINE int32_t head_of_row(attention_call call, const share *mine, int32_t row) {
    return mine->kv_head * call.problem->group + (uint32_t)(mine->skew + row) % call.problem->group;
}

/* Of q, out or lse. Its `first` is NULL past the tile's end. */
RFI_INLINE rfi_line row_in(attention_call call, const attention_view *view, int32_t size,
                           const share *mine, int32_t row) {
    rfi_line line = query_head(view, size, &mine->owner, query_of_row(call, mine, row),
                               head_of_row(call, mine, row));
    line.first = row < mine->rows && view->data ? line.first : NULL;
    return line;
}

/* A slot has an lse as two numbers, the greatest score and the total weight: added up, a large
 * score would round the weight away. */
typedef struct slot_row {
    char *out, *lse; /* of the working type */
} slot_row;

/* A slot's rows go by query, and then by head. */
RFI_INLINE slot_row row_in_slot(attention_call call, rfi_type work, int64_t slot, int32_t query,
                                int32_t head) {
    const attention_problem *problem = call.problem;
    int64_t row = slot * rows_in_slot(problem, call.settings) +
                  (int64_t)query * problem->kv_heads * problem->group + head;
    char *workspace = call.context->workspace;
    slot_row found = {workspace + call.settings->outs_offset +
                          row * problem->dim * rfi_size_of(work),
                      workspace + call.settings->lses_offset + 2 * row * rfi_size_of(work)};
    return found;
}

/* Where a row's results go: a slot, in the working type, or the outputs. `lse` may be NULL. */
RFI_INLINE slot_row results_of_row(attention_call call, rfi_type work, const share *mine,
                                   int32_t row) {
    if (mine->slot >= 0)
        return row_in_slot(call, work, mine->slot, query_of_row(call, mine, row),
                           head_of_row(call, mine, row));
    slot_row found = {row_in(call, &call.problem->out, 0, mine, row).first,
                      row_in(call, &call.problem->lse, 0, mine, row).first};
    return found;
}

/* A key outside `readable`, or on a bad page, is not to be read. */
RFI_INLINE key_place locate_key(attention_call call, const share *mine, key_range readable,
                                uint32_t key) {
    key_place place = {-1, 0};
    rfi_fault fault = {};
    if (key - readable.first < count_keys(readable))
        place = find_key(call.problem, &mine->owner, key, &fault);
    if (fault.rule)
        report_fault(call.context, fault);
    return place;
}

/* In k or v. NULL if it is not to be read. */
RFI_INLINE const char *key_address(const attention_view *view, const share *mine, key_place place) {
    return place.outer < 0 ? NULL
                           : attention_head(view, 0, place.outer, place.token, mine->kv_head).first;
}
