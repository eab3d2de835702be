/* These are the rules that the settings and the token ids of sampling may break. */
#pragma once

#include "core/fault.h"

enum {
    SAMPLE_FAULT_UNIFORM = RFI_FIRST_OWN_FAULT,
    SAMPLE_FAULT_TEMPERATURE,
    SAMPLE_FAULT_TOP_P,
    SAMPLE_FAULT_MIN_P,
    SAMPLE_FAULT_REPETITION,
    SAMPLE_FAULT_FREQUENCY,
    SAMPLE_FAULT_PRESENCE,
    SAMPLE_FAULT_PROMPT_LENGTH,
    SAMPLE_FAULT_BIAS_TOKEN,
    SAMPLE_FAULT_HISTORY,
    SAMPLE_FAULT_TOKEN,
};

/* -1 is no token, and no fault. */
RFI_INLINE bool is_bad_token(int64_t token, uint32_t length) {
    return (uint64_t)token + 1 > length;
}

#ifndef __CUDACC_RTC__
#define TOKEN_RULE(name) (name " must be -1, or at least 0 and under the length of a row of logits")
__attribute__((unused)) static const rfi_fault_rules sample_faults = {
    .words =
        {
            [SAMPLE_FAULT_UNIFORM] = "uniform must lie between 0 and 1",
            [SAMPLE_FAULT_TEMPERATURE] = "temperature must be at least 0 and finite as a float32",
            [SAMPLE_FAULT_TOP_P] = "top_p must be at least 0",
            [SAMPLE_FAULT_MIN_P] = "min_p must lie between 0 and 1",
            [SAMPLE_FAULT_REPETITION] =
                "repetition_penalty must be positive and finite as a float32",
            [SAMPLE_FAULT_FREQUENCY] = "frequency_penalty must be finite as a float32",
            [SAMPLE_FAULT_PRESENCE] = "presence_penalty must be finite as a float32",
            [SAMPLE_FAULT_PROMPT_LENGTH] = "prompt_lengths must be at least 0",
            [SAMPLE_FAULT_BIAS_TOKEN] = TOKEN_RULE("bias_tokens"),
            [SAMPLE_FAULT_HISTORY] = TOKEN_RULE("history"),
            [SAMPLE_FAULT_TOKEN] = TOKEN_RULE("tokens"),
        },
    .last_real_rule = SAMPLE_FAULT_PRESENCE,
};
#endif
