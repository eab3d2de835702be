/* These functions find which processors the process may use, and how much of their time. */
#pragma once

#include <pthread.h>

#include "core/base.h"

/* This counts the threads that can run at once: the processors allowed, up to the CPU quota. */
int64_t rfi_processor_count(void);

/* This lets a thread that the caller has started run on all of those processors. */
void rfi_unbind_thread(pthread_t thread);
