/* The rule that the ids of experts may break. */
#pragma once

#include "core/fault.h"

enum { MIXTURE_FAULT_EXPERT = RFI_FIRST_OWN_FAULT };

#ifndef __CUDACC_RTC__
__attribute__((unused)) static const rfi_fault_rules mixture_faults = {
    .words = {[MIXTURE_FAULT_EXPERT] =
                  "experts must be -1, or at least 0 and under the length of gate_up"},
};
#endif
