/* The tile scheduler of the persistent kernels. Tiles are numbered through the groups, whose sizes
 * only the GPU may know, so a warp counts those of 32 groups at a time as its number rises. */
#pragma once

#include "cuda/device/kernel.cuh"
#include "cuda/device/warp.cuh"
#include "engines/gemm/groups.h"

typedef struct tile_shape {
    int32_t rows, columns;
    int32_t takes;
} tile_shape;

typedef struct tile_scheduler {
    int64_t groups_counted;
    int64_t begin, end; /* the tiles of this lane's group, of the last 32 */
} tile_scheduler;

typedef struct tile {
    gemm_group group;
    int64_t group_number, row, column;
} tile;

RFI_INLINE int64_t tiles_in(const gemm_group *group, tile_shape shape) {
    return rfi_divide_up(group->rows, shape.rows) * rfi_divide_up(group->columns, shape.columns);
}

RFI_INLINE void count_more_groups(gemm_spec spec, const gemm_problem *problem, tile_shape shape,
                                  tile_scheduler *scheduler, const rfi_context *context) {
    int64_t number = scheduler->groups_counted + lane_index(), count = 0;
    if (number < problem->groups) {
        rfi_fault fault = {};
        gemm_group group = gemm_find_group(spec, problem, number, &fault);
        bool is_mine = spec.form != GEMM_LISTS || shape.takes == GEMM_TAKES_ALL ||
                       gemm_tma_can_load(&group) == (shape.takes == GEMM_TAKES_TMA);
        count = is_mine ? tiles_in(&group, shape) : 0;
        if (fault.rule && blockIdx.x == 0 && threadIdx.x < WARP_SIZE)
            report_fault(context, fault);
    }
    int64_t so_far = count;
#pragma unroll
    for (uint32_t distance = 1; distance < WARP_SIZE; distance *= 2) {
        int64_t earlier = __shfl_up_sync(ALL_LANES, so_far, distance);
        so_far += lane_index() >= distance ? earlier : 0;
    }
    scheduler->end = __shfl_sync(ALL_LANES, scheduler->end, WARP_SIZE - 1) + so_far;
    scheduler->begin = scheduler->end - count;
    scheduler->groups_counted += WARP_SIZE;
}

RFI_INLINE void place_tile(tile_shape shape, int64_t number, tile *found) {
    const int64_t band = GEMM_BAND_ROWS / shape.rows;
    int64_t within = divmod(&number, band * rfi_divide_up(found->group.columns, shape.columns));
    int64_t height = rfi_min(band, rfi_divide_up(found->group.rows, shape.rows) - number * band);
    found->row = (number * band + divmod(&within, height)) * shape.rows;
    found->column = within * shape.columns;
}

/* Does the same for a problem of one group, and returns whether the work item exists. */
RFI_INLINE bool place_in_bands(const gemm_problem *problem, const gemm_bands *bands,
                               tile_shape shape, int32_t split_k, uint32_t item, tile *found,
                               int32_t *split) {
    const uint32_t height = GEMM_BAND_ROWS / shape.rows;
    uint32_t number = split_k > 1 ? rfi_divide_by(item, bands->per_split) : item;
    uint32_t band = rfi_divide_by(number, bands->per_band),
             within = number - band * bands->band_tiles;
    bool is_last = band == bands->last_band;
    uint32_t across = is_last ? rfi_divide_by(within, bands->per_last_height) : within / height;
    uint32_t down = band * height + within - across * (is_last ? bands->last_height : height);
    *found = {problem->whole, 0, down * shape.rows, across * shape.columns};
    *split = (int32_t)(item - number * split_k);
    return item < bands->items;
}

/* The warp finds out whether a good segment has any of these rows. */
RFI_INLINE bool is_claimed(const gemm_problem *problem, int64_t begin, int64_t end) {
    bool claims = false;
    RFI_ROLLED
    for (int64_t segment = lane_index(); segment < problem->groups - 2; segment += WARP_SIZE) {
        int64_t start = rfi_index_at(problem->offsets, segment),
                stop = rfi_index_at(problem->offsets, segment + 1);
        claims |=
            start >= 0 && stop <= problem->whole.rows && rfi_max(start, begin) < rfi_min(stop, end);
    }
    return __any_sync(ALL_LANES, claims);
}

/* Where offsets descend, a tile of zeros may overlap a good segment. The warp then writes the zeros
 * of the other rows itself, and leaves the tile empty. */
RFI_INLINE void spare_segments(gemm_spec spec, const gemm_problem *problem, tile_shape shape,
                               tile *zeros) {
    gemm_group *group = &zeros->group;
    int64_t begin = group->first_row + zeros->row;
    int64_t end = begin + rfi_min(shape.rows, group->rows - zeros->row);
    if (!is_claimed(problem, begin, end))
        return;
    int32_t columns = (int32_t)rfi_min(shape.columns, group->columns - zeros->column);
    RFI_ROLLED
    for (int64_t row = begin; row < end; row++) {
        int32_t count = is_claimed(problem, row, row + 1) ? 0 : columns;
        rfi_line out = gemm_row(spec.out, problem->whole.out, row, zeros->column);
        RFI_ROLLED
        for (int32_t i = lane_index(); i < count; i += WARP_SIZE)
            rfi_store_bits(out.size, rfi_at(out, i), 0);
    }
    group->rows = 0;
}

/* A whole warp calls this, starting from a zeroed scheduler, with numbers that never fall. It
 * returns whether the tile exists. */
RFI_INLINE bool find_tile(gemm_spec spec, const gemm_problem *problem, tile_shape shape,
                          int64_t number, tile_scheduler *scheduler, tile *found,
                          const rfi_context *context) {
    int64_t group = number;
    if (spec.form == GEMM_BATCH) {
        number = divmod(&group, tiles_in(&problem->whole, shape));
        if (group >= problem->groups)
            return false;
    } else {
        uint32_t passed;
        while ((passed = __popc(__ballot_sync(ALL_LANES, scheduler->end <= number))) == WARP_SIZE) {
            if (scheduler->groups_counted >= problem->groups)
                return false;
            count_more_groups(spec, problem, shape, scheduler, context);
        }
        group = scheduler->groups_counted - WARP_SIZE + passed;
        number -= __shfl_sync(ALL_LANES, scheduler->begin, passed);
    }
    rfi_fault reported = {};
    found->group = gemm_find_group(spec, problem, group, &reported);
    found->group_number = group;
    place_tile(shape, number, found);
    if (spec.form == GEMM_OFFSETS && found->group.k < problem->whole.k)
        spare_segments(spec, problem, shape, found);
    return true;
}

/* A filter has one group, whose b stays in L2, and often very short tiles. Its tiles go across and
 * then down, and each cluster takes one run of them. So it meets the same rows of a several times
 * running. */
typedef struct tile_run {
    uint32_t down, across, left;
} tile_run;

RFI_INLINE tile_run open_run(const gemm_settings *settings, uint32_t cluster, uint32_t clusters) {
    int64_t tiles = settings->down * settings->across, first = tiles * cluster / clusters;
    uint32_t count = (uint32_t)(tiles * (cluster + 1) / clusters - first);
    uint32_t across = (uint32_t)divmod(&first, settings->across);
    return {(uint32_t)first, across, count};
}

RFI_INLINE bool next_in_run(const gemm_problem *problem, const gemm_settings *settings,
                            tile_shape shape, tile_run *run, tile *found) {
    *found = {problem->whole, 0, run->down * shape.rows, run->across * shape.columns};
    if (++run->across == (uint32_t)settings->across)
        run->across = 0, run->down++;
    return run->left-- > 0;
}
