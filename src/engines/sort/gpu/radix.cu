/* This is one pass of a one-sweep LSD radix sort, for segments too long for a block. It reads and
 * writes each element once. A block sorts a tile by the digit in shared memory, so that its stores
 * lie side by side, and learns from the tiles before it where each run goes (tiles.cuh).
 *
 * A warp holds a run of the tile, and thread v answers for the digit value v. */
#include "cuda/device/block.cuh"
#include "cuda/device/pack.cuh"
#include "engines/sort/gpu/keys.cuh"
#include "engines/sort/gpu/tiles.cuh"

enum { MOST_ITEMS = 32, STORE_BATCH = 4 };

/* These are the kernel's constants. */
typedef struct radix_variant {
    rfi_type type;
    bool is_indexed;
    uint32_t threads, items;
} radix_variant;

typedef struct held_elements {
    uint64_t bits[MOST_ITEMS];
    uint32_t positions[MOST_ITEMS];
    uint32_t digits[MOST_ITEMS / 4]; /* four to a word */
} held_elements;

/* These lie in shared memory. */
typedef struct tile_tables {
    uint32_t *counters; /* [warps, SORT_RADIX]: first counts, and then places in the sorted tile */
    uint32_t *positions;
    char *bits;
    uint32_t *shifts; /* Each takes a run from its place in the sorted tile to its slot. */
    uint32_t *scratch;
} tile_tables;

/* Returns a word whose low byte is the element's digit, not yet flipped. */
RFI_INLINE uint32_t digit_of(radix_variant of, const sort_job *job, uint64_t bits) {
    uint64_t key = unflipped_key(of.type, bits);
    return __byte_perm(key, key >> 32, job->settings->digit);
}

RFI_INLINE uint32_t warp_start(radix_variant of) {
    return warp_index() * WARP_SIZE * of.items;
}

RFI_INLINE int32_t items_present(radix_variant of, const radix_tile *tile) {
    return (int32_t)(tile->count - warp_start(of) - lane_index() + WARP_SIZE - 1) >> 5;
}

RFI_INLINE bool warp_is_busy(radix_variant of, const radix_tile *tile) {
    return __any_sync(ALL_LANES, items_present(of, tile) > 0);
}

/* Leaves `item` as it is unless it is wanted. */
RFI_INLINE uint64_t load_item(bool is_wanted, int32_t size, const char *address, uint64_t item) {
    pack words = {{(uint32_t)item, (uint32_t)(item >> 32)}};
    load_pack_if(is_wanted, size, 1, address, &words);
    return size == 8 ? element_in_words(8, words.words, 0) : words.words[0];
}

/* This is a thread's way into a tile that it is to load. */
typedef struct tile_source {
    const char *bits, *positions;
    int32_t bits_present, positions_present;
} tile_source;

RFI_INLINE tile_source source_of(radix_variant of, const radix_tile *tile, bool is_wanted) {
    int32_t present = is_wanted ? items_present(of, tile) : 0;
    uint32_t first = warp_start(of) + lane_index();
    return {rfi_at(tile->from.bits, first), rfi_at(tile->from.positions, first), present,
            tile->from.positions.size ? present : 0};
}

RFI_INLINE void load_tile(radix_variant of, const radix_tile *tile, held_elements *mine) {
    tile_source from = source_of(of, tile, true);
#pragma unroll
    for (int32_t i = 0; i < of.items; i++) {
        mine->bits[i] = load_item(i < from.bits_present, rfi_size_of(of.type), from.bits, 0);
        if (of.is_indexed)
            mine->positions[i] = load_item(i < from.positions_present, 4, from.positions, 0);
        from.bits = pinned((char *)from.bits + WARP_SIZE * tile->from.bits.step);
        from.positions = pinned((char *)from.positions + WARP_SIZE * tile->from.positions.step);
    }
}

/* The first pass has no positions to load. */
RFI_INLINE void number_elements(radix_variant of, const sort_job *job, const radix_tile *tile,
                                held_elements *mine) {
    int32_t direction = job->problem->later_wins ? -1 : 1;
    uint32_t first = tile->first_position + direction * (warp_start(of) + lane_index());
#pragma unroll
    for (int32_t i = 0; i < of.items; i++)
        mine->positions[i] = first + direction * i * WARP_SIZE;
}

RFI_INLINE uint32_t held_digit(const held_elements *mine, int32_t i) {
    return __byte_perm(mine->digits[i / 4], 0, 0x4440 + i % 4);
}

/* What pads a segment's last tile gets the last digit value, so it sorts last and moves nothing. */
RFI_INLINE void count_in_warp(radix_variant of, const sort_job *job, const radix_tile *tile,
                              uint32_t *counters, held_elements *mine) {
#pragma unroll
    for (uint32_t value = 0; value < SORT_RADIX; value += 4 * WARP_SIZE)
        ((uint4 *)(counters + value))[lane_index()] = make_uint4(0, 0, 0, 0);
    __syncwarp();
    int32_t present = items_present(of, tile);
#pragma unroll
    for (int32_t i = 0; i < of.items; i += 4) {
        uint32_t four = 0;
#pragma unroll
        for (int32_t j = 0; j < 4; j++)
            four = __funnelshift_r(four, digit_of(of, job, mine->bits[i + j]), 8);
        uint32_t padding = __funnelshift_lc(0, UINT32_MAX, 8 * max(present - i, 0));
        mine->digits[i / 4] = four ^ digit_flips(job) % SORT_RADIX * 0x01010101 | padding;
    }
    if (!warp_is_busy(of, tile))
        return;
#pragma unroll
    for (int32_t i = 0; i < of.items; i++)
        atomicAdd(&counters[held_digit(mine, i)], 1);
}

/* This is the run of a digit value in the sorted tile. */
typedef struct digit_run {
    uint32_t begin, length;
} digit_run;

/* The table is indexed by digits that are not flipped. */
RFI_INLINE void set_shift(const sort_job *job, tile_tables tables, digit_run run, uint32_t slot) {
    tables.shifts[(threadIdx.x ^ digit_flips(job)) % SORT_RADIX] = slot - run.begin;
}

/* A segment's first tile takes its slots from the histogram, which it clears for the next count. */
RFI_INLINE void place_first_tile(const sort_job *job, const radix_tile *tile, tile_tables tables,
                                 digit_run run) {
    uint32_t value = threadIdx.x, *bin = tile->histogram + value * job->settings->counted_digits;
    uint32_t slot = block_scan(value < SORT_RADIX ? *bin : 0, tables.scratch + WARP_SIZE).before;
    if (value < SORT_RADIX) {
        publish(tile, value, STATUS_PLACED | slot + run.length);
        set_shift(job, tables, run, slot);
        *bin = 0;
    }
}

/* Publishes the tile's counts, and turns each warp's into the place of its first element. */
RFI_INLINE digit_run scan_counts(radix_variant of, const sort_job *job, const radix_tile *tile,
                                 tile_tables tables) {
    uint32_t value = threadIdx.x;
    digit_run run = {};
    if (value < SORT_RADIX) {
#pragma unroll
        for (uint32_t warp = 0; warp < of.threads / WARP_SIZE; warp++)
            run.length += tables.counters[warp * SORT_RADIX + value];
        if (tile->earlier_tiles > 0)
            publish(tile, value, STATUS_COUNTED | run.length);
        if (tile->next_status && !tile->is_last)
            store_relaxed(tile->next_status + value, 0);
    }
    run.begin = block_scan(run.length, tables.scratch).before;
    if (value < SORT_RADIX) {
#pragma unroll
        for (uint32_t warp = 0, place = run.begin; warp < of.threads / WARP_SIZE; warp++) {
            uint32_t count = tables.counters[warp * SORT_RADIX + value];
            tables.counters[warp * SORT_RADIX + value] = place;
            place += count;
        }
    }
    if (tile->earlier_tiles == 0)
        place_first_tile(job, tile, tables, run);
    return run;
}

/* Drops from `peers` the lanes whose `word` differs from this lane's in one bit. Written in C, this
 * takes half as many instructions again. */
RFI_INLINE uint32_t keep_agreeing(uint32_t peers, uint32_t word, uint32_t bit) {
    asm volatile("{ .reg .pred is_set; .reg .b32 lanes;\n"
                 "  and.b32 lanes, %1, %2; setp.ne.u32 is_set, lanes, 0;\n"
                 "  vote.sync.ballot.b32 lanes, is_set, 0xffffffff;\n"
                 "  @!is_set not.b32 lanes, lanes; and.b32 %0, %0, lanes; }"
                 : "+r"(peers)
                 : "r"(word), "r"(bit));
    return peers;
}

/* Returns the lanes whose digit equals this lane's. A ballot for each bit is faster than the match
 * instruction, which takes a turn for each distinct value. */
RFI_INLINE uint32_t match_digit(uint32_t digit) {
    uint32_t peers = ALL_LANES;
#pragma unroll
    for (uint32_t bit = 1; bit < SORT_RADIX; bit *= 2)
        peers = keep_agreeing(peers, digit, bit);
    return peers;
}

/* The warp moves its elements into the sorted tile, in order, so that the sort is stable. As each
 * register is freed it is loaded from the next tile, so memory is busy while the warp ranks. */
RFI_INLINE void scatter_in_tile(radix_variant of, tile_tables tables, uint32_t *counters,
                                held_elements *mine, tile_source next) {
    const int32_t size = rfi_size_of(of.type);
#pragma unroll
    for (int32_t i = 0; i < of.items; i++) {
        uint32_t peers = match_digit(held_digit(mine, i));
        uint32_t *counter = &counters[held_digit(mine, i)];
        uint32_t place = *counter + __popc(peers & lanes_before());
        __syncwarp();
        if (peers >> lane_index() == 1)
            *counter = place + 1;
        __syncwarp();
        rfi_store_bits(size, tables.bits + place * size, mine->bits[i]);
        if (of.is_indexed)
            tables.positions[place] = mine->positions[i];
        mine->bits[i] =
            load_item(i < next.bits_present, size, next.bits + i * WARP_SIZE * size, mine->bits[i]);
        if (of.is_indexed)
            mine->positions[i] = load_item(i < next.positions_present, 4,
                                           next.positions + i * WARP_SIZE * 4, mine->positions[i]);
    }
}

/* `index_size` is 0 unless it is a constant, and then both lines are contiguous and have no ids. */
RFI_INLINE void store_items(radix_variant of, int32_t index_size, const sort_job *job,
                            const radix_tile *tile, tile_tables tables) {
    const int32_t size = rfi_size_of(of.type);
    rfi_line values = tile->to.bits, indices = tile->to.positions, ids = {};
    if (index_size)
        values.step = size, indices.step = indices.size = index_size;
    else
        ids = tile->ids;
    uint32_t count = tile->count, room = tile->room;
    const uint32_t batch = index_size ? STORE_BATCH : 1;
    RFI_ROLLED
    for (uint32_t first = threadIdx.x; first < count; first += batch * of.threads) {
        uint64_t bits[STORE_BATCH];
        uint32_t slots[STORE_BATCH], positions[STORE_BATCH];
#pragma unroll
        for (uint32_t i = 0, place = first; i < batch; i++, place += of.threads) {
            bits[i] = rfi_load_bits(size, tables.bits + place * size);
            positions[i] = of.is_indexed ? tables.positions[place] : 0;
            slots[i] = place + tables.shifts[digit_of(of, job, bits[i]) % SORT_RADIX];
        }
#pragma unroll
        for (uint32_t i = 0, place = first; i < batch; i++, place += of.threads) {
            if (place >= count || slots[i] >= room)
                continue;
            rfi_store_bits(size, rfi_at(values, slots[i]), bits[i]);
            if (of.is_indexed)
                rfi_store_bits(indices.size, rfi_at(indices, slots[i]),
                               ids.size ? rfi_index_at(ids, positions[i]) : positions[i]);
        }
    }
}

RFI_INLINE void store_tile(radix_variant of, const sort_job *job, const radix_tile *tile,
                           tile_tables tables) {
    const element_list *to = &tile->to;
    if (!is_contiguous(*to) || tile->ids.size)
        store_items(of, 0, job, tile, tables);
    else if (of.is_indexed && to->positions.size == 8)
        store_items(of, 8, job, tile, tables);
    else
        store_items(of, 4, job, tile, tables);
}

/* A digit that gets no pass must still leave its histograms clear for the next count. */
RFI_INLINE void clear_histograms(const sort_job *job) {
    uint32_t digits = job->settings->counted_digits, segments = totals_of(job).segments;
    for (uint32_t number = blockIdx.x; number < segments; number += gridDim.x)
        histograms_of(job, number)[threadIdx.x * digits + job->settings->digit % digits] = 0;
}

#include "constants.h"

KERNEL(SPEC_THREADS, SORT_PASS_THREADS / SPEC_THREADS)
sort_radix(PARAMETER sort_problem problem, PARAMETER sort_settings settings,
           PARAMETER rfi_context context) {
    extern __shared__ __align__(16) uint32_t shared[];
    __shared__ radix_tile tiles[2];
    __shared__ radix_pass pass; /* It waits here, since registers are short. */
    __shared__ uint32_t shifts[SORT_RADIX], scratch[2 * WARP_SIZE];
    const sort_job job = {&problem, &settings, context.workspace};
    const radix_variant of = {SPEC_TYPE, SPEC_INDEXED, SPEC_THREADS, SPEC_ITEMS};
    uint32_t *positions = shared + SPEC_THREADS / WARP_SIZE * SORT_RADIX;
    const tile_tables tables = {shared, positions,
                                (char *)(positions + SPEC_INDEXED * SPEC_THREADS * SPEC_ITEMS),
                                shifts, scratch};
    uint32_t *counters = tables.counters + warp_index() * SORT_RADIX;
    bool takes_tiles = threadIdx.x == SPEC_THREADS - 1, has_value = threadIdx.x < SORT_RADIX;
    wait_for_previous_kernel();
    let_next_kernel_start();
    radix_pass found = find_pass(&job);
    if (!found.is_needed) {
        if (has_value)
            clear_histograms(&job);
        return;
    }
    if (takes_tiles) {
        pass = found;
        describe_tile(&job, pass, take_tile(&job), &tiles[0]);
    }
    __syncthreads();

    held_elements mine = {};
    bool is_loaded = false;
    for (uint32_t turn = 0; __all_sync(ALL_LANES, tiles[turn].count > 0); turn ^= 1) {
        radix_tile *tile = &tiles[turn], *next = &tiles[turn ^ 1];
        if (!is_loaded)
            load_tile(of, tile, &mine);
        if (SPEC_INDEXED && !tile->from.positions.size)
            number_elements(of, &job, tile, &mine);
        uint32_t next_number = takes_tiles ? take_tile(&job) : 0;
        count_in_warp(of, &job, tile, counters, &mine);
        __syncthreads(); /* This also ends the last tile's use of the tables. */
        if (takes_tiles)
            describe_tile(&job, pass, next_number, next);
        digit_run run = scan_counts(of, &job, tile, tables);
        __syncthreads();

        bool is_busy = warp_is_busy(of, tile);
        is_loaded = is_busy && is_contiguous(next->from);
        if (is_busy)
            scatter_in_tile(of, tables, counters, &mine, source_of(of, next, is_loaded));
        if (has_value && tile->earlier_tiles > 0) {
            uint32_t slot = look_back(tile, threadIdx.x);
            publish(tile, threadIdx.x, STATUS_PLACED | slot + run.length);
            set_shift(&job, tables, run, slot);
        }
        __syncthreads();
        store_tile(of, &job, tile, tables);
    }
}
