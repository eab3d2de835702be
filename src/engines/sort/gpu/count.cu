/* This kernel comes before the passes of the radix sort. In one read of x it makes each long
 * segment's histograms of up to four digits, and finds which digits vary at all. A block takes a
 * run of tiles.
 *
 * The block's counters have a column for each bank, and column c counts digit c % digits. The lanes
 * of a warp are always in different columns, so no data makes their atomics conflict. */
#include "cuda/device/warp.cuh"
#include "engines/sort/gpu/keys.cuh"
#include "engines/sort/gpu/workspace.cuh"

enum { ITEMS = 16, COLUMNS = SORT_COUNT_COLUMNS };

/* Returns the bits in which this thread's keys differ from the segment's first. */
RFI_INLINE uint64_t count_range(rfi_type type, uint32_t digits, const sort_job *job, rfi_line x,
                                uint32_t begin, uint32_t end, uint32_t *counters) {
    const int32_t size = rfi_size_of(type);
    uint64_t first_key = unflipped_key(type, rfi_load_bits(size, x.first)), differing = 0;
    RFI_ROLLED
    for (uint32_t at = begin + threadIdx.x; at < end; at += ITEMS * SORT_COUNT_THREADS) {
        uint32_t left = end - at;
        uint64_t bits[ITEMS];
#pragma unroll
        for (uint32_t i = 0; i < ITEMS; i++)
            bits[i] = i * SORT_COUNT_THREADS < left
                          ? rfi_load_bits(size, rfi_at(x, at + i * SORT_COUNT_THREADS))
                          : 0;
#pragma unroll
        for (uint32_t i = 0; i < ITEMS; i++) {
            if (i * SORT_COUNT_THREADS >= left)
                break;
            uint64_t key = unflipped_key(type, bits[i]);
            uint32_t window = digits == size ? key : key >> SORT_DIGIT_BITS * job->settings->digit;
            differing |= key ^ first_key;
#pragma unroll
            for (uint32_t turn = 0; turn < digits; turn++) {
                uint32_t column = lane_index() ^ turn;
                uint32_t value =
                    __byte_perm(window ^ digit_flips(job), 0, 0x4440 + column % digits);
                atomicAdd(&counters[value * COLUMNS + column], 1);
            }
        }
    }
    return differing;
}

/* Adds the block's counters to a segment's histograms, and clears them. */
RFI_INLINE void flush_counters(uint32_t digits, uint32_t *counters, uint32_t *histograms) {
    __syncthreads();
    for (uint32_t bin = threadIdx.x; bin < SORT_RADIX * digits; bin += SORT_COUNT_THREADS) {
        uint32_t sum = 0;
#pragma unroll
        for (uint32_t column = 0; column < COLUMNS; column += digits) {
            uint32_t *counter = &counters[bin / digits * COLUMNS + (bin + column) % COLUMNS];
            sum += *counter;
            *counter = 0;
        }
        if (sum > 0)
            atomicAdd(&histograms[bin], sum);
    }
    __syncthreads();
}

RFI_INLINE uint32_t find_owner(const sort_job *job, uint32_t segments, uint32_t tile) {
    if (!job->problem->segments.windowed)
        return tile / job->settings->row_tiles;
    uint32_t low = 0;
    for (uint32_t high = segments; high - low > 1;) {
        uint32_t middle = (low + high) / 2;
        if (long_segments(job)[middle].first_tile <= tile)
            low = middle;
        else
            high = middle;
    }
    return low;
}

RFI_INLINE void publish_varying(int32_t size, const sort_job *job, uint64_t differing) {
    uint32_t varying = 0;
#pragma unroll
    for (int32_t digit = 0; digit < size; digit++)
        if (__syncthreads_or((differing >> SORT_DIGIT_BITS * digit) % SORT_RADIX))
            varying |= 1 << digit;
    if (threadIdx.x == 0)
        atomicOr(&header_of(job)->varying, varying);
}

#include "constants.h"

KERNEL(SORT_COUNT_THREADS, 2)
sort_count(PARAMETER sort_problem problem, PARAMETER sort_settings settings,
           PARAMETER rfi_context context) {
    extern __shared__ __align__(16) uint32_t counters[];
    const sort_job job = {&problem, &settings, context.workspace};
    for (uint32_t i = threadIdx.x; i < SORT_RADIX * COLUMNS; i += SORT_COUNT_THREADS)
        counters[i] = 0;
    __syncthreads();
    wait_for_previous_kernel();
    let_next_kernel_start();

    radix_totals totals = totals_of(&job);
    uint32_t tile = (uint64_t)totals.tiles * blockIdx.x / gridDim.x;
    uint32_t end = (uint64_t)totals.tiles * (blockIdx.x + 1) / gridDim.x;
    bool is_first = settings.digit == 0;
    if (tile == end ||
        (!is_first && (header_of(&job)->varying >> settings.digit) % (1 << SPEC_DIGITS) == 0))
        return;
    uint64_t differing = 0;
    for (uint32_t number = find_owner(&job, totals.segments, tile); tile < end; number++) {
        tiled_segment own = open_tiled(&job, number);
        uint32_t length = own.segment.length, begin = (tile - own.first_tile) * settings.tile;
        uint32_t tiles = min(end - tile, (length - begin - 1) / settings.tile + 1);
        if (problem.segments.windowed)
            for (uint32_t i = threadIdx.x; i < tiles; i += SORT_COUNT_THREADS)
                tile_owners(&job)[tile + i] = number;
        rfi_line x = sort_line(&problem, &problem.x, own.segment);
        differing |= count_range(SPEC_TYPE, SPEC_DIGITS, &job, x, begin,
                                 min(begin + tiles * settings.tile, length), counters);
        flush_counters(SPEC_DIGITS, counters, histograms_of(&job, number));
        tile += tiles;
    }
    if (is_first)
        publish_varying(rfi_size_of(SPEC_TYPE), &job, differing);
}
