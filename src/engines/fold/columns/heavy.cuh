/* A team is sized for a graph's mean row, so one long row would keep it busy long after the rest of
 * its block. Such rows are set aside, and then the whole block folds them one by one. */
#pragma once

#include "engines/fold/columns/lane.cuh"

/* The first thread of each team has a bit here, which is set if its row is heavy. */
typedef struct heavy_rows {
    uint32_t of_warps[COLUMNS_MAX_BLOCK / WARP_SIZE];
} heavy_rows;

/* The whole block calls this. It leaves a heavy row's team with nothing to do, and returns
 * whether there may be any. Heavy rows take turns, so the more rows are long, the longer one
 * must be to gain. */
RFI_INLINE bool set_heavy_rows_aside(lane_job *job, rfi_window *window, heavy_rows *heavy) {
    int64_t least = job->settings->heavy_edges;
    bool leads = job->lane == 0 && job->group == 0;
    int32_t long_rows = least ? __syncthreads_count(leads && window->length > least) : 0;
    if (long_rows == 0)
        return false;
    bool is_heavy = window->length > max(least, least * long_rows / 4);
    uint32_t leaders = __ballot_sync(ALL_LANES, leads && is_heavy);
    if (lane_index() == 0)
        heavy->of_warps[threadIdx.x / WARP_SIZE] = leaders;
    if (is_heavy)
        window->length = job->packs = 0;
    __syncthreads();
    return true;
}

/* The whole block calls this, and becomes the team of the next heavy row after the threads
 * already `searched`. */
RFI_INLINE bool take_heavy_row(columns_form form, const heavy_rows *heavy, uint32_t *searched,
                               lane_job *job, rfi_window *window) {
    RFI_ROLLED
    for (uint32_t next = *searched; next < blockDim.x; next = (next | (WARP_SIZE - 1)) + 1) {
        uint32_t leaders = heavy->of_warps[next / WARP_SIZE] >> next % WARP_SIZE;
        if (!leaders)
            continue;
        if (*searched > 0)
            __syncthreads(); /* The last row's accumulators have now left shared memory. */
        *searched = next + __ffs(leaders);
        *job = find_job(form, job->problem, job->settings, job->context, *searched - 1,
                        __ffs(blockDim.x) - 1);
        rfi_fault already_reported;
        *window =
            find_edges(form.spec.indexed, &job->problem->graph, 0, job->unit, &already_reported);
        return true;
    }
    return false;
}
