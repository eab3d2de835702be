/* Linux's control groups may limit a process's CPU time, as they do in a container. */
#pragma once

#include "core/base.h"

/* The quota is in processors, rounded up. It is INT64_MAX if there is none or it cannot be read.
 * `process` is a directory such as /proc/self. */
int64_t rfi_cpu_quota(const char *process);
