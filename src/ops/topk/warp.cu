/* Short rows and k up to 32: one warp per row, with no block barrier.
 *
 * The warp holds a chunk of the row in registers, and lane i holds the i-th best rank so far. The k-th
 * greatest of the lanes' maxima is a bound that k elements reach and usually few more, so only those
 * few are ranked, by comparing all pairs.
 *
 * When later positions win ties the row is read backwards. So what is read later always loses a tie,
 * and the filter needs no more than keys. */
#include "ops/topk/device.h"

enum { MAX_WARPS = 4 };

RFI_INLINE topk_line reversed(topk_line line, uint32_t length) {
    topk_line backwards = {topk_at(line, length - 1), -line.step, line.size};
    return backwards;
}

/* Fills `keys` with this lane's elements of a chunk, and returns a bit for each that is present. */
RFI_INLINE uint32_t load_keys(rfi_type type, int items, const topk_problem *problem,
                              const topk_segment *row, uint32_t chunk, uint64_t *keys) {
    int32_t size = rfi_size_of(type);
    uint32_t first = chunk + lane_index();
    if (row->x.step == size && !row->mask.size && !problem->later_wins &&
        chunk + items * WARP_SIZE <= row->length) {
        const char *mine = row->x.first + (uint64_t)first * size;
#pragma unroll
        for (int i = 0; i < items; i++)
            keys[i] = rfi_key(type, rfi_load_bits(size, mine + i * WARP_SIZE * size), problem->flip);
        return (1u << items) - 1;
    }

    uint32_t present =
        first < row->length ? (2u << min((row->length - 1 - first) / WARP_SIZE, 30)) - 1 : 0;
    topk_line x = problem->later_wins ? reversed(row->x, row->length) : row->x;
    const char *mine = topk_at(x, first);
#pragma unroll
    for (int i = 0; i < items; i++, mine += WARP_SIZE * x.step)
        keys[i] = present >> i & 1 ? rfi_load_bits(size, mine) : 0;
    if (row->mask.size) {
        topk_line mask = problem->later_wins ? reversed(row->mask, row->length) : row->mask;
        const char *flag = topk_at(mask, first);
        uint32_t flags = 0;
#pragma unroll
        for (int i = 0; i < items; i++, flag += WARP_SIZE * mask.step)
            flags |= (present >> i & 1 && *flag) << i;
        present = flags;
    }
#pragma unroll
    for (int i = 0; i < items; i++)
        keys[i] = present >> i & 1 ? rfi_key(type, keys[i], problem->flip) : 0;
    return present;
}

RFI_INLINE bool reaches(bool wide, uint64_t key, uint64_t bound) {
    return wide ? key >= bound : (uint32_t)key >= (uint32_t)bound;
}

RFI_INLINE uint64_t greatest_key(bool wide, int items, const uint64_t *keys) {
    uint64_t greatest = keys[0];
#pragma unroll
    for (int i = 1; i < items; i++)
        greatest = wide ? max(greatest, keys[i]) : max((uint32_t)greatest, (uint32_t)keys[i]);
    return greatest;
}

/* The `wanted`-th greatest distinct key among the lanes, or 0. */
RFI_INLINE uint64_t bound_from_lanes(bool wide, uint64_t mine, uint32_t wanted) {
#pragma unroll 4
    for (uint32_t taken = 1; taken < wanted; taken++)
        mine = reaches(wide, mine, warp_fold_key(wide, FOLD_MAX, mine)) ? 0 : mine;
    return warp_fold_key(wide, FOLD_MAX, mine);
}

/* Lists the elements that reach the bound, in reading order, and returns how many. */
RFI_INLINE uint32_t list_survivors(bool wide, int items, const uint64_t *keys, uint32_t present,
                                   uint64_t bound, uint32_t chunk, rank_list list) {
    uint32_t count = 0, tie = ~(chunk + lane_index());
#pragma unroll
    for (int i = 0; i < items; i++) {
        bool survives = reaches(wide, keys[i], bound) && present >> i & 1;
        uint32_t lanes = __ballot_sync(ALL_LANES, survives);
        if (survives)
            store_rank(wide, list, count + __popc(lanes & lanes_before()),
                       make_rank(wide, keys[i], tie - i * WARP_SIZE));
        count += __popc(lanes);
    }
    __syncwarp();
    return count;
}

/* Lane i has brought the i-th of a list of up to 32 ranks, or NO_RANK, and gets the i-th best. */
RFI_INLINE rank sort_batch(bool wide, rank_list batch, uint32_t count, rank mine) {
    uint32_t place = count_better(wide, batch, 0, count, mine);
    __syncwarp();
    if (lane_index() < count)
        store_rank(wide, batch, place, mine);
    __syncwarp();
    return lane_index() < count ? load_rank(wide, batch, lane_index()) : NO_RANK;
}

/* The best 32 of two sorted sets. Each lane's better of one and the other reversed is a bitonic
 * sequence of exactly those, which five exchanges sort. */
RFI_INLINE rank merge_lanes(bool wide, rank first, rank second) {
    rank mine = better_rank(wide, first, shuffle_rank(wide, second, WARP_SIZE - 1 - lane_index()));
    RFI_ROLLED
    for (uint32_t distance = WARP_SIZE / 2; distance > 0; distance /= 2) {
        rank other = shuffle_rank(wide, mine, lane_index() ^ distance);
        mine = outranks(wide, mine, other) == !(lane_index() & distance) ? mine : other;
    }
    return trimmed(wide, mine);
}

/* Returns the row's best ranks, one for each lane below `wanted`. */
RFI_INLINE rank select_in_warp(rfi_type type, int items, const topk_problem *problem,
                               const topk_segment *row, uint64_t *keys,
                               rank_list list) {
    bool wide = is_wide(type);
    uint32_t wanted = row->wanted;
    rank best = NO_RANK, last = NO_RANK;
    RFI_ROLLED
    for (uint32_t chunk = 0; chunk < row->length; chunk += items * WARP_SIZE) {
        uint32_t present = load_keys(type, items, problem, row, chunk, keys);
        uint64_t greatest = greatest_key(wide, items, keys), bound = 0;
        uint32_t hopeful = WARP_SIZE;
        if (last != NO_RANK) {
            bound = key_of(wide, last);
            hopeful = __popc(__ballot_sync(ALL_LANES, !reaches(wide, bound++, greatest)));
            if (hopeful == 0)
                continue;
        }
        if (hopeful >= max(wanted, WARP_SIZE - 4))
            bound = max(bound, bound_from_lanes(wide, greatest, wanted));

        uint32_t count = list_survivors(wide, items, keys, present, bound, chunk, list);
        RFI_ROLLED
        for (uint32_t first = 0; first < count; first += WARP_SIZE) {
            rank_list batch = list_from(list, first);
            uint32_t size = min(count - first, WARP_SIZE);
            rank mine = lane_index() < size ? load_rank(wide, batch, lane_index()) : NO_RANK;
            if (chunk + first == 0)
                best = sort_batch(wide, batch, size, mine);
            else if (__any_sync(ALL_LANES, outranks(wide, mine, last)))
                best = merge_lanes(wide, best, sort_batch(wide, batch, size, mine));
            last = shuffle_rank(wide, best, wanted - 1);
        }
        __syncwarp(); /* the next chunk overwrites the list */
    }
    return lane_index() < wanted ? best : NO_RANK;
}

RFI_INLINE void write_row(rfi_type type, bool plain, const topk_problem *problem, const topk_segment *segment,
                          rank best, rank_list list) {
    bool wide = is_wide(type), is_found = trimmed(wide, best) != NO_RANK;
    uint32_t read_at = ~tie_of(best);
    result found = {key_of(wide, best), problem->later_wins ? segment->length - 1 - read_at : read_at};
    if (problem->order == TOPK_BY_INDEX) {
        rank mine = rank_by_position(wide, found);
        store_rank(wide, list, lane_index(), mine);
        __syncwarp();
        uint32_t count = __popc(__ballot_sync(ALL_LANES, is_found));
        found = result_by_position(wide, sort_batch(wide, list, count, mine));
        __syncwarp();
    }
    topk_output output = topk_open_output(rfi_size_of(type), plain, problem, segment);
    if (is_found)
        write_result(type, problem, &output, lane_index(), found);
    else if (lane_index() < (uint32_t)problem->k)
        topk_write_slot(rfi_size_of(type), &output, lane_index(), problem->padding, -1);
}

#include "constants.h"

KERNEL(MAX_WARPS *WARP_SIZE, 1)
topk_warp(PARAMETER topk_problem problem, PARAMETER topk_routing routing,
          PARAMETER rfi_context context) {
    enum { CHUNK = SPEC_ITEMS * WARP_SIZE };
    __shared__ uint64_t leading[MAX_WARPS][CHUNK];
    __shared__ uint32_t ties[MAX_WARPS][CHUNK];
    uint32_t warp = warp_index();
    rank_list list = {leading[warp], ties[warp]};
    wait_for_previous_kernel();
    let_next_kernel_start();

    RFI_ROLLED
    for (int64_t row = blockIdx.x * MAX_WARPS + warp; row < problem.segments.rows.count;
         row += (int64_t)gridDim.x * MAX_WARPS) {
        topk_segment segment = open_segment(rfi_size_of(SPEC_TYPE), SPEC_PLAIN, &problem, &context, row, lane_index() == 0);
        if (!SPEC_PLAIN && segment.length > routing.longest_kept) {
            if (lane_index() == 0)
                queue_segment(&problem, &routing, &context, &segment);
            continue;
        }
        rank best = NO_RANK;
        if (segment.wanted > 0) {
            uint64_t keys[SPEC_ITEMS];
            best = select_in_warp(SPEC_TYPE, SPEC_ITEMS, &problem, &segment, keys, list);
        }
        write_row(SPEC_TYPE, SPEC_PLAIN, &problem, &segment, best, list);
    }
}
