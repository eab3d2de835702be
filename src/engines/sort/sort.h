/* The sorting engine: a stable sort of each segment, on either back end. */
#pragma once

#include "cpu/isa.h"
#include "cuda/plan.h"
#include "engines/sort/params.h"

/* Both of these take a sort_problem. */
rfi_planner rfi_plan_sort;
RFI_DECLARE_CPU_KERNEL(rfi_sort_on_cpu);
