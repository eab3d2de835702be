/* This merge sort orders the results of a k too large to sort on chip. The first launch sorts
 * chunks, each later one merges runs in pairs, and the last writes the outputs. A block makes
 * one chunk of its launch's result, so the whole GPU works on even one row. */
#include "engines/select/gpu/best.cuh"
#include "engines/select/gpu/results.cuh"

/* This and merge_chunk leave places [first, first + count) of their result in `list`. */
RFI_INLINE void sort_chunk(rfi_type type, rank_list from, uint32_t first, uint32_t count,
                           uint32_t capacity, rank_list list) {
    __shared__ select_scratch scratch;
    uint32_t list_bytes = capacity * rfi_rank_bytes(type);
    char *spare = (char *)list.leading + list_bytes;
    copy_ranks(is_wide(type), list, list_from(from, first), count);
    __syncthreads();
    select_best(is_wide(type),
                {list, rank_list_in(spare, capacity), (uint32_t *)(spare + list_bytes), &scratch},
                count, count, true);
}

/* Merges the list's [0, middle) and [middle, end) in place. A thread keeps its run of the result in
 * registers until all have read theirs, so a block needs only one list. */
RFI_INLINE void merge_in_place(bool wide, rank_list list, uint32_t middle, uint32_t end) {
    uint32_t first = min(threadIdx.x * TOPK_MERGE_RUN, end);
    uint32_t left = merge_path(wide, list, middle, list_from(list, middle), end - middle, first);
    merge_heads heads = open_heads(wide, list, left, middle, middle + first - left, end);
    rank merged[TOPK_MERGE_RUN];
#pragma unroll
    for (uint32_t i = 0; i < TOPK_MERGE_RUN; i++)
        merged[i] = take_better_head(wide, list, middle, end, &heads);
    __syncthreads();
#pragma unroll
    for (uint32_t i = 0; i < TOPK_MERGE_RUN; i++)
        store_rank(wide, list, threadIdx.x * TOPK_MERGE_RUN + i, merged[i]);
    __syncthreads();
}

RFI_INLINE void merge_chunk(bool wide, rank_list from, uint32_t total, uint32_t run_length,
                            uint32_t first, uint32_t count, rank_list list) {
    __shared__ uint32_t crossings[2];
    uint32_t before = first % (2 * run_length), pair = first - before;
    uint32_t left_count = min(run_length, total - pair);
    uint32_t right_count = min(run_length, total - pair - left_count);
    rank_list left = list_from(from, pair), right = list_from(left, left_count);
    uint32_t warp = warp_index();
    if (warp < 2) {
        uint32_t crossing =
            warp_merge_path(wide, left, left_count, right, right_count, before + warp * count);
        if (lane_index() == 0)
            crossings[warp] = crossing;
    }
    __syncthreads();

    uint32_t left_begin = crossings[0], middle = crossings[1] - left_begin;
    int64_t right_shift = (int64_t)left_count + before - left_begin - middle;
    rank loaded[TOPK_MERGE_RUN];
#pragma unroll
    for (uint32_t run = 0; run < TOPK_MERGE_RUN; run++) {
        uint32_t i = min(threadIdx.x + run * blockDim.x, count - 1);
        loaded[run] = load_rank(wide, left, i + (i < middle ? left_begin : right_shift));
    }
#pragma unroll
    for (uint32_t run = 0; run < TOPK_MERGE_RUN; run++)
        store_rank(wide, list, threadIdx.x + run * blockDim.x, loaded[run]);
    __syncthreads();
    merge_in_place(wide, list, middle, count);
}

RFI_INLINE void write_chunk(rfi_type type, const topk_problem *problem, int64_t row, int64_t first,
                            uint32_t chunk, rank_list sorted, uint32_t count) {
    rfi_fault already_reported = {};
    topk_segment segment =
        topk_open_segment(rfi_size_of(type), false, problem, row, &already_reported);
    topk_output output = topk_open_output(rfi_size_of(type), false, problem, &segment);
    tie_rule ties = tie_rule_for(segment.length, problem->later_wins);
    RFI_ROLLED
    for (uint32_t i = threadIdx.x; i < count; i += blockDim.x)
        write_result(type, problem, &output, first + i,
                     result_in_order(is_wide(type), problem->order, ties,
                                     load_rank(is_wide(type), sorted, i)));
    topk_write_padding(rfi_size_of(type), problem, &output, first + count + threadIdx.x,
                       rfi_min(first + chunk, problem->k), blockDim.x);
}

#include "constants.h"

KERNEL(SPEC_SORTS ? 2 * TOPK_MERGE_THREADS : TOPK_MERGE_THREADS,
       SPEC_SORTS || TOPK_IS_WIDE(SPEC_TYPE) ? 2 : 3)
topk_merge(PARAMETER topk_problem problem, PARAMETER topk_merge_settings settings,
           PARAMETER rfi_context context) {
    extern __shared__ __align__(16) char shared[];
    bool wide = is_wide(SPEC_TYPE);
    uint32_t chunk = settings.chunk;
    rank_list sorted = rank_list_in(shared, chunk);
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
    rank_list from = stored_ranks(&problem, &settings.from, &context, row);
    if (count > 0 && SPEC_SORTS)
        sort_chunk(SPEC_TYPE, from, first, count, chunk, sorted);
    else if (count > 0)
        merge_chunk(wide, from, total, settings.run_length, first, count, sorted);

    if (settings.to_offset < 0)
        write_chunk(SPEC_TYPE, &problem, row, first, chunk, sorted, count);
    else
        copy_ranks(wide, list_from(stored_ranks(&problem, &to, &context, row), first), sorted,
                   count);
}
