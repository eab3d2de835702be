/* Attention and its merge on the CPU. A task takes a tile of the rows that share KV heads through
 * their keys, with an online softmax. Where tiles are too few for the threads, the keys are cut
 * into parts, and a second stage joins those as the merge does. */
#include <stdlib.h>

#include "cpu/pool.h"
#include "ops/attention/attention.h"
#include "ops/attention/cpu/join.h"
#include "ops/attention/cpu/panels.h"

typedef struct job {
    const attention_problem *problem;
    share *shares; /* for each sequence, and one more that holds the totals */
    int64_t sequences, worker_bytes;
    char *partial_sums; /* these two are [sequence][KV head][row][part] */
    mass *partial_masses;
    int64_t rows_per_join;
} job;

/* The sequence that has this task, or else this joined row. */
static const share *find_share(const job *work, bool is_task, int64_t number) {
    int64_t low = 0;
    for (int64_t high = work->sequences; high - low > 1;) {
        int64_t middle = low + (high - low) / 2;
        const share *cut = &work->shares[middle];
        *((is_task ? cut->first_task : cut->first_joined_row) <= number ? &low : &high) = middle;
    }
    return &work->shares[low];
}

static int64_t partial_bytes(const attention_problem *problem) {
    return vectors_for(problem->spec.work, problem->dim) * (int64_t)sizeof(lanes);
}

static void write_row(const attention_problem *problem, const sequence *owner, int64_t kv_head,
                      int64_t row, lanes *sums, mass keys) {
    rfi_type type = problem->spec.q;
    write_mean(problem->spec.work, sums, problem->dim, keys.total, problem->v_scale, type,
               row_in(problem, &problem->out, rfi_size_of(type), owner, kv_head, row));
    if (problem->lse.data)
        write_lse(keys, row_in(problem, &problem->lse, 4, owner, kv_head, row).first);
}

static void finish_panel(const job *work, const tile *task, const panel *rows, row_buffer staged) {
    const attention_problem *problem = work->problem;
    const share *cut = task->from;
    rfi_type type = problem->spec.work;
    for (int32_t i = 0; i < rows->rows; i++) {
        lanes *sums = sums_of_row(type, cut, rows, i, staged);
        mass keys = {real_at(type, (const char *)rows->softmax.peaks + i * rfi_size_of(type)),
                     real_at(type, (const char *)rows->softmax.totals + i * rfi_size_of(type))};
        int64_t row = rows->first_row + i;
        if (cut->parts == 1) {
            write_row(problem, &cut->owner, rows->kv_head, row, sums, keys);
            continue;
        }
        int64_t slot =
            cut->first_partial + (rows->kv_head * cut->rows + row) * cut->parts + task->part;
        work->partial_masses[slot] = keys;
        memcpy(work->partial_sums + slot * partial_bytes(problem), sums,
               (size_t)partial_bytes(problem));
    }
}

static void run_tile(const void *context, int64_t number, char *scratch) {
    const job *work = context;
    workspace *memory = (workspace *)scratch;
    const share *cut = find_share(work, true, number);
    tile task = find_tile(work->problem, cut, number - cut->first_task);
    attend_tile(work->problem, &task, memory);
    for (int32_t i = 0; i < memory->panel_count; i++)
        finish_panel(work, &task, &memory->panels[i], memory->keys);
}

static void join_rows(void *context, int64_t task, int32_t worker) {
    (void)worker;
    const job *work = context;
    const attention_problem *problem = work->problem;
    rfi_type type = problem->spec.work;
    int64_t first = task * work->rows_per_join;
    int64_t end =
        rfi_min(first + work->rows_per_join, work->shares[work->sequences].first_joined_row);
    for (int64_t number = first; number < end; number++) {
        const share *cut = find_share(work, false, number);
        int64_t row = number - cut->first_joined_row, slot = cut->first_partial + row * cut->parts;
        mass *masses = &work->partial_masses[slot];
        row_parts parts = {
            .count = cut->parts,
            .type = type,
            .peak_type = RFI_FLOAT64,
            .sums = rfi_tile_line(type, work->partial_sums + slot * partial_bytes(problem)),
            .sums_stride = partial_bytes(problem),
            .peaks = {(char *)&masses->peak, sizeof(mass), sizeof(double)},
            .totals = {(char *)&masses->total, sizeof(mass), sizeof(double)}};
        lanes sums[JOINED_VECTORS];
        mass keys = join_parts(type, &parts, 0, problem->dim, sums);
        write_row(problem, &cut->owner, row / cut->rows, row % cut->rows, sums, keys);
    }
}

static void check_pages(const attention_problem *problem, const sequence *owner, rfi_fault *fault) {
    key_range used = keys_in_use(problem, owner);
    for (int64_t key = used.first; key < used.end && !fault->rule;)
        key += problem->page_size - find_key(problem, owner, (uint32_t)key, fault).token;
}

/* Checks all the index data, and adds up the work. */
static rf_status survey(const attention_problem *problem, int64_t *all_work) {
    for (int32_t index = 0; index < count_sequences(problem); index++) {
        rfi_fault fault = {0};
        sequence owner = find_sequence(problem, index, &fault);
        if (problem->page_table.size)
            check_pages(problem, &owner, &fault);
        if (fault.rule)
            return rfi_refuse_fault(&attention_faults, fault, "");
        *all_work = add_work(problem, &owner, *all_work);
    }
    return RF_OK;
}

static void share_all(job *work, int64_t all_work) {
    const attention_problem *problem = work->problem;
    share totals = {0};
    for (int32_t index = 0; index < work->sequences; index++) {
        share *cut = &work->shares[index];
        *cut = share_out(problem, find_sequence(problem, index, &(rfi_fault){0}), all_work);
        cut->first_task = totals.first_task;
        cut->first_joined_row = totals.first_joined_row;
        cut->first_partial = totals.first_partial;
        int64_t joined_rows = cut->parts > 1 ? cut->rows * problem->kv_heads : 0;
        totals.first_task += count_tasks(cut);
        totals.first_joined_row += joined_rows;
        totals.first_partial += joined_rows * cut->parts;
        work->worker_bytes = rfi_max(work->worker_bytes, workspace_bytes(problem, cut));
    }
    work->shares[work->sequences] = totals;
}

static rf_status run_stages(const rfi_call *call, job *work) {
    const share *totals = &work->shares[work->sequences];
    int64_t partials = totals->first_partial, rows = totals->first_joined_row;
    if (rows) {
        int64_t sums_bytes = partials * partial_bytes(work->problem);
        RFI_TRY(rfi_allocate_scratch(sums_bytes + partials * (int64_t)sizeof(mass),
                                     &work->partial_sums));
        work->partial_masses = (mass *)(work->partial_sums + sums_bytes);
    }
    rf_status status =
        rfi_run_cpu_tasks(call, "tiles", totals->first_task, work->worker_bytes, run_tile, work);
    if (rows && status == RF_OK) {
        work->rows_per_join = rfi_units_per_task(rows, partials / rows * ATTENTION_MOST_DIM);
        rfi_parallel_for(rfi_thread_count(call->exec->threads),
                         rfi_divide_up(rows, work->rows_per_join), join_rows, work);
    }
    free(work->partial_sums);
    return status;
}

rf_status RFI_THIS_ISA(rfi_attention_on_cpu)(const rfi_call *call, const void *untyped) {
    const attention_problem *problem = untyped;
    bool is_empty = attention_is_empty(problem);
    bool has_indices = problem->q_offsets.size || problem->kv_offsets.size ||
                       problem->kv_lengths.size || problem->page_table.size;
    int64_t all_work = 0;
    if (!call->exec->plan && (has_indices || !is_empty))
        RFI_TRY(survey(problem, &all_work));
    if (call->exec->plan || is_empty) {
        rfi_announce_cpu_plan(call, is_empty ? "none" : "tiles",
                              rfi_thread_count(call->exec->threads));
        return RF_OK;
    }
    job work = {.problem = problem, .sequences = count_sequences(problem)};
    char *shares;
    RFI_TRY(rfi_allocate_scratch((work.sequences + 1) * (int64_t)sizeof(share), &shares));
    work.shares = (share *)shares;
    share_all(&work, all_work);
    rf_status status = run_stages(call, &work);
    free(shares);
    return status;
}

typedef struct merge_job {
    const merge_problem *problem;
    int64_t rows_per_task;
} merge_job;

/* A tensor without elements may have no address either. */
static rfi_line line_if(bool has_elements, const merge_problem *problem, const rfi_operand *operand,
                        int64_t row) {
    return has_elements ? rfi_line_of(&problem->rows, operand, row, 0) : (rfi_line){0};
}

static void merge_row(const merge_problem *problem, int64_t row) {
    merge_spec spec = problem->spec;
    row_parts parts = {.count = problem->parts,
                       .type = spec.outs,
                       .peak_type = spec.lses,
                       .sums =
                           line_if(problem->parts && problem->dim, problem, &problem->outs, row),
                       .sums_stride = problem->outs_stride,
                       .peaks = line_if(problem->parts, problem, &problem->lses, row)};
    parts.peaks.step = problem->lses_stride;
    lanes sums[JOINED_VECTORS];
    mass keys = problem->dim ? (mass){0} : join_parts(spec.work, &parts, 0, 0, sums);
    for (int64_t start = 0; start < problem->dim; start += ATTENTION_MOST_DIM) {
        int32_t count = (int32_t)rfi_min(problem->dim - start, ATTENTION_MOST_DIM);
        keys = join_parts(spec.work, &parts, start, count, sums);
        write_mean(spec.work, sums, count, keys.total, 1, spec.out,
                   rfi_line_of(&problem->rows, &problem->out, row, start));
    }
    if (problem->lse.size)
        write_lse(keys, rfi_row_address(&problem->rows, &problem->lse, row));
}

static void merge_rows(const void *context, int64_t task, char *scratch) {
    (void)scratch;
    const merge_job *work = context;
    int64_t first = task * work->rows_per_task;
    int64_t end = rfi_min(first + work->rows_per_task, work->problem->rows.count);
    for (int64_t row = first; row < end; row++)
        merge_row(work->problem, row);
}

rf_status RFI_THIS_ISA(rfi_attention_merge_on_cpu)(const rfi_call *call, const void *untyped) {
    const merge_problem *problem = untyped;
    int64_t rows = problem->dim || problem->lse.size ? problem->rows.count : 0;
    int64_t cost = rfi_clamp(problem->parts, 1, INT32_MAX) * rfi_clamp(problem->dim, 1, INT32_MAX);
    merge_job work = {problem, rfi_units_per_task(rows, cost)};
    return rfi_run_cpu_tasks(call, "tiles", rfi_divide_up(rows, work.rows_per_task), 0, merge_rows,
                             &work);
}
