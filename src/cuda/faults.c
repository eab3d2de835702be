#include "cuda/faults.h"

#include <inttypes.h>

#include "core/fault.h"
#include "core/text.h"

enum { MOST_NUMBERS = 256 };

/* A kernel's report names its operation and its table of rules by 8-bit numbers. This layer knows
 * none of them, so it numbers them in the order of their first use. 0 stands for NULL. */
static _Atomic(const void *) numbered[MOST_NUMBERS];

static uint32_t number_of(const void *thing) {
    for (uint32_t number = 1; thing && number < MOST_NUMBERS; number++) {
        const void *holder = numbered[number];
        if ((!holder && atomic_compare_exchange_strong(&numbered[number], &holder, thing)) ||
            holder == thing)
            return number;
    }
    return 0;
}

uint32_t rfi_reporter_number(const rf_operation *operation, const rfi_fault_rules *rules) {
    return number_of(operation) << 8 | number_of(rules);
}

rf_status rfi_take_fault(rfi_gpu *gpu) {
    rfi_fault_record *record = gpu->faults;
    if (!__atomic_load_n(&record->raised, __ATOMIC_ACQUIRE))
        return RF_OK;
    uint64_t source = __atomic_load_n(&record->source, __ATOMIC_RELAXED);
    rfi_fault fault = {(int32_t)(source & 0x3f), (int64_t)(source >> 28),
                       __atomic_load_n(&record->value, __ATOMIC_RELAXED)};
    if (!__atomic_exchange_n(&record->raised, 0, __ATOMIC_ACQ_REL))
        return RF_OK; /* another thread took it */

    const rf_operation *operation = numbered[source >> 14 & 0xff];
    const rfi_fault_rules *rules = numbered[source >> 6 & 0xff];
    if (operation)
        rfi_enter(operation->name);
    rfi_text where = {0};
    rfi_append(&where, " (on cuda:%d, which skipped that entry)", gpu->ordinal);
    if ((source >> 22 & 0x3f) != rfi_check_of_value(fault.value))
        return RFI_FAIL(RF_ERROR_VALUE, "%s, got a bad entry at position %" PRId64 "%s",
                        rfi_fault_rule(rules, fault.rule), fault.position, where.chars);
    return rfi_refuse_fault(rules, fault, where.chars);
}

rf_status rf_poll(void) {
    for (uint64_t left = rfi_gpus_in_use(); left; left &= left - 1)
        RFI_TRY(rfi_take_fault(rfi_gpu_in_use(__builtin_ctzll(left))));
    return RF_OK;
}

rf_status rf_check(void) {
    rfi_enter("check");
    for (uint64_t left = rfi_gpus_in_use(); left; left &= left - 1)
        RFI_TRY(rfi_on_gpu(__builtin_ctzll(left), NULL, rfi_wait_for_gpu, NULL));
    return rf_poll();
}
