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

/* Returns a bit for each of this thread's elements that reaches the threshold. */
RFI_INLINE uint32_t sift(rfi_type type, const tile_row *mine, rank threshold) {
    enum { MOST_ITEMS = 32 };
    const ranked_row *row = &mine->row;
    const int32_t items = topk_sieve_items(type);
    uint32_t position = mine->begin + mine->member, hits = 0;
    int32_t left = row_length(row) - position;
    const char *address = mine->first + mine->member * row->elements.step;
    uint64_t bits[MOST_ITEMS];
#pragma unroll
    for (int32_t i = 0; i < items; i++, address += mine->members * row->elements.step)
        bits[i] = i * (int32_t)mine->members < left ? rfi_load_bits(rfi_size_of(type), address) : 0;
#pragma unroll
    for (int32_t i = 0; i < items; i++) {
        rank found = rank_element(type, row, bits[i], position + i * mine->members);
        hits |= outranks(is_wide(type), threshold, found) ? 0 : 1u << i;
    }
    if (!row->mask && (items - 1) * (int32_t)mine->members < left)
        return hits;
    for (uint32_t rest = hits; rest;) {
        uint32_t bit = take_hit(&rest), further = bit * mine->members;
        hits ^= !((int32_t)further < left && is_present(row, position + further)) << bit;
    }
    return hits;
}

/* The elements are read again, from the cache. The count goes on past the capacity. */
RFI_INLINE void store_candidates(rfi_type type, const tile_row *mine, const uint16_t *offsets,
                                 uint32_t count, rank_list to) {
#pragma unroll 4
    for (uint32_t i = mine->member; i < count; i += mine->members) {
        uint64_t bits =
            rfi_load_bits(rfi_size_of(type), mine->first + offsets[i] * mine->row.elements.step);
        store_rank(is_wide(type), to, i,
                   rank_element(type, &mine->row, bits, mine->begin + offsets[i]));
    }
}

#include "constants.h"

KERNEL(TOPK_SIEVE_THREADS, 4)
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
