/* The sorting engine on a GPU. A stable sort is the selection of every element by value, so it runs
 * on the selection engine's kernels, whose planner takes a radix sort where that pays. */
#pragma once

#include "core/rows.h"
#include "core/types.h"
#include "cuda/plan.h"

/* The problem is to sort `count` keys, fewer than 2^31, in ascending order. */
typedef struct sort_problem {
    rfi_type type;
    int64_t count;
    rfi_line keys, sorted;
    rfi_line order; /* This gets the position that each sorted key had. */
} sort_problem;

/* This takes a sort_problem, and the selection engine's strategies. */
rfi_planner rfi_plan_sort;
