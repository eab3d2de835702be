/* The CPU edits a thread's own copy of a row, in the working type. */
#pragma once

#include "cpu/chunks.h"
#include "ops/sample/cpu/weights.h"
#include "ops/sample/edits.h"

static uint64_t job_setting(const sample_job *job, int32_t setting, int64_t row) {
    return read_setting(&job->problem.rows, &job->settings[setting], row);
}

static row_edits read_edits(const sample_job *job, int64_t row, rfi_fault *fault) {
    uint64_t values[JOB_SETTINGS];
    for (int32_t setting = 0; setting < JOB_SETTINGS; setting++)
        values[setting] = job_setting(job, setting, row);
    return make_edits(job, row, values, fault);
}

static rfi_fault check_tokens(const sample_job *job, const row_list *list, int32_t rule,
                              int64_t row) {
    rfi_line tokens = rfi_line_of(&job->problem.rows, &list->tensor, row, 0);
    for (uint32_t i = 0; i < list->length; i++)
        if (is_bad_token(rfi_index_at(tokens, i), job->problem.length))
            return (rfi_fault){rule, row * list->length + i, rfi_index_at(tokens, i)};
    return (rfi_fault){RFI_FAULT_NONE, 0, 0};
}

static rfi_fault check_edits(const sample_job *job, int64_t row) {
    rfi_fault fault = check_tokens(job, &job->edits.bias_tokens, SAMPLE_FAULT_BIAS_TOKEN, row);
    if (fault.rule == RFI_FAULT_NONE)
        fault = check_tokens(job, &job->edits.history, SAMPLE_FAULT_HISTORY, row);
    if (fault.rule == RFI_FAULT_NONE)
        read_edits(job, row, &fault);
    return fault;
}

/* Each bias is added to the raw logit, so of a repeated token the last counts. */
RFI_INLINE void add_biases(int32_t width, const sample_job *job, const row_edits *own, rfi_line raw,
                           char *logits) {
    rfi_type work = work_of_width(width);
    for (uint32_t i = 0; i < job->edits.bias_tokens.length; i++) {
        int64_t token = rfi_index_at(own->bias_tokens, i);
        if ((uint64_t)token >= job->problem.length)
            continue;
        uint64_t logit =
            rfi_cast(job->problem.type, work, rfi_load_bits(raw.size, rfi_at(raw, token)));
        set_entry(width, logits, token, biased(work, &job->edits, own, i, logit));
    }
}

/* The history is read three times, so that only its own tokens' tallies need be cleared. */
RFI_INLINE void penalise(int32_t width, const sample_job *job, const row_edits *own, char *logits,
                         uint32_t *tallies) {
    enum { CLEAR, COUNT, APPLY };
    for (int32_t pass = CLEAR; pass <= APPLY; pass++) {
        for (uint32_t i = 0; i < job->edits.history.length; i++) {
            int64_t token = rfi_index_at(own->history, i);
            if ((uint64_t)token >= job->problem.length)
                continue;
            uint32_t tally = tallies[token];
            tallies[token] = pass == COUNT ? (tally | IN_HISTORY) + (i >= own->prompt_length) : 0;
            if (pass == APPLY && tally)
                set_entry(width, logits, token,
                          penalised(work_of_width(width), own, tally & ~IN_HISTORY,
                                    entry(width, logits, token)));
        }
    }
}

/* The table lets the compiler test a vector of bits at once. */
RFI_INLINE void forbid(int32_t width, const sample_job *job, const row_edits *own, char *logits) {
    static const uint32_t bits[] = {1, 2, 4, 8, 16, 32, 64, 128};
    const uint64_t lowest = rfi_types[work_of_width(width)].lowest;
    for (uint32_t first = 0; first < job->problem.length; first += 8, logits += 8 * width) {
        uint32_t word = allowed_word(&job->edits, own, first / 32) >> first % 32;
#pragma GCC unroll 1
        for (int32_t i = 0; i < 8; i++) {
            uint64_t logit = entry(width, logits, i);
            set_entry(width, logits, i, word & bits[i] ? logit : lowest);
        }
    }
}

/* Both `logits` and `tallies` have room for the row, and for 8 more. The grammar comes last, so
 * that no edit can bring a forbidden token back. */
RFI_INLINE void edit_row(int32_t width, const sample_job *job, int64_t row, rfi_line raw,
                         char *logits, uint32_t *tallies) {
    rfi_type work = work_of_width(width);
    row_edits own = read_edits(job, row, &(rfi_fault){0});
    rfi_cast_chunk(job->problem.type, raw, work, rfi_chunk_line(work, logits),
                   (int32_t)job->problem.length);
    add_biases(width, job, &own, raw, logits);
    if (has_penalties(&own))
        penalise(width, job, &own, logits, tallies);
    if (own.allowed.size)
        forbid(width, job, &own, logits);
}
