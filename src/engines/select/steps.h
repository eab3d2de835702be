/* Adding each top-k kernel to a plan, once plan.c has chosen how the work is divided. */
#pragma once

#include "cuda/plan.h"
#include "engines/select/params.h"

typedef struct topk_planning {
    const topk_problem *problem;
    const rfi_gpu_facts *gpu;
    rfi_gpu_plan *plan;
    int64_t rows;
    int64_t longest; /* No segment can be longer than this. */
    bool is_plain;
    topk_spill spill; /* The first team that needs to spill sets this. */
} topk_planning;

typedef struct topk_team {
    int32_t kind, form;
    int64_t blocks, threads, stages;
    bool lists_all; /* topk_team_settings explains this field and those after it. */
    int64_t capacity, sample_stride, sample_run, prefetch_bytes;
} topk_team;

/* Sizes the team's list for segments of up to `longest`, with the sparsest sample, up to
 * `stride`, that leaves room for `resident` blocks on a multiprocessor. It returns false if k is
 * too large for that. */
bool rfi_topk_fit_list(const topk_planning *job, topk_team *team, int64_t longest, int64_t stride,
                       int64_t resident);

/* Returns how many of the team's blocks a multiprocessor surely holds at once. */
int64_t rfi_topk_resident_blocks(const topk_planning *job, const topk_team *team);

rf_status rfi_topk_add_teams(topk_planning *job, const topk_team *team, int64_t count,
                             topk_routing routing);

/* A lane holds `items` elements at a time. */
void rfi_topk_add_warps(const topk_planning *job, int64_t items, topk_routing routing);

void rfi_topk_add_copy(const topk_planning *job);
void rfi_topk_add_pairs(const topk_planning *job);

/* The sorting engine sorts the whole rows, and writes their first k. */
rf_status rfi_topk_add_radix(const topk_planning *job);

/* Sorts what the teams spilled, if anything. */
void rfi_topk_add_merges(const topk_planning *job);
