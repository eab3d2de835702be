/* The problem of summarising segments, and its kernel's settings, for host and device.
 *
 * It is the most general fold: every row of x is cut into the same segments, by offsets or groups,
 * or has a window of its own. Where neighbouring rows lie closer in memory than a row's elements
 * do, they are the columns of a plane, as in columns/params.h. Otherwise each row is a plane of
 * width 1. */
#pragma once

#include "core/segments.h"
#include "engines/fold/matrix.h"
#include "engines/fold/summary/state.h"
#include "engines/group/params.h"

/* The output has a result for each segment, or for each element. */
enum { SUMMARY_RESULT, SUMMARY_SOFTMAX, SUMMARY_LOG_SOFTMAX };

typedef struct summary_problem {
    summary_spec spec;
    int32_t output;
    fold_epilogue epilogue;
    int64_t correction;
    bool takes_root; /* of a variance */

    rfi_segments segments; /* Its rows are the planes. */
    int64_t cuts, width;   /* A plane has this many segments and columns. */
    group_ids groups;
    rfi_line order; /* With groups, the offsets cut this list of positions. */
    fold_matrix x, mask, out, indices;
} summary_problem;

RFI_INLINE rfi_window summary_window(bool indexed, const summary_problem *problem, int64_t plane,
                                     int64_t cut, rfi_fault *fault) {
    const rfi_segments *segments = &problem->segments;
    return rfi_find_window(indexed, segments, segments->offsets.size ? cut : plane, fault);
}

RFI_INLINE int64_t clamped_offset(const summary_problem *problem, int64_t cut) {
    return rfi_clamp(rfi_index_at(problem->segments.offsets, cut), 0, problem->segments.row_length);
}

/* Returns the part of a plane from its first segment's start to its last one's end. */
RFI_INLINE rfi_window covered_window(const summary_problem *problem, int64_t plane) {
    rfi_fault ignored;
    if (!problem->segments.offsets.size)
        return summary_window(false, problem, plane, 0, &ignored);
    int64_t start = clamped_offset(problem, 0);
    return rfi_window_of(start, clamped_offset(problem, problem->cuts) - start);
}

/* Returns the position in x of a window's element. */
RFI_INLINE int64_t position_of(bool is_ordered, const summary_problem *problem, int64_t element) {
    return is_ordered ? ((const int32_t *)problem->order.first)[element] : element;
}

/* Returns the bits to store for a segment of `length` elements, present or not. */
RFI_INLINE uint64_t summary_result(summary_spec spec, const summary_problem *problem, summary whole,
                                   int64_t length) {
    fold_spec fold = spec.fold;
    if (spec.kind == SUMMARY_SQUARES) {
        moments of = moments_in(fold.work, whole);
        uint64_t bits = rfi_double_bits(variance_of(of, problem->correction, problem->takes_root));
        return of.count > problem->correction ? rfi_cast(RFI_FLOAT64, fold.out, bits)
                                              : problem->epilogue.empty;
    }
    int64_t count = count_present(fold, whole.first, length);
    if (spec.kind == SUMMARY_FOLD)
        return fold_result(fold, &problem->epilogue, whole.first.value, count);
    return count ? rfi_cast(fold.work, fold.out, logsumexp_of(fold.work, whole))
                 : problem->epilogue.empty;
}

/* An index counts from its segment's start, but with groups it is a position in x. */
RFI_INLINE int64_t summary_index(fold_spec spec, const summary_problem *problem, partial whole,
                                 rfi_window segment) {
    if (!count_present(spec, whole, segment.length))
        return -1;
    uint32_t winner = (uint32_t)whole.tag;
    return problem->order.size ? position_of(true, problem, segment.start + winner) : winner;
}

enum { SUMMARY_MOST_THREADS = 256, SUMMARY_MOST_COLUMNS = 4 };

/* A team's launch summarises the pieces of long segments, or finishes the segments, or writes the
 * softmax of those pieces. gpu/pieces.cuh says what a piece is. */
enum { SUMMARY_PIECES, SUMMARY_SEGMENTS, SUMMARY_NORMALISE };

/* A thread's pack is neighbouring columns of one element, or neighbouring elements of one column.
 * The elements may be aligned to the pack, or not, or lie where the groups' order says. */
enum { SUMMARY_ACROSS, SUMMARY_ACROSS_IN_ORDER, SUMMARY_ALONG, SUMMARY_ALONG_UNALIGNED };

RFI_INLINE int32_t packs_in_flight(int32_t vector) {
    return vector == 1 ? 8 : 4;
}

typedef struct summary_settings {
    uint32_t lane_bits; /* A group of 2^lane_bits lanes spans a slice of the width. */
    uint32_t team_bits; /* A team of 2^team_bits threads takes a segment or a piece. */
    uint32_t tile_bits;
    int64_t heavy_length;  /* A longer segment goes to its whole block. With 0, none does. */
    int64_t slices, tiles; /* A plane has this many. There may be no tiles. */
    int64_t owners_offset; /* The workspace has an int64_t for each plane and tile here, */
    int64_t slots_offset;  /* and here a summary for each plane, tile and column. */
} summary_settings;
