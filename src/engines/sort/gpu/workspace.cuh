/* The tables through which the sort's kernels pass work to each other. */
#pragma once

#include "cuda/device/kernel.cuh"
#include "engines/sort/params.h"

/* These are a kernel's parameters. */
typedef struct sort_job {
    const sort_problem *problem;
    const sort_settings *settings;
    char *workspace;
} sort_job;

RFI_INLINE sort_header *header_of(const sort_job *job) {
    return (sort_header *)job->workspace;
}

/* An entry of a queue is a segment's start above its length. */
enum { QUEUED_LENGTH_BITS = 16 };

RFI_INLINE int64_t *queue_of(const sort_job *job, uint32_t queue) {
    return (int64_t *)(job->workspace + job->settings->lists_offset) +
           (job->settings->queue_entries >> queue);
}

/* They are in the order of their tiles. */
RFI_INLINE sort_long_segment *long_segments(const sort_job *job) {
    return (sort_long_segment *)(job->workspace + job->settings->long_offset);
}

/* This gives each tile the number of its long segment. Whole rows do without it. */
RFI_INLINE uint32_t *tile_owners(const sort_job *job) {
    return (uint32_t *)(job->workspace + job->settings->owners_offset);
}

typedef struct radix_totals {
    uint32_t segments, tiles;
} radix_totals;

RFI_INLINE radix_totals totals_of(const sort_job *job) {
    if (!job->problem->segments.windowed)
        return {job->settings->most_long, job->settings->most_tiles};
    uint64_t both = header_of(job)->has_bad_offsets ? 0 : header_of(job)->long_segments;
    return {(uint32_t)(both >> 32), (uint32_t)both};
}

typedef struct tiled_segment {
    sort_segment segment;
    uint32_t first_tile;
} tiled_segment;

RFI_INLINE tiled_segment open_tiled(const sort_job *job, uint32_t number) {
    const rfi_segments *segments = &job->problem->segments;
    if (!segments->windowed)
        return {{number, 0, (uint32_t)segments->row_length}, number * job->settings->row_tiles};
    sort_long_segment found = long_segments(job)[number];
    return {{0, found.start, found.length}, found.first_tile};
}

/* A long segment's histograms have the shape [SORT_RADIX, counted_digits]. */
RFI_INLINE uint32_t *histograms_of(const sort_job *job, uint32_t number) {
    return (uint32_t *)(job->workspace + job->settings->histograms_offset) +
           (uint64_t)number * SORT_RADIX * job->settings->counted_digits;
}

/* The radix sort puts the least first, so its flip is the inverse of the problem's. This returns
 * that of the step's digit, and of those above it. */
RFI_INLINE uint32_t digit_flips(const sort_job *job) {
    return ~job->problem->flip >> SORT_DIGIT_BITS * job->settings->digit;
}
