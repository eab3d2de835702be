/* Folding each node's neighbours in a graph, and the gradients of that.
 *
 * A graph is in compressed sparse rows: destination d has the edges e from row_ptr[d] up to
 * row_ptr[d + 1], and edge e comes from source col_idx[e]. Edges outside every row are ignored.
 * Index tensors are int32 or int64, each on its own. */
#ifndef ROWFOLD_AGGREGATE_H
#define ROWFOLD_AGGREGATE_H

#include "reduce.h"

typedef struct rf_aggregate_args {
    const rf_tensor *row_ptr; /* [destinations + 1] */
    const rf_tensor *col_idx; /* [edges]; optional: without it, edge e comes from source e */
    const rf_tensor *x;       /* [sources, ...], of any float or integer type */
    rf_op op;                 /* a mean divides by the number of edges */

    union { /* written: [destinations, ...], of a type that rf_op allows; two names for it */
        const rf_tensor *out;
        const rf_tensor *values;
    };
    /* Optional, for max and min. Written: shaped like `out`, the first winning edge e, or -1.
     * A destination then has at most 2^31 - 1 edges. */
    const rf_tensor *indices;

    /* Optional: [edges], which multiply the rows of x. Any type; integers for an integer x. Integer
     * products are float64 if `out` is a float, and otherwise wrap: as uint64 if x is that or both
     * are unsigned, else as int64. */
    const rf_tensor *weights;

    rf_scalar empty; /* what a destination without edges gives, by default as for rf_reduce */

    uint64_t reserved[32];
} rf_aggregate_args;

/* Repeating a call gives the same bits. It makes no array of edges x width: a GPU's workspace holds
 * a row of partial results for every 128 edges at most. */
RF_API rf_status rf_aggregate(const rf_aggregate_args *args, const rf_exec *exec);

/* The transpose lists the edges by source, and those of one source in their original order:
 * source s has the entries from source_ptr[s] up to source_ptr[s + 1]. Entries outside
 * every source's are unspecified. */
typedef struct rf_transpose_graph_args {
    /* Optional. Without it each edge is a row of its own, so the call only groups the edges. That
     * turns an edge list into sparse rows: pass the destinations as col_idx, and read `edges`. */
    const rf_tensor *row_ptr;
    const rf_tensor *col_idx; /* at most 2^31 - 1 edges */

    const rf_tensor *source_ptr;   /* written: [sources + 1] */
    const rf_tensor *destinations; /* written: [edges], of col_idx's type; -1 for an ignored edge */
    const rf_tensor *edges;        /* written: [edges], each entry's e */

    uint64_t reserved[32];
} rf_transpose_graph_args;

RF_API rf_status rf_transpose_graph(const rf_transpose_graph_args *args, const rf_exec *exec);

/* The gradients of a max, min, sum or mean of floats. */
typedef struct rf_aggregate_backward_args {
    /* As they were for rf_aggregate. */
    const rf_tensor *row_ptr, *col_idx;
    const rf_tensor *x; /* needed only for grad_weights */
    rf_op op;
    const rf_tensor *indices; /* what it wrote; for max and min alone */
    const rf_tensor *weights;

    const rf_tensor *grad_out; /* [destinations, ...] */

    /* What rf_transpose_graph wrote. Needed only for grad_x, and only with col_idx. */
    const rf_tensor *source_ptr, *destinations, *edges;

    /* Written, in any float type. Either may be left out. */
    const rf_tensor *grad_x;       /* [sources, ...] */
    const rf_tensor *grad_weights; /* [edges] */

    uint64_t reserved[32];
} rf_aggregate_backward_args;

/* A winning edge takes the whole gradient. Repeating a call gives the same bits. */
RF_API rf_status rf_aggregate_backward(const rf_aggregate_backward_args *args, const rf_exec *exec);

#endif
