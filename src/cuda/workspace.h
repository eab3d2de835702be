/* A call's workspace comes from the caller, or else from the library's own memory. */
#pragma once

#include "cuda/gpu.h"
#include "rowfold/exec.h"

typedef struct rfi_workspace {
    void *address; /* NULL if the call needs none */
    enum { RFI_BORROWED, RFI_POOLED, RFI_ALLOCATED } origin;
} rfi_workspace;

/* The context of `exec`'s stream must be current for both functions. */
rf_status rfi_acquire_workspace(rfi_gpu *gpu, const rf_exec *exec, size_t bytes,
                                rfi_workspace *workspace);

/* The launcher calls this once the work is enqueued. It waits for that work only on a GPU without
 * memory pools. */
void rfi_release_workspace(const rf_exec *exec, rfi_workspace workspace);
