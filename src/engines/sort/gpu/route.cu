/* With offsets on the device the host cannot know the lengths. So this kernel checks the offsets,
 * with a thread for each segment, and routes the segments by length: to the merge sort's queue for
 * the least team that holds them, or to the radix sort. Those that one thread holds may be as many
 * as the elements, so they are only counted. */
#include "cuda/device/warp.cuh"
#include "engines/sort/gpu/workspace.cuh"

RFI_INLINE void add_long_segment(const sort_job *job, rfi_window window) {
    const sort_settings *settings = job->settings;
    uint32_t length = window.length, tiles = (length - 1) / settings->tile + 1;
    uint64_t before = atomicAdd(&header_of(job)->long_segments, (uint64_t)1 << 32 | tiles);
    if (before >> 32 < settings->most_long)
        long_segments(job)[before >> 32] = {window.start, length, (uint32_t)before};
}

/* The whole block calls this, and takes its places in each queue with one atomic. */
RFI_INLINE void add_to_queue(const sort_job *job, bool is_queued, uint32_t queue,
                             rfi_window window) {
    __shared__ uint32_t counts[SORT_CLASSES];
    __shared__ uint64_t firsts[SORT_CLASSES];
    if (threadIdx.x < SORT_CLASSES)
        counts[threadIdx.x] = 0;
    __syncthreads();
    bool is_listed = is_queued && queue > 0;
    int64_t place = is_listed ? atomicAdd(&counts[queue], 1) : 0;
    uint32_t unlisted = __syncthreads_count(is_queued && !is_listed);
    if (threadIdx.x < SORT_CLASSES) {
        uint64_t count = threadIdx.x == 0 ? unlisted : counts[threadIdx.x];
        if (count > 0)
            firsts[threadIdx.x] = atomicAdd(&header_of(job)->queued[threadIdx.x], count);
    }
    __syncthreads();
    if (!is_listed)
        return;
    int64_t *entry = queue_of(job, queue) + firsts[queue] + place;
    if (entry < queue_of(job, queue - 1))
        *entry = window.start << QUEUED_LENGTH_BITS | window.length;
}

KERNEL(SORT_ROUTE_THREADS, 2)
sort_route(PARAMETER sort_problem problem, PARAMETER sort_settings settings,
           PARAMETER rfi_context context) {
    const sort_job job = {&problem, &settings, context.workspace};
    const rfi_segments *segments = &problem.segments;
    int64_t number = block_number() * SORT_ROUTE_THREADS + threadIdx.x;
    wait_for_previous_kernel();
    let_next_kernel_start();

    rfi_fault fault = {};
    rfi_window window = {};
    if (number < segments->rows.count)
        window =
            rfi_window_from_offsets(true, segments->offsets, segments->row_length, number, &fault);
    if (fault.rule != RFI_FAULT_NONE) {
        report_fault(&context, fault);
        atomicOr(&header_of(&job)->has_bad_offsets, 1);
    }
    uint32_t queue = 32 - __clz(((uint32_t)window.length - 1) / settings.items);
    if (window.length > 0 && queue > settings.team_bits)
        add_long_segment(&job, window);
    add_to_queue(&job, window.length > 0 && queue <= settings.team_bits, queue, window);
}
