/* This kernel sorts the segments that fit on chip, by merge.cuh. A block has one team for each of
 * its segments. With offsets, the blocks take turns at the queues that route.cu has filled, a
 * block's worth at a time, so the work is balanced whatever the lengths. */
#include "engines/sort/gpu/merge.cuh"
#include "engines/sort/gpu/workspace.cuh"

RFI_INLINE sort_segment own_row(const sort_job *job) {
    const rfi_segments *segments = &job->problem->segments;
    uint32_t bits = job->settings->team_bits;
    int64_t row = block_number() * max(blockDim.x >> bits, 1) + (threadIdx.x >> bits);
    return {row, 0, row < segments->rows.count ? (uint32_t)segments->row_length : 0};
}

/* Queue 0 is not listed. It stands for all the segments, of which the longer ones are skipped. */
RFI_INLINE int64_t queue_length(const sort_job *job, uint32_t queue) {
    int64_t count = header_of(job)->queued[queue];
    return queue == 0 && count > 0 ? job->problem->segments.rows.count : count;
}

RFI_INLINE sort_segment queued_segment(const sort_job *job, uint32_t items, uint32_t queue,
                                       int64_t index) {
    if (index >= queue_length(job, queue))
        return {};
    if (queue > 0) {
        int64_t entry = queue_of(job, queue)[index];
        return {0, entry >> QUEUED_LENGTH_BITS, (uint32_t)entry % (1 << QUEUED_LENGTH_BITS)};
    }
    rfi_line offsets = job->problem->segments.offsets;
    int64_t start = rfi_index_at(offsets, index), length = rfi_index_at(offsets, index + 1) - start;
    return {0, start, length <= items ? (uint32_t)length : 0};
}

/* A work item is a block's worth of one queue. They are numbered from the longest segments down,
 * and a lane looks at each queue to find the one that holds an item. */
RFI_INLINE void sort_queues(merge_variant of, const sort_job *job, uint32_t *shared) {
    const uint32_t block_bits = job->settings->team_bits;
    for (uint32_t item = blockIdx.x;; item += gridDim.x) {
        uint32_t lane = lane_index_here(), queue = block_bits - lane, items = 0;
        if (lane <= block_bits)
            items = ((queue_length(job, queue) << queue) + blockDim.x - 1) >> block_bits;
        uint32_t before = warp_scan(items);
        uint32_t passed = __popc(__ballot_sync(ALL_LANES, before + items <= item));
        if (passed > block_bits)
            return;
        queue = block_bits - passed;
        int64_t thread =
            (int64_t)(item - __shfl_sync(ALL_LANES, before, passed)) * blockDim.x + threadIdx.x;
        sort_segments(of, job->problem, queued_segment(job, of.items, queue, thread >> queue),
                      queue, shared);
    }
}

/* Bad offsets may make segments overlap, so with any of those every element stays in place. */
RFI_INLINE void sort_between_offsets(merge_variant of, const sort_job *job, uint32_t *shared) {
    const rfi_segments *segments = &job->problem->segments;
    bool sorts = segments->rows.count > 0 && !header_of(job)->has_bad_offsets;
    int64_t begin = sorts ? rfi_index_at(segments->offsets, 0) : 0;
    int64_t end = sorts ? rfi_index_at(segments->offsets, segments->rows.count) : 0;
    uint32_t thread = blockIdx.x * blockDim.x + threadIdx.x, threads = gridDim.x * blockDim.x;
    const int32_t size = rfi_size_of(of.type);
    sort_leave_in_place(size, job->problem, thread, begin, threads);
    sort_leave_in_place(size, job->problem, end + thread, segments->row_length, threads);
    if (sorts)
        sort_queues(of, job, shared);
}

#include "constants.h"

KERNEL(SORT_MOST_THREADS, 1)
sort_merge(PARAMETER sort_problem problem, PARAMETER sort_settings settings,
           PARAMETER rfi_context context) {
    extern __shared__ __align__(16) uint32_t shared[];
    const sort_job job = {&problem, &settings, context.workspace};
    const merge_variant of = {SPEC_TYPE, SPEC_ITEMS, SPEC_FORM, SPEC_LANES};
    wait_for_previous_kernel();
    let_next_kernel_start();
    if (SPEC_FORM == SORT_QUEUED)
        sort_between_offsets(of, &job, shared);
    else
        sort_segments(of, &problem, own_row(&job), settings.team_bits, shared);
}
