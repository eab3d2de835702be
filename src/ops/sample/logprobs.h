/* The problem of log-probabilities, for host and device. Top-k finds each row's best. One more pass
 * then sums the row's weights as sampling does, and counts the tokens that outrank the given one.
 */
#pragma once

#include "engines/select/params.h"
#include "ops/sample/edits.h"

typedef struct logprobs_problem {
    /* Its k is at least 1. Its values lie in scratch memory, and so do its indices if `top` is 0.
     */
    topk_problem best;
    int64_t top;
    row_setting tokens;
    rfi_operand logprobs, ranks, top_logprobs;
} logprobs_problem;

typedef struct row_totals {
    uint64_t weight;
    uint32_t better; /* tokens than the given one */
} row_totals;

RFI_INLINE rfi_line logprobs_line(const logprobs_problem *problem, const rfi_operand *operand,
                                  int64_t row) {
    return rfi_line_of(&problem->best.segments.rows, operand, row, 0);
}

/* Returns an element of a line of logits in the working type. */
RFI_INLINE uint64_t logit_at(rfi_type type, rfi_line logits, int64_t index) {
    return rfi_cast(type, rfi_work_type_of(type),
                    rfi_load_bits(rfi_size_of(type), rfi_at(logits, index)));
}

RFI_INLINE uint64_t best_logit(rfi_type type, const logprobs_problem *problem, int64_t row) {
    return problem->best.segments.row_length
               ? logit_at(type, logprobs_line(problem, &problem->best.values, row), 0)
               : rfi_types[rfi_work_type_of(type)].lowest;
}

/* A token out of range sets `fault`, and counts as -1. */
RFI_INLINE int32_t given_token(const logprobs_problem *problem, int64_t row, rfi_fault *fault) {
    const rfi_segments *segments = &problem->best.segments;
    int64_t token = (int64_t)read_setting(&segments->rows, &problem->tokens, row);
    if (!is_bad_token(token, (uint32_t)segments->row_length))
        return (int32_t)token;
    rfi_set_fault(fault, SAMPLE_FAULT_TOKEN, row, token);
    return -1;
}

/* Writes the row's results. `lanes` threads may share the work, and this one is `lane`. */
RFI_INLINE void write_logprobs(rfi_type type, const logprobs_problem *problem, int64_t row,
                               int32_t token, row_totals totals, uint32_t lane, uint32_t lanes) {
    rfi_type work = rfi_work_type_of(type);
    uint64_t best = best_logit(type, problem, row);
    uint64_t logit =
        token < 0 ? 0 : logit_at(type, logprobs_line(problem, &problem->best.x, row), token);
    double log_total = log_of_total(totals.weight);
    if (lane == 0) {
        *(float *)rfi_row_address(&problem->best.segments.rows, &problem->logprobs, row) =
            token < 0 ? rfi_as_float(NO_LOGPROB) : log_probability(work, logit, best, log_total);
        rfi_set_index(logprobs_line(problem, &problem->ranks, row), 0,
                      token < 0 ? 0 : totals.better + 1);
    }
    rfi_line values = logprobs_line(problem, &problem->best.values, row),
             out = logprobs_line(problem, &problem->top_logprobs, row);
    RFI_ROLLED
    for (int64_t slot = lane; slot < problem->top; slot += lanes)
        *(float *)rfi_at(out, slot) =
            slot < problem->best.segments.row_length
                ? log_probability(work, logit_at(type, values, slot), best, log_total)
                : rfi_as_float(rfi_types[RFI_FLOAT32].lowest);
}

enum { LOGPROBS_THREADS = 128, LOGPROBS_VECTORS = 4 /* that a lane has in flight */ };

/* A warp totals one of a row's parts, and leaves that in the workspace. */
typedef struct logprobs_settings {
    int64_t parts, totals_offset;
} logprobs_settings;

#ifndef __CUDACC_RTC__
/* This places top-k's scratch outputs in the memory at `base`, and returns the bytes that they
 * take. `base` is NULL to learn only that. */
int64_t rfi_place_best(logprobs_problem *problem, char *base);
#endif
