/* With these functions, a C program needs only the driver and NVRTC to use a GPU. */
#ifndef ROWFOLD_MEMORY_H
#define ROWFOLD_MEMORY_H

#include "exec.h"
#include "tensor.h"

/* rf_alloc sets `data` to new, uninitialised memory on the tensor's device, to fit its shape and
 * type. The tensor must be row-major: NULL strides and no byte offset. */
RF_API rf_status rf_alloc(rf_tensor *tensor);

/* rf_free waits for any GPU work in flight, frees what rf_alloc gave, and sets `data` to NULL. */
RF_API rf_status rf_free(rf_tensor *tensor);

/* rf_copy copies between two tensors of one shape and type, with any strides, on one device or
 * between the CPU and a GPU. A copy within a GPU only enqueues; one to or from the host waits for
 * the stream. A destination that overlaps the source, or itself, is refused. */
RF_API rf_status rf_copy(const rf_tensor *destination, const rf_tensor *source,
                         const rf_exec *exec);

#endif
