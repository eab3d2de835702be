/* This operation sorts each row or segment stably, and can give each element's old position. */
#ifndef ROWFOLD_SORT_H
#define ROWFOLD_SORT_H

#include "exec.h"
#include "tensor.h"

/* Sorting runs along the last axis of x, [..., length]. */
typedef struct rf_sort_args {
    const rf_tensor *x; /* any float or integer type */

    const rf_tensor *values;  /* written: like x, copied bit for bit */
    const rf_tensor *indices; /* optional, written: x's shape, int32 or int64, from the segment's
                                 start */

    bool descending;

    /* This is optional, [S + 1], int32 or int64, and cuts a 1-D x into S segments. Elements outside
     * them stay in place, with index -1. By default each row is a segment. */
    const rf_tensor *offsets;

    uint64_t reserved[32];
} rf_sort_args;

/* Equal elements keep their order, in both directions. NaN of either sign ranks above +inf, all
 * NaNs are equal, and -0 equals +0. The result has the same bits on every run, strategy and device.
 * A segment holds at most 2^31 - 1 elements. */
RF_API rf_status rf_sort(const rf_sort_args *args, const rf_exec *exec);

#endif
