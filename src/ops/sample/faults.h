/* These are the rules that the settings of sampling may break. */
#pragma once

#include "core/fault.h"

enum {
    SAMPLE_FAULT_UNIFORM = RFI_FIRST_OWN_FAULT,
    SAMPLE_FAULT_TEMPERATURE,
    SAMPLE_FAULT_TOP_P,
    SAMPLE_FAULT_MIN_P,
};

#ifndef __CUDACC_RTC__
__attribute__((unused)) static const rfi_fault_rules sample_faults = {
    .words =
        {
            [SAMPLE_FAULT_UNIFORM] = "uniform must lie between 0 and 1",
            [SAMPLE_FAULT_TEMPERATURE] = "temperature must be at least 0 and finite as a float32",
            [SAMPLE_FAULT_TOP_P] = "top_p must be at least 0",
            [SAMPLE_FAULT_MIN_P] = "min_p must lie between 0 and 1",
        },
    .has_real_values = true,
};
#endif
