/* Log-probabilities on the CPU. After top-k, a thread totals whole rows, a chunk at a time. */
#include "ops/sample/logprobs.h"

#include <stdlib.h>

#include "cpu/chunks.h"
#include "cpu/pool.h"
#include "engines/select/select.h"
#include "ops/sample/cpu/weights.h"
#include "ops/sample/sample.h"

enum { CHUNK = 1024, WEIGHT_COST = 4, ROW_COST = 256 }; /* The costs are in elements added. */

typedef struct job {
    logprobs_problem problem;
    int64_t rows_per_task;
} job;

RFI_INLINE uint32_t count_reaching(int32_t width, const char *logits, int64_t begin, int64_t end,
                                   uint64_t key) {
    uint32_t count = 0;
    for (int64_t i = begin; i < end; i++)
        count += reaches(width, key_at(width, logits, i), key);
    return count;
}

/* An earlier token outranks the given one by reaching its key, and a later one by exceeding it. */
RFI_INLINE row_totals total_row(int32_t width, const logprobs_problem *problem, int64_t row,
                                int32_t token) {
    const topk_problem *best = &problem->best;
    rfi_type work = work_of_width(width);
    rfi_line line = logprobs_line(problem, &best->x, row);
    uint64_t top = best_logit(best->type, problem, row), greatest = rfi_all_bits(work);
    uint64_t key = token < 0 ? greatest : rfi_key(work, logit_at(best->type, line, token), 0);
    row_totals totals = {0};
    for (int64_t first = 0; first < best->segments.row_length; first += CHUNK) {
        uint64_t spare[CHUNK], weights[CHUNK];
        int64_t count = rfi_min(best->segments.row_length - first, CHUNK);
        int64_t earlier = rfi_clamp(token - first, 0, count);
        const char *logits = rfi_read_chunk(best->type, rfi_line_from(line, first), work,
                                            (int32_t)count, (char *)spare);
        totals.weight += total_weight(width, top, logits, (char *)weights, count);
        totals.better += count_reaching(width, logits, 0, earlier, key);
        if (key < greatest)
            totals.better += count_reaching(width, logits, earlier, count, key + 1);
    }
    return totals;
}

static void finish_rows(void *context, int64_t task, int32_t worker) {
    (void)worker;
    const job *work = context;
    const logprobs_problem *problem = &work->problem;
    int64_t first = task * work->rows_per_task;
    int64_t end = rfi_min(first + work->rows_per_task, problem->best.segments.rows.count);
    for (int64_t row = first; row < end; row++) {
        int32_t token = given_token(problem, row, &(rfi_fault){0});
        row_totals totals = problem->best.type == RFI_FLOAT64 ? total_row(8, problem, row, token)
                                                              : total_row(4, problem, row, token);
        write_logprobs(problem->best.type, problem, row, token, totals, 0, 1);
    }
}

static rf_status check_tokens(const logprobs_problem *problem) {
    rfi_fault fault = {0};
    for (int64_t row = 0; row < problem->best.segments.rows.count && !fault.rule; row++)
        given_token(problem, row, &fault);
    return fault.rule ? rfi_refuse_fault(&sample_faults, fault, "") : RF_OK;
}

rf_status RFI_THIS_ISA(rfi_logprobs_on_cpu)(const rfi_call *call, const void *untyped) {
    job work = {.problem = *(const logprobs_problem *)untyped};
    const rfi_segments *segments = &work.problem.best.segments;
    char *scratch = NULL;
    if (!call->exec->plan && segments->rows.count > 0) {
        RFI_TRY(check_tokens(&work.problem));
        RFI_TRY(rfi_allocate_scratch(rfi_place_best(&work.problem, NULL), &scratch));
    }
    if (segments->rows.count > 0)
        rfi_place_best(&work.problem, scratch);
    rf_status status = RFI_THIS_ISA(rfi_topk_on_cpu)(call, &work.problem.best);
    if (status == RF_OK && scratch) {
        work.rows_per_task =
            rfi_units_per_task(segments->rows.count, WEIGHT_COST * segments->row_length + ROW_COST);
        rfi_parallel_for(rfi_thread_count(call->exec->threads),
                         rfi_divide_up(segments->rows.count, work.rows_per_task), finish_rows,
                         &work);
    }
    free(scratch);
    return status;
}
