#include "core/fault.h"

#include <inttypes.h>

#include "core/convert.h"
#include "core/scalar.h"

static const char *const of_segments[RFI_FIRST_OWN_FAULT] = {
    [RFI_FAULT_NONE] = "index data must be in range",
    [RFI_FAULT_OFFSET_RANGE] = "offsets must lie between 0 and the length of x",
    [RFI_FAULT_OFFSET_ORDER] = "offsets must not descend",
    [RFI_FAULT_OFFSET_GAP] = "offsets must be under 2^31 apart",
    [RFI_FAULT_START] = "starts must lie between 0 and the row's length",
    [RFI_FAULT_START_GAP] = "starts must leave under 2^31 elements of the row",
    [RFI_FAULT_LENGTH] = "lengths must be at least 0, under 2^31 and end within the row",
};

const char *rfi_fault_rule(const rfi_fault_rules *rules, int32_t rule) {
    if (rule < RFI_FIRST_OWN_FAULT)
        return of_segments[rule];
    return rules && rules->words[rule] ? rules->words[rule] : of_segments[RFI_FAULT_NONE];
}

rf_status rfi_refuse_fault(const rfi_fault_rules *rules, rfi_fault fault, const char *suffix) {
    rfi_text got = {0};
    bool is_real =
        rules && fault.rule >= RFI_FIRST_OWN_FAULT && fault.rule <= rules->last_real_rule;
    rfi_append_number(&got, is_real ? rf_real(rfi_widen(RFI_FLOAT32, (uint32_t)fault.value))
                                    : rf_integer(fault.value));
    return RFI_FAIL(RF_ERROR_VALUE, "%s, got %s at position %" PRId64 "%s",
                    rfi_fault_rule(rules, fault.rule), got.chars, fault.position, suffix);
}
