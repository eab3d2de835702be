/* These operations move elements of any type of 1, 2, 4, 8 or 16 bytes, bit for bit. Pass packed
 * sub-byte data as bytes. Index tensors are int32 or int64. */
#ifndef ROWFOLD_MOVE_H
#define ROWFOLD_MOVE_H

#include "exec.h"
#include "lists.h"
#include "quantized.h"
#include "scalar.h"

typedef struct rf_gather_rows_args {
    const rf_tensor *table; /* [rows, ...] */
    rf_scalar ids;          /* an integer, or a tensor of any shape; -1 gives zeros */
    const rf_tensor *out;   /* written: the shape of ids, and then that of a row; of table's type */
    /* One matrix may take the place of `table`, which is then NULL. `out` has any float type. */
    rf_quantized quantized;

    uint64_t reserved[24];
} rf_gather_rows_args;

/* out = table[ids]. On a GPU, an id out of range gives zeros and is reported. */
RF_API rf_status rf_gather_rows(const rf_gather_rows_args *args, const rf_exec *exec);

/* A cache is [pages, page_size, kv_heads, dim] with any strides, so a head-major one is a view with
 * one page. Slot s is row s % page_size of page s / page_size. */
typedef struct rf_kv_cache_write_args {
    const rf_tensor *k, *v;             /* [tokens, kv_heads, dim]; each has its own dim and type */
    const rf_tensor *k_cache, *v_cache; /* written */

    /* The slots are a tensor, [tokens], in which -1 skips a token. Or they are consecutive, and
     * this is the first: an integer, or a tensor without dimensions. */
    rf_scalar slots;

    /* A scale must be positive, and is 1 by default. The cache gets k times 1 / k_scale, which is
     * rounded to float32. That needs floats, unless the types are equal and the scale is 1, which
     * copies the bits. */
    rf_scalar k_scale, v_scale;

    uint64_t reserved[32];
} rf_kv_cache_write_args;

RF_API rf_status rf_kv_cache_write(const rf_kv_cache_write_args *args, const rf_exec *exec);

typedef struct rf_copy_blocks_args {
    rf_views sources;
    rf_views destinations; /* written: like the sources, but with their own strides */

    uint64_t reserved[32];
} rf_copy_blocks_args;

/* Each source is copied to its destination. A GPU moves 200 blocks a launch, or all of them if both
 * tables are on it. There a null or misaligned address is skipped, and reported. No destination may
 * overlap another block, which is checked only among the tables on the host. */
RF_API rf_status rf_copy_blocks(const rf_copy_blocks_args *args, const rf_exec *exec);

#endif
