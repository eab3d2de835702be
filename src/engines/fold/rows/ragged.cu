/* This kernel folds segments that are cut by offsets. A few lanes take each, as many as suit the
 * mean length. A warp then takes its longer segments one by one, and uses the tiles that earlier
 * launches of this kernel have folded (see engines/fold/tiling.h). */
#include "engines/fold/rows/stretches.cuh"

/* A warp reads up to this many elements in one round, which costs less than finding the
 * stretches. */
enum { MEDIUM_LENGTH = ELEMENTS_IN_FLIGHT * WARP_SIZE };

#include "constants.h"

KERNEL(REDUCE_RAGGED_THREADS, 4)
reduce_ragged(PARAMETER reduce_problem problem, PARAMETER reduce_ragged_settings settings,
              PARAMETER rfi_context context) {
    const fold_spec spec = {SPEC_OP,  SPEC_IN,           SPEC_WORK,
                            SPEC_OUT, SPEC_INDEXED != 0, SPEC_READ == REDUCE_READ_MASKED};
    const rfi_segments *segments = &problem.segments;
    const fold_tiling *tiling = &settings.tiling;
    team_place place = place_in_team(settings.lanes);
    int64_t unit = (block_number() * blockDim.x + threadIdx.x) >> settings.lane_bits;
    bool exists = unit < settings.units;
    hurry_next_kernel();
    wait_for_previous_kernel();
    let_next_kernel_start();

    rfi_window window = {};
    if (tiling->target != FOLD_ELEMENTS) {
        window = unit_window(tiling, unit, segments->row_length);
        if (!exists || !claim_unit(tiling, &context, segments->offsets, segments->rows.count, unit,
                                   segments->row_length, place.lane == 0))
            return;
    } else if (exists) {
        rfi_fault fault = {};
        window = rfi_window_from_offsets(SPEC_INDEXED, segments->offsets, segments->row_length,
                                         unit, &fault);
        if (fault.rule != RFI_FAULT_NONE && place.lane == 0)
            report_fault(&context, fault);
    }

    partial folded = start_partial(spec);
    bool is_long = window.length > settings.short_length;
    if (place.lanes < WARP_SIZE) {
        rfi_window part = {window.start, is_long ? 0 : (uint32_t)window.length};
        folded = fold_elements(spec, folded, open_run(spec, SPEC_READ, true, &problem, 0, part, 0),
                               place);
        folded = join_lanes(spec, folded, place.lanes);
    }
    for (uint32_t left = __ballot_sync(ALL_LANES, is_long && place.lane == 0); left;
         left &= left - 1) {
        uint32_t owner = __ffs(left) - 1;
        rfi_window theirs = {__shfl_sync(ALL_LANES, window.start, owner),
                             __shfl_sync(ALL_LANES, window.length, owner)};
        partial whole =
            theirs.length <= MEDIUM_LENGTH
                ? fold_elements(spec, start_partial(spec),
                                open_run(spec, SPEC_READ, true, &problem, 0, theirs, 0),
                                place_in_team(WARP_SIZE))
                : fold_stretches(spec, SPEC_READ, &problem, &settings, &context, theirs);
        whole = join_lanes(spec, whole, WARP_SIZE);
        folded = either_partial(spec, lane_index() == owner, whole, folded);
    }

    if (!exists || place.lane != 0)
        return;
    if (tiling->target != FOLD_ELEMENTS)
        store_partial(spec, slot_partials(&settings, &context, tiling->target) + unit, folded);
    else
        store_segment(spec, true, &problem, unit, folded, window.length);
}
