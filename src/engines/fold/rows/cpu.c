/* Folding along rows on the CPU. Short plain rows go to the vector loop many at a time. Any other
 * segment is folded by tiles, in parts if it is long, and the parts are joined in pairs. */
#include <stdlib.h>

#include "cpu/pool.h"
#include "engines/fold/cpu/results.h"
#include "engines/fold/cpu/tiles.h"
#include "engines/fold/rows/rows.h"

enum {
    TILE = 2048, /* elements: a cast one stays in the first-level cache */
    LONGEST_ROW =
        4 * TILE, /* folded whole where it lies: a longer one has tiles enough of its own */
    BATCH = 1024, /* rows */
    TASKS = 32,   /* wanted of a small problem, within these sizes: */
    LEAST_TASK = 1 << 13,
    MOST_TASK = 1 << 17,
    SEGMENT_OVERHEAD = 32, /* in elements */
    SURVEYED = 32,         /* segments at a time */
};

typedef struct job {
    const reduce_problem *problem;
    fold_shares shares;
    partial *partials; /* for each slot */
    bool is_plain, reads_in_place, is_batched;
} job;

typedef struct buffer {
    _Alignas(64) char bytes[TILE * 8];
} buffer;

RFI_INLINE int32_t hide_absent_as(int32_t size, const char *tile, const char *mask, int64_t step,
                                  uint64_t identity, char *hidden, int32_t count) {
    int32_t present = 0;
    for (int64_t i = 0; i < count; i++) {
        uint64_t bits = rfi_load_bits(size, tile + i * size);
        bool is_present = mask[i * step] != 0;
        rfi_store_bits(size, hidden + i * size, is_present ? bits : identity);
        present += is_present;
    }
    return present;
}

/* Puts the identity in the place of each absent element, and counts the others. */
static int32_t hide_absent(const fold_spec *spec, const char *tile, rfi_line mask, char *hidden,
                           int32_t count) {
    uint64_t identity = rfi_identity(spec->op, spec->work);
    if (mask.step != 1)
        return hide_absent_as(rfi_size_of(spec->work), tile, mask.first, mask.step, identity,
                              hidden, count);
    if (rfi_size_of(spec->work) == 4)
        return hide_absent_as(4, tile, mask.first, 1, identity, hidden, count);
    return hide_absent_as(8, tile, mask.first, 1, identity, hidden, count);
}

RFI_INLINE partial fold_tile(const fold_spec *spec, partial so_far, rfi_line x, rfi_line mask,
                             int32_t count, int64_t position, buffer *spare) {
    bool in_place = !mask.first && rfi_folds_in_place(spec->in, x.step, spec->work, count);
    const char *tile =
        in_place ? x.first : rfi_read_tile(spec->in, x, spec->work, count, spare->bytes);
    int32_t present = mask.first ? hide_absent(spec, tile, mask, spare->bytes, count) : count;
    if (present == 0)
        return so_far;
    uint64_t folded, place;
    rfi_fold_along(spec->op, in_place ? spec->in : spec->work,
                   &(rfi_tile_rows){mask.first ? spare->bytes : tile, 0, 1, count}, (char *)&folded,
                   spec->indexed ? (char *)&place : NULL);
    uint64_t value = rfi_load_bits(rfi_size_of(spec->work), &folded);
    if (!spec->indexed)
        return join_partials(*spec, so_far, partial_of(value, (uint64_t)present));
    if (so_far.tag != NO_POSITION && !rfi_beats(spec->op, spec->work, value, so_far.value))
        return so_far;
    int64_t winner = (int64_t)rfi_load_bits(rfi_size_of(spec->work), &place);
    while (mask.first && winner < count - 1 && !*rfi_at(mask, winner))
        winner++; /* the whole tile equals the identity, so its first present element wins */
    return partial_of(value, (uint64_t)(position + winner));
}

/* Up to BATCH whole tiles, as so many rows. Only the winning one is searched for a position. */
static partial fold_whole_tiles(const fold_spec *spec, rfi_line x, int32_t tiles, int64_t position,
                                buffer *spare) {
    int32_t size = rfi_size_of(spec->work);
    rfi_fold_along(spec->op, spec->in, &(rfi_tile_rows){x.first, TILE * x.step, tiles, TILE},
                   spare->bytes, NULL);
    partial whole = start_partial(*spec);
    for (int64_t tile = 0; tile < tiles; tile++)
        whole = extend_partial(*spec, whole,
                               partial_of(rfi_load_bits(size, spare->bytes + tile * size),
                                          spec->indexed ? (uint64_t)tile * TILE : 0));
    if (!spec->indexed)
        return whole;
    x.first = rfi_at(x, (int64_t)whole.tag);
    return fold_tile(spec, start_partial(*spec), x, (rfi_line){0}, TILE,
                     position + (int64_t)whole.tag, spare);
}

/* The survey has passed the index data, but another thread may have changed it since. */
RFI_INLINE rfi_window window_of(const job *work, int64_t row) {
    rfi_fault ignored;
    return rfi_find_window(work->problem->spec.indexed, &work->problem->segments, row, &ignored);
}

static partial fold_part(const job *work, int64_t row, int64_t start, rfi_window part,
                         buffer *spare) {
    const reduce_problem *problem = work->problem;
    partial so_far = start_partial(problem->spec);
    int64_t at = part.start, end = at + part.length;
    if (work->reads_in_place && part.length >= LONGEST_ROW) {
        int32_t tiles = (int32_t)rfi_min(part.length / TILE, BATCH);
        rfi_line x = reduce_line(work->is_plain, problem, &problem->x, row, start + at);
        so_far = fold_whole_tiles(&problem->spec, x, tiles, at, spare);
        at += tiles * TILE;
    }
    for (; at < end; at += TILE) {
        rfi_line x = reduce_line(work->is_plain, problem, &problem->x, row, start + at);
        rfi_line mask = reduce_line(false, problem, &problem->mask, row, start + at);
        so_far =
            fold_tile(&problem->spec, so_far, x, mask, (int32_t)rfi_min(TILE, end - at), at, spare);
    }
    return so_far;
}

RFI_INLINE void store_segment(const job *work, int64_t row, partial whole, int64_t length) {
    const reduce_problem *problem = work->problem;
    const rfi_rows *rows = &problem->segments.rows;
    int64_t count = count_present(problem->spec, whole, length);
    if (problem->out.size)
        rfi_store_result(&problem->spec, &problem->ending, whole.value, count,
                         rfi_row_address(rows, &problem->out, row));
    if (problem->indices.size)
        rfi_store_index(problem->indices.size, rfi_row_address(rows, &problem->indices, row),
                        count ? (int64_t)whole.tag : -1);
}

/* One entry for each of the rows from `row` on. */
static rfi_line down_rows(const rfi_operand *operand, int64_t row) {
    return (rfi_line){operand->data + row * operand->row_stride[0], operand->row_stride[0],
                      operand->size};
}

/* As many of the rows as a tile holds, in the working type. */
static rfi_tile_rows cast_rows(const reduce_problem *problem, int64_t row, int32_t count,
                               buffer *spare) {
    const fold_spec *spec = &problem->spec;
    int32_t length = (int32_t)problem->segments.row_length, size = rfi_size_of(spec->work);
    count = (int32_t)rfi_min(count, TILE / length);
    int32_t runs = problem->x.row_stride[0] == length * problem->x.step ? 1 : count;
    for (int64_t run = 0; run < runs; run++)
        rfi_cast_tile(spec->in, reduce_line(true, problem, &problem->x, row + run, 0), spec->work,
                      rfi_tile_line(spec->work, spare->bytes + run * length * size),
                      count / runs * length);
    return (rfi_tile_rows){spare->bytes, length * size, count, length};
}

static void fold_in_batches(const job *work, int64_t row, int64_t end, buffer *spare) {
    const reduce_problem *problem = work->problem;
    const fold_spec *spec = &problem->spec;
    _Alignas(64) char values[BATCH * 8], positions[BATCH * 8];
    while (row < end) {
        rfi_tile_rows rows = {down_rows(&problem->x, row).first, problem->x.row_stride[0],
                              (int32_t)rfi_min(end - row, BATCH),
                              (int32_t)problem->segments.row_length};
        if (!work->reads_in_place)
            rows = cast_rows(problem, row, rows.count, spare);
        rfi_fold_along(spec->op, work->reads_in_place ? spec->in : spec->work, &rows, values,
                       problem->indices.size ? positions : NULL);
        if (problem->out.size)
            store_results(spec, &problem->ending, values, rows.count, rows.length,
                          down_rows(&problem->out, row));
        if (problem->indices.size)
            store_positions(spec->work, positions, rows.count, rows.length, 0,
                            down_rows(&problem->indices, row));
        row += rows.count;
    }
}

static void fold_task(void *context, int64_t task, int32_t worker) {
    (void)worker;
    const job *work = context;
    const fold_share *share = &work->shares.list[task];
    buffer spare;
    if (work->is_batched) {
        fold_in_batches(work, share->first, share->end, &spare);
        return;
    }
    for (int64_t row = share->first; row < share->end; row++) {
        rfi_window window = window_of(work, row);
        partial folded = fold_part(work, row, window.start,
                                   share_window(&work->shares, share, window.length), &spare);
        if (share->parts)
            work->partials[share->slot] = folded;
        else
            store_segment(work, row, folded, window.length);
    }
}

/* One task for all: there is a partial for every LEAST_TASK elements at most. */
static void join_task(void *context, int64_t task, int32_t worker) {
    (void)task, (void)worker;
    const job *work = context;
    for (const fold_share *share = work->shares.list;
         share < work->shares.list + work->shares.count; share += rfi_max(share->parts, 1))
        if (share->parts)
            store_segment(
                work, share->first,
                rfi_join_parts(work->problem->spec, work->partials + share->slot, share->parts),
                window_of(work, share->first).length);
}

/* The elements that `count` segments span, or INT64_MAX unless they are cut by good offsets. */
static int64_t span_of(const rfi_segments *segments, int64_t row, int64_t count) {
    if (!segments->offsets.size)
        return INT64_MAX;
    int64_t first = rfi_index_at(segments->offsets, row), last = first;
    bool ascend = first >= 0;
    for (int64_t i = 1; i <= count; i++) {
        int64_t next = rfi_index_at(segments->offsets, row + i);
        ascend &= next >= last;
        last = next;
    }
    return ascend && last <= segments->row_length ? last - first : INT64_MAX;
}

/* Segments that are short even together are shared out as if they were of one length. */
static rf_status survey_run(job *work, int64_t first, int64_t count) {
    const rfi_segments *segments = &work->problem->segments;
    int64_t span = span_of(segments, first, count);
    if (span <= work->shares.part_length) {
        rfi_share_segments(&work->shares, count, span / count);
        return RF_OK;
    }
    for (int64_t row = first; row < first + count; row++) {
        rfi_fault fault = {0};
        rfi_window window = rfi_find_window(work->problem->spec.indexed, segments, row, &fault);
        if (fault.rule != RFI_FAULT_NONE)
            return rfi_refuse_fault(NULL, fault, "");
        rfi_share_segment(&work->shares, window.length);
    }
    return RF_OK;
}

/* Refuses bad index data before anything is written. A plan-only call has no data to read. */
static rf_status survey(const rfi_call *call, job *work) {
    const rfi_segments *segments = &work->problem->segments;
    int64_t rows = segments->rows.count;
    if (call->exec->plan || !segments->windowed) {
        rfi_share_segments(&work->shares, rows,
                           segments->row_length / (segments->offsets.size ? rfi_max(rows, 1) : 1));
        return rfi_finish_shares(&work->shares);
    }
    for (int64_t row = 0; row < rows; row += SURVEYED)
        RFI_TRY(survey_run(work, row, rfi_min(SURVEYED, rows - row)));
    return rfi_finish_shares(&work->shares);
}

static rf_status plan_and_run(const rfi_call *call, job *work) {
    RFI_TRY(survey(call, work));
    int64_t tasks = work->shares.count, slots = work->shares.slots;
    int32_t threads = (int32_t)rfi_min(rfi_thread_count(call->exec->threads), tasks);
    if (!rfi_announce_cpu_plan(call, !tasks ? "none" : slots ? "parts" : "rows", threads))
        return RF_OK;
    char *scratch = NULL;
    if (slots)
        RFI_TRY(rfi_allocate_scratch(slots * (int64_t)sizeof(partial), &scratch));
    work->partials = (partial *)scratch;
    rfi_parallel_for(threads, tasks, fold_task, work);
    if (slots)
        rfi_parallel_for(1, 1, join_task, work);
    free(scratch);
    return RF_OK;
}

rf_status RFI_THIS_ISA(rfi_reduce_on_cpu)(const rfi_call *call, const void *untyped) {
    const reduce_problem *problem = untyped;
    int64_t length = problem->segments.row_length;
    int64_t elements = length * (problem->segments.offsets.size ? 1 : problem->segments.rows.count);
    int64_t task = rfi_power_of_two_above(rfi_clamp(elements / TASKS, LEAST_TASK, MOST_TASK));
    job work = {
        .problem = problem,
        .shares = {.part_length = task, .share_cost = task, .segment_cost = SEGMENT_OVERHEAD},
        .is_plain = reduce_is_plain(problem)};
    work.reads_in_place =
        !problem->mask.size &&
        rfi_folds_in_place(problem->spec.in, problem->x.step, problem->spec.work, length);
    work.is_batched = work.is_plain && !problem->mask.size && length > 0 &&
                      length <= (work.reads_in_place ? LONGEST_ROW : TILE);
    rf_status status = plan_and_run(call, &work);
    free(work.shares.list);
    return status;
}
