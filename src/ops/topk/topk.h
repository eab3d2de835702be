/* What the top-k operation offers the list of operations, and its tests. */
#pragma once

#include "engines/select/select.h"
#include "rowfold/topk.h"

extern const rf_operation rfi_topk_operation;

/* Checks how the arguments' shapes and types relate. Each has already been checked alone. */
rf_status rfi_match_topk(const rf_topk_args *args, topk_problem *problem);
