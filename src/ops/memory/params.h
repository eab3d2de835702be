/* A copy between two views on one device, for host and device. */
#pragma once

#include "core/rows.h"

typedef struct copy_problem {
    rfi_rows rows;
    int64_t row_length;
    rfi_operand destination, source;
} copy_problem;
