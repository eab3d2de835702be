/* What the map offers the operations that become one, and its tests. */
#pragma once

#include "cpu/isa.h"
#include "cuda/plan.h"
#include "engines/map/params.h"

/* Takes a problem whose `rows` are all of its dimensions, with each operand's stride for each. Puts
 * them in the output's order in memory, merges them, and makes the last the rows' length. */
void rfi_shape_map(map_problem *problem);

/* A copy of one array, from dimension `source_from` of one view on, to the other from
 * `destination_from` on. */
map_problem rfi_copy_map(const rf_tensor *source, int32_t source_from, const rf_tensor *destination,
                         int32_t destination_from);

/* `problem` may start a gather_problem or a blocks_problem. */
rf_status rfi_run_map(const rfi_call *call, const map_problem *problem);

rfi_planner rfi_plan_map;
RFI_DECLARE_CPU_KERNEL(rfi_map_on_cpu);
