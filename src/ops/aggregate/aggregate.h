/* What the files of aggregation offer each other, and their tests. */
#pragma once

#include "engines/fold/columns/columns.h"
#include "ops/aggregate/params.h"
#include "rowfold/aggregate.h"

extern const rf_operation rfi_aggregate_operation, rfi_aggregate_backward_operation;

/* These check how the arguments' shapes and types relate. Each has already been checked alone. */
rf_status rfi_match_aggregate(const rf_aggregate_args *args, columns_problem *problem);
rf_status rfi_match_backward(const rf_aggregate_backward_args *args, backward_problem *problem);

/* `sources` has a row for each source, and messages call it `name`. `col_idx` may be NULL. */
rf_status rfi_match_graph(const rf_tensor *row_ptr, const rf_tensor *col_idx, const char *name,
                          const rf_tensor *sources, fold_graph *graph);

/* Checks an optional tensor of `rows` rows, each shaped like a row of `model`. */
rf_status rfi_match_features(const char *name, const rf_tensor *tensor, int64_t rows,
                             const rf_tensor *model, fold_matrix *matrix);

rfi_planner rfi_plan_backward;
RFI_DECLARE_CPU_KERNEL(rfi_backward_on_cpu);
