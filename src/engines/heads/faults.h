/* The slots of a write to a KV cache may break these rules. */
#pragma once

#include "core/fault.h"

enum {
    HEADS_FAULT_SLOTS = RFI_FIRST_OWN_FAULT,
    HEADS_FAULT_SLOT_RUN,
};

#ifndef __CUDACC_RTC__
__attribute__((unused)) static const rfi_fault_rules heads_faults = {
    .words =
        {
            [HEADS_FAULT_SLOTS] = "slots must be -1 or name a slot of the cache",
            [HEADS_FAULT_SLOT_RUN] = "slots must start a run that lies within the cache",
        },
};
#endif
