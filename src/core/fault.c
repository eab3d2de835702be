#include "core/fault.h"

#include <inttypes.h>

#include "core/convert.h"
#include "core/scalar.h"

static const char *const rules[RFI_FAULT_COUNT] = {
    [RFI_FAULT_NONE] = "index data must be in range",
    [RFI_FAULT_OFFSET_RANGE] = "offsets must lie between 0 and the length of x",
    [RFI_FAULT_OFFSET_ORDER] = "offsets must not descend",
    [RFI_FAULT_OFFSET_GAP] = "offsets must be under 2^31 apart",
    [RFI_FAULT_START] = "starts must lie between 0 and the row's length",
    [RFI_FAULT_START_GAP] = "starts must leave under 2^31 elements of the row",
    [RFI_FAULT_LENGTH] = "lengths must be at least 0, under 2^31 and end within the row",
    [RFI_FAULT_ROW_K] = "row_k must be at least 0",
    [RFI_FAULT_ROW_PTR_RANGE] = "row_ptr must lie between 0 and the number of edges",
    [RFI_FAULT_ROW_PTR_ORDER] = "row_ptr must not descend",
    [RFI_FAULT_ROW_PTR_GAP] = "row_ptr must be under 2^31 apart",
    [RFI_FAULT_SOURCE_PTR_RANGE] = "source_ptr must lie between 0 and the number of edges",
    [RFI_FAULT_SOURCE_PTR_ORDER] = "source_ptr must not descend",
    [RFI_FAULT_COL_IDX] = "col_idx must be at least 0 and under the number of sources",
    [RFI_FAULT_DESTINATIONS] = "destinations must be -1 or name a row that has edges",
    [RFI_FAULT_EDGES] = "edges must be at least 0 and under the number of edges",
    [RFI_FAULT_IDS] = "ids must be -1 or name a row of the table",
    [RFI_FAULT_SLOTS] = "slots must be -1 or name a slot of the cache",
    [RFI_FAULT_SLOT_RUN] = "slots must start a run that lies within the cache",
    [RFI_FAULT_SOURCES] = "sources must have addresses that are aligned and not null",
    [RFI_FAULT_DESTINATION_BLOCKS] =
        "destinations must have addresses that are aligned and not null",
    [RFI_FAULT_GROUP_RANGE] = "offsets must lie between 0 and the number of a's rows",
    [RFI_FAULT_A_SIZE] = "a must have sizes of at least 0",
    [RFI_FAULT_B_SIZE] = "b must have as many columns as a, and at least 0 rows",
    [RFI_FAULT_OUT_SIZE] = "out must have as many rows as a, and a column for each row of b",
    [RFI_FAULT_A_ADDRESS] = "a must have addresses that are aligned and not null",
    [RFI_FAULT_B_ADDRESS] = "b must have addresses that are aligned and not null",
    [RFI_FAULT_OUT_ADDRESS] = "out must have its own memory, at addresses that are aligned",
    [RFI_FAULT_OUT_STRIDE] = "out must have strides that are not zero",
    [RFI_FAULT_Q_OFFSETS_RANGE] = "q_offsets must lie between 0 and the number of q's tokens",
    [RFI_FAULT_Q_OFFSETS_ORDER] = "q_offsets must not descend",
    [RFI_FAULT_KV_OFFSETS_RANGE] = "kv_offsets must lie between 0 and the number of k's tokens",
    [RFI_FAULT_KV_OFFSETS_ORDER] = "kv_offsets must not descend",
    [RFI_FAULT_KV_OFFSETS_GAP] = "kv_offsets must be under 2^31 apart",
    [RFI_FAULT_KV_LENGTHS] =
        "kv_lengths must be at least 0, under 2^31 and within the sequence's room",
    [RFI_FAULT_PAGE_TABLE] = "page_table must name a page of the cache",
    [RFI_FAULT_UNIFORM] = "uniform must lie between 0 and 1",
    [RFI_FAULT_TEMPERATURE] = "temperature must be at least 0 and finite as a float32",
    [RFI_FAULT_TOP_P] = "top_p must be at least 0",
    [RFI_FAULT_MIN_P] = "min_p must lie between 0 and 1",
};

const char *rfi_fault_rule(int32_t rule) {
    return rules[rule < RFI_FAULT_COUNT ? rule : RFI_FAULT_NONE];
}

rf_status rfi_refuse_fault(rfi_fault fault, const char *suffix) {
    rfi_text got = {0};
    rfi_append_number(&got, fault.rule >= RFI_FAULT_UNIFORM
                                ? rf_real(rfi_widen(RFI_FLOAT32, (uint32_t)fault.value))
                                : rf_integer(fault.value));
    return RFI_FAIL(RF_ERROR_VALUE, "%s, got %s at position %" PRId64 "%s",
                    rfi_fault_rule(fault.rule), got.chars, fault.position, suffix);
}
