/* This is the CPU's thread pool, with its tasks' scratch memory. */
#pragma once

#include "core/base.h"
#include "core/status.h"

/* `worker` is below the `threads` given to rfi_parallel_for, and differs between running tasks. */
typedef void rfi_task(void *context, int64_t task, int32_t worker);

/* This counts the threads that a call may use: ROWFOLD_THREADS or else rfi_processor_count(), and
 * at most `limit` unless that is 0. */
int32_t rfi_thread_count(int32_t limit);

/* The memory is aligned for any vector. Release it with free. */
rf_status rfi_allocate_scratch(int64_t bytes, char **scratch);

/* This runs the tasks on up to `threads` threads, the caller's among them, with subnormals on and
 * rounding to nearest whatever the caller had set. A caller that finds the pool busy works
 * alone. */
void rfi_parallel_for(int32_t threads, int64_t tasks, rfi_task *run, void *context);
