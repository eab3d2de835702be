/* What a server adds to a sampling problem, for host and device: a seed for each row, and the edits
 * to its logits, which are a grammar, biases and penalties. An edit is float32 arithmetic, and its
 * result takes the logit's place in the working type. */
#pragma once

#include "ops/sample/params.h"
#include "ops/sample/philox.h"

/* A setting has a tensor, or else a number: the bits of a float32 or of a 64-bit integer. */
typedef struct row_setting {
    rfi_operand tensor;
    rfi_type type;
    uint64_t number;
} row_setting;

/* A list has `length` entries in each row, or none if its tensor is absent. */
typedef struct row_list {
    rfi_operand tensor;
    uint32_t length;
} row_list;

/* These are a job's own settings. The penalties come first, in the order of their faults. */
enum {
    JOB_REPETITION,
    JOB_FREQUENCY,
    JOB_PRESENCE,
    JOB_PROMPT_LENGTH,
    JOB_SEED,
    JOB_STEP,
    JOB_SETTINGS
};

typedef struct sample_edits {
    row_list allowed, bias_tokens, history;
    rfi_operand bias_values;
    rfi_type bias_type;
} sample_edits;

/* A call needs the problem alone, or also tensors of seeds or steps, or edits as well. */
enum { SAMPLE_PLAIN, SAMPLE_SEEDED, SAMPLE_EDITED };

/* A plain call's kernel declares only the problem, and is quicker to launch. */
typedef struct sample_job {
    sample_problem problem;
    int32_t form;
    bool has_seeds;
    row_setting settings[JOB_SETTINGS];
    sample_edits edits;
} sample_job;

RFI_INLINE uint64_t read_setting(const rfi_rows *rows, const row_setting *setting, int64_t row) {
    const rfi_operand *tensor = &setting->tensor;
    if (!tensor->size)
        return setting->number;
    uint64_t bits = rfi_load_bits(tensor->size, rfi_row_address(rows, tensor, row));
    return rfi_is_float(setting->type) ? rfi_float_bits(rfi_to_float(setting->type, bits))
                                       : (uint64_t)rfi_sign_extend(setting->type, bits);
}

typedef struct row_edits {
    rfi_line allowed, bias_tokens, bias_values, history;
    int64_t prompt_length;
    float repetition, frequency, presence;
} row_edits;

/* `values` are the row's own of the job's settings. One that is refused sets `fault`. The lists'
 * entries are left to their readers. */
RFI_INLINE row_edits make_edits(const sample_job *job, int64_t row, const uint64_t *values,
                                rfi_fault *fault) {
    const rfi_rows *rows = &job->problem.rows;
    const sample_edits *edits = &job->edits;
    int64_t prompt_length = (int64_t)values[JOB_PROMPT_LENGTH];
    for (int32_t i = JOB_REPETITION; i <= JOB_PRESENCE; i++)
        if (!is_allowed(SAMPLE_REPETITION + i, rfi_as_float(values[i])))
            *fault = setting_fault(SAMPLE_REPETITION + i, row, rfi_as_float(values[i]));
    if (prompt_length < 0)
        rfi_set_fault(fault, SAMPLE_FAULT_PROMPT_LENGTH, row, prompt_length);
    row_edits own = {rfi_line_of(rows, &edits->allowed.tensor, row, 0),
                     rfi_line_of(rows, &edits->bias_tokens.tensor, row, 0),
                     rfi_line_of(rows, &edits->bias_values, row, 0),
                     rfi_line_of(rows, &edits->history.tensor, row, 0),
                     prompt_length,
                     rfi_as_float(values[JOB_REPETITION]),
                     rfi_as_float(values[JOB_FREQUENCY]),
                     rfi_as_float(values[JOB_PRESENCE])};
    return own;
}

/* Returns the grammar's bits for the 32 tokens from 32 * `word` on. */
RFI_INLINE uint32_t allowed_word(const sample_edits *edits, const row_edits *own, uint32_t word) {
    if (!own->allowed.size)
        return UINT32_MAX;
    return word < edits->allowed.length ? *(const uint32_t *)rfi_at(own->allowed, word) : 0;
}

RFI_INLINE bool is_forbidden(const sample_edits *edits, const row_edits *own, uint32_t token) {
    return !(allowed_word(edits, own, token / 32) >> token % 32 & 1);
}

RFI_INLINE uint64_t biased(rfi_type work, const sample_edits *edits, const row_edits *own,
                           uint32_t entry, uint64_t logit) {
    uint64_t bias = rfi_load_bits(own->bias_values.size, rfi_at(own->bias_values, entry));
    float sum = rfi_to_float(work, logit) + rfi_to_float(edits->bias_type, bias);
    return rfi_cast(RFI_FLOAT32, work, rfi_float_bits(sum));
}

RFI_INLINE bool has_penalties(const row_edits *own) {
    return own->repetition != 1 || own->frequency != 0 || own->presence != 0;
}

/* The token is in the history, and `count` times after the prompt. */
RFI_INLINE uint64_t penalised(rfi_type work, const row_edits *own, uint32_t count, uint64_t bits) {
    float logit = rfi_to_float(work, bits);
    logit = logit > 0 ? logit / own->repetition : logit * own->repetition;
    if (count > 0)
        logit = logit - own->frequency * (float)count - own->presence;
    return rfi_cast(RFI_FLOAT32, work, rfi_float_bits(logit));
}

/* A token's tally has this bit if the token is in the history, and its count below that. */
#define IN_HISTORY 0x80000000u
