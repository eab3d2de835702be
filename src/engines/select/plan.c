/* Chooses a top-k strategy. docs/kernels/select.md describes them. */
#include <inttypes.h>

#include "engines/select/geometry.h"
#include "engines/select/planner.h"
#include "engines/select/select.h"

/* The three kinds of team keep their own numbers. */
enum { RAGGED = RFI_TEAM_GRID + 1, SIEVE, WARP, LANE, PAIRS, COPY, RADIX, UNFORCED };
static const char *const strategies[] = {"block", "cluster", "grid", "ragged", "sieve", "warp",
                                         "lane",  "pairs",   "copy", "radix",  NULL};

/* Numbers of rows are for each multiprocessor. */
static const struct {
    int32_t idle_rows, warp_rows, column_warp_rows, lane_rows, busy_lane_rows;
    int32_t pairs_length, idle_pairs_length, pairs_slots;
    int32_t lane_row_bytes, unstaged_lane_length, lane_column_length, tiny_k;
    int32_t warp_row_bytes, busy_warp_row_bytes, small_k, idle_warp_k;
    int32_t few_segments, sieve_bytes, radix_k;
} policy = {
    .idle_rows = 2,         /* Up to this many rows leave the GPU idle. */
    .warp_rows = 4,         /* This many keep it busy with warps, */
    .column_warp_rows = 12, /* or this many if they are columns, which load more slowly. */
    .lane_rows = 128,       /* This many keep it busy with lanes on short rows, */
    .busy_lane_rows = 400,  /* and this many on rows of any length. */

    .pairs_length = 32,      /* Comparing all pairs beats a warp on rows up to this long. */
    .idle_pairs_length = 96, /* On an idle GPU it does on rows up to this long. */
    .pairs_slots = 8,        /* Each of its threads may have to pad this many results. */

    .lane_row_bytes = 896,      /* A lane beats a warp on dense rows up to this size, */
    .unstaged_lane_length = 64, /* on other rows up to this long, */
    .lane_column_length = 384,  /* and on columns up to this long, */
    .tiny_k = 2,                /* or four times that for a k up to this. */

    .warp_row_bytes = 6 << 10,       /* A warp beats a block on rows up to this size, */
    .busy_warp_row_bytes = 32 << 10, /* or this when the GPU is busy, */
    .small_k = 64,                   /* or three times that for a k up to this. */
    .idle_warp_k = 32,               /* Above this k, a block beats a warp on an idle GPU. */

    .few_segments = 16,     /* With offsets, up to this many segments are planned like rows. */
    .sieve_bytes = 4 << 20, /* From this size of input, the sieve's three launches pay. */
    .radix_k = 3072,        /* A k under this, for each byte of a key, is sorted on chip. */
};

#define KNOB(member, ...) {#member, offsetof(topk_overrides, member), __VA_ARGS__}
static const rfi_knob knobs[] = {
    KNOB(blocks, 1, 1024, false),
    KNOB(threads, 128, 1024, true),
    KNOB(stages, 1, RFI_MAX_STAGES, true),
    KNOB(stride, 2, 1024, false),
    KNOB(run, 1, 16, true),
    KNOB(vectors, 1, 8, false),
    KNOB(chunk_bytes, 512, 56 << 10, false),
    KNOB(prefetch_bytes, 1, 1 << 20, false),
    KNOB(short_length, 1, INT32_MAX, false),
    KNOB(medium_length, 1, INT32_MAX, false),
    KNOB(dev, 1, 255, false),
    KNOB(sigma, 1, 255, false),
    KNOB(tile_rows, 1, TOPK_SIEVE_MOST_ROWS, false),
    KNOB(groups, 128, 1024, true),
    {0},
};

static bool is_only_a_copy(const topk_planner *self) {
    const topk_problem *problem = self->problem;
    return problem->k >= self->longest && (problem->order != TOPK_BY_VALUE || self->longest <= 1) &&
           !problem->mask.size && !problem->row_k.size;
}

/* A warp's list holds twice the results, or the whole row. */
static bool fits_a_warp(const topk_planner *self) {
    return rfi_min(2 * (int64_t)self->problem->most_wanted, self->longest) <= TOPK_WARP_MOST_LISTED;
}

/* A lane's registers hold fewer 64-bit keys. */
static int32_t most_for_a_lane(const topk_planner *self) {
    return TOPK_LANE_MAX_K / (self->element_bytes == 8 ? 2 : 1);
}

static bool fits_a_lane(const topk_planner *self) {
    return self->problem->k <= most_for_a_lane(self) && self->longest <= TOPK_LANE_MAX_LENGTH;
}

/* Returns what rules out a radix sort, or NULL. */
static const char *radix_obstacle(const topk_problem *problem) {
    if (problem->order != TOPK_BY_VALUE)
        return "another order";
    return problem->mask.size ? "a mask" : problem->segments.windowed ? "segments" : NULL;
}

static rf_status plan_radix(const topk_planner *self) {
    const char *obstacle = radix_obstacle(self->problem);
    if (obstacle)
        return RFI_FAIL(RF_ERROR_VALUE, "strategy radix needs whole rows and order value, got %s",
                        obstacle);
    int64_t parts = rfi_max(2 * self->gpu->multiprocessors / self->rows, 1);
    rfi_topk_add_radix(self, rfi_or_else(self->forced.blocks, parts));
    return RF_OK;
}

/* Both costs are counted in passes over an element. The radix sort's lists may take four times
 * the memory of the outputs. */
static bool radix_beats_merging(const topk_planner *self) {
    int64_t length = self->longest, k = rfi_min(self->problem->k, length);
    if (k < policy.radix_k * self->element_bytes)
        return false;
    int64_t merges =
        rfi_log2(rfi_power_of_two_above(k / (TOPK_MERGE_THREADS * TOPK_MERGE_RUN) + 1));
    int64_t list_bytes = rfi_topk_radix_lists(self) * rfi_rank_bytes(self->problem->type) * length;
    return 3 * self->element_bytes * length / 2 < k * (merges + 3) + length &&
           list_bytes + length / 2 <= 4 * k * (self->element_bytes + 4);
}

static bool has_rows_for(const topk_planner *self, int64_t each_multiprocessor) {
    return self->rows > each_multiprocessor * self->gpu->multiprocessors;
}

static int64_t longest_for_lanes(const topk_planner *self) {
    if (topk_neighbouring_rows(self) > 1)
        return (int64_t)policy.lane_column_length * (self->problem->k <= policy.tiny_k ? 4 : 1);
    return rfi_topk_lanes_can_stage(self) ? policy.lane_row_bytes / self->element_bytes
                                          : policy.unstaged_lane_length;
}

static bool suits_lanes(const topk_planner *self) {
    return fits_a_lane(self) && self->longest <= longest_for_lanes(self) &&
           has_rows_for(self, rfi_clamp(self->longest, policy.lane_rows, policy.busy_lane_rows));
}

static bool suits_pairs(const topk_planner *self) {
    bool is_idle = !has_rows_for(self, policy.idle_rows);
    return !self->problem->mask.size && self->problem->k <= policy.pairs_slots * self->longest &&
           topk_rank_bytes(self, self->longest) <=
               8 * (int64_t)(is_idle ? policy.idle_pairs_length : policy.pairs_length);
}

static bool suits_warps(const topk_planner *self) {
    int64_t k = self->problem->k, bytes = self->longest * self->element_bytes;
    if (!fits_a_warp(self) || (!has_rows_for(self, policy.idle_rows) && k > policy.idle_warp_k))
        return false;
    if (bytes <= policy.warp_row_bytes || self->rows > INT32_MAX)
        return true;
    if (topk_neighbouring_rows(self) > 1)
        return has_rows_for(self, policy.column_warp_rows) &&
               (bytes <= policy.busy_warp_row_bytes || k <= 2 * (int64_t)policy.small_k);
    return has_rows_for(self, policy.warp_rows) &&
           bytes <= (int64_t)policy.busy_warp_row_bytes * (k <= policy.small_k ? 3 : 1);
}

static bool suits_the_sieve(const topk_planner *self) {
    if (self->rows * self->longest < policy.sieve_bytes / self->element_bytes ||
        !rfi_topk_sieve_fits(self))
        return false;
    return topk_neighbouring_rows(self) > 1 ||
           (self->problem->k <= self->longest / 4 && !rfi_topk_team_lists_all(self));
}

static int32_t choose_strategy(const topk_planner *self) {
    if (is_only_a_copy(self))
        return COPY;
    if (!radix_obstacle(self->problem) && radix_beats_merging(self))
        return RADIX;
    if (suits_lanes(self))
        return LANE;
    if (suits_pairs(self))
        return PAIRS;
    if (suits_warps(self))
        return WARP;
    if (self->problem->segments.offsets.size && self->rows > policy.few_segments)
        return RAGGED;
    return suits_the_sieve(self) ? SIEVE : rfi_topk_choose_team(self);
}

/* Refuses a forced strategy that cannot serve the problem. */
static rf_status check_strategy(const topk_planner *self, int32_t strategy) {
    const topk_problem *problem = self->problem;
    if (strategy == WARP && !fits_a_warp(self))
        return RFI_FAIL(
            RF_ERROR_VALUE,
            "strategy warp needs k of at most %d, or a length of at most %d, got k=%" PRId64,
            TOPK_WARP_MOST_LISTED / 2, TOPK_WARP_MOST_LISTED, problem->k);
    if (strategy == LANE && !fits_a_lane(self))
        return RFI_FAIL(RF_ERROR_VALUE,
                        "strategy lane needs k of at most %d and a length of at most %d, got "
                        "k=%" PRId64 " and %" PRId64,
                        most_for_a_lane(self), TOPK_LANE_MAX_LENGTH, problem->k, self->longest);
    if (strategy == PAIRS && problem->mask.size)
        return RFI_FAIL(RF_ERROR_VALUE, "strategy pairs needs every element, got a mask");
    if (strategy == PAIRS && self->longest > TOPK_PAIRS_MOST_THREADS)
        return RFI_FAIL(RF_ERROR_VALUE, "strategy pairs needs a length of at most %d, got %" PRId64,
                        TOPK_PAIRS_MOST_THREADS, self->longest);
    if (strategy == SIEVE && (problem->segments.offsets.size || self->rows > INT32_MAX))
        return RFI_FAIL(RF_ERROR_VALUE,
                        "strategy sieve needs under 2^31 rows and no offsets, got %s",
                        problem->segments.offsets.size ? "offsets" : "more");
    if (strategy == COPY && !is_only_a_copy(self))
        return RFI_FAIL(RF_ERROR_VALUE,
                        "strategy copy needs k of at least the length, %" PRId64
                        ", order index or any, and no mask or row_k, got k=%" PRId64,
                        self->longest, problem->k);
    return RF_OK;
}

static rf_status plan_strategy(topk_planner *self, int32_t strategy) {
    switch (strategy) {
    case COPY:
        rfi_topk_plan_copy(self);
        return RF_OK;
    case PAIRS:
        rfi_topk_plan_pairs(self);
        return RF_OK;
    case LANE:
        rfi_topk_plan_lanes(self);
        return RF_OK;
    case WARP:
        rfi_topk_plan_warps(self, topk_keep_all);
        return RF_OK;
    case RAGGED:
        return rfi_topk_plan_ragged(self, fits_a_warp(self));
    case SIEVE:
        return rfi_topk_plan_sieve(self);
    case RADIX:
        return plan_radix(self);
    default:
        return rfi_topk_plan_teams(self, strategy);
    }
}

rf_status rfi_plan_topk(const void *untyped, const rfi_gpu_facts *gpu, const char *forced,
                        rfi_gpu_plan *plan) {
    const topk_problem *problem = untyped;
    const rfi_segments *segments = &problem->segments;
    int64_t rows = segments->rows.count, longest = rfi_min(segments->row_length, INT32_MAX);
    topk_planner self = {.problem = problem,
                         .gpu = gpu,
                         .plan = plan,
                         .rows = rows,
                         .element_bytes = problem->x.size,
                         .longest = longest};
    int32_t strategy = UNFORCED;
    RFI_TRY(rfi_read_strategy(forced, strategies, knobs, &strategy, &self.forced));
    if (rows == 0 || problem->k == 0)
        return RF_OK;

    self.typical = segments->offsets.size ? rfi_min(segments->row_length / rows, longest) : longest;
    self.is_plain = topk_is_plain(problem) && strategy != RAGGED;
    if (strategy == UNFORCED)
        strategy = choose_strategy(&self);
    RFI_TRY(check_strategy(&self, strategy));
    plan->strategy = strategies[strategy];
    RFI_TRY(plan_strategy(&self, strategy));
    rfi_topk_plan_spill(&self);
    return RF_OK;
}
