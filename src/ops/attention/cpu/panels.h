/* These functions take a query tile through its keys. Its rows are cut into panels, each of as many
 * rows as an inner loop holds in registers. Every key tile meets all the panels before the next is
 * read. */
#pragma once

#include "ops/attention/cpu/hidden.h"
#include "ops/attention/cpu/kv_tiles.h"

enum { MOST_DEPTH = 32 };

/* This is a task's scratch memory. The arrays whose size depends on dim follow it. */
typedef struct workspace {
    lanes scores[TILE_KEYS * WIDE_VECTORS];
    panel panels[MOST_PANELS];
    int32_t panel_count;
    /* Each panel has a stack of this many branches, which begin with these parts. */
    int32_t depth;
    int64_t first_parts[MOST_DEPTH];
    /* `keys` also stages the rows on their way into or out of a wide panel. */
    row_buffer keys, values;
    const char *copied_keys[TILE_KEYS], *copied_values[TILE_KEYS]; /* These list their rows. */
    prefetch_queue next_keys, next_values;
    lanes rest[];
} workspace;

/* The branches on a stack meet at falling heights, and n parts have at most log2(n) + 2 heights. */
static int64_t stack_depth(const attention_problem *problem, const sequence_split *split) {
    int64_t keys = rfi_min(split->branch_keys, reach_of(problem, &split->owner, split->tile_rows));
    return rfi_log2(keys / part_keys(problem) + 1) + 3;
}

static int64_t workspace_bytes(const attention_problem *problem, const sequence_split *split) {
    row_buffer shape = shape_rows(problem);
    int64_t rows =
        rfi_round_up(split->tile_rows, split->is_narrow ? NARROW_ROWS : sizeof(simd) / 4);
    int64_t depth = stack_depth(problem, split);
    int64_t vectors =
        2LL * TILE_KEYS * shape.stride + (1 + depth) * split->tile_heads * rows * shape.vectors;
    return (int64_t)sizeof(workspace) + vectors * (int64_t)sizeof(lanes) +
           MOST_PANELS * depth * (int64_t)sizeof(branch);
}

/* Returns one row of q, out or lse. */
static rfi_line row_in(const attention_problem *problem, const attention_view *view, int32_t size,
                       const sequence *owner, int64_t kv_head, int64_t row) {
    return query_head(view, size, owner, (int32_t)(row / problem->group),
                      kv_head * problem->group + row % problem->group);
}

/* Pads the queries with rows of zeros, up to `room` rows. */
static void widen_queries(const attention_problem *problem, const sequence *owner,
                          const panel *rows, int32_t first, int32_t room, row_buffer to) {
    rfi_type type = problem->spec.q;
    int32_t count = (int32_t)rfi_min(rows->rows - first, room);
    for (int32_t i = 0; i < count; i++)
        widen_head(problem, type,
                   row_in(problem, &problem->q, rfi_size_of(type), owner, rows->kv_head,
                          rows->first_row + first + i),
                   to.vectors, to.first + i * to.stride);
    clear_rows(to, count, room);
}

static void load_queries(const attention_problem *problem, const sequence_split *split,
                         const panel *rows, row_buffer staged) {
    if (rows->shape.is_narrow) {
        widen_queries(problem, &split->owner, rows, 0, NARROW_ROWS,
                      (row_buffer){rows->queries, staged.vectors, staged.vectors});
        return;
    }
    int32_t per = simd_lanes(rfi_size_of(problem->spec.work)), across = rows->shape.width / per;
    for (int32_t column = 0; column < across; column++) {
        widen_queries(problem, &split->owner, rows, column * per, per, staged);
        for (int32_t at = 0; at < staged.vectors; at++)
            transpose_square(problem->spec.work, staged.first + at, staged.stride,
                             rows->queries + at * rows->shape.width + column, across);
    }
}

/* Call this for a panel's rows in order, because a wide panel is transposed a few rows at a
 * time. */
static lanes *accumulators_of_row(rfi_type work, const panel *rows, int32_t row,
                                  row_buffer staged) {
    if (rows->shape.is_narrow)
        return rows->top->accumulators + row * staged.vectors;
    int32_t per = simd_lanes(rfi_size_of(work));
    for (int32_t at = 0; row % per == 0 && at < staged.vectors; at++)
        transpose_square(work, rows->top->accumulators + at * rows->shape.width + row / per,
                         rows->shape.width / per, staged.first + at, staged.stride);
    return staged.first + row % per * staged.stride;
}

static int32_t panel_width(rfi_type work, const sequence_split *split, int32_t rows_left) {
    int32_t per = simd_lanes(rfi_size_of(work)), widest = wide_panel_rows(work);
    return split->is_narrow ? NARROW_ROWS : rows_left > widest - per ? widest : per;
}

static void start_panel(const attention_problem *problem, const sequence_split *split,
                        row_buffer staged, panel *rows) {
    key_range first = keys_of_rows(problem, &split->owner, rows->first_row, 1);
    key_range last = keys_of_rows(problem, &split->owner, rows->first_row + rows->rows - 1, 1);
    rows->seen_by_any = (key_range){first.first, last.end};
    rows->seen_by_all = (key_range){last.first, first.end};
    start_branch(problem->spec.work, rows->shape, rows->top);
    load_queries(problem, split, rows, staged);
}

static branch *branch_above(const panel *rows, int64_t places) {
    return (branch *)((char *)rows->top + places * branch_bytes(rows->shape));
}

static void start_work_item(const attention_problem *problem, const work_item *item,
                            workspace *memory) {
    row_buffer shape = shape_rows(problem);
    memory->keys = memory->values = shape;
    memory->keys.first = memory->rest;
    memory->values.first = memory->rest + TILE_KEYS * shape.stride;
    for (int64_t key = 0; key < TILE_KEYS; key++) {
        memory->copied_keys[key] = (const char *)(memory->keys.first + key * shape.stride);
        memory->copied_values[key] = (const char *)(memory->values.first + key * shape.stride);
    }
    lanes *unused = memory->values.first + TILE_KEYS * shape.stride;
    memory->panel_count = 0, memory->depth = 1;
    for (int32_t head = 0; head < item->heads; head++) {
        for (int32_t row = 0; row < item->rows;) {
            panel *rows = &memory->panels[memory->panel_count++];
            rows->kv_head = item->first_head + head;
            rows->first_row = item->first_row + row;
            int32_t width = panel_width(problem->spec.work, item->split, item->rows - row);
            rows->shape = (branch_shape){item->split->is_narrow, width, shape.vectors};
            rows->rows = (int32_t)rfi_min(width, item->rows - row);
            rows->queries = unused;
            rows->top = (branch *)(unused + width * shape.vectors);
            unused = (lanes *)branch_above(rows, stack_depth(problem, item->split));
            start_panel(problem, item->split, memory->keys, rows);
            row += rows->rows;
        }
    }
}

/* Caps, masks and exponentiates the scores of `count` keys from `first` on, which are padded to
 * `room` keys. */
static void update_softmax(const attention_problem *problem, const sequence *owner, panel *rows,
                           int32_t first, int32_t count, int32_t room, lanes *scores,
                           lanes *factors) {
    rfi_type work = problem->spec.work;
    int32_t vectors = room * rows->shape.width * rfi_size_of(work) / (int32_t)sizeof(simd);
    if (problem->softcap != 0)
        cap_scores(work, problem->softcap, scores, vectors);
    bool needs_mask = first < rows->seen_by_all.first || first + count > rows->seen_by_all.end;
    for (int32_t row = 0; (needs_mask || count < room) && row < rows->rows; row++) {
        key_range seen = keys_of_rows(problem, owner, rows->first_row + row, 1);
        mask_scores(work, scores, rows->shape.width, row, 0, rfi_min(seen.first - first, count));
        mask_scores(work, scores, rows->shape.width, row, rfi_clamp(seen.end - first, 0, count),
                    room);
    }
    exponentiate_scores(work, scores, vectors, rows->shape.width, &rows->top->softmax, factors);
}

/* The key tile must be in the workspace. Strips of it that no row sees are skipped. */
static void attend_wide_panel(const attention_problem *problem, const sequence *owner,
                              const kv_tile *tile, panel *rows, workspace *memory) {
    rfi_type work = problem->spec.work;
    int32_t skipped = (int32_t)rfi_max(rows->seen_by_any.first - tile->first, 0) / STRIP * STRIP;
    int64_t seen = rfi_min(rows->seen_by_any.end - tile->first, tile->count);
    if (seen <= skipped)
        return;
    int32_t count = (int32_t)seen - skipped, size = rfi_size_of(work);
    int32_t vectors = rows->shape.width / simd_lanes(size), start = skipped * memory->keys.stride;
    int64_t stride = memory->keys.stride * (int64_t)sizeof(lanes);
    lanes factors[WIDE_VECTORS];
    for (int32_t i = 0; i < WIDE_VECTORS; i++)
        factors[i] = lanes_of(work, problem->scale);
    multiply_outer(work, &(outer_product){.elements = (const char *)(memory->keys.first + start),
                                          .i_step = stride,
                                          .t_step = size,
                                          .count = count,
                                          .k = padded_dim(problem),
                                          .vectors = vectors,
                                          .rows = rows->queries,
                                          .factors = factors,
                                          .results = memory->scores,
                                          .upcoming = &memory->next_keys});
    update_softmax(problem, owner, rows, tile->first + skipped, count, count, memory->scores,
                   factors);
    narrow_operand values = {work,
                             {memory->copied_values + skipped, 0},
                             .count = count,
                             .vectors = memory->values.vectors};
    if (hides_a_non_finite(rows, tile->first + skipped, &values)) {
        accumulate_seen_values(problem, owner, rows, tile->first + skipped, &values, memory->scores,
                               factors);
        return;
    }
    multiply_outer(work, &(outer_product){.elements = (const char *)(memory->values.first + start),
                                          .i_step = size,
                                          .t_step = stride,
                                          .count = problem->dim,
                                          .k = count,
                                          .vectors = vectors,
                                          .rows = memory->scores,
                                          .factors = factors,
                                          .results = rows->top->accumulators,
                                          .accumulates = true,
                                          .upcoming = &memory->next_values});
}

static void attend_wide(const attention_problem *problem, const work_item *item,
                        const kv_tile *tile, const kv_tile *next, workspace *memory) {
    head_list keys = {tile->keys, item->first_head * problem->k.head_step};
    head_list values = {tile->values, item->first_head * problem->v.head_step};
    copy_heads(problem, problem->spec.k, problem->k.step, keys, tile->count, memory->keys);
    copy_heads(problem, problem->spec.v, problem->v.step, values, tile->count, memory->values);
    keys.tokens = next->keys;
    values.tokens = next->values;
    memory->next_keys = queue_heads(problem, problem->spec.k, problem->k.step, keys, next->count);
    memory->next_values =
        queue_heads(problem, problem->spec.v, problem->v.step, values, next->count);
    for (int32_t i = 0; i < memory->panel_count; i++)
        attend_wide_panel(problem, &item->split->owner, tile, &memory->panels[i], memory);
}

static void attend_narrow(const attention_problem *problem, const work_item *item,
                          const kv_tile *tile, const kv_tile *next_tile, workspace *memory) {
    panel *rows = memory->panels, *end = rows + memory->panel_count;
    int32_t room = (int32_t)rfi_round_up(tile->count, SPAN);
    while (rows < end) {
        int32_t head = rows->kv_head;
        bool is_last = head == end[-1].kv_head;
        const kv_tile *next = is_last ? next_tile : tile;
        int32_t next_head = is_last ? item->first_head : head + 1;
        narrow_operand keys = {problem->spec.k,
                               {tile->keys, head * problem->k.head_step},
                               {next->keys, next_head * problem->k.head_step},
                               tile->count,
                               memory->keys.vectors};
        narrow_operand values = {problem->spec.v,
                                 {tile->values, head * problem->v.head_step},
                                 {next->values, next_head * problem->v.head_step},
                                 tile->count,
                                 memory->values.vectors};
        make_readable(problem, problem->k.step, memory->keys, memory->copied_keys, &keys);
        for (const panel *first = rows; rows < end && rows->kv_head == head; rows++) {
            lanes factors[WIDE_VECTORS];
            multiply_qk_narrow(&keys, rows->queries, lanes_of(problem->spec.work, problem->scale),
                               memory->scores);
            update_softmax(problem, &item->split->owner, rows, tile->first, tile->count, room,
                           memory->scores, factors);
            if (rows == first) /* Any sooner, a copy would push the keys out of L1. */
                make_readable(problem, problem->v.step, memory->values, memory->copied_values,
                              &values);
            if (hides_a_non_finite(rows, tile->first, &values))
                accumulate_seen_values(problem, &item->split->owner, rows, tile->first, &values,
                                       memory->scores, factors);
            else
                accumulate_pv_narrow(&values, memory->scores, factors, rows->top->accumulators);
        }
    }
}

/* Joins the branches on top of the stacks that meet below this height. */
static void join_below(rfi_type work, int32_t height, workspace *memory) {
    for (; memory->depth > 1 && height_before(memory->first_parts[memory->depth - 1]) < height;
         memory->depth--) {
        for (panel *rows = memory->panels; rows < memory->panels + memory->panel_count; rows++) {
            const branch *later = rows->top;
            rows->top = branch_above(rows, -1);
            join_branches(work, rows->shape, rows->top, later);
        }
    }
}

static void start_part(rfi_type work, int64_t part, workspace *memory) {
    join_below(work, height_before(part), memory);
    memory->first_parts[memory->depth++] = part;
    for (panel *rows = memory->panels; rows < memory->panels + memory->panel_count; rows++) {
        rows->top = branch_above(rows, 1);
        start_branch(work, rows->shape, rows->top);
    }
}

/* Leaves the item's branch on top of each of the workspace's panels. */
static void attend_work_item(const attention_problem *problem, const work_item *item,
                             workspace *memory) {
    start_work_item(problem, item, memory);
    key_range left = item->keys;
    kv_tile tiles[2], *tile = tiles;
    if (left.first < left.end)
        locate_kv_tile(problem, &item->split->owner, left, tile);
    while (left.first < left.end) {
        if (left.first > item->keys.first && left.first % part_keys(problem) == 0)
            start_part(problem->spec.work, left.first / part_keys(problem), memory);
        kv_tile *next = tile;
        left.first += tile->count;
        if (left.first < left.end) {
            next = &tiles[tile == tiles];
            locate_kv_tile(problem, &item->split->owner, left, next);
        }
        if (item->split->is_narrow)
            attend_narrow(problem, item, tile, next, memory);
        else
            attend_wide(problem, item, tile, next, memory);
        tile = next;
    }
    join_below(problem->spec.work, INT32_MAX, memory);
}
