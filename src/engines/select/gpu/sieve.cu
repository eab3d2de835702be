/* The sieve reads x once, in the order in which it lies in memory, and lists the elements of each
 * row that reach its guess. So long rows that are neighbouring columns cost no more than contiguous
 * ones, and a large k is selected from little more than k candidates.
 *
 * A block takes a few tiles, each a stretch of the same several rows. Neighbouring threads take
 * neighbouring rows, and a row's threads, its members, take its elements in turn. The hits wait in
 * shared memory, so that each row needs one atomic, and its candidates are stored side by side. */
#include "engines/select/gpu/passes.cuh"
#include "engines/select/gpu/results.cuh"

/* This lies in shared memory, since the elements fill the registers. */
typedef struct sieved_row {
    int64_t x_offset, mask_offset; /* The compiler would not know that pointers are global. */
    uint64_t least_key;            /* These two make the guess. */
    uint32_t least_tie;
    uint32_t length;
    uint32_t waiting; /* This counts the hits, even past the room for them, */
    uint32_t full_at; /* and this is where the first thread that found no room would have begun. */
    uint32_t slot;    /* The waiting hits go here among the row's candidates. */
} sieved_row;

typedef struct sifter {
    const topk_problem *problem;
    const topk_sieve_settings *settings;
    const rfi_context *context;
    sieved_row *rows;
    char *shared;
    uint32_t column; /* This thread's row has this place among the block's. */
} sifter;

RFI_INLINE uint32_t row_number(const sifter *self) {
    return blockIdx.x % self->settings->row_groups * self->settings->rows + self->column;
}

RFI_INLINE bool has_row(const sifter *self) {
    return self->column < self->settings->rows &&
           row_number(self) < self->problem->segments.rows.count;
}

RFI_INLINE ranked_row ranked(const sifter *self) {
    const topk_problem *problem = self->problem;
    const sieved_row *row = &self->rows[self->column];
    return {{problem->x.data + row->x_offset, problem->x.step, 0, row->length},
            problem->flip,
            tie_rule_for(row->length, problem->later_wins),
            problem->mask.size ? problem->mask.data + row->mask_offset : NULL,
            problem->mask.step};
}

/* A waiting hit has its own bits in place of a key. */
RFI_INLINE rank_list waiting_hits(const sifter *self) {
    return list_from(rank_list_in(self->shared, TOPK_SIEVE_WAITING),
                     self->column * self->settings->room);
}

RFI_INLINE common_list candidates_of(const sifter *self) {
    const topk_lists *lists = &self->settings->sieve.candidates;
    return {stored_ranks(self->problem, lists, self->context, row_number(self)),
            stored_count(lists, self->context, row_number(self)), (uint32_t)lists->row_capacity};
}

RFI_INLINE sieved_row open_row(rfi_type type, const sifter *self) {
    topk_segment segment = open_segment(rfi_size_of(type), false, self->problem, self->context,
                                        row_number(self), false);
    rank guess = load_rank(is_wide(type),
                           stored_window(&self->settings->sieve, self->context, segment.row), 0);
    return {segment.x.first - self->problem->x.data,
            segment.mask.first - self->problem->mask.data,
            key_of(is_wide(type), guess),
            tie_of(guess),
            segment.length,
            0,
            UINT32_MAX};
}

/* Loads this thread's elements from `first`, which is in the row, and returns how many it has. */
RFI_INLINE uint32_t load_items(rfi_type type, const span *row, uint32_t first, uint32_t members,
                               uint64_t *bits) {
    const int32_t items = topk_sieve_items(type), size = rfi_size_of(type);
    uint32_t left = row->end - first;
    int64_t stride = members * row->step;
    const char *address = row->origin + first * row->step;
    if ((items - 1) * members < left) {
#pragma unroll
        for (int32_t i = 0; i < items; i++, address += stride)
            bits[i] = rfi_load_bits(size, address);
        return items;
    }
    uint32_t count = (left - 1) / members + 1;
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

/* This walks a list in shared memory by 32-bit addresses, in a third of the instructions. */
typedef struct shared_cursor {
    uint32_t leading, ties;
} shared_cursor;

RFI_INLINE void push_rank(bool wide, shared_cursor *at, rank value) {
    rank_list rest = {(uint64_t *)__cvta_shared_to_generic(at->leading),
                      (uint32_t *)__cvta_shared_to_generic(at->ties)};
    store_rank(wide, rest, 0, value);
    *at = {at->leading + (uint32_t)sizeof *rest.leading, at->ties + (uint32_t)sizeof *rest.ties};
}

/* Returns whether there was room for all of this thread's hits. `tie` is its first element's. */
RFI_INLINE bool add_waiting(rfi_type type, const sifter *self, const uint64_t *bits, uint32_t hits,
                            uint32_t tie, uint32_t tie_step) {
    enum { GROUP = 4 }; /* Most groups of so many have no hit in the whole warp. */
    sieved_row *row = &self->rows[self->column];
    uint32_t slot = atomicAdd(&row->waiting, __popc(hits));
    if (slot + __popc(hits) > self->settings->room) {
        atomicMin(&row->full_at, slot);
        return false;
    }
    rank_list list = list_from(waiting_hits(self), slot);
    shared_cursor to = {pinned_word(shared_address(list.leading)), shared_address(list.ties)};
#pragma unroll
    for (int32_t group = 0; group < topk_sieve_items(type); group += GROUP) {
        if (!(hits >> group & (1 << GROUP) - 1))
            continue;
#pragma unroll
        for (int32_t i = group; i < group + GROUP; i++)
            if (hits >> i & 1)
                push_rank(is_wide(type), &to,
                          make_rank(is_wide(type), bits[i], tie + i * tie_step));
    }
    return true;
}

/* Sifts this thread's elements of a tile, from `first`. As in filter.cuh, the keys almost always
 * settle which of them reach the guess. This returns the hits that are in doubt or found no room.
 */
RFI_INLINE uint32_t sift(rfi_type type, const sifter *self, uint32_t first) {
    const sieved_row *guess = &self->rows[self->column];
    ranked_row row = ranked(self);
    uint32_t members = self->settings->members;
    uint64_t bits[TOPK_SIEVE_MOST_ITEMS];
    uint32_t count = load_items(type, &row.elements, first, members, bits);
    uint32_t tie = tie_at(row.ties, first), tie_step = members * row.ties.scale;
    bool first_passes = tie >= guess->least_tie;
    bool last_passes = tie + (count - 1) * tie_step >= guess->least_tie;
    bool needs_more = !first_passes && !last_passes;
    if (needs_more && guess->least_key == rfi_all_bits(type))
        return 0;
    uint32_t hits = compare_items(type, bits, row.flip, guess->least_key + needs_more) &
                    UINT32_MAX >> (32 - count);
    bool are_sure = !row.mask && first_passes == last_passes;
    return hits && are_sure && add_waiting(type, self, bits, hits, tie, tie_step) ? 0 : hits;
}

RFI_INLINE rank rank_at(rfi_type type, const ranked_row *row, uint32_t position) {
    const char *address = row->elements.origin + position * row->elements.step;
    return rank_element(type, row, rfi_load_bits(rfi_size_of(type), address), position);
}

/* Reads such hits again, and adds the true ones straight to the candidates. */
RFI_INLINE void add_directly(rfi_type type, const sifter *self, uint32_t first, uint32_t hits) {
    const sieved_row *guess = &self->rows[self->column];
    const bool wide = is_wide(type);
    ranked_row row = ranked(self);
    RFI_ROLLED
    for (uint32_t left = hits; left;) {
        uint32_t bit = take_hit(&left), position = first + bit * self->settings->members;
        if (outranks(wide, make_rank(wide, guess->least_key, guess->least_tie),
                     rank_at(type, &row, position)) ||
            !is_present(&row, position))
            hits ^= 1u << bit;
    }
    common_list to = candidates_of(self);
    uint32_t slot = hits ? atomicAdd(to.count, __popc(hits)) : 0;
    RFI_ROLLED
    for (; hits && slot < to.capacity; slot++)
        store_rank(wide, to.ranks, slot,
                   rank_at(type, &row, first + take_hit(&hits) * self->settings->members));
}

/* The whole block calls this, and now neighbouring threads take the same row. A row whose
 * candidates overflow is read again later, so its hits may be dropped. */
RFI_INLINE void store_waiting(rfi_type type, sifter *self) {
    const bool wide = is_wide(type);
    uint32_t members = self->settings->members, member = threadIdx.x % members;
    self->column = threadIdx.x / members;
    sieved_row *row = &self->rows[self->column];
    uint32_t count = has_row(self) ? min(row->waiting, row->full_at) : 0;
    common_list to = candidates_of(self);
    if (member == 0 && count > 0)
        row->slot = atomicAdd(to.count, count);
    __syncthreads();
#pragma unroll 4
    for (uint32_t i = member; i < count && row->slot + count <= to.capacity; i += members) {
        rank hit = load_rank(wide, waiting_hits(self), i);
        uint64_t key = quick_key(type, key_of(wide, hit), self->problem->flip);
        store_rank(wide, to.ranks, row->slot + i, make_rank(wide, key, tie_of(hit)));
    }
}

/* Each thread asks L2 for a line of the tile from `begin`, which loads while the guess is made. */
RFI_INLINE void prefetch_tile(const sifter *self, uint32_t begin, uint32_t length) {
    const topk_problem *problem = self->problem;
    uint32_t position = begin + threadIdx.x * length / TOPK_SIEVE_THREADS;
    if (position < problem->segments.row_length)
        prefetch_line(rfi_row_address(&problem->segments.rows, &problem->x, row_number(self)) +
                      position * problem->x.step);
}

#include "constants.h"

KERNEL(TOPK_SIEVE_THREADS, TOPK_SIEVE_BLOCKS)
topk_sift(PARAMETER topk_problem problem, PARAMETER topk_sieve_settings settings,
          PARAMETER rfi_context context) {
    extern __shared__ __align__(16) char shared[];
    __shared__ sieved_row rows[TOPK_SIEVE_MOST_ROWS];
    sifter self = {&problem, &settings, &context, rows, shared, threadIdx.x % settings.rows};
    uint32_t member = threadIdx.x / settings.rows;
    uint32_t length = settings.members * topk_sieve_items(SPEC_TYPE);
    uint32_t begin = blockIdx.x / settings.row_groups * settings.tiles * length;
    bool sifts = has_row(&self) && member < settings.members;
    if (sifts)
        prefetch_tile(&self, begin, length);
    wait_for_previous_kernel();
    let_next_kernel_start();
    if (sifts && member == 0)
        rows[self.column] = open_row(SPEC_TYPE, &self);
    __syncthreads();

    uint32_t end = sifts ? min(begin + settings.tiles * length, rows[self.column].length) : 0;
    RFI_ROLLED
    for (uint32_t first = begin + member; first < end; first += length)
        if (uint32_t left_over = sift(SPEC_TYPE, &self, first))
            add_directly(SPEC_TYPE, &self, first, left_over);
    __syncthreads();
    store_waiting(SPEC_TYPE, &self);
}
