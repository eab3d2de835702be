/* A green context has only some of a GPU's multiprocessors, and plans must fit those. */
#pragma once

#include "cuda/gpu.h"

/* This lowers the whole device's `facts` to what the current context can run. */
rf_status rfi_limit_to_context(rfi_gpu *gpu, rfi_gpu_facts *facts);
