/* How long segments are shared among blocks, when only the GPU knows their lengths.
 *
 * A segment of two tiles' length or more is cut into pieces of a tile's length from its own start,
 * and the last piece takes the remainder too. So the pieces depend on the segment alone. Each
 * belongs to the tile in which it starts, and a tile has at most one: the piece that holds its last
 * element. A block takes a tile, and leaves the piece's summary in the tile's slot.
 *
 * Bad offsets can hide a good segment from a tile's search. So each slot names its owner, and a
 * segment that does not own all of its slots is summarised from its elements instead. */
#pragma once

#include "engines/fold/gpu/search.cuh"
#include "engines/fold/summary/gpu/team.cuh"

enum { NO_OWNER = -1 };

RFI_INLINE int64_t *owner_of(const team_job *job, int64_t tile) {
    return (int64_t *)(job->context->workspace + job->settings->owners_offset) +
           job->plane * job->settings->tiles + tile;
}

RFI_INLINE summary *slot_of(const team_job *job, int64_t tile) {
    return (summary *)(job->context->workspace + job->settings->slots_offset) +
           (job->plane * job->settings->tiles + tile) * job->problem->width + job->column;
}

/* Returns the tiles of a segment's pieces. A short one has none. */
RFI_INLINE rfi_window tiles_of(const team_job *job, rfi_window segment) {
    int64_t count = segment.length >> job->settings->tile_bits;
    return {segment.start >> job->settings->tile_bits, count > 1 ? count : 0};
}

/* Returns the piece that starts in the job's tile, which may be empty. */
RFI_INLINE rfi_window piece_of(const team_job *job, rfi_window segment) {
    rfi_window tiles = tiles_of(job, segment);
    int64_t number = job->unit - tiles.start, tile = (int64_t)1 << job->settings->tile_bits;
    if (number < 0 || number >= tiles.length)
        return {};
    return {segment.start + number * tile,
            number + 1 < tiles.length ? tile : segment.length - number * tile};
}

/* A whole warp calls this. It finds the segment that holds the last element of the job's tile, if
 * any does. */
RFI_INLINE int64_t find_cut(const team_job *job) {
    int64_t last = ((job->unit + 1) << job->settings->tile_bits) - 1;
    return segments_around(job->problem->segments.offsets, job->problem->cuts, last, last).start;
}

/* The whole block calls this, if the segment has tiles. If it lacks one, it gives up the first. */
RFI_INLINE bool owns_tiles(const team_job *job, rfi_window tiles) {
    bool owns_all = true;
    for (int64_t i = threadIdx.x; job->problem->cuts > 1 && i < tiles.length; i += blockDim.x)
        owns_all &= *owner_of(job, tiles.start + i) == job->unit;
    owns_all = __syncthreads_and(owns_all);
    if (!owns_all && is_elected(job) && *owner_of(job, tiles.start) == job->unit)
        *owner_of(job, tiles.start) = NO_OWNER;
    return owns_all;
}

RFI_INLINE void take_slots(team_form form, const team_job *job, rfi_window tiles, summary *mine) {
#pragma unroll 2
    for (int64_t i = job->group; job->has_columns && i < tiles.length; i += job->groups)
#pragma unroll
        for (int32_t column = 0; column < column_count(form); column++)
            mine[column] =
                join_summaries(form.spec, mine[column],
                               used_part(form.spec, slot_of(job, tiles.start + i)[column]));
}

RFI_INLINE void store_slot(team_form form, const team_job *job, int64_t tile, const summary *mine) {
#pragma unroll
    for (int32_t column = 0; column < column_count(form); column++)
        if (job->has_columns && job->group == 0)
            slot_of(job, tile)[column] = mine[column];
}
