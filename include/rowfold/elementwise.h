/* These operations do element-wise arithmetic. Each tensor has its own type. Floats are worked on
 * in float32, or in float64 if any tensor is that, and are rounded once, to nearest even. fp8
 * saturates.
 *
 * `out` has the first argument's shape. It may be the very view of an input of its element size. */
#ifndef ROWFOLD_ELEMENTWISE_H
#define ROWFOLD_ELEMENTWISE_H

#include "exec.h"
#include "scalar.h"

typedef struct rf_convert_args {
    const rf_tensor *x;   /* any float type */
    const rf_tensor *out; /* written: any float type */
    rf_scalar scale;      /* 1 by default */

    uint64_t reserved[32];
} rf_convert_args;

/* out = x * scale */
RF_API rf_status rf_convert(const rf_convert_args *args, const rf_exec *exec);

typedef struct rf_add_args {
    const rf_tensor *a; /* any float or integer type */
    rf_scalar b;        /* a number, or a tensor that broadcasts to a; an integer if a is */

    /* The output has a float type if `a` has one. Otherwise it has an integer type, and wraps. */
    const rf_tensor *out;

    uint64_t reserved[32];
} rf_add_args;

/* out = a + b */
RF_API rf_status rf_add(const rf_add_args *args, const rf_exec *exec);

typedef struct rf_silu_mul_args {
    const rf_tensor *gate, *up; /* floats of one shape */
    const rf_tensor *out;       /* written */

    uint64_t reserved[32];
} rf_silu_mul_args;

/* out = gate * sigmoid(gate) * up */
RF_API rf_status rf_silu_mul(const rf_silu_mul_args *args, const rf_exec *exec);

#endif
