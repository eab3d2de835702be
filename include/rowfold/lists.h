/* These types pass a list of arrays, or of numbers, as one argument. */
#ifndef ROWFOLD_LISTS_H
#define ROWFOLD_LISTS_H

#include "tensor.h"

/* An rf_views lists views that differ only in their address. */
typedef struct rf_views {
    const rf_tensor *like;  /* the device, type, shape and strides of each; `data` is not used */
    void *const *addresses; /* of each view's first element */
    int64_t count;

    /* If this is set, the table lies in the memory of the views' GPU, which reads it as it runs.
     * Otherwise it lies on the host, and is copied before the call returns. */
    bool on_device;
} rf_views;

typedef struct rf_matrix {
    void *data;
    int64_t rows, columns;
    int64_t row_stride, column_stride; /* in elements */
} rf_matrix;

/* An rf_matrices lists matrices of one type on one device, each with its own size. */
typedef struct rf_matrices {
    const rf_matrix *table; /* a plan-only call needs it too, but not each `data` */
    int64_t count;
    rf_device device;
    rf_dtype dtype;

    /* If this is set, the table lies in the memory of the matrices' GPU, which reads it as it runs.
     * Otherwise it lies on the host, and is copied before the call returns. */
    bool on_device;
} rf_matrices;

/* An rf_reals lists numbers that lie on the host. They are copied before the call returns. */
typedef struct rf_reals {
    const double *values;
    int64_t count;
} rf_reals;

#endif
