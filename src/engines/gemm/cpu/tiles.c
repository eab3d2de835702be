/* Matrix products on the CPU, a tile of the result to a task. For each slice of the depth, the
 * tile's rows of a are widened once, and meet b's a few at a time. A few rows have no use for a
 * copy of b, and read it as it is. */
#include <stdlib.h>

#include "cpu/pool.h"
#include "engines/fold/cpu/tiles.h"
#include "engines/gemm/cpu/dots.h"
#include "engines/gemm/gemm.h"

/* Multiples of DOT_ROWS and DOT_COLUMNS on every instruction set. */
enum { TILE_ROWS = 72, TILE_COLUMNS = 192, FEW_ROWS = 12, FEW_ROWS_COLUMNS = 24 };

/* A slice of DOT_COLUMNS rows stays in L1. The padding keeps rows out of each other's sets. */
enum { SLICE_BYTES = 4096, FEW_ROWS_SLICE_BYTES = 16384, PADDING = 64 };
enum { SUMS_STRIDE = TILE_COLUMNS * 8 };

typedef struct buffers {
    char a[TILE_ROWS * (SLICE_BYTES + PADDING)];
    char b[DOT_COLUMNS * (FEW_ROWS_SLICE_BYTES + PADDING)];
    char sums[TILE_ROWS][SUMS_STRIDE], bias[SUMS_STRIDE];
} buffers;
_Static_assert(FEW_ROWS *(FEW_ROWS_SLICE_BYTES + PADDING) <= sizeof((buffers *)0)->a, "a's slice");

typedef struct job {
    const gemm_job *given;
    int64_t *tiles_before; /* each group, and the end */
    partial *winners;      /* for each row and each tile across it, if they are ranked */
} job;

typedef struct tile {
    gemm_group group;
    int64_t row, column;
    int32_t rows, columns;
} tile;

static bool has_few_rows(const gemm_group *group) {
    return group->rows <= FEW_ROWS;
}

static int32_t tile_columns(const gemm_group *group) {
    return has_few_rows(group) ? FEW_ROWS_COLUMNS : TILE_COLUMNS;
}

static int64_t tiles_across(const gemm_group *group) {
    return rfi_divide_up(group->columns, tile_columns(group));
}

static tile find_tile(const job *work, int64_t task) {
    const gemm_problem *problem = &work->given->problem;
    int64_t low = 0;
    for (int64_t high = problem->groups; high - low > 1;) {
        int64_t middle = low + (high - low) / 2;
        *(work->tiles_before[middle] <= task ? &low : &high) = middle;
    }
    tile found = {.group = gemm_find_group(problem->spec, problem, low, &(rfi_fault){0})};
    int64_t number = task - work->tiles_before[low];
    int64_t down = rfi_max(rfi_divide_up(found.group.rows, TILE_ROWS), 1);
    found.row = number % down * TILE_ROWS;
    found.column = number / down * tile_columns(&found.group);
    found.rows = (int32_t)rfi_min(TILE_ROWS, found.group.rows - found.row);
    found.columns =
        (int32_t)rfi_min(tile_columns(&found.group), found.group.columns - found.column);
    return found;
}

/* Pads it with zeros to whole vectors. */
static const char *widen_row(rfi_type type, rfi_line row, rfi_type work, int32_t count, char *to) {
    simd_store(to + count * rfi_size_of(work) / sizeof(simd) * sizeof(simd), simd_splat(4, 0));
    rfi_cast_tile(type, row, work, rfi_tile_line(work, to), count);
    return to;
}

/* Past the tile's edges the last row is repeated, and its sums are not used. */
static void add_slice(gemm_spec spec, const tile *part, int64_t start, int32_t count, bool widens_b,
                      buffers *memory) {
    const gemm_group *group = &part->group;
    int32_t size = rfi_size_of(spec.work);
    int64_t stride = rfi_round_up(count * size, PADDING) + PADDING;
    for (int32_t row = 0; row < part->rows; row++)
        widen_row(spec.a, gemm_row(spec.a, group->a, part->row + row, start), spec.work, count,
                  memory->a + row * stride);
    dot_operands operands = {.length = count};
    if (part->columns > DOT_COLUMNS) /* otherwise nothing follows, and the stride may be anything */
        operands.onward = DOT_COLUMNS * group->b.row_stride;
    for (int32_t column = 0; column < part->columns; column += DOT_COLUMNS) {
        for (int32_t i = 0; i < DOT_COLUMNS; i++) {
            int64_t number = part->column + rfi_min(column + i, part->columns - 1);
            rfi_line b = gemm_row(spec.b, group->b, number, start);
            operands.b[i] =
                widens_b ? widen_row(spec.b, b, spec.work, count, memory->b + i * stride) : b.first;
        }
        for (int32_t row = 0; row < part->rows; row += DOT_ROWS) {
            for (int32_t i = 0; i < DOT_ROWS; i++)
                operands.a[i] = memory->a + rfi_min(row + i, part->rows - 1) * stride;
            add_dots(widens_b ? spec.work : spec.b, row + 1 == part->rows, &operands,
                     memory->sums[row] + column * size, SUMS_STRIDE);
        }
    }
}

static void sum_tile(gemm_spec spec, const tile *part, buffers *memory) {
    const gemm_group *group = &part->group;
    int32_t size = rfi_size_of(spec.work), per = simd_lanes(size);
    for (int32_t row = 0; row < rfi_round_up(part->rows, DOT_ROWS); row++)
        memset(memory->sums[row], 0, (size_t)tile_columns(group) * (size_t)size);
    bool is_readable = group->b.step == rfi_size_of(spec.b) &&
                       (spec.b == spec.work || (rfi_size_of(spec.b) == 2 && size == 4));
    int32_t most = (has_few_rows(group) ? FEW_ROWS_SLICE_BYTES : SLICE_BYTES) / size;
    for (int64_t start = 0, count; start < group->depth; start += count) {
        count = rfi_min(most, group->depth - start);
        bool in_place = is_readable && has_few_rows(group) && count >= per;
        count -= in_place ? count % per : 0;
        add_slice(spec, part, start, (int32_t)count, !in_place, memory);
    }
}

static void rank_tile(const job *work, const tile *part, const buffers *memory) {
    rfi_type type = work->given->problem.spec.work;
    int32_t size = rfi_size_of(type);
    char values[TILE_ROWS * 8], positions[TILE_ROWS * 8];
    rfi_fold_along(RFI_OP_MAX, type,
                   &(rfi_tile_rows){memory->sums[0], SUMS_STRIDE, part->rows, part->columns},
                   values, positions);
    int64_t across = tiles_across(&part->group), place = part->column / tile_columns(&part->group);
    for (int32_t row = 0; row < part->rows; row++)
        work->winners[(part->group.first_row + part->row + row) * across + place] =
            partial_of(rfi_load_bits(size, values + row * size),
                       (uint64_t)part->column + rfi_load_bits(size, positions + row * size));
}

static void store_tile(const gemm_problem *problem, const tile *part, buffers *memory) {
    gemm_spec spec = problem->spec;
    const char *bias = spec.bias < 0
                           ? NULL
                           : rfi_read_tile(spec.bias, rfi_line_from(problem->bias, part->column),
                                           spec.work, part->columns, memory->bias);
    for (int32_t row = 0; row < part->rows; row++) {
        if (bias)
            rfi_add_tiles(spec.work, memory->sums[row], bias, memory->sums[row], part->columns);
        rfi_write_tile(spec.work, memory->sums[row], spec.out,
                       gemm_row(spec.out, part->group.out, part->row + row, part->column),
                       part->columns);
    }
}

static void multiply_tile(const void *context, int64_t task, char *scratch) {
    const job *work = context;
    const gemm_problem *problem = &work->given->problem;
    tile part = find_tile(work, task);
    sum_tile(problem->spec, &part, (buffers *)scratch);
    if (gemm_ranks(problem->spec))
        rank_tile(work, &part, (buffers *)scratch);
    else
        store_tile(problem, &part, (buffers *)scratch);
}

static void join_winners(void *context, int64_t task, int32_t worker) {
    (void)task, (void)worker;
    const job *work = context;
    const reduce_problem *ranking = &work->given->ranking;
    int64_t across = tiles_across(&work->given->problem.whole);
    const rfi_rows *rows = &ranking->segments.rows;
    for (int64_t row = 0; row < rows->count; row++) {
        partial best = start_partial(ranking->spec);
        for (int64_t place = 0; place < across; place++)
            best = extend_partial(ranking->spec, best, work->winners[row * across + place]);
        rfi_store_bits(ranking->out.size, rfi_row_address(rows, &ranking->out, row), best.value);
        rfi_store_index(ranking->indices.size, rfi_row_address(rows, &ranking->indices, row),
                        across ? (int64_t)best.tag : -1);
    }
}

static rf_status count_tiles(const gemm_problem *problem, int64_t *tiles_before) {
    tiles_before[0] = 0;
    for (int64_t number = 0; number < problem->groups; number++) {
        rfi_fault fault = {0};
        gemm_group group = gemm_find_group(problem->spec, problem, number, &fault);
        if (fault.rule)
            return rfi_refuse_fault(&gemm_faults, fault, "");
        tiles_before[number + 1] =
            tiles_before[number] + rfi_divide_up(group.rows, TILE_ROWS) * tiles_across(&group);
    }
    return RF_OK;
}

static rf_status run_tiles(const rfi_call *call, job *work) {
    const gemm_problem *problem = &work->given->problem;
    RFI_TRY(count_tiles(problem, work->tiles_before));
    RFI_TRY(rfi_run_cpu_tasks(call, "tiles", work->tiles_before[problem->groups], sizeof(buffers),
                              multiply_tile, work));
    if (gemm_ranks(problem->spec))
        rfi_parallel_for(1, 1, join_winners, work);
    return RF_OK;
}

rf_status RFI_THIS_ISA(rfi_gemm_on_cpu)(const rfi_call *call, const void *untyped) {
    const gemm_job *given = untyped;
    const gemm_problem *problem = &given->problem;
    if (call->exec->plan) { /* which has no index data to read */
        rfi_announce_cpu_plan(call, gemm_is_empty(problem) ? "none" : "tiles",
                              rfi_thread_count(call->exec->threads));
        return RF_OK;
    }
    int64_t winners = gemm_ranks(problem->spec)
                          ? given->ranking.segments.rows.count * tiles_across(&problem->whole)
                          : 0;
    int64_t counts_bytes = (problem->groups + 1) * (int64_t)sizeof(int64_t);
    char *scratch;
    RFI_TRY(rfi_allocate_scratch(counts_bytes + winners * (int64_t)sizeof(partial), &scratch));
    job work = {given, (int64_t *)scratch, (partial *)(scratch + counts_bytes)};
    rf_status status = run_tiles(call, &work);
    free(scratch);
    return status;
}
