/* These operations apply rotary position embedding (RoPE), alone or with all else that precedes
 * attention.
 *
 * The first 2n features of each head are rotated in pairs, for n entries of inv_freq. The angle of
 * pair i is the float32 product position * inv_freq[i]. Pair i is features i and i + n, or 2i and
 * 2i + 1 if `interleaved` is set. The arithmetic is float32, or float64 for float64 heads or
 * weights.
 *
 * `positions` is an int32 or int64 tensor, [tokens]. Or it is the first of consecutive positions:
 * an integer, or a tensor without dimensions. */
#ifndef ROWFOLD_ROPE_H
#define ROWFOLD_ROPE_H

#include "exec.h"
#include "scalar.h"

typedef struct rf_rope_args {
    const rf_tensor *x; /* [tokens, heads, dim], of any float type */
    rf_scalar positions;
    const rf_tensor *inv_freq; /* [n], of any float type, where 2n is at most dim */
    const rf_tensor *out;      /* written: of x's shape and type; it may be x */
    bool interleaved;

    uint64_t reserved[32];
} rf_rope_args;

RF_API rf_status rf_rope(const rf_rope_args *args, const rf_exec *exec);

typedef struct rf_qkv_prepare_args {
    const rf_tensor *q;  /* [tokens, heads, dim], of any float type */
    const rf_tensor *k;  /* [tokens, kv_heads, dim], of q's type */
    const rf_tensor *v;  /* [tokens, kv_heads, any dim], of q's type; needed only with the caches */
    rf_scalar positions; /* needed only with inv_freq */
    const rf_tensor *inv_freq; /* optional: without it nothing is rotated */

    const rf_tensor *q_out, *k_out; /* written: like q and k, which they may be */

    /* The weights are optional. They are [dim], and of one float type. A head is first normalised,
     * as by rf_rms_norm, if it has a weight. */
    const rf_tensor *q_weight, *k_weight;
    rf_scalar eps;
    bool interleaved;

    /* Give both caches and the slots, or none of them. With them, k_out and v are written as by
     * rf_kv_cache_write. The caches are of one float type. */
    const rf_tensor *k_cache, *v_cache;
    rf_scalar slots;
    rf_scalar k_scale, v_scale;

    uint64_t reserved[32];
} rf_qkv_prepare_args;

/* This normalises and rotates q and k, and writes k and v to the caches. A GPU does all of it in
 * one launch. */
RF_API rf_status rf_qkv_prepare(const rf_qkv_prepare_args *args, const rf_exec *exec);

#endif
