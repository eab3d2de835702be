/* Top-k on the CPU: checks the index data, then divides the segments among threads. When there
 * are few and long ones, each is scanned in parts whose survivors are then joined. Rows that lie
 * down a strided axis are scanned in strips of neighbours, so that each cache line is read once. */
#include <stdlib.h>

#include "cpu/pool.h"
#include "engines/select/cpu/network.h"
#include "engines/select/cpu/results.h"
#include "engines/select/cpu/scan.h"
#include "engines/select/cpu/tile.h"
#include "engines/select/select.h"

enum {
    TASK_ELEMENTS = 1 << 16, /* This much work is worth waking a thread for. */
    ROW_OVERHEAD = 128,      /* A row has the fixed cost of this many elements. */
    PART_ELEMENTS = 1 << 15,
    PART_PER_K = 128, /* A shorter part would spend its time on survivors that the join drops. */
    ENOUGH_TASKS = 64,

    LEAST_NEIGHBOURS = 8, /* Fewer make a strip only if there is no gap between them. */
    NARROWEST_SHARE = 32, /* A strip gets no narrower than this just to give a thread work. */
    STRIP_LIST_ENTRIES = 1 << 17, /* A strip narrows to keep its lists in the L2 cache. */
    STRIP_PART_LENGTH = 2048,     /* A shorter part would spend its time on its first survivors. */
};

typedef struct job {
    const topk_problem *problem;
    bool is_plain;
    int32_t width;
    int64_t longest, k; /* No segment is longer than `longest`, or wants more than `k`. */
    int64_t rows_per_task, parts;
    int64_t strip_rows; /* This is 0 if each row is scanned alone. */
    int64_t capacity;   /* A list has two arrays of this many entries. */

    /* Each thread has a spare list, one for each row that it scans at once, and a strip's keys. */
    char *worker_arrays;
    int64_t worker_bytes;

    /* If rows are cut into parts, each row has a list, where part p leaves its survivors from
     * entry p * k. */
    char *row_arrays;
    int64_t *part_counts;
} job;

static survivors list_in(char *arrays, int64_t index, int64_t array_bytes) {
    char *keys = arrays + 2 * index * array_bytes;
    return (survivors){keys, keys + array_bytes, 0};
}

enum { SPARE_LIST, FIRST_LIST };

static survivors worker_list(const job *work, int32_t worker, int64_t index) {
    return list_in(work->worker_arrays + worker * work->worker_bytes, index,
                   work->capacity * work->width);
}

static int64_t row_array_bytes(const job *work) {
    return (work->parts * work->k + SLACK) * work->width;
}

/* The survey has passed the index data, but another thread may have changed it since. */
RFI_INLINE topk_segment open_checked(const job *work, int64_t row) {
    rfi_fault ignored;
    topk_segment segment =
        topk_open_segment(work->problem->x.size, work->is_plain, work->problem, row, &ignored);
    segment.length = (uint32_t)rfi_min(segment.length, work->longest);
    segment.wanted = (uint32_t)rfi_min(segment.wanted, segment.length);
    return segment;
}

RFI_INLINE scan_source source_of(const topk_problem *problem, const topk_segment *segment) {
    return (scan_source){problem->type, problem->flip, problem->later_wins,
                         segment->x,    segment->mask, segment->wanted};
}

RFI_INLINE void write_results(int32_t width, int32_t size, const job *work,
                              const topk_segment *segment, const char *positions, int64_t count) {
    const topk_problem *problem = work->problem;
    topk_output output = topk_open_output(size, work->is_plain, problem, segment);
    for (int64_t slot = 0; slot < count; slot++)
        topk_write_position(size, &output, slot,
                            positions ? (uint32_t)entry(width, positions, slot) : (uint32_t)slot);
    topk_write_padding(size, problem, &output, count, problem->k, 1);
}

/* Selects among a segment's survivors, which all reach `least`. The results lie in either list. */
RFI_INLINE survivors rank_survivors(int32_t width, const topk_problem *problem, int64_t wanted,
                                    survivors list, uint64_t least, survivors spare) {
    bool sorts = problem->order == TOPK_BY_VALUE, few = list.count <= 2 * simd_lanes(width);
    bool counts = sorts || (few && problem->order == TOPK_ANY_ORDER && list.count > wanted);
    if (list.count > wanted && !(counts && few))
        keep_best(width, &list, least, wanted, wanted, problem->later_wins);

    if (counts && list.count <= MOST_TO_COUNT)
        list = sort_by_counting(width, list, spare, problem->later_wins);
    else if (sorts)
        list = sort_by_radix(width, list, spare, problem->later_wins);
    list.count = rfi_min(list.count, wanted);
    return list;
}

static survivors find_results(const job *work, int64_t wanted, const survivors *list,
                              uint64_t least, int32_t worker) {
    survivors spare = worker_list(work, worker, SPARE_LIST);
    return work->width == 4 ? rank_survivors(4, work->problem, wanted, *list, least, spare)
                            : rank_survivors(8, work->problem, wanted, *list, least, spare);
}

RFI_INLINE void write_row(const job *work, const topk_segment *segment, survivors results) {
    const topk_problem *problem = work->problem;
    if (problem->x.size == 4)
        write_results(4, 4, work, segment, results.positions, results.count);
    else if (problem->x.size == 8)
        write_results(8, 8, work, segment, results.positions, results.count);
    else
        write_results(4, problem->x.size, work, segment, results.positions, results.count);
}

static void select_rows(void *context, int64_t task, int32_t worker) {
    const job *work = context;
    const topk_problem *problem = work->problem;
    int64_t first = task * work->rows_per_task;
    int64_t end = rfi_min(first + work->rows_per_task, problem->segments.rows.count);
    survivors list = worker_list(work, worker, FIRST_LIST);
    for (int64_t row = first; row < end; row++) {
        topk_segment segment = open_checked(work, row);
        survivors results = {NULL, NULL, segment.length}; /* This stands for every position. */
        if (segment.wanted < segment.length || problem->order == TOPK_BY_VALUE ||
            problem->mask.size) {
            list.count = 0;
            scan_source source = source_of(problem, &segment);
            uint64_t least = rfi_scan_segment(&source, 0, segment.length, &list);
            results = find_results(work, segment.wanted, &list, least, worker);
        }
        write_row(work, &segment, results);
    }
}

/* Leaves the best of a part's survivors in its row's list. */
static void finish_part(const job *work, const scan_source *source, int64_t row, int64_t part,
                        survivors list, uint64_t least) {
    int64_t wanted = source->wanted, width = work->width;
    if (list.count > wanted && width == 4)
        keep_best(4, &list, least, wanted, wanted, source->later_wins);
    else if (list.count > wanted)
        keep_best(8, &list, least, wanted, wanted, source->later_wins);
    survivors all = list_in(work->row_arrays, row, row_array_bytes(work));
    memcpy(all.keys + part * work->k * width, list.keys, (size_t)(list.count * width));
    memcpy(all.positions + part * work->k * width, list.positions, (size_t)(list.count * width));
    work->part_counts[row * work->parts + part] = list.count;
}

static void scan_part(void *context, int64_t task, int32_t worker) {
    const job *work = context;
    int64_t row = task / work->parts, part = task % work->parts;
    topk_segment segment = open_checked(work, row);
    scan_source source = source_of(work->problem, &segment);
    survivors list = worker_list(work, worker, FIRST_LIST);
    uint64_t least = rfi_scan_segment(&source, segment.length * part / work->parts,
                                      segment.length * (part + 1) / work->parts, &list);
    finish_part(work, &source, row, part, list, least);
}

/* Reading the value again from a strided x would miss the cache, so it comes from the key. */
RFI_INLINE void write_survivor(const topk_problem *problem, const topk_output *output,
                               const survivors *list, int64_t slot) {
    int32_t size = problem->x.size, width = size == 8 ? 8 : 4;
    uint64_t key = entry(width, list->keys, slot);
    uint32_t position = (uint32_t)entry(width, list->positions, slot);
    if (rfi_key_is_lossy(problem->type, key, problem->flip))
        topk_write_position(size, output, slot, position);
    else
        topk_write_slot(size, output, slot, rfi_key_bits(problem->type, key, problem->flip),
                        topk_index_at(output, position));
}

/* The outputs of a strided axis are usually strided too, so this writes a slot of every row before
 * the next slot. */
static void finish_strip(const job *work, int64_t first_row, const scan_strip *strip,
                         int32_t worker) {
    const topk_problem *problem = work->problem;
    int32_t width = work->width, size = problem->x.size;
    topk_output outputs[MOST_TILE_LINES];
    for (int32_t i = 0; i < strip->count; i++) {
        topk_segment segment = open_checked(work, first_row + i);
        outputs[i] = topk_open_output(size, false, problem, &segment);
        survivors *list = &strip->scans[i].list;
        survivors results =
            find_results(work, strip->sources[i].wanted, list, strip->scans[i].least, worker);
        memmove(list->keys, results.keys, (size_t)(results.count * width));
        memmove(list->positions, results.positions, (size_t)(results.count * width));
        list->count = results.count;
    }
    for (int64_t slot = 0; slot < problem->k; slot++)
        for (int32_t i = 0; i < strip->count; i++) {
            const survivors *list = &strip->scans[i].list;
            if (slot < list->count)
                write_survivor(problem, &outputs[i], list, slot);
            else
                topk_write_slot(size, &outputs[i], slot, problem->padding, -1);
        }
}

static void select_strip(void *context, int64_t task, int32_t worker) {
    const job *work = context;
    const rfi_rows *rows = &work->problem->segments.rows;
    row_batch batch = batch_at(rows, work->strip_rows, task / work->parts);
    scan_source sources[MOST_TILE_LINES];
    scan_state scans[MOST_TILE_LINES];
    for (int32_t i = 0; i < batch.count; i++) {
        topk_segment segment = open_checked(work, batch.first + i);
        sources[i] = source_of(work->problem, &segment);
        scans[i] = (scan_state){.list = worker_list(work, worker, FIRST_LIST + i)};
    }
    scan_strip strip = {batch.count, neighbour_stride(rows, &work->problem->x), sources, scans,
                        worker_list(work, worker, FIRST_LIST + work->strip_rows).keys};
    int64_t part = task % work->parts;
    rfi_scan_strip(&strip, work->longest * part / work->parts,
                   work->longest * (part + 1) / work->parts);
    if (work->parts == 1)
        finish_strip(work, batch.first, &strip, worker);
    else
        for (int32_t i = 0; i < batch.count; i++)
            finish_part(work, &sources[i], batch.first + i, part, scans[i].list, scans[i].least);
}

static void join_parts(const job *work, int64_t row, int32_t worker) {
    int64_t width = work->width;
    survivors all = list_in(work->row_arrays, row, row_array_bytes(work));
    for (int64_t part = 0; part < work->parts; part++) {
        int64_t count = work->part_counts[row * work->parts + part], from = part * work->k * width;
        memmove(all.keys + all.count * width, all.keys + from, (size_t)(count * width));
        memmove(all.positions + all.count * width, all.positions + from, (size_t)(count * width));
        all.count += count;
    }
    topk_segment segment = open_checked(work, row);
    write_row(work, &segment, find_results(work, segment.wanted, &all, 0, worker));
}

/* One thread joins a whole strip, whose outputs share cache lines. */
static void join_rows(void *context, int64_t task, int32_t worker) {
    const job *work = context;
    row_batch batch = {task, 1};
    if (work->strip_rows)
        batch = batch_at(&work->problem->segments.rows, work->strip_rows, task);
    for (int64_t row = batch.first; row < batch.first + batch.count; row++)
        join_parts(work, row, worker);
}

typedef struct survey {
    int64_t longest, elements;
} survey;

/* Refuses bad index data before anything is written. A plan-only call has no data to read. */
static rf_status survey_segments(const rfi_call *call, const topk_problem *problem, survey *found) {
    const rfi_segments *segments = &problem->segments;
    int64_t row_length = segments->row_length, rows = segments->rows.count;
    *found = (survey){rfi_min(row_length, rfi_longest_segment(true)),
                      segments->offsets.size ? row_length : rows * row_length};
    if (call->exec->plan || (!segments->windowed && !problem->row_k.size))
        return RF_OK;
    *found = (survey){0};
    for (int64_t row = 0; row < rows; row++) {
        rfi_fault fault = {0};
        topk_segment segment = topk_open_segment(problem->x.size, false, problem, row, &fault);
        if (fault.rule != RFI_FAULT_NONE)
            return rfi_refuse_fault(&select_faults, fault, "");
        found->longest = rfi_max(found->longest, segment.length);
        found->elements += segment.length;
    }
    return RF_OK;
}

static job divide_work(const topk_problem *problem, survey sizes, int32_t threads) {
    int64_t rows = problem->segments.rows.count, k = rfi_min(problem->k, sizes.longest);
    int64_t row_cost = sizes.elements / rows + rfi_min(problem->k, TASK_ELEMENTS) + ROW_OVERHEAD;
    int64_t parts = sizes.longest / rfi_max(PART_ELEMENTS, PART_PER_K * k);
    return (job){
        .problem = problem,
        .is_plain = topk_is_plain(problem),
        .width = key_width(problem->type),
        .longest = sizes.longest,
        .k = k,
        .rows_per_task = rfi_divide_up(TASK_ELEMENTS, row_cost),
        .parts = threads > 1 ? rfi_clamp(parts, 1, rfi_divide_up(ENOUGH_TASKS, rows)) : 1,
        .capacity = rfi_round_up(list_capacity(k, sizes.longest), 16),
    };
}

static bool lies_in_strips(const topk_problem *problem) {
    const rfi_rows *rows = &problem->segments.rows;
    if (problem->segments.windowed || rows->dims == 0 || problem->segments.row_length <= 1)
        return false;
    int64_t stride = neighbour_stride(rows, &problem->x), step = problem->x.step;
    return stride != 0 && llabs(stride) < llabs(step) &&
           (neighbour_count(rows) >= LEAST_NEIGHBOURS || neighbour_count(rows) * stride == step);
}

/* Wide strips read memory best and each part has survivors of its own, so strips are narrowed, and
 * then cut into parts, only until every thread has one. */
static void divide_into_strips(job *work, int32_t threads) {
    const rfi_rows *rows = &work->problem->segments.rows;
    int64_t share = rfi_max(rfi_divide_up(rows->count, threads), work->rows_per_task);
    int64_t widest = rfi_min(STRIP_LIST_ENTRIES / work->capacity + 1, MOST_TILE_LINES);
    int64_t strip_rows = rfi_round_up(rfi_min(rfi_max(share, NARROWEST_SHARE), widest), SLACK);
    work->strip_rows = rfi_min(strip_rows, neighbour_count(rows));
    int64_t least_length = rfi_max(STRIP_PART_LENGTH, PART_ELEMENTS / work->strip_rows);
    int64_t parts = work->longest / rfi_max(least_length, PART_PER_K * work->k);
    work->parts = rfi_clamp(threads / batch_count(rows, work->strip_rows), 1, rfi_max(parts, 1));
}

static int64_t task_count(const job *work) {
    const rfi_rows *rows = &work->problem->segments.rows;
    if (work->strip_rows)
        return batch_count(rows, work->strip_rows) * work->parts;
    return work->parts > 1 ? rows->count * work->parts
                           : rfi_divide_up(rows->count, work->rows_per_task);
}

static rf_status run(job *work, int32_t threads) {
    int64_t rows = work->problem->segments.rows.count;
    int64_t lists = FIRST_LIST + rfi_max(work->strip_rows, 1);
    int64_t tile_keys = rfi_round_up(work->strip_rows, SLACK) * CHUNK_ROOM;
    work->worker_bytes = (2 * lists * work->capacity + tile_keys) * work->width;
    int64_t worker_bytes = work->worker_bytes * threads;
    int64_t count_bytes = work->parts > 1 ? rows * work->parts * 8 : 0;
    int64_t row_bytes = work->parts > 1 ? 2 * rows * row_array_bytes(work) : 0;
    char *scratch;
    RFI_TRY(rfi_allocate_scratch(worker_bytes + count_bytes + row_bytes, &scratch));
    work->worker_arrays = scratch;
    work->part_counts = (int64_t *)(scratch + worker_bytes);
    work->row_arrays = scratch + worker_bytes + count_bytes;

    rfi_task *scan = work->strip_rows ? select_strip : work->parts > 1 ? scan_part : select_rows;
    rfi_parallel_for(threads, task_count(work), scan, work);
    if (work->parts > 1)
        rfi_parallel_for(threads, task_count(work) / work->parts, join_rows, work);
    free(scratch);
    return RF_OK;
}

rf_status RFI_THIS_ISA(rfi_topk_on_cpu)(const rfi_call *call, const void *untyped) {
    const topk_problem *problem = untyped;
    survey sizes;
    RFI_TRY(survey_segments(call, problem, &sizes));
    if (problem->segments.rows.count == 0 || problem->k == 0) {
        rfi_announce_cpu_plan(call, "none", 0);
        return RF_OK;
    }
    if (rfi_network_pays(problem))
        return rfi_select_by_network(call, problem);

    int32_t threads = rfi_thread_count(call->exec->threads);
    job work = divide_work(problem, sizes, threads);
    if (lies_in_strips(problem))
        divide_into_strips(&work, threads);
    threads = (int32_t)rfi_min(threads, task_count(&work));
    const char *strategy = work.strip_rows ? "strips" : work.parts > 1 ? "parts" : "rows";
    return rfi_announce_cpu_plan(call, strategy, threads) ? run(&work, threads) : RF_OK;
}
