/* The sampling problem, and reading a row's settings. For host and device. */
#pragma once

#include "core/rows.h"
#include "ops/sample/faults.h"
#include "ops/sample/weights.h"

enum {
    SAMPLE_LONGEST_ROW = 1 << 20,
    SAMPLE_MOST_BLOCKS = 16, /* in a team */
    SAMPLE_MOST_SLOTS = 64,  /* in all of a block's rings */
    SAMPLE_RUN_BITS = 2,     /* 2^this neighbours are sampled together, to share a memory sector */
};

/* The settings that are reals, in the order of their faults. */
enum { SAMPLE_UNIFORM, SAMPLE_TEMPERATURE, SAMPLE_TOP_P, SAMPLE_MIN_P, SAMPLE_REALS };

typedef struct sample_problem {
    rfi_rows rows;
    uint32_t length;
    rfi_type type;
    rfi_operand logits, tokens, logprobs;

    /* A setting without a tensor has its number. */
    bool has_tensors;
    float numbers[SAMPLE_REALS];
    int64_t top_k_number;
    rfi_type real_types[SAMPLE_REALS];
    rfi_operand reals[SAMPLE_REALS], top_k;
} sample_problem;

/* What a row is to do. A greedy one keeps the best token, at temperature 1. */
typedef struct sample_rule {
    float uniform, temperature, top_p;
    float least_weight;
    uint32_t top_k; /* the length when it is off */
} sample_rule;

/* On bits, so that the host's floating-point mode does not matter. */
RFI_INLINE bool is_allowed(int32_t setting, float value) {
    uint32_t bits = rfi_float_bits(value), infinity = (uint32_t)rfi_types[RFI_FLOAT32].highest;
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

/* From settings that are allowed. */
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
        write_logprob(problem, row, rfi_as_float(0x7fc00000));
}

/* How many threads of team.cu a multiprocessor has registers for. A macro, for its
 * launch bounds. */
#define SAMPLE_RESIDENT_THREADS(type) ((type) == RFI_FLOAT64 ? 512 : 1024)

typedef struct sample_settings {
    uint32_t tiles_offset, slots_offset; /* in shared memory */
    uint32_t stages;
    uint32_t capacity;       /* of the list */
    uint32_t draws;          /* for each thread's sample */
    uint32_t most_listed;    /* the greatest top_k whose survivors the list is likely to hold */
    uint32_t prefetch_bytes; /* for each warp, from the start of the row */
} sample_settings;
