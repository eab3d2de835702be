/* The sieve reads x once, in the order in which it lies in memory, and lists the elements of each
 * row that reach its guess. So long rows that are neighbouring columns cost no more than contiguous
 * ones, and a large k is selected from little more than k candidates.
 *
 * A block takes a few tiles, each a stretch of the same several rows. Neighbouring threads take
 * neighbouring rows. The hits wait in shared memory, so that each row needs one atomic, and its
 * candidates are stored side by side. */
#include "engines/select/gpu/passes.cuh"
#include "engines/select/gpu/results.cuh"

enum { MOST_ITEMS = 32 };

/* A row has `members` threads in the block, which take the elements of a tile in turn. */
typedef struct sifter {
    ranked_row row;
    rank threshold;
    uint32_t members;
} sifter;

RFI_INLINE const char *address_of(rfi_type type, const ranked_row *row, uint32_t position) {
    const span *elements = &row->elements;
    return elements->origin + elements->begin * rfi_size_of(type) + position * elements->step;
}

/* Loads this thread's elements from `first`, which is in the row, and returns how many it has. */
RFI_INLINE uint32_t load_items(rfi_type type, const sifter *self, uint32_t first, uint64_t *bits) {
    const int32_t items = topk_sieve_items(type), size = rfi_size_of(type);
    uint32_t left = row_length(&self->row) - first;
    int64_t stride = self->members * self->row.elements.step;
    const char *address = address_of(type, &self->row, first);
    if ((items - 1) * self->members < left) {
#pragma unroll
        for (int32_t i = 0; i < items; i++, address += stride)
            bits[i] = rfi_load_bits(size, address);
        return items;
    }
    uint32_t count = (left - 1) / self->members + 1;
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

/* Returns a bit for each of this thread's elements from `first` that may reach the threshold. As in
 * filter.cuh, the keys almost always settle that. */
RFI_INLINE uint32_t sift(rfi_type type, const sifter *self, uint32_t first) {
    const ranked_row *row = &self->row;
    uint64_t bits[MOST_ITEMS], key = key_of(is_wide(type), self->threshold);
    uint32_t count = load_items(type, self, first, bits),
             last = first + (count - 1) * self->members;
    bool equal_may_pass =
        max(tie_at(row->ties, first), tie_at(row->ties, last)) >= tie_of(self->threshold);
    bool needs_more = !equal_may_pass && key < rfi_all_bits(type);
    return compare_items(type, bits, row->flip, key + needs_more) & UINT32_MAX >> (32 - count);
}

/* The count goes on past the capacity. This returns whether there was room. */
RFI_INLINE bool append_rank(bool wide, common_list list, rank value) {
    uint32_t slot = atomicAdd(list.count, 1);
    if (slot < list.capacity)
        store_rank(wide, list.ranks, slot, value);
    return slot < list.capacity;
}

RFI_INLINE common_list candidates_of(const topk_problem *problem, const topk_sieve *sieve,
                                     const rfi_context *context, uint32_t row) {
    const topk_lists *lists = &sieve->candidates;
    return {stored_ranks(problem, lists, context, row), stored_count(lists, context, row),
            (uint32_t)lists->row_capacity};
}

/* Reads a hit again, from the cache. It returns NO_RANK if it is no candidate after all. */
RFI_INLINE rank confirm_hit(rfi_type type, const sifter *self, uint32_t position) {
    const ranked_row *row = &self->row;
    uint64_t bits = rfi_load_bits(rfi_size_of(type), address_of(type, row, position));
    rank found = rank_element(type, row, bits, position);
    return is_present(row, position) && !outranks(is_wide(type), self->threshold, found) ? found
                                                                                         : NO_RANK;
}

/* Each thread asks L2 for a line of the tile from `begin`. */
RFI_INLINE void prefetch_tile(const topk_problem *problem, const char *row, uint32_t begin,
                              uint32_t length) {
    uint32_t position = begin + threadIdx.x * length / TOPK_SIEVE_THREADS;
    if (position < problem->segments.row_length)
        prefetch_line(row + position * problem->x.step);
}

#include "constants.h"

KERNEL(TOPK_SIEVE_THREADS, TOPK_SIEVE_BLOCKS)
topk_sift(PARAMETER topk_problem problem, PARAMETER topk_sieve_settings settings,
          PARAMETER rfi_context context) {
    enum { PREFETCHED = 2 }; /* So many tiles load while the guess is made. */
    extern __shared__ __align__(16) char shared[];
    __shared__ uint32_t counts[TOPK_SIEVE_MOST_ROWS], slots[TOPK_SIEVE_MOST_ROWS];
    const bool wide = is_wide(SPEC_TYPE);
    uint32_t members = settings.members, length = members * topk_sieve_items(SPEC_TYPE);
    uint32_t column = threadIdx.x % settings.rows, member = threadIdx.x / settings.rows;
    uint32_t first_row = blockIdx.x % settings.row_groups * settings.rows, row = first_row + column;
    uint32_t begin = blockIdx.x / settings.row_groups * settings.tiles * length;
    bool has_row = row < problem.segments.rows.count && member < members;
    rank_list waiting = rank_list_in(shared, TOPK_SIEVE_WAITING);
    if (member == 0)
        counts[column] = 0;
    if (has_row) {
        const char *first = rfi_row_address(&problem.segments.rows, &problem.x, row);
        for (uint32_t tile = 0; tile < min(settings.tiles, settings.prefetched); tile++)
            prefetch_tile(&problem, first, begin + tile * length, length);
    }
    __syncthreads();
    wait_for_previous_kernel();
    let_next_kernel_start();

    if (has_row) {
        topk_segment segment =
            open_segment(rfi_size_of(SPEC_TYPE), false, &problem, &context, row, false);
        sifter self = {rank_segment(SPEC_TYPE, &problem, &segment),
                       load_rank(wide, stored_window(&settings.sieve, &context, row), 0), members};
        uint32_t end = min(begin + settings.tiles * length, segment.length);
        RFI_ROLLED
        for (uint32_t first = begin + member; first < end; first += length) {
            RFI_ROLLED
            for (uint32_t hits = sift(SPEC_TYPE, &self, first); hits;) {
                rank found = confirm_hit(SPEC_TYPE, &self, first + take_hit(&hits) * members);
                common_list own = {list_from(waiting, column * settings.room), &counts[column],
                                   settings.room};
                if (found != NO_RANK && !append_rank(wide, own, found))
                    append_rank(wide, candidates_of(&problem, &settings.sieve, &context, row),
                                found);
            }
        }
    }
    __syncthreads();
    if (member == 0 && counts[column] > 0)
        slots[column] = atomicAdd(stored_count(&settings.sieve.candidates, &context, row),
                                  min(counts[column], settings.room));
    __syncthreads();

    /* Now neighbouring threads take one row. */
    column = threadIdx.x / members;
    uint32_t count = column < settings.rows ? min(counts[column], settings.room) : 0;
    common_list to = candidates_of(&problem, &settings.sieve, &context, first_row + column);
#pragma unroll 4
    for (uint32_t i = threadIdx.x % members; i < count && slots[column] + count <= to.capacity;
         i += members)
        store_rank(wide, to.ranks, slots[column] + i,
                   load_rank(wide, waiting, column * settings.room + i));
}
