/* Folding rows of a matrix together, column by column, for host and device. Aggregation, its
 * gradient, popcount and a reduction across rows all become this one problem.
 *
 * The graph is in CSR form, and destination d folds one row of x for each of its edges. A
 * weighted sum is thus a sparse-dense product (SpMM). */
#pragma once

#include "core/segments.h"
#include "engines/fold/columns/faults.h"
#include "engines/fold/matrix.h"
#include "engines/fold/partial.h"
#include "engines/fold/tiling.h"

typedef struct fold_graph {
    int64_t destinations, sources, edges;
    rfi_line row_ptr; /* Without this, the one destination has every edge. */
    rfi_line col_idx; /* Without this, edge e comes from source e. */
} fold_graph;

enum {
    COLUMNS_FOLD,
    COLUMNS_COUNT_BITS, /* Each result is the number of its set bits. */
    COLUMNS_TOTAL_BITS, /* Those numbers are added up for each plane. */
    COLUMNS_GRADIENT,   /* The graph is a transpose, and x holds the gradients of the results. */
    COLUMNS_SEGMENTS,   /* row_ptr is a reduction's offsets, and any col_idx its groups' order. */
};

/* A kernel finds the rows of x one after another, perhaps with L2 reading on along each, or by
 * edges that have sources or weights of their own, perhaps one for each head. */
enum { COLUMNS_IN_SEQUENCE, COLUMNS_READS_AHEAD, COLUMNS_LOOKS_UP, COLUMNS_LOOKS_UP_HEADS };

typedef struct columns_problem {
    int32_t purpose;
    fold_spec spec;
    fold_epilogue epilogue;
    fold_graph graph;
    rfi_type weight_type;
    /* With a head_width of 0 an edge has one weight. Otherwise each column of the weights serves
     * that many columns of x. */
    fold_matrix weights;
    int64_t head_width;

    int64_t width;
    rfi_rows planes;
    fold_matrix x, out, indices;

    /* Only a gradient uses these. Weights and winners go by an edge's number before the
     * transposition. A row of x counts only in the columns that its edge won, or is divided by
     * its number of edges. */
    rfi_line edge_numbers, mean_row_ptr;
    fold_matrix winners;
} columns_problem;

/* Returns a destination's edges. Bad index data sets `fault`, by `first_rule` and the rules
 * after it. */
RFI_INLINE rfi_window find_edges(bool indexed, const fold_graph *graph, int32_t first_rule,
                                 int64_t destination, rfi_fault *fault) {
    if (!graph->row_ptr.size)
        return rfi_window_of(0, graph->edges);
    rfi_fault found = {RFI_FAULT_NONE, 0, 0};
    rfi_window window =
        rfi_window_from_offsets(indexed, graph->row_ptr, graph->edges, destination, &found);
    if (found.rule != RFI_FAULT_NONE)
        rfi_set_fault(fault, found.rule - RFI_FAULT_OFFSET_RANGE + first_rule, found.position,
                      found.value);
    return window;
}

RFI_INLINE int32_t row_ptr_rule(int32_t purpose) {
    return purpose == COLUMNS_GRADIENT   ? GRAPH_FAULT_SOURCE_PTR_RANGE
           : purpose == COLUMNS_SEGMENTS ? RFI_FAULT_OFFSET_RANGE
                                         : GRAPH_FAULT_ROW_PTR_RANGE;
}

/* Returns the destination `among` these whose row holds an edge, or -1. Bad offsets may hide it. */
RFI_INLINE int64_t destination_of(const fold_graph *graph, rfi_window among, int64_t edge,
                                  rfi_window *row) {
    int64_t low = among.start, high = among.start + among.length;
    while (high - low > 1) {
        int64_t middle = low + (high - low) / 2;
        if (rfi_index_at(graph->row_ptr, middle) <= edge)
            low = middle;
        else
            high = middle;
    }
    rfi_fault ignored;
    *row = high > 0 ? find_edges(false, graph, 0, low, &ignored) : rfi_window_of(0, 0);
    return edge >= row->start && edge < row->start + row->length ? low : -1;
}

RFI_INLINE int64_t source_of(const fold_graph *graph, int64_t edge) {
    return graph->col_idx.size ? rfi_index_at(graph->col_idx, edge) : edge;
}

/* Returns the index of the winner that lies `position` edges into the row from `start`. */
RFI_INLINE int64_t winner_index(int32_t purpose, const fold_graph *graph, int64_t start,
                                int64_t position) {
    if (purpose != COLUMNS_SEGMENTS)
        return start + position;
    return graph->col_idx.size ? rfi_index_at(graph->col_idx, start + position) : position;
}

RFI_INLINE bool in_range(int64_t index, int64_t count) {
    return (uint64_t)index < (uint64_t)count;
}

/* Returns the weights that a column has in each edge. */
RFI_INLINE rfi_line column_weights(const columns_problem *problem, int64_t plane, int64_t column) {
    return matrix_line(&problem->planes, &problem->weights, plane,
                       problem->head_width ? column / problem->head_width : 0);
}

/* `weight_type` is -1 without weights. */
RFI_INLINE uint64_t weight_of(rfi_type weight_type, rfi_type work, rfi_line weights, int64_t edge) {
    if (weight_type < 0)
        return rfi_cast(RFI_INT32, work, 1);
    return rfi_cast(weight_type, work,
                    rfi_load_bits(rfi_size_of(weight_type), rfi_at(weights, edge)));
}

RFI_INLINE int64_t degree_of(rfi_line row_ptr, int64_t row) {
    return (int64_t)((uint64_t)rfi_index_at(row_ptr, row + 1) -
                     (uint64_t)rfi_index_at(row_ptr, row));
}

/* Returns the rule that an edge's index data breaks, if any. For a gradient's mean, this also
 * finds the `degree` to divide by. */
RFI_INLINE int32_t check_edge(bool is_gradient, const columns_problem *problem, int64_t source,
                              int64_t number, int64_t *degree) {
    if (!is_gradient)
        return in_range(source, problem->graph.sources) ? RFI_FAULT_NONE : GRAPH_FAULT_COL_IDX;
    if (!in_range(source, problem->graph.sources))
        return source == -1 ? RFI_FAULT_NONE : GRAPH_FAULT_DESTINATIONS;
    if (problem->mean_row_ptr.size)
        *degree = degree_of(problem->mean_row_ptr, source);
    if (*degree <= 0)
        return GRAPH_FAULT_DESTINATIONS;
    return in_range(number, problem->graph.edges) ? RFI_FAULT_NONE : GRAPH_FAULT_EDGES;
}

RFI_INLINE int64_t number_of(const columns_problem *problem, int64_t edge) {
    return problem->edge_numbers.size ? rfi_index_at(problem->edge_numbers, edge) : edge;
}

/* Returns the fault of an edge that broke `rule`. */
RFI_INLINE rfi_fault edge_fault(const columns_problem *problem, int32_t rule, int64_t edge) {
    rfi_line line = rule == GRAPH_FAULT_EDGES ? problem->edge_numbers : problem->graph.col_idx;
    rfi_fault fault = {rule, edge, rfi_index_at(line, edge)};
    return fault;
}

/* A team has at most the first number of threads, and a block of small teams the second. */
enum { COLUMNS_MAX_THREADS = 256, COLUMNS_MAX_BLOCK = 512 };
enum { COLUMNS_TOTAL_SLOTS = 256, COLUMNS_TOTAL_WARPS = 4 };

typedef struct columns_settings {
    fold_tiling tiling;
    int8_t lane_bits;       /* A group of 2^lane_bits lanes takes a slice of a row. */
    int8_t team_bits;       /* A team of 2^team_bits threads takes all the edges of one unit. */
    int32_t heavy_edges;    /* A longer row may go to its whole block. With 0, none does. */
    int64_t units, slices;  /* A unit is a destination, a tile or a supertile. */
    int64_t values_offset;  /* The workspace has [slots, planes, width] of the working type here. */
    int64_t winners_offset; /* It has the same shape of uint32_t here. */
    int64_t totals_offset;  /* It has [planes, up to COLUMNS_TOTAL_SLOTS] of uint64_t here. */
} columns_settings;

RFI_INLINE uint64_t *plane_totals(const columns_settings *settings, char *workspace,
                                  int64_t plane) {
    return (uint64_t *)(workspace + settings->totals_offset) +
           plane * rfi_min(settings->slices, COLUMNS_TOTAL_SLOTS);
}
