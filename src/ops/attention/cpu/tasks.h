/* These functions cut sequences into tasks, by their sizes alone. A row is one query head of one
 * query, and the rows of a KV head are numbered query by query. Work is counted in pairs of a row
 * and a key. None of these choices affects a result's bits: see parts.h. */
#pragma once

#include "ops/attention/cpu/parts.h"
#include "ops/attention/sequences.h"

enum {
    /* With more rows for a KV head, the wide loop is worth its copy of the keys. */
    MOST_NARROW_ROWS = 16,
    MOST_PANELS = 16, /* A query tile has at most this many panels. */
    /* This bounds one feature of all a wide query tile's rows, so that its panels stay in L2. */
    MOST_TILE_BYTES = 1536,
    ENOUGH_TASKS = 128,
    /* A task needs this many products of features to be worth a thread's while. */
    LEAST_PRODUCTS = 1 << 17,
    HEADS_TOGETHER = 8,         /* A token's heads lie side by side, and are best read together. */
    LEAST_PREFILL_BRANCH = 512, /* Fewer keys would not repay transposing the queries. */
};

/* A split cuts one sequence into work items, one for each task. An item is one branch of the keys
 * and one query tile: some rows of one KV head, or if the rows are few, all the rows of several. */
typedef struct sequence_split {
    sequence owner;
    int64_t rows; /* Each KV head has this many. */
    bool is_narrow;
    int32_t tile_rows, tile_heads;
    int64_t tiles_down, tiles_across; /* Tiles go down the rows, and across the KV heads. */
    int64_t branch_keys, branches;    /* A query tile has this many branches of this many keys. */
    /* These are totals over the earlier sequences. */
    int64_t first_task, first_joined_row, first_partial;
} sequence_split;

typedef struct work_item {
    const sequence_split *split;
    int64_t first_row, branch;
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

/* A branch is a power of two of parts, and starts at a multiple of its size. So a window may touch
 * one more than it would fill. */
static void choose_branches(const attention_problem *problem, int64_t wanted_keys,
                            sequence_split *split) {
    int64_t reach = reach_of(problem, &split->owner, split->tile_rows), part = part_keys(problem);
    wanted_keys = rfi_max(wanted_keys, split->is_narrow ? part : LEAST_PREFILL_BRANCH);
    bool is_whole = reach < 2 * wanted_keys;
    split->branch_keys =
        part *
        rfi_power_of_two_above(rfi_divide_up(is_whole ? split->owner.keys : wanted_keys, part));
    split->branches =
        is_whole ? 1 : rfi_divide_up(reach, split->branch_keys) + (reach < split->owner.keys);
}

/* Keys are split only where whole query tiles would be too few, so the branches' results take
 * little room. */
static sequence_split split_sequence(const attention_problem *problem, sequence owner,
                                     int64_t all_work) {
    sequence_split split = {
        .owner = owner, .rows = count_rows(problem, &owner), .tile_heads = 1, .branches = 1};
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
        choose_branches(problem,
                        rfi_max(task_work / rfi_min(most_heads, HEADS_TOGETHER), least_work) / rows,
                        &split);
        split.tile_heads = (int32_t)rfi_clamp(
            task_work / (rows * rfi_min(split.branch_keys, reach)), 1, most_heads);
    } else {
        int32_t panel = wide_panel_rows(problem->spec.work);
        int64_t most = rfi_min(MOST_TILE_BYTES / (WIDE_VECTORS * sizeof(simd)), MOST_PANELS - 1);
        split.tile_rows =
            (int32_t)rfi_min(rfi_clamp(task_work / reach / panel, 1, most) * panel, split.rows);
        choose_branches(problem, task_work / split.tile_rows, &split);
    }
    split.tiles_down = rfi_divide_up(split.rows, split.tile_rows);
    split.tiles_across = rfi_divide_up(problem->kv_heads, split.tile_heads);
    return split;
}

static int64_t count_tasks(const sequence_split *split) {
    return split->tiles_across * split->tiles_down * split->branches;
}

static key_range keys_of_rows(const attention_problem *problem, const sequence *owner,
                              int64_t first_row, int32_t rows) {
    int32_t first = (int32_t)(first_row / problem->group);
    int32_t last = (int32_t)((first_row + rows - 1) / problem->group);
    return (key_range){keys_seen_by(problem, owner, first).first,
                       keys_seen_by(problem, owner, last).end};
}

/* Returns the keys that the query tile with this row sees. */
static key_range keys_of_tile(const attention_problem *problem, const sequence_split *split,
                              int64_t row) {
    int64_t first = row - row % split->tile_rows;
    return keys_of_rows(problem, &split->owner, first,
                        (int32_t)rfi_min(split->tile_rows, split->rows - first));
}

/* A head's last rows come first, since under a causal mask they take longest. */
static work_item find_work_item(const attention_problem *problem, const sequence_split *split,
                                int64_t task) {
    work_item found = {.split = split, .branch = task % split->branches};
    int64_t number = task / split->branches;
    found.first_row = (split->tiles_down - 1 - number % split->tiles_down) * split->tile_rows;
    found.rows = (int32_t)rfi_min(split->tile_rows, split->rows - found.first_row);
    found.first_head = (int32_t)(number / split->tiles_down * split->tile_heads);
    found.heads = (int32_t)rfi_min(split->tile_heads, problem->kv_heads - found.first_head);
    key_range seen = keys_of_tile(problem, split, found.first_row);
    int64_t first = (seen.first / split->branch_keys + found.branch) * split->branch_keys;
    found.keys = (key_range){(int32_t)rfi_clamp(first, seen.first, seen.end),
                             (int32_t)rfi_min(first + split->branch_keys, seen.end)};
    return found;
}
