/* A warp's fold of one long segment, from its elements and the tiles that earlier launches have
 * folded (see engines/fold/tiling.h). */
#pragma once

#include "engines/fold/rows/runs.cuh"

/* With good offsets, no run of elements is longer than this: two tiles. */
enum { PREFETCH_BYTES = 32 << 10 };

RFI_INLINE partial *slot_partials(const reduce_ragged_settings *settings,
                                  const rfi_context *context, int32_t level) {
    return (partial *)(context->workspace + settings->partials_offset) +
           first_slot(&settings->tiling, level);
}

/* A whole warp calls this for one window. Each lane gets a partial of its own. */
RFI_INLINE partial fold_stretches(fold_spec spec, int32_t read, const reduce_problem *problem,
                                  const reduce_ragged_settings *settings,
                                  const rfi_context *context, rfi_window window) {
    const fold_tiling *tiling = &settings->tiling;
    int64_t total = problem->segments.row_length, end = window.start + window.length;
    int32_t top = usable_top(tiling, context, window, total, WARP_SIZE);
    team_place place = {lane_index(), WARP_SIZE};
    partial folded = start_partial(spec);
    RFI_ROLLED
    for (int64_t at = window.start; at < end;) {
        stretch next = next_stretch(tiling, top, at, end, total);
        uint32_t position = at - window.start;
        if (next.level == FOLD_ELEMENTS) {
            run from =
                open_run(spec, read, true, problem, 0, rfi_window_of(at, next.end - at), position);
            if (settings->prefetches && reads_vectors(read))
                prefetch_lines(from.x.first, rfi_min(from.length * from.x.step, PREFETCH_BYTES));
            folded = fold_run(spec, read, folded, from, place);
        } else {
            int64_t first = units_before(tiling, next.level, at);
            stored_partials stored = {
                slot_partials(settings, context, next.level) + first,
                (uint32_t)(units_before(tiling, next.level, next.end) - first), position,
                (uint32_t)unit_length(tiling, next.level)};
            folded = fold_partials(spec, folded, stored, place);
        }
        at = next.end;
    }
    return folded;
}
