/* An rf_exec says how a call runs. Every operation takes one, or NULL for the defaults.
 *
 * A CPU call returns when its result is written. A GPU call only enqueues work: it never waits,
 * never reads device memory on the host, and can be captured in a CUDA graph. Calls share no
 * scratch memory, so any threads and streams may overlap. */
#ifndef ROWFOLD_EXEC_H
#define ROWFOLD_EXEC_H

#include <stddef.h>
#include <stdint.h>

/* An rf_plan describes what a call would do. */
typedef struct rf_plan {
    const char *strategy;   /* a static string; "none" when there is nothing to write */
    size_t workspace_bytes; /* always 0 on the CPU, which takes its scratch from the heap */
    int32_t launches;       /* GPU kernels */
    uint64_t reserved[8];
} rf_plan;

/* An allocator returns `bytes` of device memory aligned to 16, or NULL. It is called at most once
 * per operation, on the calling thread. The caller frees the memory in stream order, after the call
 * returns. */
typedef void *(*rf_allocator)(void *context, size_t bytes);

typedef struct rf_exec {
    /* The stream is a CUstream or cudaStream_t, and the call runs in its context. NULL is the
     * default stream of the current context, or of the primary one if the thread has none on the
     * tensors' GPU. */
    void *stream;

    /* GPU scratch, aligned to 16 and of any content, comes from the first of: this workspace, the
     * allocator, and a private stream-ordered pool. Give one of the first two when capturing:
     * the pool would add allocation nodes, which restrict a graph. On a GPU that has no pools, a
     * call that is given neither waits for its work to end. */
    void *workspace;
    size_t workspace_bytes;
    rf_allocator allocate;
    void *allocate_context;

    int32_t threads; /* the most CPU threads to use; 0 allows all */

    /* This forces a GPU strategy, such as "cluster". The CPU ignores it. */
    const char *strategy;

    /* This makes the call run as if on an older chip: "avx2" or "portable" for CPU tensors, "sm_80"
     * or "sm_75" for CUDA tensors. It overrides ROWFOLD_CPU_ISA and ROWFOLD_CUDA_FEATURES. */
    const char *instruction_set;

    /* When `plan` is set, the call checks its arguments, compiles its kernels and fills the plan
     * in, but does not run. The tensors' `data` may then be NULL. */
    rf_plan *plan;

    uint64_t reserved[8];
} rf_exec;

#endif
