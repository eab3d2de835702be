/* The transposition of a graph, for host and device. */
#pragma once

#include "ops/fold/columns.h"
#include "ops/topk/params.h"

typedef struct transpose_problem {
    /* A stable sort of col_idx is its top-k for k = edges, so a GPU uses those kernels, which take
     * the whole as their problem because this comes first. It leaves the sorted sources in
     * `destinations`, which saves a workspace of that size. */
    topk_problem sort;
    fold_graph graph;
    rfi_line source_ptr, destinations, edges;
} transpose_problem;

enum { TRANSPOSE_THREADS = 256 };
enum { TRANSPOSE_SOURCES, TRANSPOSE_DESTINATIONS }; /* what a launch writes */
