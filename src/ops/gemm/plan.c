/* Chooses a matrix product's strategy and tiles. docs/architecture.md describes them. */
#include "cuda/geometry.h"
#include "ops/gemm/gemm.h"
#include "ops/reduce/reduce.h"

#define GEMM_CONSTANTS "SPEC_FORM", "SPEC_A", "SPEC_B", "SPEC_BIAS", "SPEC_WORK", "SPEC_OUT"
static const rfi_kernel stream_kernel = {
    "gemm_stream",
    RFI_EMBEDDED("ops/gemm/stream.cu"),
    {GEMM_CONSTANTS, "SPEC_ROWS", "SPEC_ALIGNED", "SPEC_RESIDENT", "SPEC_HINT"}};
static const rfi_kernel tiles_kernel = {
    "gemm_tiles", RFI_EMBEDDED("ops/gemm/tiles.cu"), {GEMM_CONSTANTS, "SPEC_RESIDENT"}};
static const rfi_kernel bulk_kernel = {
    "gemm_bulk", RFI_EMBEDDED("ops/gemm/bulk.cu"), {GEMM_CONSTANTS, "SPEC_ROWS", "SPEC_CLUSTER"}};
static const rfi_kernel join_kernel = {
    "gemm_join", RFI_EMBEDDED("ops/gemm/join.cu"), {GEMM_CONSTANTS}};

enum { MOST_SPLITS = 16 };
enum { STREAM, TILES, BULK, UNFORCED };
static const char *const strategies[] = {"stream", "tiles", "bulk", NULL};

static const struct {
    int32_t stream_rows;      /* the most that stream b once, */
    int32_t few_tiles_rows;   /* and that stream it again sooner than leave the GPU to few tiles */
    int32_t many_tiles;       /* for each multiprocessor, from which even one row takes bulk */
    int32_t stream_warps;     /* for each multiprocessor */
    int32_t least_warps;      /* in a block */
    int32_t least_group_rows; /* in a tile, since one group may be far above the mean */
    int32_t unseen_rows;      /* in a tile, for lists on the GPU */
    int32_t cluster_rows;     /* from these, two blocks share their loads of a */
    int32_t join_threads;

    /* An H100's times in nanoseconds, and rates in bytes for each. */
    int32_t slice_times[4]; /* of a tile of 32, 64, 128 and 256 rows */
    int32_t memory_rate, join_time, join_rate;
} policy = {.stream_rows = 16,
            .few_tiles_rows = 64,
            .many_tiles = 4,
            .stream_warps = 32,
            .least_warps = 8,
            .least_group_rows = 64,
            .unseen_rows = 128,
            .cluster_rows = 128,
            .join_threads = 256,
            .slice_times = {250, 290, 360, 680},
            .memory_rate = 2900,
            .join_time = 1000,
            .join_rate = 1200};

typedef struct overrides {
    int32_t warps, hint, columns, ahead, rows, cluster, splits;
} overrides;

static const rfi_knob knobs[] = {
    {"warps", offsetof(overrides, warps), 1, GEMM_STREAM_MOST_WARPS, false},
    {"ahead", offsetof(overrides, ahead), 1, 1 << 16, false},
    {"hint", offsetof(overrides, hint), 1, 5, false},
    {"columns", offsetof(overrides, columns), 1, GEMM_FRAGMENT_COLUMNS, false},
    {"rows", offsetof(overrides, rows), 32, 256, true},
    {"cluster", offsetof(overrides, cluster), 1, 2, true},
    {"splits", offsetof(overrides, splits), 1, MOST_SPLITS, false},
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
    int64_t of[4];
} constants;

static rfi_step *add_step(const planner *self, const rfi_kernel *kernel, constants own,
                          int64_t blocks, int64_t threads, gemm_settings settings) {
    const gemm_spec *spec = &self->problem->spec;
    rfi_variant variant = {kernel,
                           {spec->form, spec->a, spec->b, spec->bias, spec->work, spec->out,
                            (int32_t)own.of[0], (int32_t)own.of[1], (int32_t)own.of[2],
                            (int32_t)own.of[3]}};
    return rfi_add_step(self->plan, variant, blocks, (int32_t)threads, &settings, sizeof settings);
}

static bool is_aligned(const gemm_problem *problem) {
    uint64_t between_groups =
        rfi_offsets_of(&problem->batch, &problem->a_batch) | (uint64_t)problem->b_stride;
    return gemm_is_aligned(problem->spec.a, problem->whole.a) &&
           gemm_is_aligned(problem->spec.b, problem->whole.b) && between_groups % 16 == 0;
}

/* While all blocks are resident at once, the multiprocessor with the most columns ends last. */
static int64_t choose_columns(const planner *self, int64_t blocks_down) {
    int64_t best = GEMM_FRAGMENT_COLUMNS, least = INT64_MAX;
    for (int64_t columns = best; columns >= GEMM_FRAGMENT_COLUMNS / 2; columns--) {
        int64_t blocks = blocks_down * rfi_divide_up(self->problem->whole.columns, columns);
        int64_t each = rfi_divide_up(blocks, self->gpu->multiprocessors);
        if (each * policy.least_warps <= policy.stream_warps && each * columns < least)
            best = columns, least = each * columns;
    }
    return best;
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
    int64_t down = problem->groups * rfi_divide_up(problem->whole.rows, rows);
    int64_t columns = gemm_ranks(problem->spec)
                          ? GEMM_FRAGMENT_COLUMNS
                          : rfi_or_else(self->forced.columns, choose_columns(self, down));
    int64_t blocks = down * rfi_divide_up(problem->whole.columns, columns);
    int64_t warps = policy.stream_warps / rfi_divide_up(blocks, self->gpu->multiprocessors);
    warps = rfi_or_else(self->forced.warps,
                        rfi_clamp(warps, policy.least_warps, GEMM_STREAM_MOST_WARPS));
    gemm_settings settings = {.ahead = self->forced.ahead, .columns = (int32_t)columns};
    int64_t sums = warps * rfi_max(rows, GEMM_FRAGMENT_ROWS) * GEMM_FRAGMENT_COLUMNS;
    add_step(self, &stream_kernel,
             (constants){{rows, aligned, resident, rfi_or_else(self->forced.hint, 2)}}, blocks,
             32 * warps, settings)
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

static void plan_tiles(const planner *self, int32_t takes) {
    int64_t tiles = count_tiles(self->problem, GEMM_TILE_ROWS, GEMM_TILE_COLUMNS);
    const gemm_spec *spec = &self->problem->spec;
    bool has_wide_lists =
        spec->form == GEMM_LISTS && (spec->a == RFI_FLOAT32 || spec->b == RFI_FLOAT32);
    int64_t resident = spec->work == RFI_FLOAT64 || has_wide_lists ? 1 : 2;
    rfi_step *step = add_step(self, &tiles_kernel, (constants){{resident}},
                              rfi_min(tiles, resident * self->gpu->multiprocessors),
                              GEMM_TILE_THREADS, (gemm_settings){.takes = takes});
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

/* What the kernel edits, for each listed group. */
static const rfi_tensor_map model_map = {.extents = {8, 1, 1}, .strides = {16, 16}};

static rfi_tensor_map map_of_a(const gemm_problem *problem) {
    if (problem->spec.form == GEMM_LISTS)
        return model_map;
    return map_of(problem->whole.a, problem->whole.depth, problem->whole.rows, 1, 0);
}

static rfi_tensor_map map_of_b(const gemm_problem *problem) {
    if (problem->spec.form == GEMM_LISTS)
        return model_map;
    int64_t count = problem->spec.form == GEMM_OFFSETS ? problem->groups - 2 : 1;
    return map_of(problem->whole.b, problem->whole.depth, problem->whole.columns, count,
                  problem->b_stride);
}

static bool suits_bulk(const planner *self) {
    const gemm_problem *problem = self->problem;
    const gemm_spec *spec = &problem->spec;
    if (self->gpu->arch != 90 || self->gpu->hardware != 90 || !gemm_fits_tensor_cores(*spec, 90) ||
        spec->b != spec->a)
        return false;
    if (spec->form == GEMM_LISTS)
        return self->gpu->compiler >= 12050;
    rfi_tensor_map a = map_of_a(problem), b = map_of_b(problem);
    return (spec->form == GEMM_OFFSETS || problem->groups == 1) && problem->whole.a.step == 2 &&
           problem->whole.b.step == 2 && rfi_can_map(&a) && rfi_can_map(&b);
}

typedef struct bulk_shape {
    int64_t rows, splits;
    bool leaves_groups; /* some listed ones may be beyond bulk copies */
} bulk_shape;

static int64_t estimate_time(const planner *self, bulk_shape shape) {
    const gemm_group *whole = &self->problem->whole;
    int64_t tiles = shape.splits * count_tiles(self->problem, shape.rows, GEMM_BULK_COLUMNS);
    int64_t slices = rfi_divide_up(whole->depth, GEMM_BULK_DEPTH * shape.splits) *
                     rfi_divide_up(tiles, self->gpu->multiprocessors);
    int64_t time = rfi_max(slices * policy.slice_times[rfi_log2(shape.rows / 32)],
                           2 * whole->columns * whole->depth / policy.memory_rate);
    int64_t split_bytes = 4 * shape.splits * whole->rows * whole->columns;
    return time + (shape.splits > 1 ? policy.join_time + split_bytes / policy.join_rate : 0);
}

/* The tallest tiles are the quickest, but only while there are enough to go round. */
static bulk_shape shape_for_one_group(const planner *self) {
    bulk_shape best = {rfi_clamp(rfi_power_of_two_above(self->problem->whole.rows), 32, 256), 1,
                       false};
    int64_t least = estimate_time(self, best);
    for (bulk_shape shape = best; shape.rows >= 32; shape.rows /= 2) {
        int64_t room =
            self->gpu->multiprocessors / count_tiles(self->problem, shape.rows, GEMM_BULK_COLUMNS);
        for (shape.splits = rfi_clamp(room, 1, MOST_SPLITS); shape.splits > 0; shape.splits--) {
            int64_t time = estimate_time(self, shape);
            if (time < least)
                best = shape, least = time;
        }
    }
    return best;
}

static int64_t rows_for_groups(int64_t rows, int64_t groups) {
    int64_t mean = rows / groups;
    return rfi_clamp(rfi_power_of_two_above(mean + mean / 4), policy.least_group_rows, 256);
}

static bulk_shape shape_for_lists(const gemm_job *job) {
    const gemm_problem *problem = &job->problem;
    if (problem->tables[GEMM_A] || problem->tables[GEMM_B] || problem->tables[GEMM_OUT])
        return (bulk_shape){policy.unseen_rows, 1, true};
    int64_t rows = 0;
    bool are_mapped = true;
    for (int64_t number = 0; number < problem->groups; number++) {
        gemm_group group = gemm_listed_group(problem->spec, job, number, &(rfi_fault){0});
        rows += rfi_clamp(job->listed[GEMM_A][number].rows, 0, INT32_MAX);
        are_mapped &= gemm_can_map(&group);
    }
    return (bulk_shape){rows_for_groups(rows, problem->groups), 1, !are_mapped};
}

static bulk_shape choose_bulk_shape(const planner *self) {
    const gemm_problem *problem = self->problem;
    bulk_shape shape = {0, 1, false};
    if (problem->spec.form == GEMM_BATCH) {
        shape = shape_for_one_group(self);
        shape.splits = rfi_or_else(self->forced.splits, self->forced.rows ? 1 : shape.splits);
    } else if (problem->spec.form == GEMM_OFFSETS) {
        shape.rows = rows_for_groups(problem->whole.rows, problem->groups - 2);
    } else {
        shape = shape_for_lists((const gemm_job *)problem);
    }
    shape.rows = rfi_or_else(self->forced.rows, shape.rows);
    return shape;
}

static void plan_bulk(const planner *self) {
    const gemm_problem *problem = self->problem;
    rfi_gpu_plan *plan = self->plan;
    bulk_shape shape = choose_bulk_shape(self);
    int64_t rows = shape.rows, multiprocessors = self->gpu->multiprocessors;
    bool shares = rows >= policy.cluster_rows && problem->whole.columns > GEMM_BULK_COLUMNS &&
                  count_tiles(problem, rows, GEMM_BULK_COLUMNS) > multiprocessors;
    int64_t cluster = rfi_or_else(self->forced.cluster, shares ? 2 : 1);
    int64_t tiles = shape.splits * count_tiles(problem, rows, cluster * GEMM_BULK_COLUMNS);

    int32_t stage_bytes = gemm_bulk_stage_bytes((int32_t)rows);
    int32_t room = self->gpu->shared_bytes - GEMM_BULK_OUTLET_BYTES - RFI_STATIC_SHARED_BYTES;
    gemm_settings settings = {.stages = (int32_t)rfi_min(room / stage_bytes, GEMM_BULK_MOST_STAGES),
                              .splits = (int32_t)shape.splits};
    int64_t fragments =
        rfi_divide_up(problem->whole.rows, GEMM_FRAGMENT_ROWS) * self->fragments_across;
    if (shape.splits > 1)
        settings.sums_offset =
            rfi_add_workspace(plan, shape.splits * fragments * GEMM_FRAGMENT_BYTES);
    if (problem->spec.form == GEMM_LISTS) /* and one more, to align them */
        rfi_add_workspace(plan, (multiprocessors * GEMM_BULK_MAP_SLOTS + 1) *
                                    (int64_t)sizeof(rfi_encoded_maps));

    rfi_step *step =
        add_step(self, &bulk_kernel, (constants){{rows, cluster}},
                 cluster * rfi_min(tiles, multiprocessors / cluster), GEMM_BULK_THREADS, settings);
    step->cluster = cluster > 1 ? (int32_t)cluster : 0;
    step->shared_bytes = GEMM_BULK_OUTLET_BYTES + settings.stages * stage_bytes;
    rfi_add_map(plan, map_of_a(problem), GEMM_BULK_DEPTH, (int32_t)(rows / cluster));
    rfi_add_map(plan, map_of_b(problem), GEMM_BULK_DEPTH, GEMM_BULK_COLUMNS);
    if (shape.splits > 1)
        add_step(self, &join_kernel, (constants){0},
                 rfi_divide_up(fragments, policy.join_threads / 32), policy.join_threads, settings);
    if (shape.leaves_groups)
        plan_tiles(self, GEMM_TAKES_UNMAPPED);
}

static int32_t choose_strategy(const planner *self) {
    const gemm_problem *problem = self->problem;
    bool may_stream = problem->spec.form == GEMM_BATCH;
    bool is_wide = problem->whole.columns >=
                   policy.many_tiles * self->gpu->multiprocessors * GEMM_BULK_COLUMNS;
    if (may_stream && problem->whole.rows <= policy.stream_rows && !is_wide)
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
        plan_tiles(self, GEMM_TAKES_ALL);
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
