/* The sieve reads x once, in the order in which it lies in memory, and lists the elements of each
 * row that reach its guess. So long rows that are neighbouring columns cost no more than contiguous
 * ones, and a large k is selected from little more than k candidates.
 *
 * A block takes a tile, which is a stretch of several rows. Neighbouring threads take neighbouring
 * rows. The hits wait in shared memory, so that each row needs one atomic, and its candidates are
 * stored side by side. */
#include "engines/select/gpu/results.cuh"

/* A row has `members` threads in the block, of which this one is `member`. They take the elements
 * of the tile in turn, from the position `begin`. */
typedef struct sifter {
    ranked_row row;
    uint32_t begin, member, members;
} sifter;

enum { MOST_ITEMS = 32 };

RFI_INLINE const char *address_of(rfi_type type, const ranked_row *row, uint32_t position) {
    return row->elements.origin + row->elements.begin * rfi_size_of(type) +
           position * row->elements.step;
}

/* This reads the element again, from the cache. */
RFI_INLINE rank rank_at(rfi_type type, const ranked_row *row, uint32_t position) {
    return rank_element(
        type, row, rfi_load_bits(rfi_size_of(type), address_of(type, row, position)), position);
}

/* Loads this thread's elements, and returns how many it has. */
RFI_INLINE uint32_t load_items(rfi_type type, const sifter *self, uint64_t *bits) {
    const int32_t items = topk_sieve_items(type), size = rfi_size_of(type);
    uint32_t first = self->begin + self->member, length = row_length(&self->row);
    int64_t stride = self->members * self->row.elements.step;
    const char *address = address_of(type, &self->row, first);
    if (first + (items - 1) * self->members < length) {
#pragma unroll
        for (int32_t i = 0; i < items; i++, address += stride)
            bits[i] = rfi_load_bits(size, address);
        return items;
    }
    uint32_t count = first < length ? (length - first - 1) / self->members + 1 : 0;
#pragma unroll
    for (int32_t i = 0; i < items; i++, address += stride)
        bits[i] = i < count ? rfi_load_bits(size, address) : 0;
    return count;
}

/* Returns a bit for each element whose key is at least `bound`. */
RFI_INLINE uint32_t compare_items(rfi_type type, const uint64_t *bits, uint64_t flip,
                                  uint64_t bound) {
    uint32_t hits[2] = {}; /* One word would make a chain. */
    if (!can_compare_floats(type, bound, flip)) {
#pragma unroll
        for (int32_t i = 0; i < topk_sieve_items(type); i++)
            hits[i % 2] |=
                reaches(is_wide(type), quick_key(type, bits[i], flip), bound) ? 1u << i : 0;
        return hits[0] | hits[1];
    }
    uint32_t least = rfi_float_bits(rfi_to_float(type, rfi_key_bits(type, bound, flip)));
#pragma unroll
    for (int32_t smallest = 0; smallest < 2; smallest++) {
#pragma unroll
        for (int32_t i = 0; i < topk_sieve_items(type) && smallest == (flip != 0); i++)
            hits[i % 2] = mark_float32(smallest, hits[i % 2],
                                       rfi_float_bits(rfi_to_float(type, bits[i])), least, 1u << i);
    }
    return hits[0] | hits[1];
}

/* Returns a bit for each of this thread's elements that reaches the threshold. As in filter.cuh,
 * the keys almost always settle that. */
RFI_INLINE uint32_t sift(rfi_type type, const sifter *self, rank threshold) {
    const ranked_row *row = &self->row;
    uint64_t bits[MOST_ITEMS];
    uint32_t count = load_items(type, self, bits);
    uint32_t first = self->begin + self->member, tie = tie_of(threshold);
    bool first_passes = tie_at(row->ties, first) >= tie;
    bool last_passes = tie_at(row->ties, first + (count - 1) * self->members) >= tie;
    bool equal_may_pass = first_passes || last_passes;
    uint64_t key = key_of(is_wide(type), threshold);
    if (count == 0 || (!equal_may_pass && key == rfi_all_bits(type)))
        return 0;
    uint32_t hits =
        compare_items(type, bits, row->flip, key + !equal_may_pass) & UINT32_MAX >> (32 - count);
    RFI_ROLLED
    for (uint32_t left = row->mask || first_passes != last_passes ? hits : 0; left;) {
        uint32_t bit = take_hit(&left), position = first + bit * self->members;
        hits ^= (outranks(is_wide(type), threshold, rank_at(type, row, position)) ||
                 !is_present(row, position))
                << bit;
    }
    return hits;
}

/* A row's hits in the tile have these slots among its candidates. */
typedef struct row_hits {
    ranked_row row;
    uint32_t slot, count;
} row_hits;

RFI_INLINE void store_candidates(rfi_type type, const sifter *self, const uint16_t *offsets,
                                 uint32_t count, rank_list to) {
    enum { IN_FLIGHT = 4 };
    RFI_ROLLED
    for (uint32_t at = self->member; at < count;) {
        rank ranks[IN_FLIGHT];
#pragma unroll
        for (uint32_t i = 0; i < IN_FLIGHT; i++)
            if (at + i * self->members < count)
                ranks[i] = rank_at(type, &self->row, self->begin + offsets[at + i * self->members]);
#pragma unroll
        for (uint32_t i = 0; i < IN_FLIGHT; i++, at += self->members)
            if (at < count)
                store_rank(is_wide(type), to, at, ranks[i]);
    }
}

/* The block's threads each ask L2 for a line of a later tile, and in the first wave for one of
 * their own. So memory stays busy while the guess is made, and while blocks wait at their barriers.
 */
RFI_INLINE void prefetch_tiles(const topk_problem *problem, int64_t row, uint32_t begin,
                               uint32_t length, uint32_t distance) {
    const char *first = rfi_row_address(&problem->segments.rows, &problem->x, row);
    int64_t position = begin + threadIdx.x * length / TOPK_SIEVE_THREADS;
    if (begin < distance && position < problem->segments.row_length)
        prefetch_line(first + position * problem->x.step);
    if (position + distance < problem->segments.row_length)
        prefetch_line(first + (position + distance) * problem->x.step);
}

#include "constants.h"

KERNEL(TOPK_SIEVE_THREADS, TOPK_SIEVE_BLOCKS)
topk_sift(PARAMETER topk_problem problem, PARAMETER topk_sieve_settings settings,
          PARAMETER rfi_context context) {
    extern __shared__ uint16_t offsets[]; /* These are each row's hits, counted from `begin`. */
    __shared__ row_hits found[TOPK_SIEVE_MOST_ROWS];
    const topk_lists *lists = &settings.sieve.candidates;
    uint32_t length = settings.members * topk_sieve_items(SPEC_TYPE),
             pitch = topk_sieve_pitch(length);
    uint32_t column = threadIdx.x % settings.rows;
    uint32_t first_row = blockIdx.x % settings.row_groups * settings.rows, row = first_row + column;
    sifter self = {{},
                   blockIdx.x / settings.row_groups * length,
                   threadIdx.x / settings.rows,
                   settings.members};
    bool has_row = row < problem.segments.rows.count && self.member < self.members;
    if (self.member == 0)
        found[column].count = 0;
    if (has_row)
        prefetch_tiles(&problem, row, self.begin, length, settings.tiles_ahead * length);
    __syncthreads();
    wait_for_previous_kernel();
    let_next_kernel_start();

    if (has_row) {
        topk_segment segment =
            open_segment(rfi_size_of(SPEC_TYPE), false, &problem, &context, row, false);
        self.row = rank_segment(SPEC_TYPE, &problem, &segment);
        if (self.member == 0)
            found[column].row = self.row;
        rank_list window = stored_window(&settings.sieve, &context, row);
        uint32_t hits = sift(SPEC_TYPE, &self, load_rank(is_wide(SPEC_TYPE), window, 0));
        RFI_ROLLED
        for (uint32_t at = hits ? atomicAdd(&found[column].count, __popc(hits)) : 0; hits; at++)
            offsets[column * pitch + at] = self.member + take_hit(&hits) * self.members;
    }
    __syncthreads();
    /* A row's count of candidates goes on past their capacity. */
    if (self.member == 0 && found[column].count > 0)
        found[column].slot = atomicAdd(stored_count(lists, &context, row), found[column].count);
    __syncthreads();

    /* Now neighbouring threads take one row. */
    column = threadIdx.x / settings.members, self.member = threadIdx.x % settings.members;
    if (column >= settings.rows || self.member >= found[column].count)
        return;
    row_hits hits = found[column];
    self.row = hits.row;
    if (hits.slot + hits.count <= lists->row_capacity)
        store_candidates(
            SPEC_TYPE, &self, offsets + column * pitch, hits.count,
            list_from(stored_ranks(&problem, lists, &context, first_row + column), hits.slot));
}
