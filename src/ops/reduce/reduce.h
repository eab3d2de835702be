/* What the files of the reductions offer each other, and their tests. */
#pragma once

#include "ops/fold/fold.h"
#include "ops/reduce/params.h"

extern const rf_operation rfi_reduce_operation, rfi_argmax_operation, rfi_argmin_operation,
    rfi_popcount_operation;

/* Checks how the arguments' shapes and types relate. Each has already been checked alone. */
rf_status rfi_match_reduce(const rf_reduce_args *args, reduce_problem *problem);
rf_status rfi_match_popcount(const rf_popcount_args *args, columns_problem *problem);

/* The same fold stated across rows, for whole rows with no mask. Returns whether it is quicker so:
 * whether neighbouring rows lie closer together than a row's elements do. */
bool rfi_reduce_as_columns(const reduce_problem *rows, columns_problem *columns);

/* A GPU's kernels each take one of the two, and so the one that the plan chose comes first. */
typedef union reduce_launch {
    reduce_problem rows;
    columns_problem columns;
} reduce_launch;

/* Chooses between the two, by `strategy` if that names one. */
rf_status rfi_choose_reduce_planner(const reduce_problem *problem, const char *strategy,
                                    reduce_launch *chosen, rfi_planner **planner);

/* Adds the step that finishes whole rows from partials that another operation's kernel left at the
 * start of the workspace: `parts` for each row, with positions counted from each part's start. */
void rfi_add_join(const reduce_problem *problem, const rfi_gpu_facts *gpu, int64_t parts,
                  int64_t part_length, rfi_gpu_plan *plan);

RFI_DECLARE_CPU_KERNEL(rfi_reduce_on_cpu);
