/* How sequences are cut into tasks, by their sizes alone. A row is one query head of one query,
 * and the rows that share a KV head are numbered query by query. Work counts pairs of a row and a
 * key. Only the length of a part has any bearing on the bits of a one-token sequence. */
#pragma once

#include "ops/attention/cpu/narrow.h"
#include "ops/attention/cpu/wide.h"
#include "ops/attention/sequences.h"

enum {
    BLOCK_KEYS = 64,
    MOST_NARROW_ROWS = 16,  /* of a KV head; more are worth a copy of the keys */
    MOST_PANELS = 16,       /* in a tile */
    MOST_TILE_BYTES = 1536, /* of one feature of a wide tile's rows: its panels stay in L2 */
    ENOUGH_TASKS = 128,
    LEAST_PRODUCTS = 1 << 17, /* of a row's and a key's features, to be worth a thread's while */
    HEADS_TOGETHER = 8,       /* a token's heads lie side by side, and are best read so */
    LEAST_DECODE_PART = 128,
    LEAST_PREFILL_PART = 512,
};

/* A task takes one part of the keys, for a tile: some rows of one KV head, or if the rows are few,
 * all those of several. */
typedef struct share {
    sequence owner;
    int64_t rows; /* of each KV head */
    bool is_narrow;
    int32_t tile_rows, tile_heads;
    int64_t tiles_down, tiles_across; /* the rows, and the KV heads */
    int64_t part_keys, parts;
    int64_t first_task, first_joined_row, first_partial; /* counted over the sequences before */
} share;

typedef struct tile {
    const share *from;
    int64_t first_row, part;
    int32_t rows, first_head, heads;
    key_range keys;
} tile;

static int32_t wide_panel_rows(rfi_type work) {
    return WIDE_VECTORS * simd_lanes(rfi_size_of(work));
}

static int64_t count_rows(const attention_problem *problem, const sequence *owner) {
    return (int64_t)owner->queries * problem->group;
}

/* The most keys that so many neighbouring queries see between them, and at least 1. */
static int64_t reach_of(const attention_problem *problem, const sequence *owner, int64_t queries) {
    return rfi_clamp(problem->window + rfi_min(queries, owner->queries) - 1, 1,
                     rfi_max(owner->keys, 1));
}

/* Saturates, far beyond what could ever finish. */
static int64_t add_work(const attention_problem *problem, const sequence *owner, int64_t work) {
    int64_t rows = rfi_round_up(count_rows(problem, owner), NARROW_ROWS) * problem->kv_heads;
    return rfi_min(work + rfi_min(rows, INT32_MAX) * reach_of(problem, owner, 1), INT64_MAX / 2);
}

static void cut_keys(const attention_problem *problem, int64_t wanted_keys, share *cut) {
    bool is_decode = cut->owner.queries == 1;
    int64_t least = is_decode ? LEAST_DECODE_PART : LEAST_PREFILL_PART;
    int64_t reach = reach_of(problem, &cut->owner, cut->tile_rows);
    int64_t parts = rfi_max(reach / rfi_max(wanted_keys, least), 1);
    cut->part_keys = is_decode && problem->split_size
                         ? problem->split_size
                         : rfi_round_up(rfi_divide_up(reach, parts), BLOCK_KEYS);
    cut->parts = rfi_divide_up(reach, cut->part_keys);
}

/* Keys are cut only where whole tiles would be too few, so the parts' results take little room. */
static share share_out(const attention_problem *problem, sequence owner, int64_t all_work) {
    share cut = {.owner = owner, .rows = count_rows(problem, &owner), .tile_heads = 1, .parts = 1};
    if (cut.rows == 0)
        return cut;
    int64_t least_work = LEAST_PRODUCTS / problem->dim;
    int64_t task_work = rfi_max(all_work / ENOUGH_TASKS, least_work);
    int64_t reach = reach_of(problem, &owner, 1);
    cut.is_narrow = cut.rows <= MOST_NARROW_ROWS;
    if (cut.is_narrow) {
        int64_t rows = rfi_round_up(cut.rows, NARROW_ROWS);
        int64_t most_heads = rfi_min(problem->kv_heads, MOST_PANELS * NARROW_ROWS / rows);
        cut.tile_rows = (int32_t)cut.rows;
        cut_keys(problem,
                 rfi_max(task_work / rfi_min(most_heads, HEADS_TOGETHER), least_work) / rows, &cut);
        cut.tile_heads =
            (int32_t)rfi_clamp(task_work / (rows * rfi_min(cut.part_keys, reach)), 1, most_heads);
    } else {
        int32_t panel = wide_panel_rows(problem->spec.work);
        int64_t most = rfi_min(MOST_TILE_BYTES / (WIDE_VECTORS * sizeof(simd)), MOST_PANELS - 1);
        cut.tile_rows =
            (int32_t)rfi_min(rfi_clamp(task_work / reach / panel, 1, most) * panel, cut.rows);
        cut_keys(problem, task_work / cut.tile_rows, &cut);
    }
    cut.tiles_down = rfi_divide_up(cut.rows, cut.tile_rows);
    cut.tiles_across = rfi_divide_up(problem->kv_heads, cut.tile_heads);
    return cut;
}

static int64_t count_tasks(const share *cut) {
    return cut->tiles_across * cut->tiles_down * cut->parts;
}

static key_range keys_of_rows(const attention_problem *problem, const sequence *owner,
                              int64_t first_row, int32_t rows) {
    int32_t first = (int32_t)(first_row / problem->group);
    int32_t last = (int32_t)((first_row + rows - 1) / problem->group);
    return (key_range){keys_seen_by(problem, owner, first).first,
                       keys_seen_by(problem, owner, last).end};
}

/* A head's last rows come first, since under a causal mask they take longest. */
static tile find_tile(const attention_problem *problem, const share *cut, int64_t task) {
    tile found = {.from = cut, .part = task % cut->parts};
    int64_t number = task / cut->parts;
    found.first_row = (cut->tiles_down - 1 - number % cut->tiles_down) * cut->tile_rows;
    found.rows = (int32_t)rfi_min(cut->tile_rows, cut->rows - found.first_row);
    found.first_head = (int32_t)(number / cut->tiles_down * cut->tile_heads);
    found.heads = (int32_t)rfi_min(cut->tile_heads, problem->kv_heads - found.first_head);
    key_range seen = keys_of_rows(problem, &cut->owner, found.first_row, found.rows);
    int64_t first = rfi_min(seen.first + found.part * cut->part_keys, seen.end);
    found.keys = (key_range){(int32_t)first, (int32_t)rfi_min(first + cut->part_keys, seen.end)};
    return found;
}
