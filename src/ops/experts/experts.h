/* These declarations connect the files of routing and of the expert layer. */
#pragma once

#include "cpu/isa.h"
#include "cuda/plan.h"
#include "ops/experts/params.h"
#include "ops/experts/route_params.h"
#include "rowfold/experts.h"

extern const rf_operation rfi_route_operation, rfi_mixture_of_experts_operation;

/* Both of these take a route_problem. */
rfi_planner rfi_plan_route;
RFI_DECLARE_CPU_KERNEL(rfi_route_on_cpu);

/* Both of these take a mixture_problem. */
rfi_planner rfi_plan_mixture;
RFI_DECLARE_CPU_KERNEL(rfi_mixture_on_cpu);

/* This places the layer's intermediate arrays in the memory at `base`, and returns the bytes that
 * they take. `base` is NULL to learn only that. Only pairs that are sorted need a `grouping`. */
int64_t rfi_place_mixture(mixture_problem *problem, group_problem *grouping, char *base);
