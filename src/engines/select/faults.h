/* The rules that the index data of a selection may break. */
#pragma once

#include "core/fault.h"

enum {
    SELECT_FAULT_ROW_K = RFI_FIRST_OWN_FAULT,
};

#ifndef __CUDACC_RTC__
__attribute__((unused)) static const rfi_fault_rules select_faults = {
    .words =
        {
            [SELECT_FAULT_ROW_K] = "row_k must be at least 0",
        },
};
#endif
