/* Quantiles on the CPU. A tiny segment is sorted, and a short one's keys are listed whole and
 * selected among. Of a long one, only the keys between two bounds from a sample are listed. If
 * those are too many or the wrong ones, a histogram shows which ranges to list. Threads share the
 * segments, and then the passes over each that is too long for one thread. */
#include "ops/quantile/quantile.h"

#include <math.h>
#include <stdlib.h>

#include "ops/quantile/cpu/passes.h"

enum {
    LONGEST_SORTED = 12,      /* Up to this length, vectors cost more to set up than they save. */
    LONGEST_LISTED = 1 << 16, /* A list holds this many keys, */
    LISTED_PART = 8,          /* or one in this many of the longest segment's. */
    SAMPLED_PART = 64,        /* A sample takes one element in this many, */
    MOST_DRAWS = 1 << 14,
    DEVIATIONS = 3,    /* and its bounds are widened by this many standard deviations. */
    PATIENCE = 8,      /* This many uneven partitions end the trust in a pivot. */
    ROW_OVERHEAD = 64, /* A row has the fixed cost of this many elements. */
    SHARED_PARTS = 4,  /* Threads share a segment only if it has this many parts. */
};

typedef struct job {
    const quantile_problem *problem;
    int64_t longest, capacity, rows_per_task;
    int64_t longest_alone; /* All threads share each longer segment. */
    int32_t threads;
    char *lists; /* Each thread has two arrays, of the capacity and some slack. */
} job;

/* This is what one thread, or a caller with `threads` helping it, needs for a segment. */
typedef struct search {
    const job *work;
    quantile_segment segment;
    char *keys, *spare;
    int32_t threads;
} search;

static int64_t array_bytes(const job *work) {
    return rfi_round_up((work->capacity + SLACK) * key_width(work->problem), 64);
}

static void select_listed(const search *self, int64_t count, int64_t first_rank, key_bounds range,
                          wanted_ranks wanted) {
    partial_list waiting[2 * QUANTILE_MOST];
    partial_list all = {
        {self->keys, self->spare, count, first_rank}, wanted, range.least, range.most, PATIENCE};
    if (key_width(self->work->problem) == 4)
        select_in_list(4, all, waiting);
    else
        select_in_list(8, all, waiting);
}

static void list_range(const search *self, key_bounds range, pass *listed) {
    *listed = (pass){.problem = self->work->problem,
                     .segment = &self->segment,
                     .range = range,
                     .list = self->keys,
                     .capacity = self->work->capacity};
    run_pass(listed, self->threads);
}

/* Returns false unless the pass has kept the keys of all the ranks. */
static bool select_if_listed(const search *self, const pass *listed, wanted_ranks wanted) {
    if (wanted.ranks[0] < listed->below ||
        wanted.ranks[wanted.count - 1] >= listed->below + listed->inside ||
        (listed->inside > listed->capacity && listed->range.least < listed->range.most))
        return false;
    select_listed(self, listed->inside, listed->below, listed->range, wanted);
    return true;
}

/* Returns the keys that buckets `first` to `last` can have held. */
static key_bounds bounds_of_buckets(const pass *counted, uint64_t first, uint64_t last) {
    uint64_t origin = counted->range.least;
    uint64_t from = first << counted->shift, to = ((last + 1) << counted->shift) - 1;
    uint64_t lowest = ~counted->extremes[1] - origin, highest = counted->extremes[0] - origin;
    return (key_bounds){origin + (from > lowest ? from : lowest),
                        origin + (to < highest ? to : highest)};
}

/* Finds ranks whose keys lie in a range. After a histogram, each further pass lists as many of the
 * wanted buckets as fit. A bucket that does not fit alone gets a histogram of its own. */
/* NOLINTNEXTLINE(misc-no-recursion): each level takes BUCKET_BITS from the range */
static void select_by_histogram(const search *self, key_bounds range, wanted_ranks wanted) {
    set_keys(wanted, range.least);
    if (range.least >= range.most)
        return;
    _Atomic uint32_t buckets[BUCKETS] = {0};
    pass counted = {
        .problem = self->work->problem,
        .segment = &self->segment,
        .range = range,
        .buckets = buckets,
        .shift = (int32_t)rfi_max(64 - __builtin_clzll(range.most - range.least) - BUCKET_BITS, 0)};
    run_pass(&counted, self->threads);

    int64_t begin = counted.below;
    for (uint32_t first = 0; first < BUCKETS && wanted.count > 0; first++) {
        int64_t end = begin + buckets[first];
        if (wanted.ranks[0] < end) {
            uint32_t last = first;
            while (last + 1 < BUCKETS && end <= wanted.ranks[wanted.count - 1] &&
                   end + buckets[last + 1] - begin <= self->work->capacity)
                end += buckets[++last];
            key_bounds part = bounds_of_buckets(&counted, first, last);
            wanted_ranks taken = take_ranks_under(&wanted, end);
            pass listed;
            if (end - begin <= self->work->capacity && part.least < part.most) {
                list_range(self, part, &listed);
                (void)select_if_listed(self, &listed, taken);
            } else {
                select_by_histogram(self, part, taken);
            }
            first = last;
        }
        begin = end;
    }
}

/* Returns two keys that the quantiles are likely to lie between. A multiple of the golden ratio
 * places each draw within its stretch, out of step with any period in the data. */
static key_bounds guess_bounds(const search *self) {
    const quantile_problem *problem = self->work->problem;
    const quantile_segment *segment = &self->segment;
    int32_t width = key_width(problem);
    int64_t draws = rfi_min(segment->length / SAMPLED_PART, MOST_DRAWS), drawn = 0;
    uint64_t stretch = (uint64_t)(segment->length / draws);
    for (uint32_t draw = 0; draw < draws; draw++) {
        int64_t at = (int64_t)(draw * stretch + ((uint32_t)(draw * 0x9e3779b9U) * stretch >> 32));
        uint64_t bits = rfi_load_bits(segment->x.size, rfi_at(segment->x, at));
        uint64_t key = quantile_key(segment->x.size, &problem->order, bits);
        set_entry(width, self->keys, drawn, key);
        drawn += key <= problem->order.top && (!segment->mask.size || *rfi_at(segment->mask, at));
    }

    key_bounds all = {0, problem->order.top};
    if (drawn == 0)
        return all;
    int64_t places[2];
    uint32_t ranks[2];
    uint64_t keys[2];
    for (int32_t upper = 0; upper < 2; upper++) {
        double q = problem->q[upper ? problem->count - 1 : 0], rank = q * (double)drawn;
        double margin = DEVIATIONS * sqrt(rank * (1 - q) + 1);
        places[upper] = (int64_t)(upper ? rank + margin : rank - margin);
        ranks[upper] = (uint32_t)rfi_clamp(places[upper], 0, drawn - 1);
    }
    select_listed(self, drawn, 0, all, (wanted_ranks){ranks, keys, 2});
    return (key_bounds){places[0] > 0 ? keys[0] : all.least,
                        places[1] < drawn ? keys[1] : all.most};
}

RFI_INLINE void list_all_of_width(int32_t width, const search *self, pass *listed) {
    const quantile_problem *problem = self->work->problem;
    int32_t count =
        read_keys(width, problem, &self->segment, 0, (int32_t)self->segment.length, self->keys);
    uint64_t greatest = greatest_of(width, self->keys, count);
    *listed = (pass){.range = {0, greatest},
                     .capacity = count,
                     .present = count,
                     .inside = count,
                     .has_nan = greatest > problem->order.top};
}

static void survey_segment(const search *self, pass *listed) {
    if (self->segment.length > LONGEST_LISTED)
        list_range(self, guess_bounds(self), listed);
    else if (key_width(self->work->problem) == 4)
        list_all_of_width(4, self, listed);
    else
        list_all_of_width(8, self, listed);
}

static void fill_results(const quantile_problem *problem, int64_t row, uint64_t bits) {
    for (int32_t index = 0; index < problem->count; index++)
        quantile_write(problem, row, index, bits);
}

/* This insertion sort has no branch that depends on a key. */
static void solve_by_sorting(const quantile_problem *problem, const quantile_segment *segment,
                             int64_t row) {
    int32_t size = problem->x.size;
    uint64_t sorted[LONGEST_SORTED];
    uint32_t present = 0;
    for (int64_t i = 0; i < segment->length; i++) {
        if (segment->mask.size && !*rfi_at(segment->mask, i))
            continue;
        uint64_t key =
            quantile_key(size, &problem->order, rfi_load_bits(size, rfi_at(segment->x, i)));
        for (uint32_t place = 0; place < present; place++) {
            uint64_t other = sorted[place];
            sorted[place] = other < key ? other : key;
            key = other < key ? key : other;
        }
        sorted[present++] = key;
    }
    if (present == 0 || sorted[present - 1] > problem->order.top) {
        fill_results(problem, row, present > 0 ? problem->nan : problem->empty);
        return;
    }
    for (int32_t index = 0; index < problem->count; index++) {
        quantile_ranks ranks = quantile_ranks_of(problem, index, present);
        quantile_write(
            problem, row, index,
            quantile_result(size, problem, sorted[ranks.lower], sorted[ranks.upper], ranks.weight));
    }
}

static void solve_by_selecting(const search *self, int64_t row) {
    const quantile_problem *problem = self->work->problem;
    pass listed;
    survey_segment(self, &listed);
    if (listed.present == 0 || listed.has_nan) {
        fill_results(problem, row, listed.has_nan ? problem->nan : problem->empty);
        return;
    }

    quantile_ranks pairs[QUANTILE_MOST];
    uint32_t ranks[2 * QUANTILE_MOST];
    uint64_t keys[2 * QUANTILE_MOST];
    int32_t uppers[QUANTILE_MOST], count = 1; /* Each pair's upper rank has this place. */
    ranks[0] = quantile_ranks_of(problem, 0, (uint32_t)listed.present).lower;
    for (int32_t index = 0; index < problem->count; index++) {
        pairs[index] = quantile_ranks_of(problem, index, (uint32_t)listed.present);
        for (uint32_t rank = pairs[index].lower; rank <= pairs[index].upper; rank++)
            if (rank > ranks[count - 1])
                ranks[count++] = rank;
        uppers[index] = count - 1;
    }
    wanted_ranks wanted = {ranks, keys, count};
    if (!select_if_listed(self, &listed, wanted))
        select_by_histogram(self, (key_bounds){0, problem->order.top}, wanted);
    for (int32_t index = 0; index < problem->count; index++) {
        const uint64_t *upper = &keys[uppers[index]];
        const uint64_t *lower = upper - (pairs[index].upper - pairs[index].lower);
        quantile_write(
            problem, row, index,
            quantile_result(problem->x.size, problem, *lower, *upper, pairs[index].weight));
    }
}

/* Solves those of some rows that are for one thread, or else those that are for all. The index data
 * has been checked, but another thread may have changed it since. */
static void solve_rows(const job *work, int64_t first, int64_t end, int32_t worker, bool shared) {
    search self = {.work = work,
                   .keys = work->lists + 2 * array_bytes(work) * worker,
                   .threads = shared ? work->threads : 1};
    self.spare = self.keys + array_bytes(work);
    for (int64_t row = first; row < rfi_min(end, work->problem->segments.rows.count); row++) {
        rfi_fault ignored;
        self.segment = quantile_open_segment(work->problem, row, &ignored);
        self.segment.length = (uint32_t)rfi_min(self.segment.length, work->longest);
        if ((self.segment.length > work->longest_alone) != shared)
            continue;
        if (self.segment.length <= LONGEST_SORTED)
            solve_by_sorting(work->problem, &self.segment, row);
        else
            solve_by_selecting(&self, row);
    }
}

static void solve_alone(void *untyped, int64_t task, int32_t worker) {
    const job *work = untyped;
    solve_rows(work, task * work->rows_per_task, (task + 1) * work->rows_per_task, worker, false);
}

static void solve_together(void *work, int64_t task, int32_t worker) {
    solve_rows(work, task, INT64_MAX, worker, true);
}

/* Refuses bad index data before anything is written. A plan-only call has no data to read. */
static rf_status measure_segments(const rfi_call *call, const rfi_segments *segments,
                                  int64_t *longest, int64_t *elements) {
    *longest = rfi_min(segments->row_length, rfi_longest_segment(true));
    *elements = segments->row_length * (segments->offsets.size ? 1 : segments->rows.count);
    if (call->exec->plan || !segments->windowed)
        return RF_OK;
    *longest = *elements = 0;
    for (int64_t row = 0; row < segments->rows.count; row++) {
        rfi_fault fault = {0};
        int64_t length = rfi_find_window(true, segments, row, &fault).length;
        if (fault.rule != RFI_FAULT_NONE)
            return rfi_refuse_fault(NULL, fault, "");
        *longest = rfi_max(*longest, length);
        *elements += length;
    }
    return RF_OK;
}

rf_status RFI_THIS_ISA(rfi_quantile_on_cpu)(const rfi_call *call, const void *untyped) {
    const quantile_problem *problem = untyped;
    int64_t rows = problem->segments.rows.count, longest, elements;
    RFI_TRY(measure_segments(call, &problem->segments, &longest, &elements));
    if (rows == 0 || problem->count == 0) {
        rfi_announce_cpu_plan(call, "none", 0);
        return RF_OK;
    }
    int32_t threads = rfi_thread_count(call->exec->threads);
    job work = {
        .problem = problem,
        .longest = longest,
        .capacity = rfi_min(longest, rfi_max(LONGEST_LISTED, longest / LISTED_PART)),
        .rows_per_task = rfi_units_per_task(rows, elements / rows + ROW_OVERHEAD),
        .longest_alone = rfi_max((int64_t)SHARED_PARTS * PART_ELEMENTS, elements / threads / 2),
        .threads = threads,
    };
    int64_t tasks = rfi_divide_up(rows, work.rows_per_task);
    int32_t workers = (int32_t)rfi_min(threads, tasks);
    bool shares = longest > work.longest_alone;
    if (!rfi_announce_cpu_plan(call, shares ? "parts" : "rows", shares ? threads : workers))
        return RF_OK;
    RFI_TRY(rfi_allocate_scratch(2 * array_bytes(&work) * workers, &work.lists));
    rfi_parallel_for(workers, tasks, solve_alone, &work);
    if (shares) /* As a task, it runs in the default floating-point mode. */
        rfi_parallel_for(1, 1, solve_together, &work);
    free(work.lists);
    return RF_OK;
}
