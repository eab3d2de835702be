/* This header describes a sampling problem and reads a row's settings, for host and device code. */
#pragma once

#include "core/rows.h"
#include "ops/sample/faults.h"
#include "ops/sample/weights.h"

enum {
    SAMPLE_LONGEST_ROW = 1 << 20,
    SAMPLE_MOST_BLOCKS = 16, /* A team has at most this many blocks. */
    SAMPLE_MOST_SLOTS = 64,  /* All of a block's rings together have at most this many slots. */
    /* A sample takes runs of 2^SAMPLE_RUN_BITS neighbours, which lie in one memory sector. */
    SAMPLE_RUN_BITS = 2,
    SAMPLE_SHARED_HISTORY = 8192, /* A block sorts a longer history in the workspace. */
};

/* These settings are real numbers. They must keep the order of their faults. */
enum { SAMPLE_UNIFORM, SAMPLE_TEMPERATURE, SAMPLE_TOP_P, SAMPLE_MIN_P, SAMPLE_REALS };
enum { SAMPLE_REPETITION = SAMPLE_REALS, SAMPLE_FREQUENCY, SAMPLE_PRESENCE, SAMPLE_ALL_REALS };

typedef struct sample_problem {
    rfi_rows rows;
    uint32_t length;
    rfi_type type;
    rfi_operand logits, tokens, logprobs;

    /* A setting without a tensor takes its value from `numbers` or `top_k_number`. */
    bool has_tensors;
    float numbers[SAMPLE_REALS];
    int64_t top_k_number;
    rfi_type real_types[SAMPLE_REALS];
    rfi_operand reals[SAMPLE_REALS], top_k;
} sample_problem;

/* A rule holds one row's settings. A greedy row keeps only the best token, at temperature 1. */
typedef struct sample_rule {
    float uniform, temperature, top_p;
    float least_weight;
    uint32_t top_k; /* It is the row's length when top_k is off. */
} sample_rule;

/* The test compares bits, so that the host's floating-point mode does not matter. */
RFI_INLINE bool is_allowed(int32_t setting, float value) {
    uint32_t bits = rfi_float_bits(value), infinity = (uint32_t)rfi_types[RFI_FLOAT32].highest;
    if (setting == SAMPLE_REPETITION)
        return bits > 0 && bits < infinity;
    if (setting > SAMPLE_REPETITION)
        return (bits & INT32_MAX) < infinity;
    uint32_t most = setting == SAMPLE_TEMPERATURE ? infinity - 1
                    : setting == SAMPLE_TOP_P     ? infinity
                                                  : rfi_float_bits(1);
    return bits <= most || bits == rfi_sign_bit(RFI_FLOAT32);
}

RFI_INLINE float read_real(const sample_problem *problem, int32_t setting, int64_t row) {
    const rfi_operand *tensor = &problem->reals[setting];
    if (!tensor->size)
        return problem->numbers[setting];
    return rfi_to_float(problem->real_types[setting],
                        rfi_load_bits(tensor->size, rfi_row_address(&problem->rows, tensor, row)));
}

RFI_INLINE int64_t read_top_k(const sample_problem *problem, int64_t row) {
    return problem->top_k.size ? rfi_row_index(&problem->rows, &problem->top_k, row)
                               : problem->top_k_number;
}

RFI_INLINE rfi_fault setting_fault(int32_t setting, int64_t row, float value) {
    rfi_fault fault = {SAMPLE_FAULT_UNIFORM + setting, row, rfi_float_bits(value)};
    return fault;
}

/* The settings must have passed is_allowed. */
RFI_INLINE sample_rule make_rule(const float *reals, int64_t top_k, uint32_t length) {
    sample_rule rule = {reals[SAMPLE_UNIFORM], reals[SAMPLE_TEMPERATURE], reals[SAMPLE_TOP_P],
                        reals[SAMPLE_MIN_P] * BEST_WEIGHT,
                        top_k > 0 && top_k < length ? (uint32_t)top_k : length};
    if (rule.temperature < 0x1p-126F)
        rule.temperature = 1, rule.top_k = 1;
    return rule;
}

RFI_INLINE void write_token(const sample_problem *problem, int64_t row, int32_t token) {
    rfi_store_index(problem->tokens.size, rfi_row_address(&problem->rows, &problem->tokens, row),
                    token);
}

RFI_INLINE void write_logprob(const sample_problem *problem, int64_t row, float logprob) {
    *(float *)rfi_row_address(&problem->rows, &problem->logprobs, row) = logprob;
}

RFI_INLINE void write_no_token(const sample_problem *problem, int64_t row) {
    write_token(problem, row, -1);
    if (problem->logprobs.size)
        write_logprob(problem, row, rfi_as_float(NO_LOGPROB));
}

/* A multiprocessor has registers for this many threads of team.cu. It is a macro because the launch
 * bounds use it. */
#define SAMPLE_RESIDENT_THREADS(type, edits) ((type) == RFI_FLOAT64 || (edits) ? 512 : 1024)

typedef struct sample_settings {
    /* These are offsets into shared memory. Only edits need the last three. */
    uint32_t tiles_offset, slots_offset, copies_offset, ends_offset, history_offset;
    uint32_t stages;
    uint32_t capacity; /* The list holds this many tokens. */
    uint32_t draws;    /* Each thread draws this many logits for the sample. */
    /* This is the greatest top_k whose survivors the list is likely to hold. */
    uint32_t most_listed;
    uint32_t prefetch_bytes; /* Each warp prefetches this much, near the start of the row. */
} sample_settings;
