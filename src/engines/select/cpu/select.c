/* Top-k on the CPU: checks the index data, then divides the segments among threads. When there
 * are few and long ones, each is scanned in parts whose survivors are then joined. */
#include <stdlib.h>

#include "cpu/pool.h"
#include "engines/select/cpu/scan.h"
#include "engines/select/segment.h"
#include "engines/select/select.h"

enum {
    TASK_ELEMENTS = 1 << 16, /* This much work is worth waking a thread for. */
    ROW_OVERHEAD = 128,      /* A row has the fixed cost of this many elements. */
    PART_ELEMENTS = 1 << 15,
    PART_PER_K = 128, /* A shorter part would spend its time on survivors that the join drops. */
    ENOUGH_TASKS = 64,
};

typedef struct job {
    const topk_problem *problem;
    bool is_plain;
    int32_t width;
    int64_t longest, k; /* No segment is longer than `longest`, or wants more than `k`. */
    int64_t rows_per_task, parts;
    int64_t capacity;    /* Each thread has four arrays of this many entries. */
    char *worker_arrays; /* They hold a list's keys and positions, then a spare list's. */

    /* If rows are cut into parts, each row has a list, where part p leaves its survivors from
     * entry p * k. */
    char *row_arrays;
    int64_t *part_counts;
} job;

static survivors list_in(char *arrays, int64_t index, int64_t array_bytes) {
    char *keys = arrays + 2 * index * array_bytes;
    return (survivors){keys, keys + array_bytes, 0};
}

static survivors worker_list(const job *work, int32_t worker, bool spare) {
    return list_in(work->worker_arrays, 2 * worker + spare, work->capacity * work->width);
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

RFI_INLINE uint64_t scan_range(int32_t width, const topk_problem *problem,
                               const topk_segment *segment, int64_t begin, int64_t end,
                               survivors *list) {
    scan_source source = {problem->type, problem->flip, problem->later_wins,
                          segment->x,    segment->mask, segment->wanted};
    return scan_segment(width, &source, begin, end, list);
}

RFI_INLINE void write_results(int32_t width, int32_t size, const topk_problem *problem,
                              const topk_segment *segment, const char *positions, int64_t count) {
    topk_output output = topk_open_output(size, false, problem, segment);
    for (int64_t slot = 0; slot < count; slot++) {
        uint32_t position = positions ? (uint32_t)entry(width, positions, slot) : (uint32_t)slot;
        topk_write_slot(size, &output, slot, topk_bits_at(size, &output, position),
                        topk_index_at(&output, position));
    }
    topk_write_padding(size, problem, &output, count, problem->k, 1);
}

/* Selects among a segment's survivors, which all reach `least`, and writes the results. */
RFI_INLINE void finish_segment(int32_t width, const topk_problem *problem,
                               const topk_segment *segment, survivors list, uint64_t least,
                               survivors spare) {
    bool sorts = problem->order == TOPK_BY_VALUE, few = list.count <= 2 * simd_lanes(width);
    bool counts =
        sorts || (few && problem->order == TOPK_ANY_ORDER && list.count > segment->wanted);
    if (list.count > segment->wanted && !(counts && few))
        keep_best(width, &list, least, segment->wanted, segment->wanted, problem->later_wins);

    const char *positions = list.positions;
    if (counts && list.count <= MOST_TO_COUNT) {
        sort_by_counting(width, &list, problem->later_wins, spare.positions);
        positions = spare.positions;
    } else if (sorts) {
        positions = sort_by_radix(width, list, spare, problem->later_wins);
    }
    int64_t count = rfi_min(list.count, segment->wanted);
    if (problem->x.size == width)
        write_results(width, width, problem, segment, positions, count);
    else
        write_results(width, problem->x.size, problem, segment, positions, count);
}

RFI_INLINE void select_rows_of_width(int32_t width, const job *work, int64_t task, int32_t worker) {
    const topk_problem *problem = work->problem;
    int64_t first = task * work->rows_per_task;
    int64_t end = rfi_min(first + work->rows_per_task, problem->segments.rows.count);
    for (int64_t row = first; row < end; row++) {
        topk_segment segment = open_checked(work, row);
        if (segment.wanted == segment.length && problem->order != TOPK_BY_VALUE &&
            !problem->mask.size) {
            write_results(width, problem->x.size, problem, &segment, NULL, segment.length);
            continue;
        }
        survivors list = worker_list(work, worker, false);
        uint64_t least = scan_range(width, problem, &segment, 0, segment.length, &list);
        finish_segment(width, problem, &segment, list, least, worker_list(work, worker, true));
    }
}

RFI_INLINE void scan_part_of_width(int32_t width, const job *work, int64_t task, int32_t worker) {
    int64_t row = task / work->parts, part = task % work->parts;
    topk_segment segment = open_checked(work, row);
    survivors list = worker_list(work, worker, false);
    uint64_t least = scan_range(width, work->problem, &segment, segment.length * part / work->parts,
                                segment.length * (part + 1) / work->parts, &list);
    if (list.count > segment.wanted)
        keep_best(width, &list, least, segment.wanted, segment.wanted, work->problem->later_wins);
    survivors all = list_in(work->row_arrays, row, row_array_bytes(work));
    memcpy(all.keys + part * work->k * width, list.keys, (size_t)(list.count * width));
    memcpy(all.positions + part * work->k * width, list.positions, (size_t)(list.count * width));
    work->part_counts[task] = list.count;
}

RFI_INLINE void join_parts_of_width(int32_t width, const job *work, int64_t row, int32_t worker) {
    survivors all = list_in(work->row_arrays, row, row_array_bytes(work));
    for (int64_t part = 0; part < work->parts; part++) {
        int64_t count = work->part_counts[row * work->parts + part], from = part * work->k * width;
        memmove(all.keys + all.count * width, all.keys + from, (size_t)(count * width));
        memmove(all.positions + all.count * width, all.positions + from, (size_t)(count * width));
        all.count += count;
    }
    topk_segment segment = open_checked(work, row);
    finish_segment(width, work->problem, &segment, all, 0, worker_list(work, worker, true));
}

static void select_rows(void *work, int64_t task, int32_t worker) {
    if (((job *)work)->width == 4)
        select_rows_of_width(4, work, task, worker);
    else
        select_rows_of_width(8, work, task, worker);
}

static void scan_part(void *work, int64_t task, int32_t worker) {
    if (((job *)work)->width == 4)
        scan_part_of_width(4, work, task, worker);
    else
        scan_part_of_width(8, work, task, worker);
}

static void join_parts(void *work, int64_t row, int32_t worker) {
    if (((job *)work)->width == 4)
        join_parts_of_width(4, work, row, worker);
    else
        join_parts_of_width(8, work, row, worker);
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

static job divide_work(const topk_problem *problem, survey sizes) {
    int64_t rows = problem->segments.rows.count, k = rfi_min(problem->k, sizes.longest);
    int64_t row_cost = sizes.elements / rows + rfi_min(problem->k, TASK_ELEMENTS) + ROW_OVERHEAD;
    int64_t parts = sizes.longest / rfi_max(PART_ELEMENTS, PART_PER_K * k);
    return (job){
        .problem = problem,
        .is_plain = topk_is_plain(problem),
        .width = problem->x.size == 8 ? 8 : 4,
        .longest = sizes.longest,
        .k = k,
        .rows_per_task = rfi_divide_up(TASK_ELEMENTS, row_cost),
        .parts = rfi_clamp(parts, 1, rfi_divide_up(ENOUGH_TASKS, rows)),
        .capacity = rfi_round_up(list_capacity(k, sizes.longest), 16),
    };
}

static rf_status run(job *work, int64_t tasks, int32_t threads) {
    int64_t rows = work->problem->segments.rows.count;
    int64_t worker_bytes = 4 * work->capacity * work->width * threads;
    int64_t count_bytes = work->parts > 1 ? tasks * 8 : 0;
    int64_t row_bytes = work->parts > 1 ? 2 * rows * row_array_bytes(work) : 0;
    char *scratch;
    RFI_TRY(rfi_allocate_scratch(worker_bytes + count_bytes + row_bytes, &scratch));
    work->worker_arrays = scratch;
    work->part_counts = (int64_t *)(scratch + worker_bytes);
    work->row_arrays = scratch + worker_bytes + count_bytes;

    rfi_parallel_for(threads, tasks, work->parts > 1 ? scan_part : select_rows, work);
    if (work->parts > 1)
        rfi_parallel_for(threads, rows, join_parts, work);
    free(scratch);
    return RF_OK;
}

rf_status RFI_THIS_ISA(rfi_topk_on_cpu)(const rfi_call *call, const void *untyped) {
    const topk_problem *problem = untyped;
    int64_t rows = problem->segments.rows.count;
    survey sizes;
    RFI_TRY(survey_segments(call, problem, &sizes));
    if (rows == 0 || problem->k == 0) {
        rfi_announce_cpu_plan(call, "none", 0);
        return RF_OK;
    }
    job work = divide_work(problem, sizes);
    int64_t tasks = work.parts > 1 ? rows * work.parts : rfi_divide_up(rows, work.rows_per_task);
    int32_t threads = (int32_t)rfi_min(rfi_thread_count(call->exec->threads), tasks);
    if (!rfi_announce_cpu_plan(call, work.parts > 1 ? "parts" : "rows", threads))
        return RF_OK;
    return run(&work, tasks, threads);
}
