/* What the files of rf_copy offer their tests. */
#pragma once

#include "cuda/plan.h"
#include "ops/memory/params.h"

rfi_planner rfi_plan_copy;
