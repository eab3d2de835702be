/* This operation draws a token from each row of logits. */
#ifndef ROWFOLD_SAMPLE_H
#define ROWFOLD_SAMPLE_H

#include "exec.h"
#include "scalar.h"

/* Below, [rows] is the shape of the logits without their last axis.
 *
 * Each rf_scalar is a number, or a tensor that is [rows] or has no dimensions: int32 or int64 for
 * top_k, and any float type for the others, which are rounded to float32. A GPU reads the tensors
 * as it runs, so they may change between the replays of a graph. There a value that would be
 * refused is reported like bad index data, and gives the token -1. */
typedef struct rf_sample_args {
    const rf_tensor *logits; /* [rows, length], of any float type; the length is at most 2^20 */

    /* This number is required, and lies from 0 to 1. The token is the first of those kept, in index
     * order, whose running probability exceeds this. 1 gives the last that can be drawn. */
    rf_scalar uniform;

    /* The output has two names. It is [rows], and int32 or int64. A row that holds a NaN, or
     * nothing above -inf, gives -1. */
    union {
        const rf_tensor *out;
        const rf_tensor *tokens;
    };
    /* This optional output is [rows] and float32. It gets the raw logits' log-softmax at the token,
     * or NaN. */
    const rf_tensor *logprobs;

    /* These settings are all optional. They apply in this order, each to what the last left, and
     * tokens rank as for rf_topk. */
    rf_scalar temperature; /* finite, from 0 up; 1 by default. Under 2^-126 it is an argmax. */
    rf_scalar top_k;       /* keeps exactly this many; off if 0 or less, or at least the length */
    rf_scalar top_p;       /* keeps the fewest best whose probability reaches this; off from 1 up */
    rf_scalar min_p; /* from 0 to 1: keeps those at least this fraction as likely as the best */

    uint64_t reserved[32];
} rf_sample_args;

/* The same arguments give the same token on every device, in any batch. */
RF_API rf_status rf_sample(const rf_sample_args *args, const rf_exec *exec);

#endif
