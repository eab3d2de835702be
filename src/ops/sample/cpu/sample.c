/* This file samples on the CPU, where a thread takes whole rows. The tokens that top_k leaves stay
 * in index order and get their weights. The other filters set the weights of the tokens that they
 * drop to 0, and the draw is a running sum over what is left. */
#include "ops/sample/sample.h"
#include "cpu/pool.h"
#include "engines/select/cpu/scan.h"
#include "ops/sample/cpu/edits.h"
#include "ops/sample/cpu/weights.h"

/* A task takes rows worth TASK_ELEMENTS elements, where each row counts as ROW_OVERHEAD more than
 * its length. */
enum { TASK_ELEMENTS = 1 << 15, ROW_OVERHEAD = 256 };

/* Each thread has these arrays, all of a row's length. Only edits need the last. */
enum { LOGITS, POSITIONS, WEIGHTS, KEYS, SPARE, EDITED, ARRAYS };

typedef struct job {
    const sample_job *given;
    int64_t rows_per_task, array_bytes;
    rfi_fault fault;
} job;

/* The list holds the tokens still in play. Without `positions`, they are the whole row. */
typedef struct token_list {
    const char *logits, *positions;
    int64_t count;
} token_list;

static rfi_fault read_rule(const sample_job *given, int64_t row, sample_rule *rule) {
    const sample_problem *problem = &given->problem;
    float reals[SAMPLE_REALS];
    for (int32_t setting = 0; setting < SAMPLE_REALS; setting++) {
        reals[setting] = read_real(problem, setting, row);
        if (!is_allowed(setting, reals[setting]))
            return setting_fault(setting, row, reals[setting]);
    }
    if (given->has_seeds)
        reals[SAMPLE_UNIFORM] =
            seeded_uniform(job_setting(given, JOB_SEED, row), job_setting(given, JOB_STEP, row));
    *rule = make_rule(reals, read_top_k(problem, row), problem->length);
    return (rfi_fault){RFI_FAULT_NONE, 0, 0};
}

RFI_INLINE token_list apply_top_k(int32_t width, rfi_type type, rfi_line row, uint32_t length,
                                  uint32_t k, char *const *arrays) {
    rfi_type work = work_of_width(width);
    if (k == length)
        return (token_list){rfi_read_chunk(type, row, work, (int32_t)k, arrays[LOGITS]), NULL, k};

    survivors best = {arrays[KEYS], arrays[POSITIONS], 0};
    scan_source source = {.type = type, .x = row, .wanted = k};
    uint64_t least = rfi_scan_segment(&source, 0, length, &best);
    if (best.count > k)
        keep_best(width, &best, least, k, k, false);
    for (int64_t i = 0; i < k; i++)
        set_entry(width, best.keys, i, rfi_key_bits(type, entry(width, best.keys, i), 0));
    rfi_line narrow = {best.keys, width, row.size};
    rfi_cast_chunk(type, narrow, work, rfi_chunk_line(work, arrays[LOGITS]), (int32_t)k);
    return (token_list){arrays[LOGITS], best.positions, k};
}

RFI_INLINE nucleus apply_top_p(int32_t width, token_list tokens, float top_p, char *const *arrays) {
    if (top_p >= 1)
        return (nucleus){0, 0};
    char *restrict keys = arrays[KEYS];
    for (int64_t i = 0; i < tokens.count; i++)
        set_entry(width, keys, i, key_at(width, tokens.logits, i));
    uint64_t total = sum_weights(width, arrays[WEIGHTS], tokens.count, NULL, 0);
    return find_nucleus(width, (survivors){keys, arrays[WEIGHTS], tokens.count}, arrays[SPARE],
                        nucleus_weight(top_p, total));
}

RFI_INLINE float raw_logprob(int32_t width, const sample_problem *problem, rfi_line row,
                             int64_t token, char *const *arrays) {
    rfi_type work = work_of_width(width);
    const char *logits =
        rfi_read_chunk(problem->type, row, work, (int32_t)problem->length, arrays[LOGITS]);
    uint64_t best = best_of(width, logits, problem->length);
    uint64_t total = total_weight(width, best, logits, arrays[WEIGHTS], problem->length);
    return log_probability(work, entry(width, logits, token), best, log_of_total(total));
}

/* Returns false if there is no token to draw. check_settings has passed the settings, but another
 * thread may have changed them since. */
RFI_INLINE bool sample_row(int32_t width, const sample_job *given, int64_t number,
                           char *const *arrays) {
    const sample_problem *problem = &given->problem;
    sample_rule rule;
    if (problem->length == 0 || read_rule(given, number, &rule).rule != RFI_FAULT_NONE)
        return false;
    rfi_type work = work_of_width(width);
    rfi_line row = rfi_line_of(&problem->rows, &problem->logits, number, 0);
    bool is_edited = given->form == SAMPLE_EDITED;
    if (is_edited)
        edit_row(width, given, number, row, arrays[EDITED], (uint32_t *)arrays[SPARE]);
    token_list tokens = apply_top_k(width, is_edited ? work : problem->type,
                                    is_edited ? rfi_chunk_line(work, arrays[EDITED]) : row,
                                    problem->length, rule.top_k, arrays);
    uint64_t best = best_of(width, tokens.logits, tokens.count);
    if (!can_draw(work, best))
        return false;

    char *weights = arrays[WEIGHTS];
    exponentiate_all(width, make_exp_scale(work, best, rule.temperature), tokens.logits, weights,
                     tokens.count);
    if (rule.top_p < 1 || rule.least_weight > 0)
        drop_unkept(width, tokens.logits, weights, tokens.count,
                    apply_top_p(width, tokens, rule.top_p, arrays), rule.least_weight);
    uint64_t total = sum_weights(width, weights, tokens.count, NULL, 0);
    int64_t drawn = find_reaching(width, weights, tokens.count, drawn_weight(rule.uniform, total));
    int64_t token = tokens.positions ? (int64_t)entry(width, tokens.positions, drawn) : drawn;
    write_token(problem, number, (int32_t)token);
    if (problem->logprobs.size)
        write_logprob(problem, number, raw_logprob(width, problem, row, token, arrays));
    return true;
}

static int32_t array_count(const sample_job *given) {
    return given->form == SAMPLE_EDITED ? ARRAYS : EDITED;
}

static void sample_rows(const void *context, int64_t task, char *scratch) {
    const job *work = context;
    const sample_problem *problem = &work->given->problem;
    char *arrays[ARRAYS] = {0};
    for (int32_t i = 0; i < array_count(work->given); i++)
        arrays[i] = scratch + i * work->array_bytes;
    int64_t first = task * work->rows_per_task;
    for (int64_t row = first; row < rfi_min(first + work->rows_per_task, problem->rows.count);
         row++)
        if (!(problem->type == RFI_FLOAT64 ? sample_row(8, work->given, row, arrays)
                                           : sample_row(4, work->given, row, arrays)))
            write_no_token(problem, row);
}

/* This runs as a task, so that the settings are rounded in the default floating-point mode. */
static void check_settings(void *context, int64_t task, int32_t worker) {
    (void)task, (void)worker;
    job *work = context;
    sample_rule unused;
    const sample_job *given = work->given;
    for (int64_t row = 0; row < given->problem.rows.count && !work->fault.rule; row++) {
        work->fault = read_rule(given, row, &unused);
        if (given->form == SAMPLE_EDITED && !work->fault.rule)
            work->fault = check_edits(given, row);
    }
}

rf_status RFI_THIS_ISA(rfi_sample_on_cpu)(const rfi_call *call, const void *untyped) {
    const sample_job *given = untyped;
    const sample_problem *problem = &given->problem;
    job work = {.given = given,
                .rows_per_task = rfi_divide_up(TASK_ELEMENTS, problem->length + ROW_OVERHEAD),
                .array_bytes = rfi_round_up(problem->length + SLACK, 16) *
                               rfi_size_of(rfi_work_type_of(problem->type))};
    if (problem->has_tensors && !call->exec->plan)
        rfi_parallel_for(1, 1, check_settings, &work);
    if (work.fault.rule != RFI_FAULT_NONE)
        return rfi_refuse_fault(&sample_faults, work.fault, "");

    return rfi_run_cpu_tasks(call, "rows", rfi_divide_up(problem->rows.count, work.rows_per_task),
                             array_count(given) * work.array_bytes, sample_rows, &work);
}
