/* A warp's search of offsets, by 32 probes at a time. */
#pragma once

#include "core/segments.h"
#include "cuda/device/warp.cuh"

/* A whole warp calls this. It returns a run of segments, with few to spare, outside which none
 * holds an element from `first` to `last`. For a single element the run is a single segment. */
RFI_INLINE rfi_window segments_around(rfi_line offsets, int64_t segments, int64_t first,
                                      int64_t last) {
    rfi_window run = {0, segments};
    for (bool narrows = segments > 1; narrows;) {
        int64_t gap = (run.length + WARP_SIZE - 1) / WARP_SIZE, probe = lane_index() * gap;
        int64_t offset = probe < run.length ? rfi_index_at(offsets, run.start + probe) : INT64_MAX;
        int32_t low = max(31 - __clz(__ballot_sync(ALL_LANES, offset <= first)), 0);
        int32_t high = max(31 - __clz(__ballot_sync(ALL_LANES, offset <= last)), low);
        run = {run.start + low * gap, rfi_min((high - low + 1) * gap, run.length - low * gap)};
        narrows = gap > 1 && high - low < WARP_SIZE / 2;
    }
    return run;
}
