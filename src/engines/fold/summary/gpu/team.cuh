/* A thread's place in a summary's team, and how the team joins its threads' summaries.
 *
 * A group of neighbouring lanes spans a slice of the columns, and a team's groups take turns with
 * the elements. A team lies within a warp, or is the whole block. */
#pragma once

#include "cuda/device/block.cuh"
#include "cuda/device/kernel.cuh"
#include "engines/fold/summary/params.h"

/* Every field is a constant. */
typedef struct team_form {
    summary_spec spec;
    int32_t output, read, vector;
} team_form;

/* A thread has a summary for each of this many columns. */
RFI_INLINE int32_t column_count(team_form form) {
    return form.read >= SUMMARY_ALONG ? 1 : form.vector;
}

typedef struct team_job {
    const summary_problem *problem;
    const summary_settings *settings;
    const rfi_context *context;
    int64_t plane, unit, column; /* A unit is a segment or a tile. */
    uint32_t lanes, group, groups;
    bool exists;      /* The last block may have teams to spare. */
    bool has_columns; /* The last slice may have lanes to spare. */
} team_job;

/* The job is that of `for_thread` in this block, for a team of 2^team_bits. */
RFI_INLINE team_job find_job(team_form form, team_job job, int64_t units, uint32_t for_thread,
                             uint32_t team_bits) {
    const summary_settings *settings = job.settings;
    uint32_t lane_bits = form.read >= SUMMARY_ALONG ? 0 : settings->lane_bits;
    job.lanes = 1u << lane_bits, job.groups = 1u << team_bits - lane_bits;
    job.group = threadIdx.x >> lane_bits & (job.groups - 1);
    job.plane = (block_number() * blockDim.x + for_thread) >> settings->team_bits;
    int64_t slice = form.read >= SUMMARY_ALONG ? 0 : divmod(&job.plane, settings->slices);
    job.unit = divmod(&job.plane, units);
    job.column = ((slice << lane_bits) + (threadIdx.x & (job.lanes - 1))) * column_count(form);
    job.exists = job.plane < job.problem->segments.rows.count;
    job.has_columns = job.exists && job.column < job.problem->width;
    return job;
}

RFI_INLINE bool is_elected(const team_job *job) {
    return job->exists && job->column == 0 && job->group == 0;
}

/* Returns the line of the thread's first column, along the axis that the segments cut. */
RFI_INLINE rfi_line own_line(const team_job *job, const fold_matrix *matrix) {
    return matrix_line(&job->problem->segments.rows, matrix, job->plane, job->column);
}

/* Clears what the kind does not use, so that the compiler never moves it. */
RFI_INLINE summary used_part(summary_spec spec, summary of) {
    bool is_squares = spec.kind == SUMMARY_SQUARES;
    uint64_t bits = is_squares ? UINT64_MAX : rfi_all_bits(spec.fold.work);
    uint64_t tag = spec.fold.indexed ? UINT32_MAX : is_squares || spec.fold.masked ? UINT64_MAX : 0;
    return {{of.first.value & bits, of.first.tag & tag},
            spec.kind == SUMMARY_FOLD ? 0 : of.sum & bits,
            is_squares ? of.squares : 0};
}

/* The m of exponentials stays behind, since by now the lanes have agreed on it. */
RFI_INLINE summary swap_summaries(summary_spec spec, summary mine, uint32_t distance) {
    bool is_squares = spec.kind == SUMMARY_SQUARES;
    bool is_wide = is_squares || rfi_size_of(spec.fold.work) == 8;
    summary theirs = {};
    if (spec.kind != SUMMARY_EXPONENTIALS)
        theirs.first.value = swap_with_lane(is_wide, mine.first.value, distance);
    if (is_squares || spec.fold.masked || spec.fold.indexed)
        theirs.first.tag = swap_with_lane(!spec.fold.indexed, mine.first.tag, distance);
    if (spec.kind != SUMMARY_FOLD)
        theirs.sum = swap_with_lane(is_wide, mine.sum, distance);
    if (is_squares)
        theirs.squares = swap_with_lane(true, mine.squares, distance);
    return theirs;
}

/* Every thread joins the warps' summaries, in the same order. */
RFI_INLINE void join_warps(team_form form, const team_job *job, summary *mine) {
    extern __shared__ summary of_warps[];
    uint32_t lane = threadIdx.x & (job->lanes - 1), holders = warp_count() * job->lanes;
#pragma unroll
    for (int32_t i = 0; i < column_count(form); i++)
        if (lane_index() < job->lanes)
            of_warps[i * holders + threadIdx.x / WARP_SIZE * job->lanes + lane] = mine[i];
    __syncthreads();
#pragma unroll
    for (int32_t i = 0; i < column_count(form); i++)
        mine[i] = used_part(form.spec, of_warps[i * holders + lane]);
    RFI_ROLLED
    for (uint32_t other = lane + job->lanes; other < holders; other += job->lanes)
#pragma unroll
        for (int32_t i = 0; i < column_count(form); i++)
            mine[i] = join_summaries(form.spec, mine[i],
                                     used_part(form.spec, of_warps[i * holders + other]));
}

/* The lanes agree on m first, so that each rescales its sum once, and not at every step. */
RFI_INLINE void join_lanes_exponentials(team_form form, uint32_t lanes, uint32_t team,
                                        summary *mine) {
    const rfi_type work = form.spec.fold.work;
    uint64_t m[SUMMARY_MOST_COLUMNS];
#pragma unroll
    for (int32_t i = 0; i < column_count(form); i++)
        m[i] = mine[i].first.value;
    RFI_ROLLED
    for (uint32_t distance = lanes; distance < team; distance *= 2)
#pragma unroll
        for (int32_t i = 0; i < column_count(form); i++)
            m[i] = greater_real(work, m[i], swap_with_lane(work == RFI_FLOAT64, m[i], distance));
#pragma unroll
    for (int32_t i = 0; i < column_count(form); i++) {
        mine[i].sum = rfi_multiply(work, mine[i].sum, exp_below(work, mine[i].first.value, m[i]));
        mine[i].first.value = m[i];
    }
    RFI_ROLLED
    for (uint32_t distance = lanes; distance < team; distance *= 2)
#pragma unroll
        for (int32_t i = 0; i < column_count(form); i++) {
            summary theirs = swap_summaries(form.spec, mine[i], distance);
            mine[i].first.tag += theirs.first.tag;
            mine[i].sum = rfi_add(work, mine[i].sum, theirs.sum);
        }
}

RFI_INLINE void join_lanes(team_form form, uint32_t lanes, uint32_t team, summary *mine) {
    if (form.spec.kind == SUMMARY_EXPONENTIALS)
        return join_lanes_exponentials(form, lanes, team, mine);
    RFI_ROLLED
    for (uint32_t distance = lanes; distance < team; distance *= 2)
#pragma unroll
        for (int32_t i = 0; i < column_count(form); i++)
            mine[i] =
                join_summaries(form.spec, mine[i], swap_summaries(form.spec, mine[i], distance));
}

/* A whole warp calls this, or the whole block if that is the team. Each group gets the result. */
RFI_INLINE void join_team(team_form form, const team_job *job, summary *mine) {
    uint32_t team = job->lanes * job->groups;
    join_lanes(form, job->lanes, min(team, WARP_SIZE), mine);
    if (team > WARP_SIZE)
        join_warps(form, job, mine);
}
