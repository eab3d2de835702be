/* Chooses a summary's strategy, and shapes its teams. docs/kernels/fold.md describes them. */
#include <math.h>

#include "engines/fold/scatter/scatter.h"
#include "engines/fold/summary/summary.h"

static const rfi_kernel kernel = {
    .name = "summary_teams",
    .source = RFI_EMBEDDED("engines/fold/summary/gpu/teams.cu"),
    .constants = {"SPEC_KIND", "SPEC_OP", "SPEC_IN", "SPEC_WORK", "SPEC_OUT", "SPEC_INDEXED",
                  "SPEC_MASKED", "SPEC_OUTPUT", "SPEC_READ", "SPEC_VECTOR", "SPEC_STAGE"},
    .faults = &group_faults,
};

enum { TEAMS, COLUMNS, ATOMIC, UNFORCED };
static const char *const strategies[] = {"teams", "columns", "atomic", NULL};

/* A trip is the loads that a team has in flight at once. */
static const struct {
    int32_t threads, cut_teams, row_trips, softmax_trips, cut_trips, sector_bytes, least_along,
        least_mean_along;
    int32_t heavy_trips, row_tile_trips, cut_tile_trips;
} policy = {
    /* This is the block for teams of up to a warp, and for every team between offsets. */
    .threads = 128,
    /* Between offsets a block waits for its longest segment, so it has only this many teams. */
    .cut_teams = 8,
    /* A team takes a row or a mean segment in up to this many. Joining a team's summaries costs as
     * much as a few trips, and the last trip is half empty on average. */
    .row_trips = 5,
    .softmax_trips = 3, /* Fewer rows at once stay in L1 for their second read. */
    .cut_trips = 2,
    .sector_bytes = 32, /* Even so, its loads should fill sectors. */
    /* Shorter rows, and segments of a shorter mean, are read an element at a time. */
    .least_along = 16,
    .least_mean_along = 256,
    .heavy_trips = 4, /* A segment that would take its team more goes to the whole block. */
    /* A block takes a tile in this many. Between offsets each tile costs a search. */
    .row_tile_trips = 2,
    .cut_tile_trips = 4,
};

typedef struct planner {
    const summary_problem *problem;
    fold_overrides forced;
    int32_t read, vector;
    int64_t lanes, threads;
    summary_settings settings;
} planner;

static bool is_cut(const summary_problem *problem) {
    return problem->segments.offsets.size;
}

static int64_t mean_length(const summary_problem *problem) {
    return problem->segments.row_length / rfi_max(problem->cuts, 1);
}

/* Returns how much of `vector` both x and a softmax's output can move in one access. */
static int32_t fit_vector(int32_t vector, const summary_problem *problem) {
    const fold_matrix *matrices[] = {&problem->x, &problem->out};
    const rfi_rows *rows = &problem->segments.rows;
    bool is_across = problem->width > 1;
    while ((is_across ? problem->width : problem->segments.row_length) % vector != 0)
        vector /= 2;
    for (int32_t i = 0; i < 1 + (problem->output != SUMMARY_RESULT); i++) {
        const rfi_operand *planes = &matrices[i]->planes;
        vector = is_across ? rfi_fit_matrix(vector, rows, matrices[i])
                           : rfi_fit_vector(vector, planes->size, planes->step,
                                            rfi_offsets_of(rows, planes));
    }
    return vector;
}

/* Whole contiguous rows are invariant, so their pack's size may not follow their alignment. */
static void choose_read(planner *self) {
    const summary_problem *problem = self->problem;
    int32_t most = (int32_t)rfi_min(
        16 / rfi_size_of(problem->spec.fold.work) * (problem->x.planes.size < 4 ? 2 : 1), 8);
    bool is_along =
        problem->x.planes.step == problem->x.planes.size && !problem->order.size &&
        !problem->mask.planes.size && problem->width == 1 &&
        mean_length(problem) >= (is_cut(problem) ? policy.least_mean_along : policy.least_along);
    if (is_along) {
        bool is_aligned = !problem->segments.windowed && fit_vector(most, problem) == most;
        self->read = is_aligned ? SUMMARY_ALONG : SUMMARY_ALONG_UNALIGNED;
        self->vector = most;
        return;
    }
    self->read = problem->order.size ? SUMMARY_ACROSS_IN_ORDER : SUMMARY_ACROSS;
    self->vector =
        problem->width > 1 ? fit_vector((int32_t)rfi_min(most, SUMMARY_MOST_COLUMNS), problem) : 1;
}

static int64_t columns_in_lane(const planner *self) {
    return self->read >= SUMMARY_ALONG ? 1 : self->vector;
}

/* Returns how many elements a team of this many threads takes in a trip. */
static int64_t trip_length(const planner *self, int64_t team) {
    return team / self->lanes * packs_in_flight(self->vector) * self->vector /
           columns_in_lane(self);
}

static int64_t choose_team(const planner *self) {
    const summary_problem *problem = self->problem;
    int64_t length = mean_length(problem), team = self->lanes;
    int64_t trips = is_cut(problem)                     ? policy.cut_trips
                    : problem->output == SUMMARY_RESULT ? policy.row_trips
                                                        : policy.softmax_trips;
    int64_t filling = rfi_min(policy.sector_bytes, length * problem->x.planes.size);
    while (team < (is_cut(problem) ? policy.threads : SUMMARY_MOST_THREADS) &&
           (trips * trip_length(self, team) < length ||
            team * self->vector * problem->x.planes.size < filling))
        team *= 2;
    return rfi_max(rfi_or_else(self->forced.team, team), self->lanes);
}

/* A long segment's pieces are joined by one block, so between offsets there are about as many tiles
 * as a tile has elements, at most. A softmax there needs tiles for the elements in no segment. */
static void choose_tiles(planner *self, rfi_gpu_plan *plan) {
    const summary_problem *problem = self->problem;
    summary_settings *settings = &self->settings;
    int64_t length = problem->segments.row_length;
    int64_t tile = policy.row_tile_trips * trip_length(self, SUMMARY_MOST_THREADS);
    if (is_cut(problem))
        tile = policy.cut_tile_trips * trip_length(self, self->threads);
    tile = rfi_max(tile, rfi_power_of_two_above((int64_t)sqrt((double)length) / 4));
    tile = rfi_or_else(self->forced.tile, tile);
    settings->tile_bits = (uint32_t)rfi_log2(rfi_max(tile, self->vector));
    if (length >> settings->tile_bits < 2 &&
        !(is_cut(problem) && problem->output != SUMMARY_RESULT))
        return;
    settings->tiles = rfi_divide_up(length, (int64_t)1 << settings->tile_bits);
    int64_t tiles = problem->segments.rows.count * settings->tiles;
    settings->owners_offset = rfi_add_workspace(plan, tiles * (int64_t)sizeof(int64_t));
    settings->slots_offset =
        rfi_add_workspace(plan, tiles * problem->width * (int64_t)sizeof(summary));
}

static void add_stage(const planner *self, int32_t stage, int64_t team, rfi_gpu_plan *plan) {
    const summary_problem *problem = self->problem;
    const fold_spec *spec = &problem->spec.fold;
    summary_settings settings = self->settings;
    settings.team_bits = (uint32_t)rfi_log2(team);
    int64_t units = problem->segments.rows.count * settings.slices *
                    (stage == SUMMARY_SEGMENTS ? problem->cuts : settings.tiles);
    if (units == 0)
        return;
    rfi_variant variant = {&kernel,
                           {problem->spec.kind, spec->op, spec->in, spec->work, spec->out,
                            spec->indexed, spec->masked, problem->output, self->read, self->vector,
                            stage}};
    rfi_step *step = rfi_add_step(plan, variant, rfi_divide_up(units, self->threads / team),
                                  (int32_t)self->threads, &settings, sizeof settings);
    step->shared_bytes = (int32_t)(self->threads / 32 * self->lanes * columns_in_lane(self) *
                                   (int64_t)sizeof(summary));
}

/* Nothing here depends on the number of rows or on the GPU, which makes whole rows invariant. */
static void plan_teams(const summary_problem *problem, fold_overrides forced, rfi_gpu_plan *plan) {
    planner self = {problem, forced, .threads = 0};
    summary_settings *settings = &self.settings;
    choose_read(&self);
    int64_t packs = rfi_divide_up(problem->width, columns_in_lane(&self));
    self.lanes = rfi_min(rfi_power_of_two_above(packs), 32);
    settings->lane_bits = (uint32_t)rfi_log2(self.lanes);
    settings->slices = rfi_divide_up(packs, self.lanes);
    int64_t team = choose_team(&self);
    int64_t usual =
        is_cut(problem) ? rfi_clamp(policy.cut_teams * team, 32, policy.threads) : policy.threads;
    self.threads = team > 32 ? team : rfi_or_else(forced.threads, usual);
    choose_tiles(&self, plan);
    if (team < self.threads && (is_cut(problem) || settings->tiles))
        settings->heavy_length =
            rfi_min(rfi_or_else(forced.heavy, policy.heavy_trips * trip_length(&self, team)),
                    (int64_t)1 << settings->tile_bits);
    add_stage(&self, SUMMARY_PIECES, self.threads, plan);
    add_stage(&self, SUMMARY_SEGMENTS, team, plan);
    if (problem->output != SUMMARY_RESULT)
        add_stage(&self, SUMMARY_NORMALISE, self.threads, plan);
}

static rf_status plan_columns(const void *problem, const rfi_gpu_facts *gpu, const char *text,
                              rfi_gpu_plan *plan) {
    fold_overrides forced = {0};
    int32_t strategy;
    RFI_TRY(rfi_read_strategy(text, strategies, rfi_fold_knobs, &strategy, &forced));
    rfi_add_columns(problem, gpu, COLUMNS_UNFORCED, &forced, plan);
    return RF_OK;
}

static rf_status plan_unsorted(const summary_problem *problem, const rfi_gpu_facts *gpu,
                               const char *text, rfi_gpu_plan *plan) {
    summary_problem sorted = *problem;
    grouped_job job = rfi_grouped_summary(&sorted);
    return rfi_plan_grouped(&job, gpu, text, plan);
}

rf_status rfi_plan_summary(const void *untyped, const rfi_gpu_facts *gpu, const char *text,
                           rfi_gpu_plan *plan) {
    const summary_problem *problem = untyped;
    fold_overrides forced = {0};
    int32_t strategy = UNFORCED;
    RFI_TRY(rfi_read_strategy(text, strategies, rfi_fold_knobs, &strategy, &forced));
    int64_t along =
        problem->output == SUMMARY_RESULT ? problem->cuts : problem->segments.row_length;
    if (problem->segments.rows.count == 0 || along == 0)
        return RF_OK;
    bool is_unsorted = problem->groups.line.size && !problem->order.size;
    if (strategy == ATOMIC ||
        (strategy == UNFORCED && is_unsorted && rfi_pays_to_scatter(problem))) {
        plan->strategy = strategies[ATOMIC];
        return rfi_plan_scatter(problem, gpu, forced, plan);
    }
    if (is_unsorted)
        return plan_unsorted(problem, gpu, text, plan);
    columns_problem columns;
    if (rfi_summary_as_columns(problem, &columns) && strategy != TEAMS) {
        plan->strategy = strategies[COLUMNS];
        return rfi_add_subplan(plan, plan_columns, &columns, sizeof columns, gpu, text);
    }
    if (strategy == COLUMNS)
        return RFI_FAIL(RF_ERROR_VALUE, "strategy columns needs a plain operator, no mask, and "
                                        "rows that lie side by side, got another call");
    plan->strategy = strategies[TEAMS];
    plan_teams(problem, forced, plan);
    return RF_OK;
}
