/* The selection engine: the best k elements of each segment, on either back end. */
#pragma once

#include "cpu/isa.h"
#include "cuda/plan.h"
#include "engines/select/params.h"

/* Both of these take a topk_problem. */
rfi_planner rfi_plan_topk;
RFI_DECLARE_CPU_KERNEL(rfi_topk_on_cpu);
