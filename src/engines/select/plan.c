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
    int32_t idle_rows, warp_rows, column_warp_rows;
    int32_t staged_lane_rows, lane_square, lane_rows, busy_lane_rows, split_lane_threads,
        split_lane_rows;
    int32_t pairs_length, idle_pairs_length, pairs_slots;
    int32_t lane_row_bytes, unstaged_lane_length, lane_column_length, tiny_k;
    int32_t warp_row_bytes, busy_warp_row_bytes, small_k, idle_warp_k;
    int32_t few_segments, sieve_bytes;
} policy = {
    .idle_rows = 2,         /* Up to this many rows leave the GPU idle. */
    .warp_rows = 4,         /* This many keep it busy with warps, */
    .column_warp_rows = 24, /* or this many if they are long columns, which load slowly. */

    /* Lanes win from a number of rows that grows with their length, up to `busy_lane_rows`. For
     * dense rows it is the square of their bytes over `lane_square`, and for others the length
     * itself. */
    .staged_lane_rows = 24, /* This is the least for dense rows, */
    .lane_rows = 128,       /* and this for others. */
    .busy_lane_rows = 400,
    .lane_square = 1024,
    /* Columns that are split among lanes need this many threads, and above a tiny k this many rows,
     * which let a warp read half a line. */
    .split_lane_threads = 700,
    .split_lane_rows = 32,

    .pairs_length = 32,       /* Comparing all pairs beats a warp on rows up to this long. */
    .idle_pairs_length = 104, /* On an idle GPU it does on rows up to this long. */
    .pairs_slots = 8,         /* Each of its threads may have to pad this many results. */

    .lane_row_bytes = 896,      /* A lane beats a warp on dense rows up to this size, */
    .unstaged_lane_length = 64, /* on other rows up to this long, */
    .lane_column_length = 384,  /* and on columns up to this long, unless it splits them. */
    .tiny_k = 2,

    .warp_row_bytes = 8 << 10,       /* A warp beats a block on rows up to this size, */
    .busy_warp_row_bytes = 33 << 10, /* or this when the GPU is busy, */
    .small_k = 64,                   /* or three times that for a k up to this. */
    .idle_warp_k = 16,               /* An idle GPU wants more threads on a row for a greater k. */

    .few_segments = 16,     /* With offsets, up to this many segments are planned like rows. */
    .sieve_bytes = 4 << 20, /* From this size of input, the sieve's three launches pay. */
};

#define KNOB(member, ...) {#member, offsetof(topk_overrides, member), __VA_ARGS__}
static const rfi_knob knobs[] = {
    KNOB(blocks, 1, 1024, false),
    KNOB(threads, 128, 1024, true),
    KNOB(stages, 1, RFI_MAX_STAGES, true),
    KNOB(stride, 2, 1024, false),
    KNOB(run, 1, 16, true),
    KNOB(chunk_bytes, 512, 56 << 10, false),
    KNOB(prefetch_bytes, 1, 1 << 20, false),
    KNOB(short_length, 1, INT32_MAX, false),
    KNOB(medium_length, 1, INT32_MAX, false),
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

static bool has_rows_for(const topk_planner *self, int64_t each_multiprocessor) {
    return self->rows > each_multiprocessor * self->gpu->multiprocessors;
}

static bool suits_split_lanes(const topk_planner *self) {
    int64_t threads = rfi_topk_lane_threads(self);
    return topk_neighbouring_rows(self) > 1 && self->problem->k <= TOPK_SPLIT_MAX_K &&
           threads > (int64_t)policy.split_lane_threads * self->gpu->multiprocessors &&
           (self->problem->k <= policy.tiny_k || has_rows_for(self, policy.split_lane_rows));
}

static bool suits_lanes(const topk_planner *self) {
    int64_t bytes = self->longest * self->element_bytes;
    if (!fits_a_lane(self))
        return false;
    if (rfi_topk_lanes_can_stage(self))
        return bytes <= policy.lane_row_bytes &&
               has_rows_for(self, rfi_clamp(bytes * bytes / policy.lane_square,
                                            policy.staged_lane_rows, policy.busy_lane_rows));
    int64_t longest =
        topk_neighbouring_rows(self) > 1 ? policy.lane_column_length : policy.unstaged_lane_length;
    return suits_split_lanes(self) ||
           (self->longest <= longest &&
            has_rows_for(self, rfi_clamp(self->longest, policy.lane_rows, policy.busy_lane_rows)));
}

static bool suits_pairs(const topk_planner *self) {
    int64_t k = self->problem->k, longest = policy.pairs_length;
    if (!has_rows_for(self, policy.idle_rows))
        longest = (int64_t)policy.idle_pairs_length * (k > policy.idle_warp_k ? 2 : 1);
    return !self->problem->mask.size && k <= policy.pairs_slots * self->longest &&
           topk_rank_bytes(self, self->longest) <= 8 * longest;
}

/* Columns load an element at a time, however narrow. A long row of bytes has too many ties for a
 * warp's list. So both count as words. */
static bool suits_warps(const topk_planner *self) {
    bool as_words = topk_neighbouring_rows(self) > 1 || self->element_bytes == 1;
    int64_t k = self->problem->k;
    int64_t bytes = self->longest * rfi_max(self->element_bytes, as_words ? 4 : 1);
    if (!fits_a_warp(self))
        return false;
    if (!has_rows_for(self, policy.idle_rows) && k > policy.idle_warp_k)
        return bytes <= policy.warp_row_bytes / 4;
    if (bytes <= policy.warp_row_bytes || self->rows > INT32_MAX)
        return true;
    bool has_more =
        topk_neighbouring_rows(self) == 1 || has_rows_for(self, policy.column_warp_rows);
    return has_rows_for(self, policy.warp_rows) &&
           bytes <= (int64_t)policy.busy_warp_row_bytes * (k <= policy.small_k && has_more ? 3 : 1);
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
    if (rfi_topk_suits_sorting(self))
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
        rfi_topk_plan_copy(self, false);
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
        return rfi_topk_plan_sort(self);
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
