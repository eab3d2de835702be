/* This kernel serves short rows, with k up to 32. A warp takes a row, and needs no block
 * barrier.
 *
 * The k-th greatest of the lanes' maxima is a bound that k elements reach, and usually few more.
 * Only those few are ranked, by comparing all pairs, and lane i ends up with the i-th best. A
 * row of one chunk stays in registers throughout; a longer one is read a second time, from the
 * cache.
 *
 * When later positions win ties the row is read backwards. So what is read later always loses a
 * tie, and the filter needs no more than keys. */
#include "cuda/device/vector.cuh"
#include "engines/select/gpu/results.cuh"

RFI_INLINE bool has_quick_key(rfi_type type) {
    return type == RFI_FLOAT32 || type == RFI_BFLOAT16 || type == RFI_FLOAT16;
}

/* This key orders as rfi_key does, in half the instructions for the floats that widen to
 * float32, but cannot be undone. Adding zero turns -0 into +0 and every NaN into the greatest
 * one. */
RFI_INLINE uint64_t quick_key(rfi_type type, uint64_t bits, uint64_t flip) {
    if (!has_quick_key(type))
        return rfi_key(type, bits, flip);
    int32_t canonical = __float_as_int(rfi_to_float(type, bits) + 0.0f);
    uint32_t sign = canonical >> 31, if_negative = flip ? 0 : UINT32_MAX;
    return canonical ^ ((sign & if_negative) | (~sign & (if_negative ^ INT32_MAX)));
}

RFI_INLINE uint64_t greater_key(bool wide, uint64_t a, uint64_t b) {
    return wide ? max(a, b) : max((uint32_t)a, (uint32_t)b);
}

RFI_INLINE bool reaches(bool wide, uint64_t key, uint64_t bound) {
    return wide ? key >= bound : (uint32_t)key >= (uint32_t)bound;
}

/* A chunk is WARP_SIZE * items elements in reading order. A lane holds every 32nd of them, from
 * its own number on. */
typedef struct chunk {
    int32_t items; /* This is a constant. */
    uint64_t *keys;
    uint32_t first;
    uint32_t present; /* Each key has a bit here. */
} chunk;

RFI_INLINE uint32_t position_read(const topk_problem *problem, const topk_segment *row,
                                  uint32_t read_at) {
    return problem->later_wins ? row->length - 1 - read_at : read_at;
}

RFI_INLINE bool is_solid_chunk(rfi_type type, const topk_problem *problem, const topk_segment *row,
                               const chunk *part) {
    return row->x.step == rfi_size_of(type) && !row->mask.size && !problem->later_wins &&
           part->first + part->items * WARP_SIZE <= row->length;
}

RFI_INLINE void load_solid_chunk(rfi_type type, const topk_problem *problem,
                                 const topk_segment *row, chunk *part) {
    int32_t size = rfi_size_of(type);
    const char *mine = row->x.first + (uint64_t)(part->first + lane_index()) * size;
    part->present = UINT32_MAX;
#pragma unroll
    for (int i = 0; i < part->items; i++)
        part->keys[i] =
            quick_key(type, rfi_load_bits(size, mine + i * WARP_SIZE * size), problem->flip);
}

/* A masked element's key is 0, and a lane past the end repeats the last element. Neither can raise
 * a bound, which counts distinct keys. */
RFI_INLINE void load_any_chunk(rfi_type type, const topk_problem *problem, const topk_segment *row,
                               chunk *part) {
    uint32_t first = part->first + lane_index(), last = row->length - 1;
    part->present = first <= last ? (2u << min((last - first) / WARP_SIZE, 30)) - 1 : 0;
#pragma unroll
    for (int i = 0; i < part->items; i++) {
        uint32_t position = position_read(problem, row, min(first + i * WARP_SIZE, last));
        part->keys[i] = quick_key(type, rfi_load_bits(rfi_size_of(type), rfi_at(row->x, position)),
                                  problem->flip);
    }
    if (!row->mask.size)
        return;
#pragma unroll
    for (int i = 0; i < part->items; i++) {
        uint32_t position = position_read(problem, row, min(first + i * WARP_SIZE, last));
        uint32_t is_absent = !*rfi_at(row->mask, position);
        part->keys[i] = is_absent ? 0 : part->keys[i];
        part->present &= ~(is_absent << i);
    }
}

RFI_INLINE void load_chunk(rfi_type type, const topk_problem *problem, const topk_segment *row,
                           chunk *part) {
    if (is_solid_chunk(type, problem, row, part))
        load_solid_chunk(type, problem, row, part);
    else
        load_any_chunk(type, problem, row, part);
}

RFI_INLINE uint64_t greatest_key(bool wide, const chunk *part) {
    uint64_t greatest = part->keys[0];
#pragma unroll
    for (int i = 1; i < part->items; i++)
        greatest = greater_key(wide, greatest, part->keys[i]);
    return greatest;
}

/* Returns the `wanted`-th greatest distinct key among the lanes, or 0. */
RFI_INLINE uint64_t bound_from_lanes(bool wide, uint64_t mine, uint32_t wanted) {
    uint64_t greatest = warp_fold_key(wide, RFI_OP_MAX, mine);
#pragma unroll
    for (uint32_t taken = 1; taken < WARP_SIZE && taken < wanted; taken++) {
        mine = (wide ? mine == greatest : (uint32_t)mine == (uint32_t)greatest) ? 0 : mine;
        greatest = warp_fold_key(wide, RFI_OP_MAX, mine);
    }
    return greatest;
}

/* Appends the elements that reach the bound to a list of `count`, and returns its new length. */
RFI_INLINE uint32_t list_survivors(bool wide, const chunk *part, uint64_t bound, rank_list list,
                                   uint32_t count) {
    uint32_t hits = 0, tie = ~(part->first + lane_index());
#pragma unroll
    for (int i = 0; i < part->items; i++)
        hits |= reaches(wide, part->keys[i], bound) ? 1u << i : 0;
    hits &= part->present;
    uint32_t slot = count + warp_scan(__popc(hits));
#pragma unroll
    for (int i = 0; i < part->items; i++)
        if (hits & 1u << i)
            store_rank(wide, list, slot++, make_rank(wide, part->keys[i], tie - i * WARP_SIZE));
    __syncwarp();
    return __shfl_sync(ALL_LANES, slot, WARP_SIZE - 1);
}

RFI_INLINE rank take_batch(bool wide, rank_list batch, uint32_t count) {
    return lane_index() < count ? load_rank(wide, batch, lane_index()) : NO_RANK;
}

/* Sorts the first 32 of a list's `count` rank keys, and needs room for 32. Lane i has taken its
 * i-th, and gets the i-th best. */
RFI_INLINE rank sort_batch(bool wide, rank_list batch, uint32_t count, rank mine) {
    /* This pads the list, so the loop needs no tail. */
    store_rank(wide, batch, lane_index(), mine);
    __syncwarp();
    uint32_t place = 0;
    RFI_ROLLED
    for (uint32_t first = 0; first < min(count, WARP_SIZE); first += 4) {
#pragma unroll
        for (uint32_t i = 0; i < 4; i++)
            place = count_if_better(wide, place, load_rank(wide, list_from(batch, first), i), mine);
    }
    __syncwarp();
    store_rank(wide, batch, lane_index() < count ? place : lane_index(), mine);
    __syncwarp();
    return load_rank(wide, batch, lane_index());
}

/* Returns the best 32 of two sorted sets. Each lane's better of one and the other reversed is a
 * bitonic sequence of exactly those, which five exchanges sort. */
RFI_INLINE rank merge_lanes(bool wide, rank first, rank second) {
    rank mine = better_rank(wide, first, shuffle_rank(wide, second, WARP_SIZE - 1 - lane_index()));
    RFI_ROLLED
    for (uint32_t distance = WARP_SIZE / 2; distance > 0; distance /= 2) {
        rank other = shuffle_rank(wide, mine, lane_index() ^ distance);
        mine = outranks(wide, mine, other) == !(lane_index() & distance) ? mine : other;
    }
    return trimmed(wide, mine);
}

/* Gives lane i the i-th best of a list, for the first `wanted` lanes. */
RFI_INLINE rank best_of_list(bool wide, rank_list list, uint32_t count, uint32_t wanted) {
    rank best = sort_batch(wide, list, count, take_batch(wide, list, count));
    RFI_ROLLED
    for (uint32_t first = WARP_SIZE; first < count; first += WARP_SIZE) {
        rank_list batch = list_from(list, first);
        rank mine = take_batch(wide, batch, count - first);
        if (__any_sync(ALL_LANES, outranks(wide, mine, shuffle_rank(wide, best, wanted - 1))))
            best = merge_lanes(wide, best, sort_batch(wide, batch, count - first, mine));
    }
    return best;
}

/* A key of up to 16 bits leaves room in its word for the position. Each round then takes the best
 * word that is left: after the last winner is subtracted, it and those before it are the least. */
RFI_INLINE rank best_of_words(rfi_type type, const chunk *part, uint32_t wanted) {
    enum { MOST_ITEMS = 16, TIE_MASK = 2 * MOST_ITEMS * WARP_SIZE - 1 };
    uint32_t words[MOST_ITEMS], winner = 0, mine = 0;
#pragma unroll
    for (int i = 0; i < part->items; i++) {
        uint32_t key = part->keys[i] << (has_quick_key(type) ? 0 : 16);
        uint32_t tie = TIE_MASK - lane_index() - i * WARP_SIZE;
        words[i] = part->present & 1u << i ? (key & ~TIE_MASK) | tie : 0;
    }
#pragma unroll
    for (uint32_t place = 0; place < WARP_SIZE && place < wanted; place++) {
        uint32_t next = words[0] - winner;
#pragma unroll
        for (int i = 1; i < part->items; i++)
            next = max(next, words[i] - winner);
        winner += warp_fold(RFI_OP_MAX, next);
        mine = lane_index() == place ? winner : mine;
    }
    return mine | ~TIE_MASK;
}

/* The chunk must hold the whole row. Only the tie-break of the result has a meaning. */
RFI_INLINE rank best_of_chunk(rfi_type type, const chunk *part, uint32_t wanted, rank_list list) {
    bool wide = is_wide(type);
    if (rfi_size_of(type) <= 2)
        return best_of_words(type, part, wanted);
    uint64_t bound = bound_from_lanes(wide, greatest_key(wide, part), wanted);
    return best_of_list(wide, list, list_survivors(wide, part, bound, list, 0), wanted);
}

RFI_INLINE rank best_of_short_row(rfi_type type, const topk_problem *problem,
                                  const topk_segment *row, chunk *part, rank_list list) {
    /* This case is apart so that its `present` is a constant. */
    if (is_solid_chunk(type, problem, row, part)) {
        load_solid_chunk(type, problem, row, part);
        return best_of_chunk(type, part, row->wanted, list);
    }
    load_any_chunk(type, problem, row, part);
    return best_of_chunk(type, part, row->wanted, list);
}

/* Goes from the last chunk to the first, which so stays loaded. */
RFI_INLINE uint64_t bound_from_row(rfi_type type, const topk_problem *problem,
                                   const topk_segment *row, chunk *part) {
    bool wide = is_wide(type);
    enum { PREFETCHED = 8192 };
    uint32_t size = part->items * WARP_SIZE;
    uint64_t greatest = 0;
    /* The loads ask for only one chunk at a time. */
    if (row->x.step == rfi_size_of(type) && row->length > size)
        prefetch_lines(row->x.first, min(row->length, PREFETCHED) * rfi_size_of(type));
    part->first = (row->length + size - 1) / size * size;
    RFI_ROLLED
    do {
        part->first -= size;
        load_chunk(type, problem, row, part);
        greatest = greater_key(wide, greatest, greatest_key(wide, part));
    } while (part->first > 0);
    return bound_from_lanes(wide, greatest, row->wanted);
}

/* When ties or a weak bound fill the list, it is cut back to the rank keys wanted and
 * the bound rises. */
RFI_INLINE rank best_of_long_row(rfi_type type, const topk_problem *problem,
                                 const topk_segment *row, chunk *part, rank_list list) {
    bool wide = is_wide(type);
    uint64_t bound = bound_from_row(type, problem, row, part);
    RFI_ROLLED
    for (uint32_t count = 0;; load_chunk(type, problem, row, part)) {
        if (__any_sync(ALL_LANES, reaches(wide, greatest_key(wide, part), bound)))
            count = list_survivors(wide, part, bound, list, count);
        part->first += part->items * WARP_SIZE;
        if (part->first < row->length && count <= 2 * WARP_SIZE)
            continue;

        rank best = best_of_list(wide, list, count, row->wanted);
        bound = key_of(wide, shuffle_rank(wide, best, row->wanted - 1)) + 1;
        /* The second test finds that no later key can win. */
        if (part->first >= row->length || reaches(wide, 0, bound))
            return best;
        store_rank(wide, list, lane_index(), best);
        __syncwarp();
        count = row->wanted;
    }
}

/* This reads the values again, from the cache. */
RFI_INLINE void write_row(int32_t size, bool plain, const topk_problem *problem,
                          const topk_segment *segment, rank best) {
    uint32_t slot = lane_index();
    bool is_found = slot < segment->wanted && tie_of(best) != 0;
    uint32_t position = is_found ? position_read(problem, segment, ~tie_of(best)) : UINT32_MAX;
    if (problem->order == TOPK_BY_INDEX) {
        uint32_t earlier = 0;
        RFI_ROLLED
        for (uint32_t lane = 0; lane < segment->wanted; lane++)
            earlier += __shfl_sync(ALL_LANES, position, lane) < position;
        slot = is_found ? earlier : slot;
    }
    if (slot >= (uint32_t)problem->k)
        return;
    topk_output output = topk_open_output(size, plain, problem, segment);
    topk_write_slot(size, &output, slot,
                    is_found ? topk_bits_at(size, &output, position) : problem->padding,
                    is_found ? topk_index_at(&output, position) : -1);
}

#include "constants.h"

KERNEL(TOPK_WARPS *WARP_SIZE, 1)
topk_warp(PARAMETER topk_problem problem, PARAMETER topk_routing routing,
          PARAMETER rfi_context context) {
    enum { CAPACITY = (SPEC_ITEMS + (SPEC_ONE_CHUNK ? 0 : 2)) * WARP_SIZE };
    __shared__ __align__(16) uint64_t leading[TOPK_WARPS][CAPACITY];
    __shared__ uint32_t ties[TOPK_WARPS][CAPACITY];
    uint32_t warp = warp_index(), size = rfi_size_of(SPEC_TYPE);
    rank_list list = {leading[warp], ties[warp]};
    wait_for_previous_kernel();
    let_next_kernel_start();

    int64_t row = block_number() * TOPK_WARPS + warp;
    if (row >= problem.segments.rows.count)
        return;
    topk_segment segment =
        open_segment(size, SPEC_PLAIN, &problem, &context, row, lane_index() == 0);
    if (!SPEC_PLAIN && segment.length > routing.longest_kept) {
        if (lane_index() == 0)
            queue_segment(&problem, &routing, &context, &segment);
        return;
    }
    uint64_t keys[SPEC_ITEMS];
    chunk part = {SPEC_ITEMS, keys};
    rank best = NO_RANK;
    if (segment.wanted > 0)
        best = SPEC_ONE_CHUNK ? best_of_short_row(SPEC_TYPE, &problem, &segment, &part, list)
                              : best_of_long_row(SPEC_TYPE, &problem, &segment, &part, list);
    write_row(size, SPEC_PLAIN, &problem, &segment, best);
}
