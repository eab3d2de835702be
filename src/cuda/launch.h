/* The launcher plans a call, finds its kernels and workspace, and enqueues the steps. */
#pragma once

#include "core/call.h"
#include "cuda/plan.h"

/* `problem` goes to the planner, and by value to each kernel that this planner adds itself. */
rf_status rfi_launch(const rfi_call *call, rfi_planner *planner, const void *problem);
