/* These operations route tokens to experts, and run a mixture-of-experts layer. */
#ifndef ROWFOLD_EXPERTS_H
#define ROWFOLD_EXPERTS_H

#include "exec.h"
#include "quantized.h"
#include "scalar.h"

typedef enum { RF_SCORE_SOFTMAX = 0, RF_SCORE_SIGMOID = 1 } rf_score;

/* Below, [rows] is the shape of the logits without their last axis. Experts rank by their score
 * plus their bias, or without a bias by their logit, and the lower wins a tie. */
typedef struct rf_route_args {
    /* This is [rows, E], of any float type, which is rounded to float32. E is at most 2048. */
    const rf_tensor *logits;
    int64_t k; /* from 0 to the number of experts that take part */

    /* Both are [rows, k], in order of rank. A row with a NaN gives NaN and -1. */
    const rf_tensor *weights; /* float32: the scores, without the bias */
    const rf_tensor *experts; /* int32 or int64 */

    const rf_tensor *bias; /* optional: [E], of any float type */
    /* The experts are cut into this many equal runs, of which the `top_groups` best take part. A
     * run counts as the sum of its two best if there is a bias, and otherwise as its best. The
     * lower run wins a tie. Both are 1 by default. */
    int64_t expert_groups, top_groups;
    rf_score score;
    /* Without this, a row's weights are divided by their sum, or are equal if that is zero. */
    bool unnormalized;
    rf_scalar scale; /* a finite number that then multiplies the weights; 1 by default */

    uint64_t reserved[32];
} rf_route_args;

/* The same row gives the same bits on every device, in any batch. */
RF_API rf_status rf_route(const rf_route_args *args, const rf_exec *exec);

/* Each tensor but `experts` has its own float type. */
typedef struct rf_mixture_of_experts_args {
    const rf_tensor *x; /* [tokens, width] */
    /* This is [tokens, k], int32 or int64, with under 2^31 entries. -1 is skipped, and any other id
     * out of range is bad index data. */
    const rf_tensor *experts;
    const rf_tensor *weights; /* [tokens, k] */
    const rf_tensor *gate_up; /* [E, 2 * inner, width], with the gate's rows first */
    const rf_tensor *down;    /* [E, width, inner] */
    /* This is like x. It gets the sum of weights[t, j] * down[e] @ (silu(gate) * up), in order of
     * j. The two products' results are rounded to its type, or for fp8 to float32. */
    const rf_tensor *out;
    /* Each may take the place of its plain weight, which is then NULL. */
    rf_quantized quantized_gate_up, quantized_down;

    uint64_t reserved[16];
} rf_mixture_of_experts_args;

/* A token's result has the same bits in any batch. A GPU needs a workspace. */
RF_API rf_status rf_mixture_of_experts(const rf_mixture_of_experts_args *args, const rf_exec *exec);

#endif
