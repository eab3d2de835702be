/* What the reductions offer the list of operations, and their tests. */
#pragma once

#include "engines/fold/rows/rows.h"

extern const rf_operation rfi_reduce_operation, rfi_argmax_operation, rfi_argmin_operation,
    rfi_popcount_operation;

/* Checks how the arguments' shapes and types relate. Each has already been checked alone. */
rf_status rfi_match_popcount(const rf_popcount_args *args, columns_problem *problem);
