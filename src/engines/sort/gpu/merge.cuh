/* A merge sort of one segment on chip, by a team of neighbouring threads with a few entries each.
 * A warp sorts its entries by a network in registers. A larger team then merges its warps' runs in
 * pairs through shared memory, where each thread finds its share by a merge-path search.
 *
 * An entry has its position as the tie-break. So the entries are unique, any sort of them is
 * stable, and they may be loaded in whatever order coalesces. */
#pragma once

#include "cuda/device/mbarrier.cuh"
#include "engines/sort/gpu/keys.cuh"
#include "engines/sort/gpu/network.cuh"
#include "engines/sort/params.h"

enum { MOST_ITEMS = 1 << MOST_ITEM_BITS };

/* These are the kernel's constants. */
typedef struct merge_variant {
    rfi_type type;
    int32_t items;
    int32_t form;
    uint32_t lanes; /* A team has this many lanes in a warp, or it is 0 if they may be any. */
} merge_variant;

/* Shared memory is divided into cells, each for one thread's entries. An unused entry after each
 * cell spreads the threads over the banks. */
RFI_INLINE uint32_t *cell_at(merge_variant of, uint32_t *cells, uint32_t cell) {
    return cells + cell * (of.items + 1) * entry_words(of.type);
}

/* Written in C, this load is repeated for each type that its words are used as. */
RFI_INLINE entry load_two_words(uint32_t address) {
    entry both = {};
    asm volatile("ld.shared.v2.u32 {%0, %1}, [%2];"
                 : "=r"(both.words[0]), "=r"(both.words[1])
                 : "r"(address)
                 : "memory");
    return both;
}

RFI_INLINE entry load_entry(merge_variant of, const uint32_t *cells, uint32_t index) {
    uint32_t word = (index + index / of.items) * entry_words(of.type);
    if (entry_words(of.type) == 2)
        return load_two_words(shared_address(cells) + 4 * word);
    const uint32_t *words = cells + word;
    return entry_words(of.type) == 1 ? entry{{words[0]}} : entry{{words[0], words[1], words[2]}};
}

RFI_INLINE void store_entries(rfi_type type, uint32_t *cell, const entry *entries, int32_t count) {
#pragma unroll
    for (int32_t i = 0; i < count; i++) {
        if (entry_words(type) == 2)
            ((uint2 *)cell)[i] = make_uint2(entries[i].words[0], entries[i].words[1]);
#pragma unroll
        for (int32_t word = 0; word < entry_words(type) && entry_words(type) != 2; word++)
            cell[i * entry_words(type) + word] = entries[i].words[word];
    }
}

/* Two sorted runs lie in the cells from entries `a` and `b`. */
typedef struct run_pair {
    uint32_t a, a_length, b, b_length;
} run_pair;

/* Returns how many of the first `diagonal` merged entries come from run a. */
RFI_INLINE uint32_t merge_path(merge_variant of, const uint32_t *cells, run_pair runs,
                               uint32_t diagonal) {
    uint32_t low = diagonal - min(diagonal, runs.b_length), high = min(diagonal, runs.a_length);
    while (low < high) {
        uint32_t middle = (low + high) / 2;
        if (is_greater(of.type, load_entry(of, cells, runs.b + diagonal - 1 - middle),
                       load_entry(of, cells, runs.a + middle)))
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

/* Merges a thread's worth from two heads. A sentinel ends each run, so no bound is checked. */
RFI_INLINE void merge_serially(merge_variant of, const uint32_t *cells, uint32_t at,
                               uint32_t other_at, entry *mine) {
    entry other = load_entry(of, cells, other_at);
#pragma unroll
    for (int32_t i = 0; i < of.items; i++) {
        entry head = load_entry(of, cells, at);
        bool switches = is_greater(of.type, other, head);
        uint32_t winner_at = switches ? other_at : at;
        mine[i] = pick_entry(of.type, true, other, head);
        other = pick_entry(of.type, false, other, head);
        other_at = switches ? at : other_at;
        at = winner_at + 1;
    }
}

typedef struct sort_team {
    uint32_t member; /* This is the thread's number in the team. */
    uint32_t busy;   /* This many of its threads are in warps that hold elements. */
    uint32_t wanted; /* Only this many results matter. */
} sort_team;

/* The whole block calls this, to merge runs of 2^level threads. The cell after a run has its
 * sentinel. */
RFI_INLINE void merge_level(merge_variant of, uint32_t *shared, sort_team team, uint32_t level,
                            entry *mine) {
    uint32_t run = 1 << level, first = team.member & ~(2 * run - 1),
             leader = threadIdx.x - team.member;
    uint32_t *cells = cell_at(of, shared, leader + leader / WARP_SIZE);
    bool merges = team.member < team.busy && first + run < team.busy;
    __syncthreads();
    if (merges) {
        const entry sentinel = no_entry();
        uint32_t cell = team.member + (team.member >> level), next = team.member + 1;
        store_entries(of.type, cell_at(of, cells, cell), mine, of.items);
        if (next == team.busy || !(next & run - 1))
            store_entries(of.type, cell_at(of, cells, cell + 1), &sentinel, 1);
    }
    __syncthreads();
    uint32_t diagonal = (team.member - first) * of.items;
    if (!merges || diagonal >= team.wanted)
        return;
    uint32_t a = (first + (first >> level)) * of.items;
    run_pair runs = {a, run * of.items, a + (run + 1) * of.items,
                     min(team.busy - first - run, run) * of.items};
    uint32_t from_a = merge_path(of, cells, runs, diagonal);
    merge_serially(of, cells, runs.a + from_a, runs.b + diagonal - from_a, mine);
}

/* A thread loads and stores the positions `first`, `first + lanes` and so on. */
typedef struct stripe {
    uint32_t first, lanes;
} stripe;

RFI_INLINE rfi_line open_line(merge_variant of, int32_t size, const sort_problem *problem,
                              const rfi_operand *operand, sort_segment segment) {
    if (of.form == SORT_QUEUED)
        return {operand->data + segment.start * operand->step, operand->step, size};
    if (of.form == SORT_PLAIN)
        return rfi_plain_line(size, operand, segment.row);
    return {rfi_row_address(&problem->segments.rows, operand, segment.row), operand->step, size};
}

RFI_INLINE uint64_t flip_of(merge_variant of, const sort_problem *problem) {
    return problem->flip & rfi_all_bits(of.type);
}

/* A position, XORed with this, is its tie-break. The top bit keeps it above the padding's. */
RFI_INLINE uint32_t tie_flip(merge_variant of, const sort_problem *problem) {
    return of.form == SORT_GENERAL && problem->later_wins ? ENTRY_TIE_MASK / 2 + 1 : ENTRY_TIE_MASK;
}

/* A team's last warp may have few elements. They go to as few lanes as hold them, which saves
 * levels of the network. */
RFI_INLINE stripe pack_last_warp(merge_variant of, sort_segment segment, stripe at) {
    uint32_t left = __shfl_sync(ALL_LANES, segment.length - at.first, 0);
    uint32_t lanes = min(1u << 32 - __clz((left - 1) / of.items), WARP_SIZE);
    return {lane_index() < lanes ? at.first : segment.length, lanes};
}

/* Returns how many of a thread's positions are below `end`. */
RFI_INLINE int32_t items_below(stripe at, uint32_t end) {
    return (int32_t)(end - at.first + at.lanes - 1) >> __popc(at.lanes - 1);
}

/* The padding sorts after every element, and before a sentinel. */
RFI_INLINE void load_elements(merge_variant of, const sort_problem *problem, sort_segment segment,
                              stripe at, entry *mine) {
    const int32_t size = rfi_size_of(of.type);
    rfi_line x = open_line(of, size, problem, &problem->x, segment);
    const char *address = rfi_at(x, at.first);
    int32_t present = items_below(at, segment.length);
    uint64_t bits[MOST_ITEMS];
#pragma unroll
    for (int32_t i = 0; i < of.items; i++, address += at.lanes * x.step)
        bits[i] = i < present ? rfi_load_bits(size, address) : 0;
    __syncwarp(); /* This keeps the loads together, ahead of their first use. */
    uint32_t tie = at.first ^ tie_flip(of, problem),
             step = tie_flip(of, problem) % 2 ? -at.lanes : at.lanes;
#pragma unroll
    for (int32_t i = 0; i < of.items; i++, tie += step) {
        uint64_t key = unflipped_key(of.type, bits[i]) ^ flip_of(of, problem);
        entry element = make_entry(of.type, key, tie);
        mine[i] = {{i < present ? element.words[0] : 1, i < present ? element.words[1] : 0,
                    i < present ? element.words[2] : 0}};
    }
}

enum { STORE_BATCH = 4 };

/* A value is rebuilt from its key. This returns whether that lost anything. */
RFI_INLINE bool store_values(merge_variant of, const sort_problem *problem, rfi_line values,
                             stripe at, int32_t count, const entry *batch) {
    char *address = rfi_at(values, at.first);
    bool is_lossy = false;
#pragma unroll
    for (int32_t i = 0; i < STORE_BATCH; i++, address += at.lanes * values.step) {
        uint64_t key = entry_key(of.type, batch[i]) ^ flip_of(of, problem);
        is_lossy |= i < count & is_zero_or_nan(of.type, key);
        if (i < count)
            rfi_store_bits(values.size, address, bits_of_key(of.type, key));
    }
    return is_lossy;
}

RFI_INLINE void store_positions(merge_variant of, int32_t size, const sort_problem *problem,
                                rfi_line indices, stripe at, int32_t count, const entry *batch) {
    indices.step = of.form == SORT_PLAIN ? size : indices.step;
    char *address = rfi_at(indices, at.first);
#pragma unroll
    for (int32_t i = 0; i < STORE_BATCH; i++, address += at.lanes * indices.step)
        if (i < count)
            rfi_store_bits(size, address, entry_tie(batch[i]) ^ tie_flip(of, problem));
}

/* Zeros and NaNs are read again, for their signs and payloads, and positions give way to ids. */
RFI_INLINE void amend_results(merge_variant of, const sort_problem *problem, sort_segment segment,
                              const uint32_t *cells, stripe at, uint32_t wanted) {
    const int32_t size = rfi_size_of(of.type);
    rfi_line x = open_line(of, size, problem, &problem->x, segment), ids = {}, indices = {};
    rfi_line values = open_line(of, size, problem, &problem->values, segment);
    if (of.form == SORT_GENERAL) {
        ids = sort_line(problem, &problem->ids, segment);
        indices = sort_line(problem, &problem->indices, segment);
    }
    RFI_ROLLED
    for (uint32_t i = 0, slot = at.first; i < of.items && slot < wanted; i++, slot += at.lanes) {
        entry found = load_entry(of, cells, slot);
        uint32_t position = entry_tie(found) ^ tie_flip(of, problem);
        if (is_zero_or_nan(of.type, entry_key(of.type, found) ^ flip_of(of, problem)))
            rfi_store_bits(size, rfi_at(values, slot), rfi_load_bits(size, rfi_at(x, position)));
        if (ids.size)
            rfi_set_index(indices, slot, rfi_index_at(ids, position));
    }
}

/* The warp transposes its entries through its own cells, so that its stores coalesce. */
RFI_INLINE void store_results(merge_variant of, const sort_problem *problem, sort_segment segment,
                              uint32_t *shared, sort_team team, stripe at, const entry *mine) {
    uint32_t *cells = cell_at(of, shared, threadIdx.x - team.member);
    __syncwarp();
    store_entries(of.type, cell_at(of, cells, team.member), mine, of.items);
    __syncwarp();
    rfi_line values = open_line(of, rfi_size_of(of.type), problem, &problem->values, segment);
    rfi_line indices = open_line(of, problem->indices.size, problem, &problem->indices, segment);
    bool needs_amending = of.form == SORT_GENERAL && problem->ids.size;
    int32_t count = min(items_below(at, team.wanted), of.items);
    RFI_ROLLED
    for (stripe next = at; count > 0; count -= STORE_BATCH, next.first += STORE_BATCH * at.lanes) {
        entry batch[STORE_BATCH];
#pragma unroll
        for (int32_t i = 0; i < STORE_BATCH; i++)
            batch[i] = load_entry(of, cells, next.first + i * at.lanes);
        needs_amending |= store_values(of, problem, values, next, count, batch);
        if (indices.size == 4)
            store_positions(of, 4, problem, indices, next, count, batch);
        else if (indices.size == 8)
            store_positions(of, 8, problem, indices, next, count, batch);
    }
    if (needs_amending)
        amend_results(of, problem, segment, cells, at, team.wanted);
}

/* The whole block calls this. Each 2^team_bits neighbouring threads pass the same segment. */
RFI_INLINE void sort_segments(merge_variant of, const sort_problem *problem, sort_segment segment,
                              uint32_t team_bits, uint32_t *shared) {
    enum { WARP_BITS = 5 };
    if (of.lanes > 0 && of.lanes < WARP_SIZE)
        team_bits = rfi_log2(of.lanes);
    uint32_t warp_slots = WARP_SIZE * of.items;
    sort_team team = {threadIdx.x & (1 << team_bits) - 1,
                      (segment.length + warp_slots - 1) / warp_slots * WARP_SIZE,
                      (uint32_t)rfi_min(segment.length, problem->k)};
    stripe at = {team.member / WARP_SIZE * warp_slots + team.member % WARP_SIZE,
                 of.lanes > 0 ? of.lanes : 1u << min(team_bits, WARP_BITS)};
    bool is_busy =
        (of.lanes > 0 && of.lanes < WARP_SIZE) || __any_sync(ALL_LANES, team.member < team.busy);
    entry mine[MOST_ITEMS] = {};
    if (is_busy) {
        stripe packed = at.lanes == WARP_SIZE ? pack_last_warp(of, segment, at) : at;
        load_elements(of, problem, segment, packed, mine);
        sort_in_lanes(of.type, mine, of.items, packed.lanes);
    }
    RFI_ROLLED
    for (uint32_t level = WARP_BITS; level < team_bits; level++)
        merge_level(of, shared, team, level, mine);
    if (team_bits > WARP_BITS)
        __syncthreads(); /* The last merge has read the cells. */
    if (is_busy)
        store_results(of, problem, segment, shared, team, at, mine);
}
