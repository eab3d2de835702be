/* This kernel serves many short rows, with a small k. A lane takes a row, and keeps its best in
 * registers: it sorts each next few elements by a network, and merges them in. No lane waits for
 * another, and the time does not depend on the data.
 *
 * Dense rows, whose accesses would not be coalesced, are staged in shared memory, and so are their
 * results. Rows that are neighbouring columns in memory are read where they lie. If those are few
 * or long, each is split among some members of the block, which merge their best at the end. */
#include "cuda/device/cp_async.cuh"
#include "cuda/device/vector.cuh"
#include "engines/select/gpu/results.cuh"
#include "engines/sort/gpu/network.cuh"

enum { NO_POSITION = ENTRY_TIE_MASK };

/* A lane loads this many elements at a time. */
RFI_INLINE uint32_t in_flight(int32_t items) {
    return max(items, 16);
}

/* This is what one lane reads of a row: all of it, or the elements of one member. */
typedef struct stripe {
    rfi_line x, mask;
    uint32_t length;
    tie_rule ties; /* This gives an entry's tie-break from its number in the stripe. */
} stripe;

/* The row's 2^member_bits members take its elements in turn. */
RFI_INLINE stripe stripe_of(const topk_problem *problem, const topk_segment *row, uint32_t member,
                            uint32_t member_bits) {
    uint32_t members = 1 << member_bits;
    stripe own = {rfi_line_from(row->x, member), rfi_line_from(row->mask, member),
                  (row->length + members - 1 - member) >> member_bits,
                  problem->later_wins ? tie_rule{members, 1 + member}
                                      : tie_rule{-members, ENTRY_TIE_MASK - member}};
    own.x.step <<= member_bits, own.mask.step <<= member_bits;
    return own;
}

/* An absent entry gives NO_POSITION. */
RFI_INLINE uint32_t position_in(const topk_problem *problem, entry found) {
    uint32_t tie = entry_tie(found);
    return (problem->later_wins ? tie - 1 : ~tie) & ENTRY_TIE_MASK;
}

/* Merges the elements from `first` into the best. With `is_full`, all of them are present. */
RFI_INLINE void merge_elements(rfi_type type, int32_t items, bool is_full,
                               const topk_problem *problem, const stripe *row, uint32_t first,
                               entry *best) {
    uint32_t count = is_full ? in_flight(items) : min(row->length - first, in_flight(items));
    uint32_t present = UINT32_MAX >> (32 - count);
    uint64_t bits[TOPK_LANE_MAX_K];
    const char *address = rfi_at(row->x, first);
#pragma unroll
    for (uint32_t i = 0; i < in_flight(items); i++, address += row->x.step)
        bits[i] = i < count ? rfi_load_bits(rfi_size_of(type), address) : 0;
#pragma unroll 4
    for (uint32_t i = 0; !is_full && row->mask.size && i < count; i++)
        present ^= !*rfi_at(row->mask, first + i) << i;
#pragma unroll
    for (uint32_t begin = 0; begin < in_flight(items); begin += items) {
        if (begin >= count)
            break;
        entry batch[TOPK_LANE_MAX_K];
#pragma unroll
        for (uint32_t i = 0; i < items; i++) {
            uint64_t key = quick_key(type, bits[begin + i], problem->flip);
            uint32_t tie = tie_at(row->ties, first + begin + i);
            batch[i] = present >> (begin + i) & 1 ? make_entry(type, key, tie) : no_entry();
        }
        sort_in_lane(type, batch, items);
        keep_greater_half(type, best, batch, items);
    }
}

/* Fills `best` with the stripe's best `items`, in order. */
RFI_INLINE void find_best(rfi_type type, int32_t items, const topk_problem *problem, stripe row,
                          entry *best) {
    uint32_t first = 0;
    RFI_ROLLED
    for (; first + in_flight(items) <= row.length && !row.mask.size; first += in_flight(items))
        merge_elements(type, items, true, problem, &row, first, best);
    RFI_ROLLED
    for (; first < row.length; first += in_flight(items))
        merge_elements(type, items, false, problem, &row, first, best);
}

/* Gives the results' positions in the problem's order, and NO_POSITION for the padding. */
RFI_INLINE void order_positions(int32_t items, const topk_problem *problem, const entry *best,
                                uint32_t wanted, uint32_t *positions) {
    entry earliest[TOPK_LANE_MAX_K];
#pragma unroll
    for (int32_t i = 0; i < items; i++)
        earliest[i] = {{i < wanted ? position_in(problem, best[i]) ^ NO_POSITION : 0}};
    if (problem->order == TOPK_BY_INDEX)
        sort_in_lane(RFI_UINT16, earliest, items);
#pragma unroll
    for (int32_t i = 0; i < items; i++)
        positions[i] = earliest[i].words[0] ^ NO_POSITION;
}

RFI_INLINE void write_best(rfi_type type, int32_t items, const topk_problem *problem,
                           const topk_segment *row, const entry *best) {
    int32_t size = rfi_size_of(type);
    uint32_t positions[TOPK_LANE_MAX_K];
    order_positions(items, problem, best, row->wanted, positions);
    topk_output output = topk_open_output(size, false, problem, row);
#pragma unroll
    for (int32_t slot = 0; slot < items && slot < problem->k; slot++) {
        uint32_t position = positions[slot];
        if (position == NO_POSITION)
            topk_write_slot(size, &output, slot, problem->padding, -1);
        else if (problem->order == TOPK_BY_INDEX)
            topk_write_slot(size, &output, slot, topk_bits_at(size, &output, position),
                            topk_index_at(&output, position));
        else
            write_result(type, problem, &output, slot, {entry_key(type, best[slot]), position});
    }
}

RFI_INLINE void select_alone(rfi_type type, int32_t items, const topk_problem *problem,
                             const rfi_context *context, int64_t number) {
    topk_segment row = open_segment(rfi_size_of(type), false, problem, context, number, true);
    entry best[TOPK_LANE_MAX_K] = {};
    find_best(type, items, problem, stripe_of(problem, &row, 0, 0), best);
    write_best(type, items, problem, &row, best);
}

/* The whole block calls this. In each round the upper half of a row's members hand their best to
 * the lower half. A thread's words lie a block apart, each in its own bank. */
RFI_INLINE void merge_members(rfi_type type, int32_t items, const topk_lane_settings *settings,
                              uint32_t member, uint32_t *shared, entry *best) {
    const int32_t words = entry_words(type);
    RFI_ROLLED
    for (uint32_t half = 1 << settings->member_bits >> 1; half > 0; half /= 2) {
#pragma unroll
        for (int32_t i = 0; i < items * words; i++)
            if (member - half < half)
                shared[i * blockDim.x + threadIdx.x] = best[i / words].words[i % words];
        __syncthreads();
        if (member >= half)
            continue;
        entry others[TOPK_LANE_MAX_K] = {};
#pragma unroll
        for (int32_t i = 0; i < items * words; i++)
            others[i / words].words[i % words] =
                shared[i * blockDim.x + threadIdx.x + half * settings->columns];
        keep_greater_half(type, best, others, items);
    }
}

/* The whole block calls this. Neighbouring threads take neighbouring columns. */
RFI_INLINE void select_split(rfi_type type, int32_t items, const topk_problem *problem,
                             const topk_lane_settings *settings, const rfi_context *context,
                             uint32_t *shared) {
    uint32_t turn = threadIdx.x / settings->columns, group = turn >> settings->member_bits;
    uint32_t member = turn - (group << settings->member_bits);
    int64_t number = (block_number() * settings->groups + group) * settings->columns +
                     threadIdx.x % settings->columns;
    bool has_row = group < settings->groups && number < problem->segments.rows.count;
    topk_segment row = {};
    entry best[TOPK_LANE_MAX_K] = {};
    if (has_row) {
        row = open_segment(rfi_size_of(type), false, problem, context, number, member == 0);
        find_best(type, items, problem, stripe_of(problem, &row, member, settings->member_bits),
                  best);
    }
    merge_members(type, items, settings, has_row ? member : UINT32_MAX, shared, best);
    if (has_row && member == 0)
        write_best(type, items, problem, &row, best);
}

/* The warp copies `count` dense rows from `first`, which starts a vector. */
RFI_INLINE void stage_rows(int32_t size, const topk_problem *problem,
                           const topk_lane_settings *settings, int64_t first, uint32_t count,
                           char *shared) {
    uint32_t elements = count * (uint32_t)problem->segments.row_length;
    span rows = {rfi_plain_line(size, &problem->x, first).first, size, 0, elements};
#pragma unroll 4
    for (uint32_t v = lane_index(); v < elements / per_vector(size); v += WARP_SIZE)
        cp_async_if(true,
                    shared_address((vector *)shared + v + __umulhi(v, settings->gaps_per_vector)),
                    (const vector *)rows.origin + v);
    cp_async_commit();
    if (elements % per_vector(size) > 0) /* Such rows have no gaps. */
        load_edges(size, &rows, 0, elements, shared);
    cp_async_wait(0);
    __syncwarp();
}

RFI_INLINE void select_staged(rfi_type type, int32_t items, const topk_problem *problem,
                              const topk_lane_settings *settings, int64_t first, char *shared) {
    int32_t size = rfi_size_of(type);
    uint32_t count = rfi_min(problem->segments.rows.count - first, WARP_SIZE), k = problem->k;
    uint16_t *results = (uint16_t *)(shared + WARP_SIZE * settings->row_bytes);
    stage_rows(size, problem, settings, first, count, shared);
    if (lane_index() < count) {
        topk_segment row = topk_open_segment(size, true, problem, first + lane_index(), NULL);
        row.x.first = shared + lane_index() * settings->row_bytes;
        entry best[TOPK_LANE_MAX_K] = {};
        uint32_t positions[TOPK_LANE_MAX_K];
        find_best(type, items, problem, stripe_of(problem, &row, 0, 0), best);
        order_positions(items, problem, best, row.wanted, positions);
#pragma unroll
        for (int32_t slot = 0; slot < items && slot < k; slot++)
            results[lane_index() * k + slot] = positions[slot];
    }
    __syncwarp();

    /* The outputs are dense too, so the warp's rows of results make one line. */
    topk_segment all = {first};
    topk_output output = topk_open_output(size, true, problem, &all);
#pragma unroll
    for (uint32_t i = 0, at = lane_index(); i < items && at < count * k; i++, at += WARP_SIZE) {
        const char *row = shared + (at * settings->rows_per_result >> 16) * settings->row_bytes;
        uint32_t position = results[at];
        bool is_found = position != NO_POSITION;
        topk_write_slot(size, &output, at,
                        is_found ? rfi_load_bits(size, row + position * size) : problem->padding,
                        is_found ? (int64_t)position : -1);
    }
}

#include "constants.h"

KERNEL(SPEC_FORM == TOPK_SPLIT ? TOPK_SPLIT_MOST_THREADS(SPEC_TYPE) : TOPK_LANE_THREADS, 1)
topk_lane(PARAMETER topk_problem problem, PARAMETER topk_lane_settings settings,
          PARAMETER rfi_context context) {
    extern __shared__ __align__(16) char shared[];
    uint32_t warp = warp_index();
    int64_t first = block_number() * blockDim.x + warp * WARP_SIZE;
    wait_for_previous_kernel();
    let_next_kernel_start();
    if (SPEC_FORM == TOPK_STAGED && first < problem.segments.rows.count)
        select_staged(SPEC_TYPE, SPEC_ITEMS, &problem, &settings, first,
                      shared + warp * settings.warp_bytes);
    if (SPEC_FORM == TOPK_ALONE && first + lane_index() < problem.segments.rows.count)
        select_alone(SPEC_TYPE, SPEC_ITEMS, &problem, &context, first + lane_index());
    if (SPEC_FORM == TOPK_SPLIT)
        select_split(SPEC_TYPE, SPEC_ITEMS, &problem, &settings, &context, (uint32_t *)shared);
}
