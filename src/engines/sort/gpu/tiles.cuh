/* The tile scheduler of a radix pass, and the decoupled look-back between its tiles.
 *
 * Blocks take tiles from a counter, and a tile waits only for earlier ones. Those belong to blocks
 * that are running, so the wait ends however few blocks are resident. */
#pragma once

#include "cuda/device/relaxed.cuh"
#include "cuda/device/warp.cuh"
#include "engines/sort/gpu/workspace.cuh"

/* Digits that do not vary get no pass, so only the device knows which pass a launch is. */
typedef struct radix_pass {
    uint32_t before, after; /* This many passes come before it and after it. */
    uint32_t tiles;
    bool is_needed;
} radix_pass;

RFI_INLINE radix_pass find_pass(const sort_job *job) {
    uint32_t digit = job->settings->digit, needed = max(header_of(job)->varying, 1);
    return {(uint32_t)__popc(needed % (1 << digit)), (uint32_t)__popc(needed >> digit + 1),
            totals_of(job).tiles, (needed >> digit & 1) != 0};
}

/* Elements keep their own bits from pass to pass, so that zeros and NaNs come out as they were. */
typedef struct element_list {
    rfi_line bits, positions;
} element_list;

RFI_INLINE bool is_contiguous(element_list list) {
    return list.bits.step == list.bits.size && list.positions.step == list.positions.size;
}

/* Returns where a segment lies when `passes_left` are still to come. Until the end a position takes
 * four bytes. */
RFI_INLINE element_list list_of(const sort_job *job, sort_segment segment, uint32_t passes_left) {
    const sort_problem *problem = job->problem;
    uint32_t place = passes_left % 2 ? SORT_IN_WORKSPACE : job->settings->second_list;
    if (passes_left == 0 || place == SORT_IN_OWN_ROW) {
        rfi_line indices = sort_line(problem, &problem->indices, segment);
        if (passes_left > 0)
            indices = {indices.first, indices.step == indices.size ? 4 : indices.step, 4};
        return {sort_line(problem, &problem->values, segment), indices};
    }
    char *bits = problem->values.data, *positions = problem->indices.data;
    if (place == SORT_IN_WORKSPACE) {
        bits = job->workspace + job->settings->lists_offset +
               (passes_left % 2 ? 0 : sort_list_bytes(problem));
        positions = bits + sort_key_bytes(problem);
    }
    int64_t first = segment.row * segment.length + segment.start;
    return {{bits + first * problem->x.size, problem->x.size, problem->x.size},
            {positions + first * 4, 4, 4}};
}

typedef struct radix_tile {
    element_list from; /* This starts at the tile. The first pass has no positions to read. */
    element_list to;   /* This starts at the segment. */
    rfi_line ids;
    uint32_t *histogram, *status, *next_status;
    uint32_t count;          /* of its elements; 0 when no tile is left */
    uint32_t earlier_tiles;  /* in its segment */
    uint32_t room;           /* Only slots below this are written. */
    uint32_t first_position; /* This matters only in the first pass. */
    bool is_last;            /* in its segment */
} radix_tile;

/* Each tile but a segment's last has a status word for each digit value. The passes alternate
 * between two tables, and each clears the next one's. */
RFI_INLINE uint32_t *status_of(const sort_job *job, uint32_t pass, uint32_t index) {
    const sort_settings *settings = job->settings;
    return (uint32_t *)(job->workspace + settings->status_offset +
                        pass % 2 * settings->status_bytes) +
           (uint64_t)index * SORT_RADIX;
}

/* A warp's last lane calls this. Its address depends on the lane on paper only, which stops the
 * compiler from waiting for the number in order to share it. */
RFI_INLINE uint32_t take_tile(const sort_job *job) {
    return atomicAdd(&header_of(job)->tile_counters[job->settings->digit] + lanes_after(), 1);
}

/* One thread calls this. Where later positions win ties, the first pass reads x backwards. */
RFI_INLINE void describe_tile(const sort_job *job, radix_pass pass, uint32_t number,
                              radix_tile *tile) {
    const sort_problem *problem = job->problem;
    const sort_settings *settings = job->settings;
    if (number >= pass.tiles) {
        *tile = {};
        return;
    }
    uint32_t owner =
        problem->segments.windowed ? tile_owners(job)[number] : number / settings->row_tiles;
    tiled_segment own = open_tiled(job, owner);
    uint32_t length = own.segment.length, begin = (number - own.first_tile) * settings->tile;
    tile->count = min(length - begin, settings->tile);
    tile->earlier_tiles = number - own.first_tile;
    tile->is_last = length - begin <= settings->tile;
    tile->room = pass.after > 0 ? length : rfi_min(length, problem->k);
    tile->first_position = problem->later_wins ? length - 1 - begin : begin;
    tile->histogram = histograms_of(job, owner) + (settings->digit & settings->counted_digits - 1);
    tile->status = status_of(job, pass.before, number - owner);
    tile->next_status = pass.after > 0 ? status_of(job, pass.before + 1, number - owner) : NULL;
    tile->ids = pass.after > 0 ? rfi_line{} : sort_line(problem, &problem->ids, own.segment);
    tile->to = list_of(job, own.segment, pass.after);
    if (pass.before > 0) {
        element_list from = list_of(job, own.segment, pass.after + 1);
        tile->from = {rfi_line_from(from.bits, begin), rfi_line_from(from.positions, begin)};
    } else {
        rfi_line x = sort_line(problem, &problem->x, own.segment);
        tile->from = {
            {rfi_at(x, tile->first_position), problem->later_wins ? -x.step : x.step, x.size}};
    }
}

/* A status word is 0 until its tile has counted. It then holds the tile's own count, and at last
 * the slot where the tile's run ends. The flag and the number travel together, so need no fence. */
static const uint32_t STATUS_COUNTED = 1u << 30, STATUS_PLACED = 1u << 31;

RFI_INLINE void publish(const radix_tile *tile, uint32_t value, uint32_t status) {
    if (!tile->is_last)
        store_relaxed(tile->status + value, status);
}

/* Returns the slot where the tile's run of a digit value starts. The words of a few tiles are asked
 * for at once, since each is a round trip to L2. A segment's first tile is never merely counted. */
RFI_INLINE uint32_t look_back(const radix_tile *tile, uint32_t value) {
    enum { BATCH = 4 };
    const uint32_t *nearest = tile->status + value - SORT_RADIX;
    for (uint32_t slot = 0, left = tile->earlier_tiles;; left -= BATCH) {
        uint32_t words[BATCH];
#pragma unroll
        for (int32_t i = 0; i < BATCH; i++)
            words[i] = i < left ? load_relaxed(nearest - i * SORT_RADIX) : 0;
#pragma unroll
        for (int32_t i = 0; i < BATCH; i++, nearest -= SORT_RADIX) {
            while (words[i] == 0)
                words[i] = load_relaxed(nearest);
            if (words[i] & STATUS_PLACED)
                return slot + words[i] - STATUS_PLACED;
            slot += words[i] - STATUS_COUNTED;
        }
    }
}
