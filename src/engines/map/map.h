/* This is the map engine's interface to the operations and the tests. */
#pragma once

#include "cpu/isa.h"
#include "cuda/plan.h"
#include "engines/map/params.h"

/* This takes a problem whose `rows` are all of its dimensions, with each operand's stride for each.
 * It sorts them by the output's strides, merges them, and makes the last the rows' length. */
void rfi_shape_map(map_problem *problem);

/* This states a copy of one array. The array is the source's dimensions from `source_from` on, and
 * the destination's from `destination_from` on. */
map_problem rfi_copy_map(const rf_tensor *source, int32_t source_from, const rf_tensor *destination,
                         int32_t destination_from);

/* `problem` may be the first member of a gather_problem or a blocks_problem. */
rf_status rfi_run_map(const rfi_call *call, const map_problem *problem);

rfi_planner rfi_plan_map;
RFI_DECLARE_CPU_KERNEL(rfi_map_on_cpu);
