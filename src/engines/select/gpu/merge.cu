/* This merge sort orders the results of a k too large to sort on chip. The first launch sorts
 * chunks, each later one merges runs in pairs, and the last writes the outputs. A block makes
 * one chunk of its launch's result, so the whole GPU works on even one row. */
#include "engines/select/gpu/best.cuh"
#include "engines/select/gpu/results.cuh"

/* These two leave ranks [first, first + count) of their result in the list that they return. */
RFI_INLINE rank_list sort_chunk(bool wide, rank_list from, uint32_t first, uint32_t count,
                                const select_memory *memory) {
    copy_ranks(wide, memory->ranks, list_from(from, first), count);
    __syncthreads();
    select_best(wide, *memory, count, count, true);
    return memory->ranks;
}

RFI_INLINE rank_list merge_chunk(bool wide, rank_list from, uint32_t total, uint32_t run_length,
                                 uint32_t first, uint32_t count, const select_memory *memory) {
    uint32_t before = first % (2 * run_length), pair = first - before;
    uint32_t left_count = min(run_length, total - pair);
    uint32_t right_count = min(run_length, total - pair - left_count);
    rank_list left = list_from(from, pair), right = list_from(left, left_count);
    uint32_t warp = warp_index(), *crossings = memory->buckets;
    if (warp < 2) {
        uint32_t crossing =
            warp_merge_path(wide, left, left_count, right, right_count, before + warp * count);
        if (lane_index() == 0)
            crossings[warp] = crossing;
    }
    __syncthreads();

    uint32_t left_begin = crossings[0], middle = crossings[1] - left_begin;
    int64_t right_shift = (int64_t)left_count + before - left_begin - middle;
#pragma unroll
    for (uint32_t run = 0, i = threadIdx.x; run < RFI_MERGE_RUN; run++, i += blockDim.x)
        if (i < count)
            store_rank(wide, memory->ranks, i,
                       load_rank(wide, left, i + (i < middle ? left_begin : right_shift)));
    __syncthreads();
    if (threadIdx.x * RFI_MERGE_RUN < count)
        merge_run(wide, memory->spare, memory->ranks, middle, count, threadIdx.x * RFI_MERGE_RUN);
    __syncthreads();
    return memory->spare;
}

RFI_INLINE void write_chunk(rfi_type type, const topk_problem *problem, int64_t row, int64_t first,
                            rank_list sorted, uint32_t count) {
    rfi_fault already_reported = {};
    topk_segment segment =
        topk_open_segment(rfi_size_of(type), false, problem, row, &already_reported);
    topk_output output = topk_open_output(rfi_size_of(type), false, problem, &segment);
    tie_rule ties = tie_rule_for(segment.length, problem->later_wins);
    RFI_ROLLED
    for (uint32_t i = threadIdx.x; i < count; i += blockDim.x)
        write_result(
            type, problem, &output, first + i,
            result_in_order(is_wide(type), problem, ties, load_rank(is_wide(type), sorted, i)));
    topk_write_padding(rfi_size_of(type), problem, &output, first + count + threadIdx.x,
                       rfi_min(first + RFI_MERGE_RUN * blockDim.x, problem->k), blockDim.x);
}

#include "constants.h"

KERNEL(TOPK_MERGE_THREADS, 2)
topk_merge(PARAMETER topk_problem problem, PARAMETER topk_merge_settings settings,
           PARAMETER rfi_context context) {
    __shared__ select_scratch scratch;
    extern __shared__ __align__(16) char shared[];
    bool wide = is_wide(SPEC_TYPE);
    uint32_t chunk = RFI_MERGE_RUN * blockDim.x;
    char *list = shared + rfi_bucket_bytes(blockDim.x);
    select_memory memory = {rank_list_in(list, chunk),
                            rank_list_in(list + chunk * rfi_rank_bytes(SPEC_TYPE), chunk),
                            (uint32_t *)shared, &scratch};
    topk_lists to = settings.from;
    to.ranks_offset = settings.to_offset;
    wait_for_previous_kernel();
    let_next_kernel_start();

    int64_t row = block_number() / settings.chunks,
            first = block_number() % settings.chunks * chunk;
    if (row >= problem.segments.rows.count)
        return;
    uint32_t total = *stored_count(&settings.from, &context, row);
    uint32_t count = rfi_clamp(total - first, 0, chunk);
    rank_list from = stored_ranks(&problem, &settings.from, &context, row), sorted = memory.ranks;
    if (count > 0 && settings.run_length == 0)
        sorted = sort_chunk(wide, from, first, count, &memory);
    else if (count > 0)
        sorted = merge_chunk(wide, from, total, settings.run_length, first, count, &memory);

    if (settings.to_offset < 0)
        write_chunk(SPEC_TYPE, &problem, row, first, sorted, count);
    else
        copy_ranks(wide, list_from(stored_ranks(&problem, &to, &context, row), first), sorted,
                   count);
}
