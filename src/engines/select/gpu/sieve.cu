/* The sieve reads x once, in the order in which it lies in memory, and lists the elements of each
 * row that reach its guess. So long rows that are neighbouring columns cost no more than contiguous
 * ones, and a large k is selected from little more than k candidates.
 *
 * A block takes a tile, which is a stretch of several rows. Neighbouring threads take neighbouring
 * rows. The hits wait in shared memory, so that each row needs one atomic, and its candidates are
 * stored side by side. */
#include "engines/select/gpu/results.cuh"

/* A row has `members` threads in the tile, of which this one is `member`. They take its elements in
 * turn. */
typedef struct tile_row {
    ranked_row row;
    const char *first; /* This is the address of the position `begin`. */
    uint32_t begin, member, members;
} tile_row;

enum { MOST_ITEMS = 32 };

/* This reads the element again, from the cache. */
RFI_INLINE rank rank_in_tile(rfi_type type, const tile_row *mine, uint32_t offset) {
    uint64_t bits =
        rfi_load_bits(rfi_size_of(type), mine->first + offset * mine->row.elements.step);
    return rank_element(type, &mine->row, bits, mine->begin + offset);
}

/* Returns a bit for each element whose key is at least `bound`. */
RFI_INLINE uint32_t compare_items(rfi_type type, const uint64_t *bits, uint64_t flip,
                                  uint64_t bound) {
    uint32_t hits = 0;
    if (!can_compare_floats(type, bound, flip)) {
#pragma unroll
        for (int32_t i = 0; i < topk_sieve_items(type); i++)
            hits |= reaches(is_wide(type), quick_key(type, bits[i], flip), bound) << i;
        return hits;
    }
    uint32_t least = rfi_float_bits(rfi_to_float(type, rfi_key_bits(type, bound, flip)));
#pragma unroll
    for (int32_t smallest = 0; smallest < 2; smallest++) {
#pragma unroll
        for (int32_t i = 0; i < topk_sieve_items(type) && smallest == (flip != 0); i++)
            hits = mark_float32(smallest, hits, rfi_float_bits(rfi_to_float(type, bits[i])), least,
                                1u << i);
    }
    return hits;
}

/* Returns a bit for each of this thread's elements that reaches the threshold. As in filter.cuh,
 * the keys almost always settle that. */
RFI_INLINE uint32_t sift(rfi_type type, const tile_row *mine, rank threshold) {
    const ranked_row *row = &mine->row;
    const int32_t items = topk_sieve_items(type), size = rfi_size_of(type);
    uint32_t first = mine->begin + mine->member, length = row_length(row);
    if (first >= length)
        return 0;
    uint32_t count = items;
    int64_t stride = mine->members * row->elements.step;
    const char *address = mine->first + mine->member * row->elements.step;
    uint64_t bits[MOST_ITEMS];
    if (first + (items - 1) * mine->members < length) {
#pragma unroll
        for (int32_t i = 0; i < items; i++, address += stride)
            bits[i] = rfi_load_bits(size, address);
    } else {
        count = (length - first - 1) / mine->members + 1;
#pragma unroll
        for (int32_t i = 0; i < items; i++, address += stride)
            bits[i] = i < count ? rfi_load_bits(size, address) : 0;
    }

    bool first_passes = tie_at(row->ties, first) >= tie_of(threshold);
    bool last_passes = tie_at(row->ties, first + (count - 1) * mine->members) >= tie_of(threshold);
    bool equal_may_pass = first_passes || last_passes;
    uint64_t key = key_of(is_wide(type), threshold);
    if (!equal_may_pass && key == rfi_all_bits(type))
        return 0;
    uint32_t hits =
        compare_items(type, bits, row->flip, key + !equal_may_pass) & UINT32_MAX >> (32 - count);
    for (uint32_t left = row->mask || first_passes != last_passes ? hits : 0; left;) {
        uint32_t bit = take_hit(&left), position = first + bit * mine->members;
        rank found = rank_in_tile(type, mine, position - mine->begin);
        hits ^= (outranks(is_wide(type), threshold, found) || !is_present(row, position)) << bit;
    }
    return hits;
}

/* The block's threads each ask L2 for a line of the tile that starts at `begin`. So memory stays
 * busy while the guess is made, and while the blocks wait at their barriers. */
RFI_INLINE void prefetch_tile(const topk_problem *problem, const char *row, int64_t begin,
                              uint32_t length) {
    int64_t position = begin + threadIdx.x * length / TOPK_SIEVE_THREADS;
    if (position < problem->segments.row_length && !problem->segments.windowed)
        prefetch_line(row + position * problem->x.step);
}

RFI_INLINE void store_candidates(rfi_type type, const tile_row *mine, const uint16_t *offsets,
                                 uint32_t count, rank_list to) {
    enum { IN_FLIGHT = 4 };
    RFI_ROLLED
    for (uint32_t at = mine->member; at < count;) {
        rank ranks[IN_FLIGHT];
#pragma unroll
        for (uint32_t i = 0; i < IN_FLIGHT; i++)
            ranks[i] = rank_in_tile(type, mine, offsets[min(at + i * mine->members, count - 1)]);
#pragma unroll
        for (uint32_t i = 0; i < IN_FLIGHT; i++, at += mine->members)
            if (at < count)
                store_rank(is_wide(type), to, at, ranks[i]);
    }
}

#include "constants.h"

KERNEL(TOPK_SIEVE_THREADS, 3)
topk_sift(PARAMETER topk_problem problem, PARAMETER topk_sieve_settings settings,
          PARAMETER rfi_context context) {
    extern __shared__ uint16_t all_offsets[];
    __shared__ uint32_t counts[TOPK_SIEVE_MOST_ROWS], slots[TOPK_SIEVE_MOST_ROWS];
    const topk_lists *lists = &settings.sieve.candidates;
    int64_t stretch = block_number();
    uint32_t column = threadIdx.x % settings.rows,
             length = settings.members * topk_sieve_items(SPEC_TYPE);
    int64_t number = divmod(&stretch, settings.row_groups) * settings.rows + column;
    tile_row mine = {
        {}, NULL, (uint32_t)stretch * length, threadIdx.x / settings.rows, settings.members};
    bool has_work = number < problem.segments.rows.count && mine.member < mine.members &&
                    stretch * length < rfi_min(problem.segments.row_length, INT32_MAX);
    uint16_t *offsets = all_offsets + column * topk_sieve_pitch(length);
    if (threadIdx.x < settings.rows)
        counts[threadIdx.x] = 0;
    if (has_work && settings.tiles_ahead > 0) {
        const char *row = rfi_row_address(&problem.segments.rows, &problem.x, number);
        if (stretch < settings.tiles_ahead)
            prefetch_tile(&problem, row, mine.begin, length);
        prefetch_tile(&problem, row, (stretch + settings.tiles_ahead) * length, length);
    }
    __syncthreads();
    wait_for_previous_kernel();
    let_next_kernel_start();

    if (has_work) {
        topk_segment segment =
            open_segment(rfi_size_of(SPEC_TYPE), false, &problem, &context, number, false);
        mine.row = rank_segment(SPEC_TYPE, &problem, &segment);
        mine.first = rfi_at(segment.x, mine.begin);
        rank_list window = stored_window(&settings.sieve, &context, number);
        uint32_t hits = sift(SPEC_TYPE, &mine, load_rank(is_wide(SPEC_TYPE), window, 0));
        for (uint32_t slot = hits ? atomicAdd(&counts[column], __popc(hits)) : 0; hits;)
            offsets[slot++] = mine.member + take_hit(&hits) * mine.members;
    }
    __syncthreads();
    uint32_t count = has_work ? counts[column] : 0;
    if (count > 0 && mine.member == 0)
        slots[column] = atomicAdd(stored_count(lists, &context, number), count);
    __syncthreads();
    if (count > 0 && slots[column] + count <= lists->row_capacity)
        store_candidates(SPEC_TYPE, &mine, offsets, count,
                         list_from(stored_ranks(&problem, lists, &context, number), slots[column]));
}
