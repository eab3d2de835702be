/* This kernel serves the shortest rows, with any k. A thread holds one element, whose place is
 * the number of better ones in its row. A block takes several rows side by side, so no lane
 * idles however short they are. */
#include "engines/select/gpu/results.cuh"

/* The whole block calls this. `row` is the row's part of a list in shared memory. */
RFI_INLINE uint32_t find_place(bool wide, rank_list row, uint32_t length, uint32_t position,
                               rank mine) {
    if (position < length)
        store_rank(wide, row, position, mine);
    __syncthreads();
    uint32_t place = 0;
#pragma unroll 8
    for (uint32_t other = 0; other < length; other++)
        place = count_if_better(wide, place, load_rank(wide, row, other), mine);
    return place;
}

#include "constants.h"

KERNEL(TOPK_PAIRS_MOST_THREADS, 1)
topk_pairs(PARAMETER topk_problem problem, PARAMETER topk_pairs_settings settings,
           PARAMETER rfi_context context) {
    extern __shared__ __align__(16) char shared[];
    const bool wide = is_wide(SPEC_TYPE);
    const int32_t size = rfi_size_of(SPEC_TYPE);
    uint32_t in_block = threadIdx.x / settings.lanes, position = threadIdx.x % settings.lanes;
    int64_t row = block_number() * settings.rows + in_block;
    bool exists = in_block < settings.rows && row < problem.segments.rows.count;
    rank_list ranks = list_from(rank_list_in(shared, blockDim.x), threadIdx.x - position);
    start_early(&problem, &settings, sizeof settings);
    wait_for_previous_kernel();
    let_next_kernel_start();

    topk_segment segment = {};
    if (exists)
        segment = open_segment(size, SPEC_PLAIN, &problem, &context, row, position == 0);
    bool is_present = position < segment.length;
    uint64_t bits = is_present ? rfi_load_bits(size, rfi_at(segment.x, position)) : 0;
    rank mine = make_rank(wide, rfi_key(SPEC_TYPE, bits, problem.flip),
                          problem.later_wins ? position : ~position);
    uint32_t slot = find_place(wide, ranks, segment.length, position, mine);
    bool is_taken = is_present && slot < segment.wanted;
    if (problem.order == TOPK_BY_INDEX) {
        __syncthreads();
        slot = find_place(false, ranks, segment.length, position, is_taken ? ~position : NO_RANK);
    }
    if (!exists)
        return;
    topk_output output = topk_open_output(size, SPEC_PLAIN, &problem, &segment);
    if (is_taken)
        topk_write_slot(size, &output, slot, bits, topk_index_at(&output, position));
    topk_write_padding(size, &problem, &output, segment.wanted + position, problem.k,
                       settings.lanes);
}
