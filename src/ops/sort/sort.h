/* What the sort operation offers the list of operations, and its tests. */
#pragma once

#include "engines/sort/sort.h"
#include "rowfold/sort.h"

extern const rf_operation rfi_sort_operation;

/* Checks how the arguments' shapes and types relate. Each has already been checked alone. */
rf_status rfi_match_sort(const rf_sort_args *args, sort_problem *problem);
