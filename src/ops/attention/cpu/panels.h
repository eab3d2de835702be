/* A tile's pass over its keys. Its rows are cut into panels, each as many as an inner loop holds in
 * registers, and every block of keys meets all the panels before the next is read. */
#pragma once

#include "ops/attention/cpu/blocks.h"
#include "ops/attention/cpu/softmax.h"

typedef struct panel {
    running_softmax softmax;
    lanes *queries, *sums; /* [width][features] if narrow, and [features][width] if wide */
    int64_t first_row;
    int32_t kv_head, rows, width;
    key_range seen_by_any, seen_by_all;
} panel;

/* A task's scratch. The arrays that depend on dim follow it. */
typedef struct workspace {
    lanes scores[BLOCK_KEYS * WIDE_VECTORS];
    panel panels[MOST_PANELS];
    int32_t panel_count;
    row_buffer keys, values; /* the first also holds rows on their way to or from a wide panel */
    prefetch_queue next_keys, next_values;
    lanes rest[];
} workspace;

static int64_t workspace_bytes(const attention_problem *problem, const share *cut) {
    row_buffer shape = shape_rows(problem);
    int64_t rows = rfi_round_up(cut->tile_rows, cut->is_narrow ? NARROW_ROWS : sizeof(simd) / 4);
    int64_t vectors = 2 * (BLOCK_KEYS * shape.stride + cut->tile_heads * rows * shape.vectors);
    return (int64_t)sizeof(workspace) + vectors * (int64_t)sizeof(lanes);
}

/* A row of q, out or lse. */
static rfi_line row_in(const attention_problem *problem, const attention_view *view, int32_t size,
                       const sequence *owner, int64_t kv_head, int64_t row) {
    return query_head(view, size, owner, (int32_t)(row / problem->group),
                      kv_head * problem->group + row % problem->group);
}

/* Pads them with rows of zeros, up to `room`. */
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

static void load_queries(const attention_problem *problem, const share *cut, const panel *rows,
                         row_buffer staged) {
    if (cut->is_narrow) {
        widen_queries(problem, &cut->owner, rows, 0, NARROW_ROWS,
                      (row_buffer){rows->queries, staged.vectors, staged.vectors});
        return;
    }
    int32_t per = simd_lanes(rfi_size_of(problem->spec.work)), across = rows->width / per;
    for (int32_t column = 0; column < across; column++) {
        widen_queries(problem, &cut->owner, rows, column * per, per, staged);
        for (int32_t at = 0; at < staged.vectors; at++)
            transpose_square(problem->spec.work, staged.first + at, staged.stride,
                             rows->queries + at * rows->width + column, across);
    }
}

/* Call it for a panel's rows in order: a wide one's sums are transposed a few rows at a time. */
static lanes *sums_of_row(rfi_type work, const share *cut, const panel *rows, int32_t row,
                          row_buffer staged) {
    if (cut->is_narrow)
        return rows->sums + row * staged.vectors;
    int32_t per = simd_lanes(rfi_size_of(work));
    for (int32_t at = 0; row % per == 0 && at < staged.vectors; at++)
        transpose_square(work, rows->sums + at * rows->width + row / per, rows->width / per,
                         staged.first + at, staged.stride);
    return staged.first + row % per * staged.stride;
}

static int32_t panel_width(rfi_type work, const share *cut, int32_t rows_left) {
    int32_t per = simd_lanes(rfi_size_of(work)), widest = wide_panel_rows(work);
    return cut->is_narrow ? NARROW_ROWS : rows_left > widest - per ? widest : per;
}

static void start_panel(const attention_problem *problem, const share *cut, row_buffer staged,
                        panel *rows) {
    key_range first = keys_of_rows(problem, &cut->owner, rows->first_row, 1);
    key_range last = keys_of_rows(problem, &cut->owner, rows->first_row + rows->rows - 1, 1);
    rows->seen_by_any = (key_range){first.first, last.end};
    rows->seen_by_all = (key_range){last.first, first.end};
    start_softmax(problem->spec.work, &rows->softmax);
    memset(rows->sums, 0, (size_t)(rows->width * staged.vectors) * sizeof(lanes));
    load_queries(problem, cut, rows, staged);
}

static void start_tile(const attention_problem *problem, const tile *task, workspace *memory) {
    row_buffer shape = shape_rows(problem);
    memory->keys = memory->values = shape;
    memory->keys.first = memory->rest;
    memory->values.first = memory->rest + BLOCK_KEYS * shape.stride;
    lanes *unused = memory->values.first + BLOCK_KEYS * shape.stride;
    memory->panel_count = 0;
    for (int32_t head = 0; head < task->heads; head++) {
        for (int32_t row = 0; row < task->rows;) {
            panel *rows = &memory->panels[memory->panel_count++];
            rows->kv_head = task->first_head + head;
            rows->first_row = task->first_row + row;
            rows->width = panel_width(problem->spec.work, task->from, task->rows - row);
            rows->rows = (int32_t)rfi_min(rows->width, task->rows - row);
            rows->queries = unused;
            rows->sums = unused + rows->width * shape.vectors;
            unused = rows->sums + rows->width * shape.vectors;
            start_panel(problem, task->from, memory->keys, rows);
            row += rows->rows;
        }
    }
}

/* For the scores of `count` keys from `first`, padded to `room`. */
static void weigh_keys(const attention_problem *problem, const sequence *owner, panel *rows,
                       int32_t first, int32_t count, int32_t room, lanes *scores, lanes *factors) {
    rfi_type work = problem->spec.work;
    int32_t vectors = room * rows->width * rfi_size_of(work) / (int32_t)sizeof(simd);
    if (problem->softcap != 0)
        cap_scores(work, problem->softcap, scores, vectors);
    bool hides = first < rows->seen_by_all.first || first + count > rows->seen_by_all.end;
    for (int32_t row = 0; (hides || count < room) && row < rows->rows; row++) {
        key_range seen = keys_of_rows(problem, owner, rows->first_row + row, 1);
        hide_scores(work, scores, rows->width, row, 0, rfi_min(seen.first - first, count));
        hide_scores(work, scores, rows->width, row, rfi_clamp(seen.end - first, 0, count), room);
    }
    weigh_scores(work, scores, vectors, rows->width, &rows->softmax, factors);
}

/* The block is in the workspace. Its strips that no row sees are skipped. */
static void attend_wide_panel(const attention_problem *problem, const sequence *owner,
                              const key_block *block, panel *rows, workspace *memory) {
    rfi_type work = problem->spec.work;
    int32_t skipped = (int32_t)rfi_max(rows->seen_by_any.first - block->first, 0) / STRIP * STRIP;
    int64_t seen = rfi_min(rows->seen_by_any.end - block->first, block->count);
    if (seen <= skipped)
        return;
    int32_t count = (int32_t)seen - skipped, size = rfi_size_of(work);
    int32_t vectors = rows->width / simd_lanes(size), start = skipped * memory->keys.stride;
    int64_t stride = memory->keys.stride * (int64_t)sizeof(lanes);
    lanes factors[WIDE_VECTORS];
    for (int32_t i = 0; i < WIDE_VECTORS; i++)
        factors[i] = lanes_of(work, problem->scale);
    multiply_outer(work, &(outer_product){.elements = (const char *)(memory->keys.first + start),
                                          .i_step = stride,
                                          .t_step = size,
                                          .count = count,
                                          .depth = problem->dim,
                                          .vectors = vectors,
                                          .rows = rows->queries,
                                          .factors = factors,
                                          .results = memory->scores,
                                          .upcoming = &memory->next_keys});
    weigh_keys(problem, owner, rows, block->first + skipped, count, count, memory->scores, factors);
    multiply_outer(work, &(outer_product){.elements = (const char *)(memory->values.first + start),
                                          .i_step = size,
                                          .t_step = stride,
                                          .count = problem->dim,
                                          .depth = count,
                                          .vectors = vectors,
                                          .rows = memory->scores,
                                          .factors = factors,
                                          .results = rows->sums,
                                          .accumulates = true,
                                          .upcoming = &memory->next_values});
}

static void attend_wide(const attention_problem *problem, const tile *task, const key_block *block,
                        const key_block *next, workspace *memory) {
    head_list keys = {block->keys, task->first_head * problem->k.head_step};
    head_list values = {block->values, task->first_head * problem->v.head_step};
    copy_heads(problem, problem->spec.k, problem->k.step, keys, block->count, memory->keys);
    copy_heads(problem, problem->spec.v, problem->v.step, values, block->count, memory->values);
    keys.tokens = next->keys;
    values.tokens = next->values;
    memory->next_keys = queue_heads(problem, problem->spec.k, problem->k.step, keys, next->count);
    memory->next_values =
        queue_heads(problem, problem->spec.v, problem->v.step, values, next->count);
    for (int32_t i = 0; i < memory->panel_count; i++)
        attend_wide_panel(problem, &task->from->owner, block, &memory->panels[i], memory);
}

static void attend_narrow(const attention_problem *problem, const tile *task,
                          const key_block *block, const key_block *next_block, workspace *memory) {
    panel *rows = memory->panels, *end = rows + memory->panel_count;
    int32_t room = (int32_t)rfi_round_up(block->count, SPAN);
    while (rows < end) {
        int32_t head = rows->kv_head;
        bool is_last = head == end[-1].kv_head;
        const key_block *next = is_last ? next_block : block;
        int32_t next_head = is_last ? task->first_head : head + 1;
        narrow_operand keys = {problem->spec.k,
                               {block->keys, head * problem->k.head_step},
                               {next->keys, next_head * problem->k.head_step},
                               block->count,
                               memory->keys.vectors};
        narrow_operand values = {problem->spec.v,
                                 {block->values, head * problem->v.head_step},
                                 {next->values, next_head * problem->v.head_step},
                                 block->count,
                                 memory->values.vectors};
        const char *copied_keys[BLOCK_KEYS], *copied_values[BLOCK_KEYS];
        make_readable(problem, problem->k.step, memory->keys, copied_keys, &keys);
        make_readable(problem, problem->v.step, memory->values, copied_values, &values);
        for (; rows < end && rows->kv_head == head; rows++) {
            lanes factors[WIDE_VECTORS];
            score_narrow(&keys, rows->queries, lanes_of(problem->spec.work, problem->scale),
                         memory->scores);
            weigh_keys(problem, &task->from->owner, rows, block->first, block->count, room,
                       memory->scores, factors);
            add_narrow(&values, memory->scores, factors, rows->sums);
        }
    }
}

/* Leaves each row's softmax and weighted sum of values in the workspace's panels. */
static void attend_tile(const attention_problem *problem, const tile *task, workspace *memory) {
    start_tile(problem, task, memory);
    key_range left = task->keys;
    key_block blocks[2], *block = blocks;
    if (left.first < left.end)
        locate_block(problem, &task->from->owner, left, block);
    while (left.first < left.end) {
        key_block *next = block;
        left.first += block->count;
        if (left.first < left.end) {
            next = &blocks[block == blocks];
            locate_block(problem, &task->from->owner, left, next);
        }
        if (task->from->is_narrow)
            attend_narrow(problem, task, block, next, memory);
        else
            attend_wide(problem, task, block, next, memory);
        block = next;
    }
}
