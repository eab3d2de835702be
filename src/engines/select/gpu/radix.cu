/* This LSD radix sort serves a k near the length of long rows. It sorts the whole row stably, by
 * one byte of the keys at a time. A block owns a part of a row. For each byte, one launch counts
 * the parts' digits, and the next scatters their elements. The first byte's launches read x, and
 * the last byte's write the outputs.
 *
 * A rank key here is a key above a plain position, since the sort's stability settles the ties. */
#include "engines/select/gpu/results.cuh"

enum { DIGITS = TOPK_RADIX_DIGITS, WARPS = TOPK_RADIX_THREADS / WARP_SIZE, MOST_ITEMS = 8 };

typedef struct part {
    const topk_problem *problem;
    const topk_radix_settings *settings;
    topk_segment segment;
    rank_list from, to;
    uint32_t *counts; /* These are the row's counts, of shape [parts, DIGITS]. */
    uint32_t number, begin, end;
} part;

RFI_INLINE rank_list row_of_ranks(const topk_problem *problem, const rfi_context *context,
                                  int64_t offset, int64_t row) {
    int64_t length = problem->segments.row_length;
    return list_from(
        rank_list_in(context->workspace + offset, problem->segments.rows.count * length),
        row * length);
}

/* The digit is inverted, so that the best key sorts first. */
RFI_INLINE uint32_t digit_of(bool wide, const part *mine, rank value) {
    return ~(uint32_t)(key_of(wide, value) >> mine->settings->shift) % DIGITS;
}

/* Loads a tile's elements, a run for each warp. Those past the part's end get the last digit.
 * When later positions win ties, x is read backwards. */
RFI_INLINE void load_tile(rfi_type type, bool reads_x, const part *mine, uint32_t first,
                          rank *items) {
    const int32_t count = topk_radix_items(type);
    uint32_t at = first + threadIdx.x / WARP_SIZE * count * WARP_SIZE + lane_index();
#pragma unroll
    for (int32_t i = 0; i < count; i++, at += WARP_SIZE) {
        uint32_t index = min(at, mine->end - 1);
        if (reads_x) {
            uint32_t position =
                mine->problem->later_wins ? mine->segment.length - 1 - index : index;
            uint64_t bits = rfi_load_bits(rfi_size_of(type), rfi_at(mine->segment.x, position));
            items[i] = make_rank(is_wide(type), rfi_key(type, bits, mine->problem->flip), position);
        } else {
            items[i] = load_rank(is_wide(type), mine->from, index);
        }
        items[i] = at < mine->end ? items[i] : NO_RANK;
    }
}

/* What pads the last tile is counted too. It has the last digit and is in the last part, so it
 * moves no element. */
RFI_INLINE void count_part(rfi_type type, bool reads_x, const part *mine) {
    __shared__ uint32_t counts[DIGITS];
    if (threadIdx.x < DIGITS)
        counts[threadIdx.x] = 0;
    __syncthreads();
    RFI_ROLLED
    for (uint32_t first = mine->begin; first < mine->end; first += topk_radix_tile(type)) {
        rank items[MOST_ITEMS];
        load_tile(type, reads_x, mine, first, items);
#pragma unroll
        for (int32_t i = 0; i < topk_radix_items(type); i++)
            atomicAdd(&counts[digit_of(is_wide(type), mine, items[i])], 1);
    }
    __syncthreads();
    if (threadIdx.x < DIGITS)
        mine->counts[mine->number * DIGITS + threadIdx.x] = counts[threadIdx.x];
}

/* Gives thread d the slot of the part's first element with digit d. This has a barrier. */
RFI_INLINE uint32_t first_slot(const part *mine, uint32_t *scratch) {
    uint32_t in_row = 0, in_earlier_parts = 0;
    uint32_t parts = threadIdx.x < DIGITS ? mine->settings->parts : 0;
#pragma unroll 16
    for (uint32_t other = 0; other < parts; other++) {
        uint32_t count = mine->counts[other * DIGITS + threadIdx.x];
        in_row += count;
        in_earlier_parts += other < mine->number ? count : 0;
    }
    return block_scan(in_row, scratch).before + in_earlier_parts;
}

/* A whole warp calls this. It returns how many elements with this digit the warp has met before
 * this lane's. */
RFI_INLINE uint32_t count_in_warp(uint32_t digit, uint32_t *counts) {
    uint32_t peers = ALL_LANES;
#pragma unroll
    for (uint32_t bit = 1; bit < DIGITS; bit *= 2)
        peers &= __ballot_sync(ALL_LANES, digit & bit) ^ (digit & bit ? 0 : ALL_LANES);
    __syncwarp();
    uint32_t earlier = counts[digit] + __popc(peers & lanes_before());
    __syncwarp();
    if (peers >> lane_index() == 1)
        counts[digit] = earlier + 1;
    return earlier;
}

/* Sorts a tile by its digits, so that its stores will lie side by side. Thread d gets the length of
 * the run with digit d, and leaves in `shifts` what takes that run to `slot`. */
RFI_INLINE uint32_t sort_tile(rfi_type type, const part *mine, const rank *items, uint32_t slot,
                              topk_radix_tables *tables, rank_list sorted) {
    const bool wide = is_wide(type);
    uint32_t *of_warp = tables->of_warps[threadIdx.x / WARP_SIZE], places[MOST_ITEMS], run = 0;
#pragma unroll
    for (uint32_t i = 0; i < DIGITS / WARP_SIZE; i++)
        of_warp[i * WARP_SIZE + lane_index()] = 0;
#pragma unroll
    for (int32_t i = 0; i < topk_radix_items(type); i++)
        places[i] = count_in_warp(digit_of(wide, mine, items[i]), of_warp);
    __syncthreads();

#pragma unroll 4
    for (uint32_t warp = 0; warp < WARPS && threadIdx.x < DIGITS; warp++) {
        uint32_t count = tables->of_warps[warp][threadIdx.x];
        tables->of_warps[warp][threadIdx.x] = run;
        run += count;
    }
    uint32_t begin = block_scan(run, tables->scratch).before;
    if (threadIdx.x < DIGITS)
        tables->begins[threadIdx.x] = begin, tables->shifts[threadIdx.x] = slot - begin;
    __syncthreads();

#pragma unroll
    for (int32_t i = 0; i < topk_radix_items(type); i++) {
        uint32_t digit = digit_of(wide, mine, items[i]);
        store_rank(wide, sorted, tables->begins[digit] + of_warp[digit] + places[i], items[i]);
    }
    __syncthreads();
    return run;
}

RFI_INLINE void move_part(rfi_type type, bool reads_x, bool is_last, const part *mine) {
    extern __shared__ __align__(16) char shared[];
    __shared__ topk_output output; /* It waits here, since registers are short. */
    const bool wide = is_wide(type);
    const topk_problem *problem = mine->problem;
    topk_radix_tables *tables = (topk_radix_tables *)shared;
    rank_list sorted = rank_list_in(tables + 1, topk_radix_tile(type));
    if (is_last && threadIdx.x == 0)
        output = topk_open_output(rfi_size_of(type), false, problem, &mine->segment);
    uint32_t next_slot = first_slot(mine, tables->scratch);
    RFI_ROLLED
    for (uint32_t first = mine->begin; first < mine->end; first += topk_radix_tile(type)) {
        rank items[MOST_ITEMS];
        load_tile(type, reads_x, mine, first, items);
        next_slot += sort_tile(type, mine, items, next_slot, tables, sorted);
        uint32_t count = min(mine->end - first, topk_radix_tile(type));
#pragma unroll 2
        for (uint32_t i = threadIdx.x; i < count; i += TOPK_RADIX_THREADS) {
            rank moved = load_rank(wide, sorted, i);
            uint32_t slot = i + tables->shifts[digit_of(wide, mine, moved)];
            if (!is_last)
                store_rank(wide, mine->to, slot, moved);
            else if (slot < mine->segment.wanted)
                write_result(type, problem, &output, slot, {key_of(wide, moved), tie_of(moved)});
        }
    }
    if (is_last)
        topk_write_padding(rfi_size_of(type), problem, &output,
                           mine->segment.wanted + mine->number * TOPK_RADIX_THREADS + threadIdx.x,
                           problem->k, mine->settings->parts * TOPK_RADIX_THREADS);
}

#include "constants.h"

KERNEL(TOPK_RADIX_THREADS, 2)
topk_radix(PARAMETER topk_problem problem, PARAMETER topk_radix_settings settings,
           PARAMETER rfi_context context) {
    int64_t row = block_number();
    part mine = {&problem, &settings};
    mine.number = divmod(&row, settings.parts);
    wait_for_previous_kernel();
    let_next_kernel_start();
    if (row >= problem.segments.rows.count)
        return;

    bool reports = SPEC_STAGE == TOPK_RADIX_WRITE && mine.number == 0 && threadIdx.x == 0;
    mine.segment = open_segment(rfi_size_of(SPEC_TYPE), false, &problem, &context, row, reports);
    mine.from = row_of_ranks(&problem, &context, settings.from_offset, row);
    mine.to = row_of_ranks(&problem, &context, settings.to_offset, row);
    mine.counts = (uint32_t *)context.workspace + row * settings.parts * DIGITS;
    mine.begin = mine.number * settings.part_length;
    mine.end = min(mine.begin + settings.part_length, mine.segment.length);
    if (SPEC_STAGE == TOPK_RADIX_COUNT)
        count_part(SPEC_TYPE, SPEC_READS_X, &mine);
    else
        move_part(SPEC_TYPE, SPEC_READS_X, SPEC_STAGE == TOPK_RADIX_WRITE, &mine);
}
