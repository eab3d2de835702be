/* The steps that all folding kernels have: joining partials across lanes, and the flags of
 * tiling.h. */
#pragma once

#include "core/segments.h"
#include "cuda/device/kernel.cuh"
#include "cuda/device/warp.cuh"
#include "engines/fold/partial.h"
#include "engines/fold/tiling.h"

/* Joins with the lane whose number differs by the bit `distance`. Both get the same bits. */
RFI_INLINE partial join_with_lane(fold_spec spec, partial mine, uint32_t distance) {
    partial theirs = {swap_with_lane(rfi_size_of(spec.work) == 8, mine.value, distance), 0};
    if (spec.indexed || spec.masked)
        theirs.tag = swap_with_lane(!spec.indexed, mine.tag, distance);
    return join_partials(spec, mine, theirs);
}

/* A whole warp calls this. It returns whether no offset lies strictly between `begin` and `end`,
 * and some lie on both sides. The search takes 31 parts at a time, and most often stops early at
 * an offset in between. */
RFI_INLINE bool lies_in_one_segment(rfi_line offsets, int64_t segments, int64_t begin,
                                    int64_t end) {
    for (int64_t low = 0, high = segments;;) {
        int64_t gap = (uint64_t)(high - low + WARP_SIZE - 2) / (WARP_SIZE - 1);
        int64_t offset = rfi_index_at(offsets, rfi_min(low + lane_index() * gap, high));
        uint32_t before = __popc(__ballot_sync(ALL_LANES, offset <= begin));
        uint32_t after = __popc(__ballot_sync(ALL_LANES, offset >= end));
        if (before + after < WARP_SIZE || before == 0 || after == 0)
            return false;
        if (gap <= 1)
            return true;
        high = rfi_min(low + before * gap, high);
        low = rfi_min(low + (before - 1) * gap, high);
    }
}

RFI_INLINE bool *slot_flags(const fold_tiling *tiling, const rfi_context *context, int32_t level) {
    return (bool *)(context->workspace + tiling->flags_offset) + first_slot(tiling, level);
}

/* A whole warp calls this. It returns whether earlier launches folded every unit that its
 * windows would read. `window_lanes` neighbouring lanes have the same window. For the window of
 * a segment, only bad offsets make the answer no. */
RFI_INLINE bool units_were_made(const fold_tiling *tiling, const rfi_context *context,
                                rfi_window window, int64_t total, uint32_t window_lanes) {
    int64_t at = window.start, end = window.start + window.length;
    bool all_made = true;
    while (at < end) {
        stretch next = next_stretch(tiling, tiling->top, at, end, total);
        at = next.end;
        if (next.level == FOLD_ELEMENTS)
            continue;
        const bool *made = slot_flags(tiling, context, next.level);
        int64_t stop = units_before(tiling, next.level, next.end);
        int64_t unit =
            units_before(tiling, next.level, next.begin) + (threadIdx.x & (window_lanes - 1));
        for (; unit < stop; unit += window_lanes)
            all_made &= made[unit];
    }
    return __all_sync(ALL_LANES, all_made);
}

/* Returns the elements of a tile or supertile, whichever this launch folds. */
RFI_INLINE rfi_window unit_window(const fold_tiling *tiling, int64_t unit, int64_t total) {
    int64_t start = unit << tiling->bits[tiling->target];
    return rfi_window_of(start, rfi_min(unit_length(tiling, tiling->target), total - start));
}

/* A whole warp calls this. It returns the highest level that its windows may use. */
RFI_INLINE int32_t usable_top(const fold_tiling *tiling, const rfi_context *context,
                              rfi_window window, int64_t total, uint32_t window_lanes) {
    bool may_hold_a_tile =
        window.length >= unit_length(tiling, FOLD_TILES) || window.start + window.length == total;
    if (tiling->top == FOLD_ELEMENTS || !__any_sync(ALL_LANES, may_hold_a_tile))
        return FOLD_ELEMENTS;
    return units_were_made(tiling, context, window, total, window_lanes) ? tiling->top
                                                                         : FOLD_ELEMENTS;
}

/* A whole warp calls this. It returns whether a tile or supertile is to be folded, and the
 * elected thread sets the unit's flag to match. */
RFI_INLINE bool claim_unit(const fold_tiling *tiling, const rfi_context *context, rfi_line offsets,
                           int64_t segments, int64_t unit, int64_t total, bool is_elected) {
    rfi_window window = unit_window(tiling, unit, total);
    bool is_wanted =
        tiling->target == FOLD_TILES
            ? lies_in_one_segment(offsets, segments, window.start, window.start + window.length)
            : units_were_made(tiling, context, window, total, WARP_SIZE);
    if (is_elected)
        slot_flags(tiling, context, tiling->target)[unit] = is_wanted;
    return is_wanted;
}
