/* These operations draw a token from each row of logits, and give tokens' log-probabilities. */
#ifndef ROWFOLD_SAMPLE_H
#define ROWFOLD_SAMPLE_H

#include "exec.h"
#include "scalar.h"

/* Below, [rows] is the shape of the logits without their last axis.
 *
 * Each rf_scalar is a number, or a tensor that is [rows] or has no dimensions: int32 or int64 for
 * top_k and prompt_lengths, any integer type for seed and step, and any float type for the others,
 * which are rounded to float32. A GPU reads the tensors as it runs, so they may change between the
 * replays of a graph. There a value that would be refused is reported like bad index data, and
 * gives the token -1. */
typedef struct rf_sample_args {
    const rf_tensor *logits; /* [rows, length], of any float type; the length is at most 2^20 */

    /* This number lies from 0 to 1, and is required unless there is a seed. The token is the first
     * of those kept, in index order, whose running probability exceeds this. 1 gives the last that
     * can be drawn. */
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

    /* These replace `uniform` with a draw from Philox4x32-10, whose key is the seed and whose
     * counter is the step, by default 0. Both have 64 bits, and may be negative. */
    rf_scalar seed, step;

    /* These optional edits come before the temperature, in this order and in float32. The logits
     * are not written. Each tensor is [rows, n] for an n of its own, or broadcasts to that. In a
     * list of tokens, which is int32 or int64, -1 is padding, and any other id out of range is bad
     * index data. */
    /* This is int32. Token t is absent unless word t / 32 exists and has the bit t % 32. */
    const rf_tensor *allowed;
    /* Each value, of any float type, is added to its token. Of a repeated token, the last counts.
     */
    const rf_tensor *bias_tokens, *bias_values;
    const rf_tensor *history; /* A GPU needs a workspace for over 8192 tokens a row. */
    /* The last two penalties count the history from this entry on; 0 by default. */
    rf_scalar prompt_lengths;
    /* This is positive, and 1 by default. It divides the logit of each token in the history if that
     * is positive, and otherwise multiplies it. */
    rf_scalar repetition_penalty;
    rf_scalar frequency_penalty; /* is subtracted, times the token's count */
    rf_scalar presence_penalty;  /* is subtracted if the count is not 0 */

    uint64_t reserved[16];
} rf_sample_args;

/* The same arguments give the same token on every device, in any batch. */
RF_API rf_status rf_sample(const rf_sample_args *args, const rf_exec *exec);

typedef struct rf_logprobs_args {
    const rf_tensor *logits; /* as for rf_sample */
    /* This is a number, or int32 or int64 and [rows]. -1 gives NaN and the rank 0, and any other id
     * out of range is bad index data. */
    rf_scalar tokens;
    int64_t top; /* from 0 up */

    /* This is [rows] and float32. It gets the log-softmax at each token, with the bits that
     * rf_sample gives. That is NaN in a row that holds a NaN, or nothing above -inf. */
    const rf_tensor *logprobs;
    const rf_tensor *ranks; /* [rows], int32 or int64: from 1, as rf_topk ranks */
    /* These are [rows, top], float32 and int32 or int64, and get each row's best, the best first.
     * Slots past a row's length get -inf and -1. Both may be NULL if `top` is 0. */
    const rf_tensor *top_logprobs, *top_tokens;

    uint64_t reserved[32];
} rf_logprobs_args;

/* The same row gives the same bits on every device, in any batch. */
RF_API rf_status rf_logprobs(const rf_logprobs_args *args, const rf_exec *exec);

#endif
