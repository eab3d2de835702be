/* The CPU time that Linux's control groups allow a process, as a container's limit does. */
#pragma once

#include "core/base.h"

/* In processors, rounded up, or INT64_MAX if there is no quota or it cannot be read. `process` is
 * a directory such as /proc/self. */
int64_t rfi_cpu_quota(const char *process);
