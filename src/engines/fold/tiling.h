/* How a GPU balances segments whose lengths only it can read, for host and device.
 *
 * The elements are cut into tiles at fixed places, and consecutive tiles make supertiles. A
 * first launch folds every tile that lies within one segment, and a second every supertile of
 * such tiles. The last launch then folds each segment in at most five stretches: elements,
 * tiles, supertiles, tiles, elements. So no team folds more than about two tiles of elements,
 * whatever the lengths.
 *
 * A tile's fold does not depend on which segment it is for, and a flag says whether it was made.
 * So nothing is queued or zeroed, the order of a sum is fixed, and bad offsets cannot lose a
 * good segment an element: it is then folded element by element, which is slower and sums less
 * exactly. */
#pragma once

#include "core/base.h"

enum { FOLD_ELEMENTS, FOLD_TILES, FOLD_SUPERTILES, FOLD_LEVELS };

enum { FOLD_LONGEST_RUN = 1 << 30 }; /* The inner loops count elements in 32 bits. */

/* A unit is an element, a tile or a supertile. The last of a level may be short. */
typedef struct fold_tiling {
    int8_t top; /* Earlier launches have folded the levels up to this one. */
    /* This launch folds this level, or the segments if it is FOLD_ELEMENTS. */
    int8_t target;
    int8_t bits[FOLD_LEVELS]; /* A unit has 2^bits elements. */
    int64_t tiles;            /* The tiles' slots come first, and then the supertiles'. */
    int64_t flags_offset;     /* The workspace has a byte for each slot here. */
} fold_tiling;

RFI_INLINE int64_t unit_length(const fold_tiling *tiling, int32_t level) {
    return (int64_t)1 << tiling->bits[level];
}

/* Returns how many units start before `element`. */
RFI_INLINE int64_t units_before(const fold_tiling *tiling, int32_t level, int64_t element) {
    return (element + unit_length(tiling, level) - 1) >> tiling->bits[level];
}

RFI_INLINE int64_t first_slot(const fold_tiling *tiling, int32_t level) {
    return level == FOLD_SUPERTILES ? tiling->tiles : 0;
}

/* A stretch is the units of one level from element `begin` up to element `end`. */
typedef struct stretch {
    int32_t level;
    int64_t begin, end;
} stretch;

/* Returns the stretch that starts at `at`, in a segment that ends at `end`. The whole array has
 * `total` elements. */
RFI_INLINE stretch next_stretch(const fold_tiling *tiling, int32_t top, int64_t at, int64_t end,
                                int64_t total) {
    stretch next = {FOLD_ELEMENTS, at, rfi_min(end, at + FOLD_LONGEST_RUN)};
    RFI_ROLLED
    for (int32_t level = FOLD_TILES; level <= top; level++) {
        int64_t mask = unit_length(tiling, level) - 1;
        int64_t first = (at + mask) & ~mask, last = end == total ? end : end & ~mask;
        if (first >= last)
            break;
        if (first > at) {
            next.end = first;
            break;
        }
        next.level = level;
        next.end = last;
    }
    return next;
}

#ifndef __CUDACC_RTC__
#include "cuda/plan.h"

/* Plans tiles of `tile` elements and supertiles of `fanout` tiles, both powers of two, with
 * their flags in the workspace. A `fanout` of 0 chooses one, or leaves the supertiles out if
 * there are no more than `few_tiles` tiles. */
fold_tiling rfi_plan_tiling(rfi_gpu_plan *plan, int64_t total, int64_t tile, int64_t fanout,
                            int64_t few_tiles);

/* Returns the number of tiles and supertiles together. */
int64_t rfi_slot_count(const fold_tiling *tiling, int64_t total);

/* Returns the tiling for the launch that folds `level`. */
fold_tiling rfi_tiling_for(fold_tiling tiling, int32_t level);
#endif
