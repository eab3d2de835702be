/* This operation is root-mean-square normalisation (RMSNorm). */
#ifndef ROWFOLD_NORM_H
#define ROWFOLD_NORM_H

#include "exec.h"
#include "scalar.h"

/* Each tensor has its own float type. The arithmetic is float32, or float64 if any tensor is.
 * Either output may be the very view of x or of residual, if their elements are of one size. */
typedef struct rf_rms_norm_args {
    const rf_tensor *x;      /* [..., width] */
    const rf_tensor *weight; /* optional: [width] */
    const rf_tensor *out;    /* written: shaped like x */
    rf_scalar eps;           /* finite, from 0 up; 1e-6 by default */

    /* Give both of these or neither. With them, x + residual is normalised before it is rounded. */
    const rf_tensor *residual;     /* shaped like x */
    const rf_tensor *residual_out; /* written: that sum, of residual's type */

    uint64_t reserved[32];
} rf_rms_norm_args;

/* out = x / sqrt(mean(x^2) + eps) * weight, along the last axis. */
RF_API rf_status rf_rms_norm(const rf_rms_norm_args *args, const rf_exec *exec);

#endif
