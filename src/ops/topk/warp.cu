/* Short rows and k up to 32: one warp per row, with no block barrier.
 *
 * The warp holds a chunk of the row in registers, and lane i holds the i-th best rank so far. The k-th
 * greatest of the lanes' maxima is a bound that k elements reach and usually few more, so only those
 * few are ranked, by comparing all pairs.
 *
 * When later positions win ties the row is read backwards. So what is read later always loses a tie,
 * and the filter needs no more than keys. */
#include "cuda/device/floats.h"
#include "cuda/device/vector.h"
#include "ops/topk/device.h"

enum { PREFETCHED = 8192 }; /* elements after the first chunk, which a warp cannot load ahead */

/* Orders as rfi_key does, in half the instructions for the floats that widen to float32, but cannot be
 * undone. Adding zero turns -0 into +0 and every NaN into the greatest one. */
RFI_INLINE uint64_t quick_key(rfi_type type, uint64_t bits, uint64_t flip) {
    if (type != RFI_FLOAT32 && type != RFI_BFLOAT16 && type != RFI_FLOAT16)
        return rfi_key(type, bits, flip);
    int32_t canonical = __float_as_int(widen_to_float(type, bits) + 0.0f);
    uint32_t sign = canonical >> 31, if_negative = flip ? 0 : UINT32_MAX;
    return canonical ^ ((sign & if_negative) | (~sign & (if_negative ^ INT32_MAX)));
}

RFI_INLINE topk_line reversed(topk_line line, uint32_t length) {
    topk_line backwards = {topk_at(line, length - 1), -line.step, line.size};
    return backwards;
}

/* These two fill `keys` with this lane's elements of a chunk, and return a bit for each present. */
RFI_INLINE uint32_t load_solid_keys(rfi_type type, int items, const topk_problem *problem,
                                    const topk_segment *row, uint32_t chunk, uint64_t *keys) {
    int32_t size = rfi_size_of(type);
    const char *mine = row->x.first + (uint64_t)(chunk + lane_index()) * size;
#pragma unroll
    for (int i = 0; i < items; i++)
        keys[i] = quick_key(type, rfi_load_bits(size, mine + i * WARP_SIZE * size), problem->flip);
    return UINT32_MAX;
}

RFI_INLINE uint32_t load_keys(rfi_type type, int items, const topk_problem *problem,
                              const topk_segment *row, uint32_t chunk, uint64_t *keys) {
    int32_t size = rfi_size_of(type);
    uint32_t first = chunk + lane_index();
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
        keys[i] = quick_key(type, keys[i], problem->flip) & -(uint64_t)(present >> i & 1);
    return present;
}

RFI_INLINE bool reaches(bool wide, uint64_t key, uint64_t bound) {
    return wide ? key >= bound : (uint32_t)key >= (uint32_t)bound;
}

RFI_INLINE uint64_t greatest_key(bool wide, int items, const uint64_t *keys) {
    uint64_t greatest = keys[0];
    uint32_t narrow = keys[0];
#pragma unroll
    for (int i = 1; i < items; i++) {
        greatest = max(greatest, keys[i]);
        narrow = max(narrow, (uint32_t)keys[i]);
    }
    return wide ? greatest : narrow;
}

/* The `wanted`-th greatest distinct key among the lanes, or 0. */
RFI_INLINE uint64_t bound_from_lanes(bool wide, uint64_t mine, uint32_t wanted) {
    uint64_t greatest;
#pragma unroll
    for (uint32_t taken = 1; taken <= WARP_SIZE; taken++) {
        greatest = warp_fold_key(wide, FOLD_MAX, mine);
        if (taken == wanted)
            break;
        mine = (wide ? mine == greatest : (uint32_t)mine == (uint32_t)greatest) ? 0 : mine;
    }
    return greatest;
}

/* Lists the elements that reach the bound, in reading order, and returns how many. */
RFI_INLINE uint32_t list_survivors(bool wide, int items, const uint64_t *keys, uint32_t present,
                                   uint64_t bound, uint32_t chunk, rank_list list) {
    uint32_t count = 0, tie = ~(chunk + lane_index());
#pragma unroll
    for (int i = 0; i < items; i++) {
        bool survives = reaches(wide, keys[i], bound) && (present & 1u << i);
        uint32_t lanes = __ballot_sync(ALL_LANES, survives);
        if (survives)
            store_rank(wide, list, count + __popc(lanes & lanes_before()),
                       make_rank(wide, keys[i], tie - i * WARP_SIZE));
        count += __popc(lanes);
    }
    __syncwarp();
    return count;
}

/* Sorts a list of up to 32 ranks, which has room for 32. Lane i has brought its i-th, or NO_RANK, and
 * gets the i-th best. */
RFI_INLINE rank sort_batch(bool wide, rank_list batch, uint32_t count, rank mine) {
    store_rank(wide, batch, lane_index(), mine); /* pads the list, so the loop needs no tail */
    __syncwarp();
    uint32_t place = 0;
    RFI_ROLLED
    for (uint32_t first = 0; first < count; first += 4) {
#pragma unroll
        for (uint32_t i = 0; i < 4; i++)
            place = count_if_better(wide, place, load_rank(wide, list_from(batch, first), i), mine);
    }
    __syncwarp();
    store_rank(wide, batch, lane_index() < count ? place : lane_index(), mine);
    __syncwarp();
    return load_rank(wide, batch, lane_index());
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

RFI_INLINE rank take_batch(bool wide, rank_list batch, uint32_t left) {
    return lane_index() < left ? load_rank(wide, batch, lane_index()) : NO_RANK;
}

/* Merges list[first, count) into `best`, skipping batches that cannot change what is wanted. */
RFI_INLINE rank absorb(bool wide, rank best, uint32_t wanted, rank_list list, uint32_t first,
                       uint32_t count) {
    RFI_ROLLED
    for (; first < count; first += WARP_SIZE) {
        rank_list batch = list_from(list, first);
        rank mine = take_batch(wide, batch, count - first);
        if (__any_sync(ALL_LANES, outranks(wide, mine, shuffle_rank(wide, best, wanted - 1))))
            best = merge_lanes(wide, best, sort_batch(wide, batch, min(count - first, WARP_SIZE), mine));
    }
    __syncwarp(); /* the list is free again */
    return best;
}

RFI_INLINE rank best_of_first_chunk(bool wide, int items, const uint64_t *keys, uint32_t present,
                                    uint32_t wanted, rank_list list) {
    uint64_t bound = bound_from_lanes(wide, greatest_key(wide, items, keys), wanted);
    uint32_t count = list_survivors(wide, items, keys, present, bound, 0, list);
    rank best = sort_batch(wide, list, min(count, WARP_SIZE), take_batch(wide, list, count));
    return absorb(wide, best, wanted, list, WARP_SIZE, count);
}

/* The bound is the last rank wanted, unless nearly every lane beats that, as in an ascending row. */
RFI_INLINE rank add_chunk(bool wide, int items, const uint64_t *keys, uint32_t present,
                          uint32_t wanted, uint32_t chunk, rank best, rank_list list) {
    rank last = shuffle_rank(wide, best, wanted - 1);
    uint64_t greatest = greatest_key(wide, items, keys), bound = key_of(wide, last);
    uint32_t hopeful = WARP_SIZE;
    if (last != NO_RANK)
        hopeful = __popc(__ballot_sync(ALL_LANES, !reaches(wide, bound++, greatest)));
    if (hopeful == 0)
        return best;
    if (hopeful >= max(wanted, WARP_SIZE - 4))
        bound = max(bound, bound_from_lanes(wide, greatest, wanted));
    uint32_t count = list_survivors(wide, items, keys, present, bound, chunk, list);
    return absorb(wide, best, wanted, list, 0, count);
}

/* Returns the position of the row's i-th best to lane i, or -1. */
RFI_INLINE int32_t select_in_warp(rfi_type type, int items, bool one_chunk,
                                  const topk_problem *problem, const topk_segment *row,
                                  uint64_t *keys, rank_list list) {
    bool wide = is_wide(type);
    bool side_by_side = row->x.step == rfi_size_of(type) && !row->mask.size && !problem->later_wins;
    uint32_t size = items * WARP_SIZE, solid = side_by_side ? row->length : 0, wanted = row->wanted;
    if (!one_chunk && size < solid)
        prefetch_to_l2(row->x.first + size * rfi_size_of(type), min(solid - size, PREFETCHED) * rfi_size_of(type));
    rank best; /* two calls, so that one of them knows that all are present */
    if (size <= solid)
        best = best_of_first_chunk(wide, items, keys, load_solid_keys(type, items, problem, row, 0, keys), wanted, list);
    else
        best = best_of_first_chunk(wide, items, keys, load_keys(type, items, problem, row, 0, keys), wanted, list);
    RFI_ROLLED
    for (uint32_t chunk = size; !one_chunk && chunk < row->length; chunk += size) {
        uint32_t present = chunk + size <= solid ? load_solid_keys(type, items, problem, row, chunk, keys)
                                                 : load_keys(type, items, problem, row, chunk, keys);
        best = add_chunk(wide, items, keys, present, wanted, chunk, best, list);
    }
    int32_t read_at = lane_index() < row->wanted ? (int32_t)~tie_of(best) : -1;
    return problem->later_wins && read_at >= 0 ? row->length - 1 - read_at : read_at;
}

/* Values are read again, from the cache. */
RFI_INLINE void write_row(int32_t size, bool plain, const topk_problem *problem,
                          const topk_segment *segment, int32_t position) {
    uint32_t slot = lane_index();
    if (problem->order == TOPK_BY_INDEX) {
        uint32_t earlier = 0;
        RFI_ROLLED
        for (uint32_t lane = 0; lane < segment->wanted; lane++)
            earlier += __shfl_sync(ALL_LANES, (uint32_t)position, lane) < (uint32_t)position;
        slot = position < 0 ? slot : earlier;
    }
    if (slot >= (uint32_t)problem->k)
        return;
    topk_output output = topk_open_output(size, plain, problem, segment);
    uint64_t bits = position < 0 ? problem->padding : topk_bits_at(size, &output, position);
    topk_write_slot(size, &output, slot, bits, position < 0 ? -1 : topk_index_at(&output, position));
}

#include "constants.h"

KERNEL(TOPK_WARPS *WARP_SIZE, 1)
topk_warp(PARAMETER topk_problem problem, PARAMETER topk_routing routing,
          PARAMETER rfi_context context) {
    enum { CHUNK = SPEC_ITEMS * WARP_SIZE };
    __shared__ __align__(16) uint64_t leading[TOPK_WARPS][CHUNK];
    __shared__ uint32_t ties[TOPK_WARPS][CHUNK];
    uint32_t warp = warp_index();
    rank_list list = {leading[warp], ties[warp]};
    wait_for_previous_kernel();
    let_next_kernel_start();

    RFI_ROLLED
    for (int64_t row = (int64_t)blockIdx.x * TOPK_WARPS + warp; row < problem.segments.rows.count;
         row += (int64_t)gridDim.x * TOPK_WARPS) {
        topk_segment segment = open_segment(rfi_size_of(SPEC_TYPE), SPEC_PLAIN, &problem, &context, row, lane_index() == 0);
        if (!SPEC_PLAIN && segment.length > routing.longest_kept) {
            if (lane_index() == 0)
                queue_segment(&problem, &routing, &context, &segment);
            continue;
        }
        uint64_t keys[SPEC_ITEMS];
        int32_t position = -1;
        if (segment.wanted > 0)
            position = select_in_warp(SPEC_TYPE, SPEC_ITEMS, SPEC_ONE_CHUNK, &problem, &segment, keys, list);
        write_row(rfi_size_of(SPEC_TYPE), SPEC_PLAIN, &problem, &segment, position);
        if (SPEC_ONE_CHUNK) /* the grid then covers the rows, and leaving the loop saves its set-up */
            return;
    }
}
