/* The sort on the CPU: checks the offsets, then gives each task the segments that start in a range
 * of elements. A giant segment is left for afterwards, when all the threads sort it in parts. */
#include <stdlib.h>

#include "cpu/pool.h"
#include "engines/sort/cpu/keys.h"
#include "engines/sort/sort.h"

enum {
    TASK_ELEMENTS = 1 << 13, /* This much work is worth waking a thread for. */
    PART_ELEMENTS = 1 << 15,
    MOST_PARTS = 64,
    GIANT_SHARE = 16,      /* A segment with more than this share of the work would hold it up. */
    VECTORS_TO_COUNT = 12, /* Up to this length, comparing all pairs beats the radix sort. */
};

/* This is the state of one segment's sort. */
typedef struct sorting {
    const sort_problem *problem;
    rfi_line x, values, indices;
    int64_t length, parts;
    int32_t threads, width, shift;
    key_list from, to;
    uint32_t *counts;    /* [parts, SORT_RADIX] */
    uint64_t *differing; /* [parts] */
} sorting;

RFI_INLINE key_range range_of(const sorting *work, int64_t part) {
    if (work->parts == 1)
        return (key_range){0, work->length};
    return (key_range){work->length * part / work->parts, work->length * (part + 1) / work->parts};
}

static void begin_part(void *context, int64_t part, int32_t worker) {
    (void)worker;
    const sorting *work = context;
    key_range range = range_of(work, part);
    make_keys(work->problem, work->x, range, work->from.keys);
    work->differing[part] =
        work->width == 4 ? begin_radix(4, work->from, range) : begin_radix(8, work->from, range);
}

static void count_part(void *context, int64_t part, int32_t worker) {
    (void)worker;
    const sorting *work = context;
    uint32_t *counts = work->counts + part * SORT_RADIX;
    if (work->width == 4)
        count_digits(4, work->from, range_of(work, part), work->shift, counts);
    else
        count_digits(8, work->from, range_of(work, part), work->shift, counts);
}

static void scatter_part(void *context, int64_t part, int32_t worker) {
    (void)worker;
    const sorting *work = context;
    uint32_t *places = work->counts + part * SORT_RADIX;
    if (work->width == 4)
        scatter_by_digit(4, work->from, range_of(work, part), work->shift, places, work->to);
    else
        scatter_by_digit(8, work->from, range_of(work, part), work->shift, places, work->to);
}

static void write_part(void *context, int64_t part, int32_t worker) {
    (void)worker;
    const sorting *work = context;
    write_results(work->x, work->from.positions, range_of(work, part), work->values, work->indices);
}

static void for_each_part(sorting *work, rfi_task *run) {
    if (work->parts == 1)
        run(work, 0, 0);
    else
        rfi_parallel_for(work->threads, work->parts, run, work);
}

/* This LSD radix sort skips the digits in which all keys agree. */
static void sort_by_radix(sorting *work) {
    for_each_part(work, begin_part);
    uint64_t differing = 0, first = key_at(work->width, work->from.keys, 0);
    for (int64_t part = 0; part < work->parts; part++)
        differing |= work->differing[part] |
                     (key_at(work->width, work->from.keys, range_of(work, part).begin) ^ first);
    for (work->shift = 0; differing; work->shift += SORT_DIGIT_BITS, differing /= SORT_RADIX) {
        if (differing % SORT_RADIX == 0)
            continue;
        for_each_part(work, count_part);
        if (work->parts == 1)
            scan_counts(work->counts, 1);
        else
            scan_counts(work->counts, work->parts);
        for_each_part(work, scatter_part);
        key_list sorted = work->to;
        work->to = work->from;
        work->from = sorted;
    }
}

/* This is sort_line for an operand that is never absent. */
RFI_INLINE rfi_line line_at(const rfi_rows *rows, const rfi_operand *operand,
                            sort_segment segment) {
    char *row = rfi_row_address(rows, operand, segment.row);
    return (rfi_line){row + segment.start * operand->step, operand->step, operand->size};
}

static void sort_one(sorting *work, sort_segment segment) {
    const sort_problem *problem = work->problem;
    work->x = line_at(&problem->segments.rows, &problem->x, segment);
    work->values = line_at(&problem->segments.rows, &problem->values, segment);
    work->indices = sort_line(problem, &problem->indices, segment);
    work->length = segment.length;
    if (work->length * 4 > (int64_t)(VECTORS_TO_COUNT * sizeof(simd))) {
        sort_by_radix(work);
    } else {
        make_keys(problem, work->x, range_of(work, 0), work->from.keys);
        if (work->width == 4)
            sort_by_counting(4, work->from, (int32_t)work->length);
        else
            sort_by_counting(8, work->from, (int32_t)work->length);
    }
    for_each_part(work, write_part);
}

/* The lists are a little apart, so that they do not share the cache's sets. */
static int64_t list_capacity(int64_t length) {
    return rfi_round_up(length, 16) + 80;
}

static int64_t scratch_bytes(const sort_problem *problem, int64_t length, int64_t parts) {
    return 2 * list_capacity(length) * (key_width(problem->type) + 4) +
           rfi_round_up(parts * (4 * SORT_RADIX + 8), 64);
}

static sorting sorting_in(char *scratch, const sort_problem *problem, int64_t length,
                          int64_t parts) {
    sorting work = {.problem = problem, .parts = parts, .width = key_width(problem->type)};
    int64_t capacity = list_capacity(length);
    uint32_t *words = (uint32_t *)(scratch + 2 * capacity * work.width);
    work.from = (key_list){scratch, words};
    work.to = (key_list){scratch + capacity * work.width, words + capacity};
    work.counts = words + 2 * capacity;
    work.differing = (uint64_t *)(work.counts + parts * SORT_RADIX);
    return work;
}

typedef struct job {
    const sort_problem *problem;
    int64_t giant_above; /* Longer segments are giants. */
    int64_t longest, longest_giant;
    int64_t worker_bytes;
    char *scratch;
} job;

/* The survey has passed the offsets, but another thread may have changed them since. */
RFI_INLINE sort_segment segment_at(const sort_problem *problem, int64_t number) {
    rfi_fault ignored;
    rfi_window window = rfi_find_window(true, &problem->segments, number, &ignored);
    return (sort_segment){problem->segments.windowed ? 0 : number, window.start,
                          (uint32_t)window.length};
}

/* A segment costs its length, and one more. */
static int64_t work_before(const sort_problem *problem, int64_t number) {
    const rfi_segments *segments = &problem->segments;
    if (!segments->windowed)
        return number * (segments->row_length + 1);
    return number + rfi_clamp(rfi_index_at(segments->offsets, number), 0, segments->row_length);
}

static int64_t first_of_task(const job *work, int64_t task) {
    int64_t low = 0, high = work->problem->segments.rows.count;
    while (low < high) {
        int64_t middle = low + (high - low) / 2;
        if (work_before(work->problem, middle) < task * TASK_ELEMENTS)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static void sort_segments(void *context, int64_t task, int32_t worker) {
    const job *work = context;
    sorting one =
        sorting_in(work->scratch + worker * work->worker_bytes, work->problem, work->longest, 1);
    int64_t end = first_of_task(work, task + 1);
    for (int64_t number = first_of_task(work, task); number < end; number++) {
        sort_segment segment = segment_at(work->problem, number);
        if (segment.length > 0 && segment.length <= work->longest)
            sort_one(&one, segment);
    }
}

static void sort_giants(const job *work, int32_t threads) {
    sorting one = sorting_in(work->scratch, work->problem, work->longest_giant, MOST_PARTS);
    one.threads = threads;
    for (int64_t number = 0; number < work->problem->segments.rows.count; number++) {
        sort_segment segment = segment_at(work->problem, number);
        one.parts = rfi_min(segment.length / PART_ELEMENTS, MOST_PARTS);
        if (segment.length > work->giant_above && segment.length <= work->longest_giant)
            sort_one(&one, segment);
    }
}

static void copy_outside_segments(const sort_problem *problem) {
    const rfi_segments *segments = &problem->segments;
    int64_t total = segments->row_length;
    int64_t begin = rfi_clamp(rfi_index_at(segments->offsets, 0), 0, total);
    int64_t end = rfi_clamp(rfi_index_at(segments->offsets, segments->rows.count), 0, total);
    sort_leave_in_place(problem->x.size, problem, 0, begin, 1);
    sort_leave_in_place(problem->x.size, problem, end, total, 1);
}

static void note_length(job *work, int64_t length) {
    int64_t *longest = length > work->giant_above ? &work->longest_giant : &work->longest;
    *longest = rfi_max(*longest, length);
}

/* Refuses bad offsets before anything is written. A plan-only call has no data to read. */
static rf_status survey_segments(const rfi_call *call, job *work) {
    const rfi_segments *segments = &work->problem->segments;
    if (!segments->windowed || call->exec->plan) {
        note_length(work, segments->row_length /
                              (segments->windowed ? rfi_max(segments->rows.count, 1) : 1));
        return RF_OK;
    }
    for (int64_t number = 0; number < segments->rows.count; number++) {
        rfi_fault fault = {0};
        note_length(work, rfi_find_window(true, segments, number, &fault).length);
        if (fault.rule != RFI_FAULT_NONE)
            return rfi_refuse_fault(NULL, fault, "");
    }
    return RF_OK;
}

rf_status RFI_THIS_ISA(rfi_sort_on_cpu)(const rfi_call *call, const void *untyped) {
    const sort_problem *problem = untyped;
    int64_t total = sort_element_count(problem);
    job work = {.problem = problem,
                .giant_above = rfi_max(total / GIANT_SHARE, 2LL * PART_ELEMENTS)};
    RFI_TRY(survey_segments(call, &work));
    if (total == 0) {
        rfi_announce_cpu_plan(call, "none", 0);
        return RF_OK;
    }
    int64_t tasks = rfi_divide_up(total + problem->segments.rows.count, TASK_ELEMENTS);
    int32_t threads = (int32_t)rfi_min(rfi_thread_count(call->exec->threads), tasks);
    if (!rfi_announce_cpu_plan(call, work.longest_giant ? "parts" : "rows", threads))
        return RF_OK;

    work.worker_bytes = scratch_bytes(problem, work.longest, 1);
    int64_t giant_bytes =
        work.longest_giant ? scratch_bytes(problem, work.longest_giant, MOST_PARTS) : 0;
    RFI_TRY(rfi_allocate_scratch(rfi_max(threads * work.worker_bytes, giant_bytes), &work.scratch));
    if (problem->segments.windowed)
        copy_outside_segments(problem);
    if (work.longest > 0)
        rfi_parallel_for(threads, tasks, sort_segments, &work);
    if (work.longest_giant > 0)
        sort_giants(&work, threads);
    free(work.scratch);
    return RF_OK;
}
