/* Bad index data. Both back ends find it with the same code and describe it in the same words. */
#pragma once

#include "core/base.h"

/* The rule that was broken; fault.c has the words for each. */
enum {
    RFI_FAULT_NONE,
    RFI_FAULT_OFFSET_RANGE,
    RFI_FAULT_OFFSET_ORDER,
    RFI_FAULT_OFFSET_GAP,
    RFI_FAULT_START,
    RFI_FAULT_START_GAP,
    RFI_FAULT_LENGTH,
    RFI_FAULT_ROW_K,
    RFI_FAULT_ROW_PTR_RANGE, /* these three, and the next two, are in the order of the offsets' */
    RFI_FAULT_ROW_PTR_ORDER,
    RFI_FAULT_ROW_PTR_GAP,
    RFI_FAULT_SOURCE_PTR_RANGE,
    RFI_FAULT_SOURCE_PTR_ORDER,
    RFI_FAULT_COL_IDX,
    RFI_FAULT_DESTINATIONS,
    RFI_FAULT_EDGES,
    RFI_FAULT_IDS,
    RFI_FAULT_SLOTS,
    RFI_FAULT_SLOT_RUN,
    RFI_FAULT_SOURCES,
    RFI_FAULT_DESTINATION_BLOCKS,
    RFI_FAULT_GROUP_RANGE,
    RFI_FAULT_A_SIZE,
    RFI_FAULT_B_SIZE,
    RFI_FAULT_OUT_SIZE,
    RFI_FAULT_A_ADDRESS,
    RFI_FAULT_B_ADDRESS,
    RFI_FAULT_OUT_ADDRESS,
    RFI_FAULT_OUT_STRIDE,
    RFI_FAULT_Q_OFFSETS_RANGE, /* these two, and the next three, are in the offsets' order too */
    RFI_FAULT_Q_OFFSETS_ORDER,
    RFI_FAULT_KV_OFFSETS_RANGE,
    RFI_FAULT_KV_OFFSETS_ORDER,
    RFI_FAULT_KV_OFFSETS_GAP,
    RFI_FAULT_KV_LENGTHS,
    RFI_FAULT_PAGE_TABLE,
    RFI_FAULT_UNIFORM, /* from here on, the value is the bits of a float32 */
    RFI_FAULT_TEMPERATURE,
    RFI_FAULT_TOP_P,
    RFI_FAULT_MIN_P,
    RFI_FAULT_COUNT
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

/* Such as "offsets must not descend". */
const char *rfi_fault_rule(int32_t rule);

/* Sets the error message, with `suffix` after it, and returns RF_ERROR_VALUE. */
rf_status rfi_refuse_fault(rfi_fault fault, const char *suffix);
#endif
