/* Chooses a matrix product's strategy, and shapes `stream` and `tiles`. docs/kernels/gemm.md
 * describes them. */
#include "engines/gemm/planner.h"

static const rfi_kernel stream_kernel = {
    .name = "gemm_stream",
    .source = RFI_EMBEDDED("engines/gemm/gpu/stream.cu"),
    .constants = {GEMM_CONSTANTS, "SPEC_ROWS", "SPEC_ALIGNED", "SPEC_RESIDENT", "SPEC_READS_AHEAD"},
    .faults = &gemm_faults,
};
static const rfi_kernel tiles_kernel = {
    .name = "gemm_tiles",
    .source = RFI_EMBEDDED("engines/gemm/gpu/tiles.cu"),
    .constants = {GEMM_CONSTANTS, "SPEC_RESIDENT"},
    .faults = &gemm_faults,
};
_Static_assert(sizeof(gemm_job) + RFI_MAX_SETTINGS_BYTES + 2 * sizeof(rfi_encoded_tensor_maps) <=
                   RFI_MAX_PARAMETER_BYTES,
               "it travels by value");

enum { STREAM, TILES, BULK, UNFORCED };
static const char *const strategies[] = {"stream", "tiles", "bulk", NULL};

static const struct {
    int32_t stream_rows, few_tiles_rows, many_tiles, stream_warps, least_warps, long_k_bytes;
} policy = {
    /* Up to this many rows fill two fragments, so `stream` reads b once. */
    .stream_rows = 16,
    /* Up to this many, reading b again costs less than leaving the GPU to the few tiles of `tiles`.
     */
    .few_tiles_rows = 64,
    /* With this many tiles for each multiprocessor, as a vocabulary gives, even one row takes
       `bulk`. */
    .many_tiles = 4,
    /* `stream` aims at this many warps on each multiprocessor. */
    .stream_warps = 32,
    /* Its blocks have at least this many warps, or half as many where registers are short. */
    .least_warps = 8,
    /* A warp with this many bytes of each row has L2 read ahead. */
    .long_k_bytes = 1024,
};

static const rfi_knob knobs[] = {
    {"warps", offsetof(overrides, warps), 1, GEMM_STREAM_MOST_WARPS, false},
    {"columns", offsetof(overrides, columns), 1, GEMM_FRAGMENT_COLUMNS, false},
    {"rows", offsetof(overrides, rows), 32, 256, true},
    {"cluster", offsetof(overrides, cluster), 1, 2, true},
    {"splits", offsetof(overrides, split_k), 1, GEMM_MOST_SPLIT_K, false},
    {0},
};

rfi_step *rfi_add_gemm_step(const planner *self, const rfi_kernel *kernel, constants own,
                            int64_t blocks, int64_t threads, gemm_settings settings) {
    const gemm_spec *spec = &self->problem->spec;
    rfi_variant variant = {kernel,
                           {spec->form, spec->epilogue, spec->a, spec->b, spec->bias, spec->work,
                            spec->out, (int32_t)own.of[0], (int32_t)own.of[1], (int32_t)own.of[2],
                            (int32_t)own.of[3]}};
    return rfi_add_step(self->plan, variant, blocks, (int32_t)threads, &settings, sizeof settings);
}

static bool is_aligned(const gemm_problem *problem) {
    uint64_t between_groups =
        rfi_offsets_of(&problem->batch, &problem->a_batch) | (uint64_t)problem->b_stride;
    return gemm_is_aligned(problem->spec.a, problem->whole.a) &&
           gemm_is_aligned(problem->spec.b, problem->whole.b) && between_groups % 16 == 0;
}

/* While all blocks are resident at once, the multiprocessor with the most columns ends last. So a
 * block takes fewer than a fragment's columns where that evens out the multiprocessors. */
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
        is_aligned(problem) && problem->whole.k % gemm_stream_run(problem->spec, true) == 0;
    int64_t rows = rfi_min(rfi_power_of_two_above(problem->whole.rows), policy.stream_rows);
    bool on_tensor_cores = aligned && gemm_fits_tensor_cores(problem->spec, self->gpu->arch);
    int64_t resident = on_tensor_cores && problem->spec.a == problem->spec.b ? 2 : 1;
    if (on_tensor_cores)
        rows = rfi_max(rows, GEMM_FRAGMENT_ROWS);
    else
        rows = rows > 1 ? GEMM_FRAGMENT_ROWS : 1;
    int64_t down = problem->groups * rfi_divide_up(problem->whole.rows, rows);
    int64_t columns = problem->spec.epilogue == GEMM_EPILOGUE_ARGMAX
                          ? GEMM_FRAGMENT_COLUMNS
                          : rfi_or_else(self->forced.columns, choose_columns(self, down));
    int64_t blocks = down * rfi_divide_up(problem->whole.columns, columns);
    int64_t warps = policy.stream_warps / rfi_divide_up(blocks, self->gpu->multiprocessors);
    warps = rfi_clamp(warps, policy.least_warps * resident / 2, GEMM_STREAM_MOST_WARPS);
    int64_t long_ranges = problem->whole.k * rfi_size_of(problem->spec.b) / policy.long_k_bytes;
    if (long_ranges >= policy.least_warps && blocks > self->gpu->multiprocessors)
        warps = rfi_min(warps, long_ranges);
    warps = rfi_or_else(self->forced.warps, warps);
    bool reads_ahead = aligned && long_ranges >= warps;
    /* A warp's range of K is whole pairs of its steps, which keeps a cache line to one warp. */
    int64_t pair = 8 * gemm_stream_run(problem->spec, aligned);
    gemm_settings settings = {.down = down / problem->groups,
                              .across = blocks / down,
                              .k_per_warp = pair * rfi_divide_up(problem->whole.k, pair * warps),
                              .columns = (int32_t)columns};
    int64_t accumulators = warps * rfi_max(rows, GEMM_FRAGMENT_ROWS) * GEMM_FRAGMENT_COLUMNS;
    rfi_add_gemm_step(self, &stream_kernel, (constants){{rows, aligned, resident, reads_ahead}},
                      blocks, 32 * warps, settings)
        ->shared_bytes = (int32_t)accumulators * rfi_size_of(problem->spec.work);
}

int64_t rfi_count_gemm_tiles(const gemm_problem *problem, int64_t rows, int64_t columns) {
    if (problem->spec.form == GEMM_LISTS)
        return INT32_MAX;
    int64_t down = rfi_divide_up(problem->whole.rows, rows);
    down = problem->spec.form == GEMM_BATCH ? down * problem->groups : down + problem->groups;
    return down * rfi_max(rfi_divide_up(problem->whole.columns, columns), 1);
}

void rfi_plan_gemm_tiles(const planner *self, int32_t takes) {
    int64_t tiles = rfi_count_gemm_tiles(self->problem, GEMM_TILE_ROWS, GEMM_TILE_COLUMNS);
    const gemm_spec *spec = &self->problem->spec;
    bool has_wide_lists =
        spec->form == GEMM_LISTS && (spec->a == RFI_FLOAT32 || spec->b == RFI_FLOAT32);
    int64_t resident = spec->work == RFI_FLOAT64 || has_wide_lists ? 1 : 2;
    rfi_step *step = rfi_add_gemm_step(self, &tiles_kernel, (constants){{resident}},
                                       rfi_min(tiles, resident * self->gpu->multiprocessors),
                                       GEMM_TILE_THREADS, (gemm_settings){.takes = takes});
    step->shared_bytes = (GEMM_TILE_ROWS + GEMM_TILE_COLUMNS) * GEMM_TILE_STRIDE;
}

static int32_t choose_strategy(const planner *self) {
    const gemm_problem *problem = self->problem;
    bool may_stream = problem->spec.form == GEMM_BATCH;
    bool is_wide = problem->whole.columns >=
                   policy.many_tiles * self->gpu->multiprocessors * GEMM_BULK_COLUMNS;
    if (may_stream && problem->whole.rows <= policy.stream_rows && !is_wide)
        return STREAM;
    if (rfi_suits_bulk(self))
        return BULK;
    return may_stream && problem->whole.rows <= policy.few_tiles_rows ? STREAM : TILES;
}

static rf_status plan_products(const planner *self, int32_t strategy) {
    if (strategy == STREAM && self->problem->spec.form != GEMM_BATCH)
        return RFI_FAIL(RF_ERROR_VALUE, "strategy stream needs one weight, got groups");
    if (strategy == BULK && !rfi_suits_bulk(self))
        return RFI_FAIL(RF_ERROR_VALUE, "strategy bulk needs sm_90 and aligned rows of one 16-bit "
                                        "type, got another problem");
    if (strategy == STREAM)
        plan_stream(self);
    else if (strategy == BULK)
        rfi_plan_bulk(self);
    else
        rfi_plan_gemm_tiles(self, GEMM_TAKES_ALL);
    return RF_OK;
}

rf_status rfi_plan_gemm(const void *untyped, const rfi_gpu_facts *gpu, const char *text,
                        rfi_gpu_plan *plan) {
    const gemm_job *job = untyped;
    const gemm_problem *problem = &job->problem;
    planner self = {.problem = problem, .gpu = gpu, .plan = plan};
    int32_t strategy = UNFORCED;
    RFI_TRY(rfi_read_strategy(text, strategies, knobs, &strategy, &self.forced));
    if (gemm_is_empty(problem))
        return RF_OK;
    strategy = strategy == UNFORCED ? choose_strategy(&self) : strategy;
    plan->strategy = strategies[strategy];
    if (problem->spec.form != GEMM_BATCH || problem->whole.columns > 0)
        RFI_TRY(plan_products(&self, strategy));
    return RF_OK;
}
