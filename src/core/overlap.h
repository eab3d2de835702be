/* These checks refuse an output that may have a byte in common with another argument, or with
 * itself. */
#pragma once

#include "core/call.h"

/* This refuses a view through which two elements would be written to one address. */
rf_status rfi_check_writable(const char *name, const rf_tensor *tensor);

/* This checks a call's tensors, which must have passed rfi_check_view. An output may be the very
 * view of an input that shares one of its `in_place` bits. The workspace of `exec`, which may be
 * NULL, counts as an output. */
rf_status rfi_check_tensors_apart(const rf_operation *operation, const void *args,
                                  const rf_exec *exec);

/* This checks a call's lists of views or matrices. It skips a plan-only call, a table on the GPU,
 * and an entry whose size or address the operation has yet to report. */
rf_status rfi_check_lists_apart(const rfi_call *call);
