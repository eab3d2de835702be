/* Plans the strategy radix: the sorting engine sorts whole rows, and writes their first k. */
#include "engines/select/geometry.h"
#include "engines/select/planner.h"
#include "engines/sort/sort.h"

static const struct {
    int32_t share, short_share, short_length, lane_k;
} policy = {
    .share = 3,           /* Sorting the whole row wins above a k of one in this many, */
    .short_share = 4,     /* or one in this many */
    .short_length = 1024, /* of a row up to this long. */
    .lane_k = 16,         /* Up to this k, a lane selects as much as half a row faster. */
};

static sort_problem whole_rows(const topk_problem *problem) {
    return (sort_problem){.k = problem->k,
                          .flip = problem->flip,
                          .type = problem->type,
                          .later_wins = problem->later_wins,
                          .segments = problem->segments,
                          .x = problem->x,
                          .values = problem->values,
                          .indices = problem->indices,
                          .ids = problem->ids};
}

/* Returns what rules out a sort, or NULL. */
static const char *obstacle_in(const topk_problem *problem) {
    if (problem->order != TOPK_BY_VALUE)
        return "another order";
    return problem->mask.size ? "a mask" : problem->segments.windowed ? "segments" : NULL;
}

static bool fits_the_workspace(const topk_planner *self) {
    sort_problem rows = whole_rows(self->problem);
    int64_t k = rfi_min(rows.k, self->longest), size = self->element_bytes;
    rfi_gpu_plan trial;
    return rfi_make_plan(&trial, rfi_plan_sort, &rows, self->gpu, NULL, NULL) == RF_OK &&
           trial.workspace_bytes <=
               self->rows * (self->longest * size / 10 + 4 * k * (size + 4)) + (1 << 20);
}

bool rfi_topk_suits_sorting(const topk_planner *self) {
    int64_t length = self->longest, k = rfi_min(self->problem->k, length);
    int64_t share = k <= policy.lane_k              ? 2
                    : length <= policy.short_length ? policy.short_share
                                                    : policy.share;
    return k * share > length && !obstacle_in(self->problem) && fits_the_workspace(self);
}

rf_status rfi_topk_plan_sort(const topk_planner *self) {
    const topk_problem *problem = self->problem;
    const char *obstacle = obstacle_in(problem), *strategy = self->plan->strategy;
    if (obstacle)
        return RFI_FAIL(RF_ERROR_VALUE, "strategy radix needs whole rows and order value, got %s",
                        obstacle);
    sort_problem rows = whole_rows(problem);
    RFI_TRY(rfi_add_subplan(self->plan, rfi_plan_sort, &rows, sizeof rows, self->gpu, NULL));
    self->plan->strategy = strategy;
    if (problem->k > self->longest || problem->row_k.size)
        rfi_topk_plan_copy(self, true);
    return RF_OK;
}
