/* Chooses a matrix product's strategy and tiles. docs/architecture.md describes them. */
#include "cuda/geometry.h"
#include "ops/gemm/gemm.h"
#include "ops/reduce/reduce.h"

#define GEMM_CONSTANTS "SPEC_FORM", "SPEC_A", "SPEC_B", "SPEC_BIAS", "SPEC_WORK", "SPEC_OUT"
static const rfi_kernel stream_kernel = {
    "gemm_stream",
    RFI_EMBEDDED("ops/gemm/stream.cu"),
    {GEMM_CONSTANTS, "SPEC_ROWS", "SPEC_ALIGNED", "SPEC_RESIDENT"}};
static const rfi_kernel tiles_kernel = {
    "gemm_tiles", RFI_EMBEDDED("ops/gemm/tiles.cu"), {GEMM_CONSTANTS, "SPEC_RESIDENT"}};
static const rfi_kernel bulk_kernel = {
    "gemm_bulk", RFI_EMBEDDED("ops/gemm/bulk.cu"), {GEMM_CONSTANTS, "SPEC_ROWS", "SPEC_CLUSTER"}};
static const rfi_kernel join_kernel = {
    "gemm_join", RFI_EMBEDDED("ops/gemm/join.cu"), {GEMM_CONSTANTS}};

enum { STREAM, TILES, BULK, UNFORCED };
static const char *const strategies[] = {"stream", "tiles", "bulk", NULL};

static const struct {
    int32_t stream_rows;    /* the most that stream b once, */
    int32_t few_tiles_rows; /* and that stream it again sooner than leave the GPU to few tiles */
    int32_t stream_warps;   /* for each multiprocessor */
    int32_t least_warps;    /* in a block */
    int32_t ahead;
    int32_t least_group_rows; /* in a tile, since one group may be far above the mean */
    int32_t cluster_rows;     /* from these, two blocks share their loads of a */
    int32_t split_stages;     /* the least in a split */
    int32_t join_threads;
} policy = {.stream_rows = 16,
            .few_tiles_rows = 64,
            .stream_warps = 24,
            .least_warps = 4,
            .ahead = 512,
            .least_group_rows = 64,
            .cluster_rows = 128,
            .split_stages = 8,
            .join_threads = 256};

typedef struct overrides {
    int32_t warps, ahead, rows, cluster, splits;
} overrides;

static const rfi_knob knobs[] = {
    {"warps", offsetof(overrides, warps), 1, GEMM_STREAM_MOST_WARPS, false},
    {"ahead", offsetof(overrides, ahead), 1, 1 << 16, false},
    {"rows", offsetof(overrides, rows), 32, 256, true},
    {"cluster", offsetof(overrides, cluster), 1, 2, true},
    {"splits", offsetof(overrides, splits), 1, 16, false},
    {0},
};

typedef struct planner {
    const gemm_problem *problem;
    const rfi_gpu_facts *gpu;
    rfi_gpu_plan *plan;
    overrides forced;
    int64_t fragments_across;
} planner;

/* A kernel's own constants. SPEC_RESIDENT is how many of its largest blocks must find registers. */
typedef struct constants {
    int64_t of[3];
} constants;

static rfi_step *add_step(const planner *self, const rfi_kernel *kernel, constants own,
                          int64_t blocks, int64_t threads, gemm_settings settings) {
    const gemm_spec *spec = &self->problem->spec;
    rfi_variant variant = {kernel,
                           {spec->form, spec->a, spec->b, spec->bias, spec->work, spec->out,
                            (int32_t)own.of[0], (int32_t)own.of[1], (int32_t)own.of[2]}};
    return rfi_add_step(self->plan, variant, blocks, (int32_t)threads, &settings, sizeof settings);
}

static bool is_aligned(const gemm_problem *problem) {
    uint64_t between_groups =
        rfi_offsets_of(&problem->batch, &problem->a_batch) | (uint64_t)problem->b_stride;
    return gemm_is_aligned(problem->spec.a, problem->whole.a) &&
           gemm_is_aligned(problem->spec.b, problem->whole.b) && between_groups % 16 == 0;
}

static void plan_stream(const planner *self) {
    const gemm_problem *problem = self->problem;
    bool aligned =
        is_aligned(problem) && problem->whole.depth % gemm_stream_run(problem->spec, true) == 0;
    int64_t rows = rfi_min(rfi_power_of_two_above(problem->whole.rows), policy.stream_rows);
    bool on_tensor_cores = aligned && gemm_fits_tensor_cores(problem->spec, self->gpu->arch);
    int64_t resident = on_tensor_cores && problem->spec.a == problem->spec.b ? 2 : 1;
    if (on_tensor_cores)
        rows = rfi_max(rows, GEMM_FRAGMENT_ROWS);
    else
        rows = rows > 1 ? GEMM_FRAGMENT_ROWS : 1;
    int64_t blocks =
        problem->groups * rfi_divide_up(problem->whole.rows, rows) * self->fragments_across;
    int64_t warps = rfi_clamp(policy.stream_warps * self->gpu->multiprocessors / blocks,
                              policy.least_warps, GEMM_STREAM_MOST_WARPS);
    warps = rfi_or_else(self->forced.warps, warps);
    gemm_settings settings = {.ahead = (int32_t)rfi_or_else(self->forced.ahead, policy.ahead)};
    int64_t sums = warps * rfi_max(rows, GEMM_FRAGMENT_ROWS) * GEMM_FRAGMENT_COLUMNS;
    add_step(self, &stream_kernel, (constants){{rows, aligned, resident}}, blocks, 32 * warps,
             settings)
        ->shared_bytes = (int32_t)sums * rfi_size_of(problem->spec.work);
}

/* A bound on their number, where only the GPU knows it. */
static int64_t count_tiles(const gemm_problem *problem, int64_t rows, int64_t columns) {
    if (problem->spec.form == GEMM_LISTS)
        return INT32_MAX;
    int64_t down = rfi_divide_up(problem->whole.rows, rows);
    down = problem->spec.form == GEMM_BATCH ? down * problem->groups : down + problem->groups;
    return down * rfi_max(rfi_divide_up(problem->whole.columns, columns), 1);
}

static void plan_tiles(const planner *self) {
    int64_t tiles = count_tiles(self->problem, GEMM_TILE_ROWS, GEMM_TILE_COLUMNS);
    const gemm_spec *spec = &self->problem->spec;
    bool has_wide_lists =
        spec->form == GEMM_LISTS && (spec->a == RFI_FLOAT32 || spec->b == RFI_FLOAT32);
    int64_t resident = spec->work == RFI_FLOAT64 || has_wide_lists ? 1 : 2;
    rfi_step *step = add_step(self, &tiles_kernel, (constants){{resident}},
                              rfi_min(tiles, resident * self->gpu->multiprocessors),
                              GEMM_TILE_THREADS, (gemm_settings){0});
    step->shared_bytes = (GEMM_TILE_ROWS + GEMM_TILE_COLUMNS) * GEMM_TILE_STRIDE;
}

/* A dimension of one row may have any stride, but its map may not. */
static rfi_tensor_map map_of(gemm_matrix matrix, int64_t depth, int64_t rows, int64_t count,
                             int64_t stride) {
    int64_t row_stride = rows > 1 ? matrix.row_stride : rfi_round_up(2 * depth, 16);
    return (rfi_tensor_map){.first = matrix.first,
                            .extents = {depth, rows, count},
                            .strides = {row_stride, count > 1 ? stride : row_stride * rows}};
}

static rfi_tensor_map map_of_a(const gemm_problem *problem) {
    return map_of(problem->whole.a, problem->whole.depth, problem->whole.rows, 1, 0);
}

static rfi_tensor_map map_of_b(const gemm_problem *problem) {
    int64_t count = problem->spec.form == GEMM_OFFSETS ? problem->groups - 2 : 1;
    return map_of(problem->whole.b, problem->whole.depth, problem->whole.columns, count,
                  problem->b_stride);
}

static bool suits_bulk(const planner *self) {
    const gemm_problem *problem = self->problem;
    const gemm_spec *spec = &problem->spec;
    bool is_stacked =
        spec->form == GEMM_OFFSETS || (spec->form == GEMM_BATCH && problem->groups == 1);
    rfi_tensor_map a = map_of_a(problem), b = map_of_b(problem);
    return self->gpu->arch == 90 && self->gpu->hardware == 90 && is_stacked &&
           gemm_fits_tensor_cores(*spec, 90) && spec->b == spec->a && problem->whole.a.step == 2 &&
           problem->whole.b.step == 2 && rfi_can_map(&a) && rfi_can_map(&b);
}

/* The tallest tiles are the quickest, but only while there are enough to go round. */
static int64_t choose_bulk_rows(const planner *self) {
    const gemm_problem *problem = self->problem;
    if (problem->spec.form == GEMM_OFFSETS) {
        int64_t mean = problem->whole.rows / (problem->groups - 2);
        return rfi_clamp(rfi_power_of_two_above(mean + mean / 4), policy.least_group_rows, 256);
    }
    int64_t rows = rfi_clamp(rfi_power_of_two_above(problem->whole.rows), 32, 256);
    bool is_idle = 2 * count_tiles(problem, rows, GEMM_BULK_COLUMNS) <= self->gpu->multiprocessors;
    return rows == 256 && is_idle ? 128 : rows;
}

static void plan_bulk(const planner *self) {
    const gemm_problem *problem = self->problem;
    rfi_gpu_plan *plan = self->plan;
    int64_t rows = rfi_or_else(self->forced.rows, choose_bulk_rows(self));
    bool shares = rows >= policy.cluster_rows && problem->whole.columns > GEMM_BULK_COLUMNS;
    int64_t cluster = rfi_or_else(self->forced.cluster, shares ? 2 : 1);
    int64_t tiles = count_tiles(problem, rows, cluster * GEMM_BULK_COLUMNS);
    int64_t clusters = self->gpu->multiprocessors / cluster;
    int64_t slices = rfi_divide_up(problem->whole.depth, GEMM_BULK_DEPTH);
    int64_t splits = rfi_or_else(
        self->forced.splits, rfi_max(rfi_min(clusters / tiles, slices / policy.split_stages), 1));

    int32_t fixed_bytes = GEMM_BULK_OUTLET_BYTES + GEMM_BULK_ALIGNMENT;
    int32_t stage_bytes = gemm_bulk_stage_bytes((int32_t)rows);
    int32_t room = self->gpu->shared_bytes - fixed_bytes - RFI_STATIC_SHARED_BYTES;
    gemm_settings settings = {.stages = (int32_t)rfi_min(room / stage_bytes, GEMM_BULK_MOST_STAGES),
                              .splits = problem->spec.form == GEMM_BATCH ? (int32_t)splits : 1};
    int64_t fragments =
        rfi_divide_up(problem->whole.rows, GEMM_FRAGMENT_ROWS) * self->fragments_across;
    if (settings.splits > 1)
        settings.sums_offset = rfi_add_workspace(plan, splits * fragments * GEMM_FRAGMENT_BYTES);
    rfi_step *step =
        add_step(self, &bulk_kernel, (constants){{rows, cluster}},
                 cluster * rfi_min(tiles * settings.splits, clusters), GEMM_BULK_THREADS, settings);
    step->cluster = cluster > 1 ? (int32_t)cluster : 0;
    step->shared_bytes = fixed_bytes + settings.stages * stage_bytes;
    rfi_add_map(plan, map_of_a(problem), GEMM_BULK_DEPTH, (int32_t)(rows / cluster));
    rfi_add_map(plan, map_of_b(problem), GEMM_BULK_DEPTH, GEMM_BULK_COLUMNS);
    if (settings.splits > 1)
        add_step(self, &join_kernel, (constants){0},
                 rfi_divide_up(fragments, policy.join_threads / 32), policy.join_threads, settings);
}

static int32_t choose_strategy(const planner *self) {
    const gemm_problem *problem = self->problem;
    bool may_stream = problem->spec.form == GEMM_BATCH;
    if (may_stream && problem->whole.rows <= policy.stream_rows)
        return STREAM;
    if (suits_bulk(self))
        return BULK;
    return may_stream && problem->whole.rows <= policy.few_tiles_rows ? STREAM : TILES;
}

static rf_status plan_products(const planner *self, int32_t strategy) {
    if (strategy == STREAM && self->problem->spec.form != GEMM_BATCH)
        return RFI_FAIL(RF_ERROR_VALUE, "strategy stream needs one weight, got groups");
    if (strategy == BULK && !suits_bulk(self))
        return RFI_FAIL(RF_ERROR_VALUE, "strategy bulk needs sm_90 and aligned rows of one 16-bit "
                                        "type, got another problem");
    if (strategy == STREAM)
        plan_stream(self);
    else if (strategy == BULK)
        plan_bulk(self);
    else
        plan_tiles(self);
    return RF_OK;
}

rf_status rfi_plan_gemm(const void *untyped, const rfi_gpu_facts *gpu, const char *text,
                        rfi_gpu_plan *plan) {
    const gemm_job *job = untyped;
    const gemm_problem *problem = &job->problem;
    planner self = {
        problem, gpu, plan, {0}, rfi_divide_up(problem->whole.columns, GEMM_FRAGMENT_COLUMNS)};
    int32_t strategy = UNFORCED;
    RFI_TRY(rfi_read_strategy(text, strategies, knobs, &strategy, &self.forced));
    if (problem->groups == 0)
        return RF_OK;
    strategy = strategy == UNFORCED ? choose_strategy(&self) : strategy;
    plan->strategy = strategies[strategy];
    if (gemm_ranks(problem->spec))
        rfi_add_workspace(plan, job->ranking.segments.rows.count * self.fragments_across *
                                    (int64_t)sizeof(partial));
    if (problem->spec.form != GEMM_BATCH || problem->whole.columns > 0)
        RFI_TRY(plan_products(&self, strategy));
    if (gemm_ranks(problem->spec))
        rfi_add_join(&job->ranking, gpu, self.fragments_across, GEMM_FRAGMENT_COLUMNS, plan);
    return RF_OK;
}
