/* The sieve reads x once, in the order in which it lies in memory, and lists the elements of each
 * row that reach its guess. So long rows that are neighbouring columns cost no more than contiguous
 * ones, and a large k is selected from little more than k candidates.
 *
 * A block takes a tile, which is a stretch of several rows. Neighbouring threads take neighbouring
 * rows. The hits wait in shared memory, so that each row needs one atomic, and its candidates are
 * stored side by side. The next tile loads meanwhile. */
#include "engines/select/gpu/passes.cuh"
#include "engines/select/gpu/results.cuh"

/* A row has `members` threads in the block, of which this one is `member`. They take the elements
 * of a tile in turn. */
typedef struct sifter {
    ranked_row row;
    rank threshold;
    uint32_t member, members;
    uint16_t *offsets; /* The row's hits in a tile wait here, counted from the tile's start. */
    uint32_t *count, *slot;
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

/* Starts to load this thread's elements of the tile at `begin`, and returns how many it has. */
RFI_INLINE uint32_t load_items(rfi_type type, const sifter *self, uint32_t begin, uint64_t *bits) {
    const int32_t items = topk_sieve_items(type);
    uint32_t first = begin + self->member, length = row_length(&self->row), count = items;
    if (first + (items - 1) * self->members >= length)
        count = first < length ? (length - first - 1) / self->members + 1 : 0;
    int64_t stride = self->members * self->row.elements.step;
    const char *address = address_of(type, &self->row, first);
#pragma unroll
    for (int32_t i = 0; i < items; i++, address += stride)
        if (i < count)
            bits[i] = rfi_load_bits(rfi_size_of(type), address);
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

/* Returns a bit for each of this thread's `count` elements that reaches the threshold. As in
 * filter.cuh, the keys almost always settle that. */
RFI_INLINE uint32_t sift(rfi_type type, const sifter *self, uint32_t begin, const uint64_t *bits,
                         uint32_t count) {
    const ranked_row *row = &self->row;
    uint32_t first = begin + self->member, tie = tie_of(self->threshold);
    bool first_passes = tie_at(row->ties, first) >= tie;
    bool last_passes = tie_at(row->ties, first + (count - 1) * self->members) >= tie;
    bool equal_may_pass = first_passes || last_passes;
    uint64_t key = key_of(is_wide(type), self->threshold);
    if (count == 0 || (!equal_may_pass && key == rfi_all_bits(type)))
        return 0;
    uint32_t hits =
        compare_items(type, bits, row->flip, key + !equal_may_pass) & UINT32_MAX >> (32 - count);
    for (uint32_t left = row->mask || first_passes != last_passes ? hits : 0; left;) {
        uint32_t bit = take_hit(&left), position = first + bit * self->members;
        hits ^= (outranks(is_wide(type), self->threshold, rank_at(type, row, position)) ||
                 !is_present(row, position))
                << bit;
    }
    return hits;
}

/* The whole block calls this. It appends a tile's hits to the rows' candidates, whose counts go on
 * past their capacity. */
RFI_INLINE void append_tile(rfi_type type, const sifter *self, uint32_t begin, uint32_t hits,
                            common_list to) {
    enum { IN_FLIGHT = 4 };
    RFI_ROLLED
    for (uint32_t at = hits ? atomicAdd(self->count, __popc(hits)) : 0; hits;)
        self->offsets[at++] = self->member + take_hit(&hits) * self->members;
    __syncthreads();
    uint32_t count = self->member < self->members ? *self->count : 0;
    if (count > 0 && self->member == 0)
        *self->slot = atomicAdd(to.count, count);
    __syncthreads();
    if (self->member == 0)
        *self->count = 0;
    uint32_t slot = count > 0 ? *self->slot : 0;
    RFI_ROLLED
    for (uint32_t at = self->member; at < count && slot + count <= to.capacity;) {
        rank ranks[IN_FLIGHT];
#pragma unroll
        for (uint32_t i = 0; i < IN_FLIGHT; i++)
            if (at + i * self->members < count)
                ranks[i] = rank_at(type, &self->row, begin + self->offsets[at + i * self->members]);
#pragma unroll
        for (uint32_t i = 0; i < IN_FLIGHT; i++, at += self->members)
            if (at < count)
                store_rank(is_wide(type), to.ranks, slot + at, ranks[i]);
    }
    __syncthreads();
}

/* The block's threads each ask L2 for a line of its first tiles, while the guess is made. */
RFI_INLINE void prefetch_tiles(const topk_problem *problem, const topk_sieve_settings *settings,
                               int64_t row, uint32_t begin, uint32_t length) {
    const char *first = rfi_row_address(&problem->segments.rows, &problem->x, row);
    int64_t position = begin + threadIdx.x * length / TOPK_SIEVE_THREADS;
    RFI_ROLLED
    for (uint32_t tile = 0; tile < settings->prefetched && position < problem->segments.row_length;
         tile++, position += settings->parts * length)
        prefetch_line(first + position * problem->x.step);
}

#include "constants.h"

KERNEL(TOPK_SIEVE_THREADS, TOPK_SIEVE_BLOCKS)
topk_sift(PARAMETER topk_problem problem, PARAMETER topk_sieve_settings settings,
          PARAMETER rfi_context context) {
    extern __shared__ uint16_t offsets[];
    __shared__ uint32_t counts[TOPK_SIEVE_MOST_ROWS], slots[TOPK_SIEVE_MOST_ROWS];
    const topk_lists *lists = &settings.sieve.candidates;
    uint32_t column = threadIdx.x % settings.rows,
             length = settings.members * topk_sieve_items(SPEC_TYPE);
    uint32_t begin = blockIdx.x / settings.row_groups * length, stride = settings.parts * length;
    uint32_t longest = rfi_min(problem.segments.row_length, INT32_MAX);
    int64_t number = blockIdx.x % settings.row_groups * settings.rows + column;
    sifter self = {{},
                   NO_RANK,
                   threadIdx.x / settings.rows,
                   settings.members,
                   offsets + column * topk_sieve_pitch(length),
                   &counts[column],
                   &slots[column]};
    bool has_row = number < problem.segments.rows.count && self.member < self.members;
    if (self.member == 0)
        *self.count = 0;
    if (has_row)
        prefetch_tiles(&problem, &settings, number, begin, length);
    __syncthreads();
    wait_for_previous_kernel();
    let_next_kernel_start();

    if (has_row) {
        topk_segment segment =
            open_segment(rfi_size_of(SPEC_TYPE), false, &problem, &context, number, false);
        self.row = rank_segment(SPEC_TYPE, &problem, &segment);
        self.threshold =
            load_rank(is_wide(SPEC_TYPE), stored_window(&settings.sieve, &context, number), 0);
    }
    common_list candidates = {stored_ranks(&problem, lists, &context, number),
                              stored_count(lists, &context, number), (uint32_t)lists->row_capacity};
    uint64_t bits[MOST_ITEMS] = {};
    uint32_t count = load_items(SPEC_TYPE, &self, begin, bits);
    RFI_ROLLED
    for (; begin < longest; begin += stride) {
        uint32_t hits = sift(SPEC_TYPE, &self, begin, bits, count);
        count = load_items(SPEC_TYPE, &self, begin + stride, bits);
        append_tile(SPEC_TYPE, &self, begin, hits, candidates);
    }
}
