/* The rules that the index data of a grouped product may break. */
#pragma once

#include "core/fault.h"

enum {
    GEMM_FAULT_GROUP_RANGE = RFI_FIRST_OWN_FAULT,
    GEMM_FAULT_A_SIZE,
    GEMM_FAULT_B_SIZE,
    GEMM_FAULT_OUT_SIZE,
    GEMM_FAULT_A_ADDRESS,
    GEMM_FAULT_B_ADDRESS,
    GEMM_FAULT_OUT_ADDRESS,
    GEMM_FAULT_OUT_STRIDE,
};

#ifndef __CUDACC_RTC__
__attribute__((unused)) static const rfi_fault_rules gemm_faults = {
    .words =
        {
            [GEMM_FAULT_GROUP_RANGE] = "offsets must lie between 0 and the number of a's rows",
            [GEMM_FAULT_A_SIZE] = "a must have sizes of at least 0",
            [GEMM_FAULT_B_SIZE] = "b must have as many columns as a, and at least 0 rows",
            [GEMM_FAULT_OUT_SIZE] =
                "out must have as many rows as a, and a column for each row of b",
            [GEMM_FAULT_A_ADDRESS] = "a must have addresses that are aligned and not null",
            [GEMM_FAULT_B_ADDRESS] = "b must have addresses that are aligned and not null",
            [GEMM_FAULT_OUT_ADDRESS] =
                "out must have its own memory, at addresses that are aligned",
            [GEMM_FAULT_OUT_STRIDE] = "out must have strides that are not zero",
        },
};
#endif
