/* These functions cut sequences into tasks, by their sizes alone. A row is one query head of one
 * query, and the rows of a KV head are numbered query by query. Work is counted in pairs of a row
 * and a key. Of all these choices, only the length of a part affects the bits of a one-token
 * sequence. */
#pragma once

#include "ops/attention/cpu/narrow.h"
#include "ops/attention/cpu/wide.h"
#include "ops/attention/sequences.h"

enum {
    TILE_KEYS = 64,
    /* With more rows for a KV head, the wide loop is worth its copy of the keys. */
    MOST_NARROW_ROWS = 16,
    MOST_PANELS = 16, /* A query tile has at most this many panels. */
    /* This bounds one feature of all a wide query tile's rows, so that its panels stay in L2. */
    MOST_TILE_BYTES = 1536,
    ENOUGH_TASKS = 128,
    /* A task needs this many products of features to be worth a thread's while. */
    LEAST_PRODUCTS = 1 << 17,
    HEADS_TOGETHER = 8, /* A token's heads lie side by side, and are best read together. */
    LEAST_DECODE_PART = 128,
    LEAST_PREFILL_PART = 512,
};

/* A split cuts one sequence into work items, one for each task. An item is one part of the keys and
 * one query tile: some rows of one KV head, or if the rows are few, all the rows of several. */
typedef struct sequence_split {
    sequence owner;
    int64_t rows; /* Each KV head has this many. */
    bool is_narrow;
    int32_t tile_rows, tile_heads;
    int64_t tiles_down, tiles_across; /* Tiles go down the rows, and across the KV heads. */
    int64_t part_keys, parts;
    /* These are totals over the earlier sequences. */
    int64_t first_task, first_joined_row, first_partial;
} sequence_split;

typedef struct work_item {
    const sequence_split *split;
    int64_t first_row, part;
    int32_t rows, first_head, heads;
    key_range keys;
} work_item;

static int32_t wide_panel_rows(rfi_type work) {
    return WIDE_VECTORS * simd_lanes(rfi_size_of(work));
}

static int64_t count_rows(const attention_problem *problem, const sequence *owner) {
    return (int64_t)owner->queries * problem->group;
}

/* Returns the most keys that so many neighbouring queries see between them, and at least 1. */
static int64_t reach_of(const attention_problem *problem, const sequence *owner, int64_t queries) {
    return rfi_clamp(problem->window + rfi_min(queries, owner->queries) - 1, 1,
                     rfi_max(owner->keys, 1));
}

/* The sum saturates, far beyond any work that could finish. */
static int64_t add_work(const attention_problem *problem, const sequence *owner, int64_t work) {
    int64_t rows = rfi_round_up(count_rows(problem, owner), NARROW_ROWS) * problem->kv_heads;
    return rfi_min(work + rfi_min(rows, INT32_MAX) * reach_of(problem, owner, 1), INT64_MAX / 2);
}

static void choose_parts(const attention_problem *problem, int64_t wanted_keys,
                         sequence_split *split) {
    bool is_decode = split->owner.queries == 1;
    int64_t least = is_decode ? LEAST_DECODE_PART : LEAST_PREFILL_PART;
    int64_t reach = reach_of(problem, &split->owner, split->tile_rows);
    int64_t parts = rfi_max(reach / rfi_max(wanted_keys, least), 1);
    split->part_keys = is_decode && problem->split_size
                           ? problem->split_size
                           : rfi_round_up(rfi_divide_up(reach, parts), TILE_KEYS);
    split->parts = rfi_divide_up(reach, split->part_keys);
}

/* Keys are split only where whole query tiles would be too few, so the parts' results take little
 * room. */
static sequence_split split_sequence(const attention_problem *problem, sequence owner,
                                     int64_t all_work) {
    sequence_split split = {
        .owner = owner, .rows = count_rows(problem, &owner), .tile_heads = 1, .parts = 1};
    if (split.rows == 0)
        return split;
    int64_t least_work = LEAST_PRODUCTS / problem->dim;
    int64_t task_work = rfi_max(all_work / ENOUGH_TASKS, least_work);
    int64_t reach = reach_of(problem, &owner, 1);
    split.is_narrow = split.rows <= MOST_NARROW_ROWS;
    if (split.is_narrow) {
        int64_t rows = rfi_round_up(split.rows, NARROW_ROWS);
        int64_t most_heads = rfi_min(problem->kv_heads, MOST_PANELS * NARROW_ROWS / rows);
        split.tile_rows = (int32_t)split.rows;
        choose_parts(problem,
                     rfi_max(task_work / rfi_min(most_heads, HEADS_TOGETHER), least_work) / rows,
                     &split);
        split.tile_heads =
            (int32_t)rfi_clamp(task_work / (rows * rfi_min(split.part_keys, reach)), 1, most_heads);
    } else {
        int32_t panel = wide_panel_rows(problem->spec.work);
        int64_t most = rfi_min(MOST_TILE_BYTES / (WIDE_VECTORS * sizeof(simd)), MOST_PANELS - 1);
        split.tile_rows =
            (int32_t)rfi_min(rfi_clamp(task_work / reach / panel, 1, most) * panel, split.rows);
        choose_parts(problem, task_work / split.tile_rows, &split);
    }
    split.tiles_down = rfi_divide_up(split.rows, split.tile_rows);
    split.tiles_across = rfi_divide_up(problem->kv_heads, split.tile_heads);
    return split;
}

static int64_t count_tasks(const sequence_split *split) {
    return split->tiles_across * split->tiles_down * split->parts;
}

static key_range keys_of_rows(const attention_problem *problem, const sequence *owner,
                              int64_t first_row, int32_t rows) {
    int32_t first = (int32_t)(first_row / problem->group);
    int32_t last = (int32_t)((first_row + rows - 1) / problem->group);
    return (key_range){keys_seen_by(problem, owner, first).first,
                       keys_seen_by(problem, owner, last).end};
}

/* A head's last rows come first, since under a causal mask they take longest. */
static work_item find_work_item(const attention_problem *problem, const sequence_split *split,
                                int64_t task) {
    work_item found = {.split = split, .part = task % split->parts};
    int64_t number = task / split->parts;
    found.first_row = (split->tiles_down - 1 - number % split->tiles_down) * split->tile_rows;
    found.rows = (int32_t)rfi_min(split->tile_rows, split->rows - found.first_row);
    found.first_head = (int32_t)(number / split->tiles_down * split->tile_heads);
    found.heads = (int32_t)rfi_min(split->tile_heads, problem->kv_heads - found.first_head);
    key_range seen = keys_of_rows(problem, &split->owner, found.first_row, found.rows);
    int64_t first = rfi_min(seen.first + found.part * split->part_keys, seen.end);
    found.keys = (key_range){(int32_t)first, (int32_t)rfi_min(first + split->part_keys, seen.end)};
    return found;
}
