/* A fault is an entry of index data that breaks a rule. Both back ends find it with the same code
 * and describe it in the same words. */
#pragma once

#include "core/base.h"

/* These are the rules of segments. An engine or an operation numbers its own rules from
 * RFI_FIRST_OWN_FAULT, in its faults.h, and keeps them under 64. */
enum {
    RFI_FAULT_NONE,
    RFI_FAULT_OFFSET_RANGE,
    RFI_FAULT_OFFSET_ORDER,
    RFI_FAULT_OFFSET_GAP,
    RFI_FAULT_START,
    RFI_FAULT_START_GAP,
    RFI_FAULT_LENGTH,
    RFI_FIRST_OWN_FAULT
};

typedef struct rfi_fault {
    int32_t rule;
    int64_t position; /* in the index tensor, row-major */
    int64_t value;
} rfi_fault;

RFI_INLINE void rfi_set_fault(rfi_fault *fault, int32_t rule, int64_t position, int64_t value) {
    fault->rule = rule;
    fault->position = position;
    fault->value = value;
}

#ifndef __CUDACC_RTC__
#include "core/status.h"

/* Each faults.h has one of these, with the message for each of its rules. */
typedef struct rfi_fault_rules {
    const char *words[64];
    int32_t last_real_rule; /* The values of its own rules up to this are the bits of float32. */
} rfi_fault_rules;

/* This returns a rule's words, such as "offsets must not descend". `rules` may be NULL for a rule
 * of segments. */
const char *rfi_fault_rule(const rfi_fault_rules *rules, int32_t rule);

/* This sets the error message, with `suffix` after it, and returns RF_ERROR_VALUE. */
rf_status rfi_refuse_fault(const rfi_fault_rules *rules, rfi_fault fault, const char *suffix);
#endif
