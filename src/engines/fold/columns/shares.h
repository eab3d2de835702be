/* Dividing segments among CPU threads by their lengths: a share is a run of short segments, or a
 * part of a long one. The cuts depend on sizes only, so a sum has the same bits at any thread
 * count. */
#pragma once

#include "core/segments.h"
#include "engines/fold/partial.h"

typedef struct fold_share {
    int64_t first, end;  /* segments */
    int64_t part, parts; /* 0 parts for whole segments */
    int64_t slot;        /* a part's number among the parts of all segments */
} fold_share;

/* Set the first three, add the segments in order, finish, and free `list`. */
typedef struct fold_shares {
    int64_t part_length;  /* a longer segment is cut into parts of this length */
    int64_t share_cost;   /* in elements, */
    int64_t segment_cost; /* like this overhead of each segment */

    fold_share *list;
    int64_t count, capacity, slots;
    int64_t segments;        /* added so far */
    int64_t open_from, owed; /* the run that has no share yet, and its cost */
    bool out_of_memory;
} fold_shares;

/* `count` segments of one length. */
void rfi_share_segments(fold_shares *shares, int64_t count, int64_t length);

RFI_INLINE void rfi_share_segment(fold_shares *shares, int64_t length) {
    if (length > shares->part_length ||
        shares->owed + length + shares->segment_cost >= shares->share_cost) {
        rfi_share_segments(shares, 1, length);
        return;
    }
    shares->owed += length + shares->segment_cost;
    shares->segments++;
}

rf_status rfi_finish_shares(fold_shares *shares);

/* The share's part of a segment, counted from the segment's start. */
RFI_INLINE rfi_window share_window(const fold_shares *shares, const fold_share *share,
                                   int64_t length) {
    if (!share->parts)
        return rfi_window_of(0, length);
    int64_t start = rfi_min(share->part * shares->part_length, length);
    return rfi_window_of(start, rfi_min(shares->part_length, length - start));
}

/* Joins the parts of a segment in pairs. */
partial rfi_join_parts(fold_spec spec, const partial *first, int64_t parts);

/* fold_result for types that are not constants. */
void rfi_store_result(const fold_spec *spec, const fold_ending *ending, uint64_t value,
                      int64_t count, char *out);
