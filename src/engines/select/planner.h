/* The parts of the selection's planner. plan.c chooses a strategy, and these add its steps. */
#pragma once

#include <stdlib.h>

#include "cuda/plan.h"
#include "engines/select/params.h"

/* A forced strategy may override these, for tuning. 0 leaves the policy's value. */
typedef struct topk_overrides {
    int32_t blocks, threads, stages, stride, run, chunk_bytes, prefetch_bytes, short_length,
        medium_length;
} topk_overrides;

typedef struct topk_planner {
    const topk_problem *problem;
    const rfi_gpu_facts *gpu;
    rfi_gpu_plan *plan;
    topk_overrides forced;
    int64_t rows, element_bytes;
    int64_t longest; /* No segment can be longer than this. */
    int64_t typical; /* This length is the mean with offsets, and otherwise the longest. */
    bool is_plain;
    topk_sieve sieve;                  /* The teams read its candidates, if there are any. */
    int64_t candidates;                /* A row then usually has fewer than this. */
    topk_lists spill;                  /* The first team that needs to spill sets this. */
    bool needs_merges, writes_columns; /* These are the two reasons to spill. */
} topk_planner;

static const topk_routing topk_keep_all = {UINT32_MAX, UINT32_MAX};

RFI_INLINE int64_t topk_rank_bytes(const topk_planner *self, int64_t count) {
    return count * rfi_rank_bytes(self->problem->type);
}

/* Returns how many consecutive rows lie nearer to each other in memory than a row's own elements
 * do, as the columns of a matrix do. That is 1 for most problems. */
RFI_INLINE int64_t topk_neighbouring_rows(const topk_planner *self) {
    const rfi_rows *rows = &self->problem->segments.rows;
    const rfi_operand *x = &self->problem->x;
    int64_t apart = rows->dims > 0 ? llabs(x->row_stride[rows->dims - 1]) : 0;
    return apart > 0 && apart < llabs(x->step) ? rows->extent[rows->dims - 1] : 1;
}

/* plan_short.c has the kernels in which a thread or a warp takes a row. */
void rfi_topk_plan_copy(const topk_planner *self, bool only_pads);
void rfi_topk_plan_pairs(const topk_planner *self);
void rfi_topk_plan_lanes(const topk_planner *self);
void rfi_topk_plan_warps(const topk_planner *self, topk_routing routing);
bool rfi_topk_lanes_can_stage(const topk_planner *self);

/* Returns how many threads the lanes have in all. They may split columns among several. */
int64_t rfi_topk_lane_threads(const topk_planner *self);

/* Returns how many vectors a row of this length may touch. */
int64_t rfi_topk_row_vectors(const topk_planner *self, int64_t length);

/* plan_sort.c hands whole rows to the sorting engine. That pays where k is much of a row. */
bool rfi_topk_suits_sorting(const topk_planner *self);
rf_status rfi_topk_plan_sort(const topk_planner *self);

/* plan_teams.c has those in which blocks do. */
rf_status rfi_topk_plan_teams(topk_planner *self, int32_t kind);
rf_status rfi_topk_plan_ragged(topk_planner *self, bool starts_with_warps);

/* Returns the kind of team that suits the rows. */
int32_t rfi_topk_choose_team(const topk_planner *self);

/* Tells whether a team can keep all k results in shared memory. */
bool rfi_topk_team_lists_all(const topk_planner *self);

/* plan_sieve.c has the launches that come before and after the teams. The sieve may not fit the
 * workspace's bound. */
bool rfi_topk_sieve_fits(const topk_planner *self);
rf_status rfi_topk_plan_sieve(topk_planner *self);
topk_lists rfi_topk_add_lists(const topk_planner *self, int64_t row_capacity);

/* Orders and writes what the teams spilled, if anything. */
void rfi_topk_plan_spill(const topk_planner *self);
