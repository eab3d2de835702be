/* Shapes the strategy `bulk`: its tensor maps, its tiles and its split-K. */
#include "engines/gemm/planner.h"

static const rfi_kernel bulk_kernel = {
    .name = "gemm_bulk",
    .source = RFI_EMBEDDED("engines/gemm/gpu/bulk.cu"),
    .constants = {GEMM_CONSTANTS, "SPEC_ROWS", "SPEC_COLUMNS", "SPEC_CLUSTER", "SPEC_FOLDS"},
    .faults = &gemm_faults,
};
static const rfi_kernel filter_kernel = {
    .name = "gemm_bulk_filter",
    .source = RFI_EMBEDDED("engines/gemm/gpu/bulk_filter.cu"),
    .constants = {GEMM_CONSTANTS, "SPEC_COLUMNS", "SPEC_CLUSTER", "SPEC_STEPS"},
    .faults = &gemm_faults,
};
static const rfi_kernel split_k_kernel = {
    .name = "gemm_join",
    .source = RFI_EMBEDDED("engines/gemm/gpu/split_k.cu"),
    .constants = {GEMM_CONSTANTS},
    .faults = &gemm_faults,
};

static const struct {
    int32_t least_group_rows, unseen_rows, cluster_rows, join_threads, prefetched_bytes;
    int32_t load_rate, stage_time, off_sector_tenths, results_rate, wider_results_rate;
    int32_t decode_latency, nibbles_time, bytes_time;
    int32_t tile_time, store_rate, memory_rate, join_time, join_rate;
} policy = {
    /* A group's tile has at least this many rows, since one group may be far above the mean.
     * Beside a weight that is decoded, the unused ones would be most of what is loaded. */
    .least_group_rows = 64,
    /* A tile has this many rows where the lists are on the GPU, and their sizes unknown. */
    .unseen_rows = 128,
    /* From tiles of this many rows, two blocks multicast their loads of a. They do so only with
     * more tiles than multiprocessors: with fewer, clusters are up to 15% slower. They are
     * slower for a weight that is decoded too. */
    .cluster_rows = 128,
    .join_threads = 256,
    /* With one tile of rows, a block asks L2 for this much of b while the previous kernel ends, or
       for half of it if b is decoded. */
    .prefetched_bytes = 64 << 10,

    /* The rest are an H100's times in nanoseconds, and its rates in bytes a nanosecond. */
    .load_rate = 122, /* into one multiprocessor */
    .stage_time = 30,
    /* Rows that do not start on 32 bytes take this much longer to load. */
    .off_sector_tenths = 27,
    /* Two consumers take this many results through a K block, and three a few less. */
    .results_rate = 50,
    .wider_results_rate = 47,
    /* Each consumer adds one of two times to the latency of decoding a K block, or to its products.
     */
    .decode_latency = 100,
    .nibbles_time = 70,
    .bytes_time = 100,
    .tile_time = 500,
    .store_rate = 12, /* in results */
    .memory_rate = 2900,
    .join_time = 1000,
    .join_rate = 1200,
};

/* A dimension of one row may have any stride, but its map may not. */
static rfi_tensor_map map_of(gemm_matrix matrix, int64_t k, int64_t rows, int64_t count,
                             int64_t stride) {
    int64_t row_stride = rows > 1 ? matrix.row_stride : rfi_round_up(2 * k, 16);
    return (rfi_tensor_map){.first = matrix.first,
                            .extents = {k, rows, count},
                            .strides = {row_stride, count > 1 ? stride : row_stride * rows}};
}

/* A tensor map counts 16-bit words, whatever the elements are. */
static int64_t words_in_row(const gemm_problem *problem) {
    return problem->whole.k * rfi_size_of(problem->spec.a) / 2;
}

static int64_t words_in_weight_row(const gemm_problem *problem) {
    if (problem->spec.packed.format)
        return problem->whole.b.row_stride / 2;
    return gemm_decodes(problem->spec) ? problem->whole.k / 2 : words_in_row(problem);
}

/* The kernel edits a copy of this tensor map for each listed group. Gathered rows need none. */
static const rfi_tensor_map model_map = {.extents = {8, 1, 1}, .strides = {16, 16}};

static rfi_tensor_map map_of_a(const gemm_problem *problem) {
    if (problem->spec.form == GEMM_LISTS || problem->spec.form == GEMM_TO_EXPERTS)
        return model_map;
    return map_of(problem->whole.a, words_in_row(problem), problem->whole.rows, 1, 0);
}

static int64_t count_weights(const gemm_problem *problem) {
    int32_t form = problem->spec.form;
    return form == GEMM_BATCH ? 1 : form == GEMM_OFFSETS ? problem->groups - 2 : problem->groups;
}

static rfi_tensor_map map_of_b(const gemm_problem *problem) {
    if (problem->spec.form == GEMM_LISTS)
        return model_map;
    const gemm_group *whole = &problem->whole;
    int64_t rows = problem->spec.epilogue == GEMM_EPILOGUE_GATE ? 2 * whole->gates : whole->columns;
    return map_of(whole->b, words_in_weight_row(problem), rows, count_weights(problem),
                  problem->b_stride);
}

static int64_t runs_apart(const gemm_problem *problem) {
    return count_weights(problem) > 1
               ? problem->b_stride / (GEMM_GATE_RUN * problem->whole.b.row_stride)
               : 0;
}

/* The dimensions are K, a run's rows, the gate and up, and the runs of all the experts. */
static rfi_tensor_map gated_map_of_b(const gemm_problem *problem, int64_t columns) {
    const gemm_group *whole = &problem->whole;
    int64_t stride = whole->b.row_stride;
    int64_t runs =
        (count_weights(problem) - 1) * runs_apart(problem) + whole->gates / GEMM_GATE_RUN;
    return (rfi_tensor_map){.first = whole->b.first,
                            .extents = {words_in_weight_row(problem), GEMM_GATE_RUN, 2, runs},
                            .strides = {stride, whole->gates * stride, GEMM_GATE_RUN * stride},
                            .box = {[2] = 2, [3] = (uint32_t)columns / (2 * GEMM_GATE_RUN)}};
}

/* TMA can already map the plain weight. */
static bool can_map_gates(const gemm_problem *problem) {
    const gemm_group *whole = &problem->whole;
    return whole->gates % GEMM_GATE_RUN == 0 &&
           (count_weights(problem) == 1 ||
            problem->b_stride % (GEMM_GATE_RUN * whole->b.row_stride) == 0) &&
           gated_map_of_b(problem, 0).extents[3] <= INT32_MAX / 2;
}

static bool can_load_a(const gemm_problem *problem) {
    const gemm_group *whole = &problem->whole;
    if (problem->spec.form == GEMM_TO_EXPERTS)
        return gemm_is_aligned(problem->spec.a, whole->a) && whole->k % 8 == 0 &&
               (uint64_t)whole->a.row_stride <= UINT32_MAX;
    rfi_tensor_map a = map_of_a(problem);
    return whole->a.step == rfi_size_of(problem->spec.a) && rfi_tma_can_map(&a);
}

enum { WIDE = 2 * GEMM_BULK_COLUMNS, MOST_CONSUMERS = 3, ROW_STEP = 16 };

/* gemm_bands counts in 31 bits. */
static bool can_number_tiles(const gemm_problem *problem) {
    return problem->spec.form != GEMM_BATCH || problem->spec.epilogue == GEMM_EPILOGUE_FILTER ||
           rfi_count_gemm_tiles(problem, ROW_STEP, GEMM_BULK_COLUMNS) <= INT32_MAX;
}

bool rfi_gemm_suits_bulk(const gemm_problem *problem, const rfi_gpu_facts *gpu) {
    const gemm_spec *spec = &problem->spec;
    int32_t size = rfi_size_of(spec->a);
    bool can_decode =
        spec->form != GEMM_LISTS && (spec->packed.format || problem->whole.k % 2 == 0);
    bool has_types = gemm_fits_tensor_cores(*spec, 90) && (spec->b == spec->a || can_decode);
    if (spec->epilogue == GEMM_EPILOGUE_FILTER) /* Some products of bytes need NVRTC 12.4. */
        has_types = problem->whole.k * size % 2 == 0 && (size > 1 || gpu->compiler >= 12040);
    if (gpu->arch != 90 || gpu->hardware != 90 || !has_types)
        return false;
    if (spec->form == GEMM_LISTS)
        return gpu->compiler >= 12050;
    rfi_tensor_map b = map_of_b(problem);
    return (spec->form != GEMM_BATCH || problem->groups == 1) && can_load_a(problem) &&
           problem->whole.b.step == rfi_size_of(spec->b) && rfi_tma_can_map(&b) &&
           (spec->epilogue != GEMM_EPILOGUE_GATE || can_map_gates(problem)) &&
           can_number_tiles(problem);
}

typedef struct bulk_shape {
    int64_t rows, columns, split_k;
    bool is_narrow;     /* a cluster's second block would mostly idle */
    bool leaves_groups; /* TMA may be unable to load some of the listed ones */
} bulk_shape;

static bool folds(const planner *self, bulk_shape shape) {
    return self->order.chunks > shape.split_k;
}

/* A consumer's registers limit its rows. It has fewer of them if there are three, and needs twice
 * as many if it must hold the sum of its chunks. Decoding takes some too, and so does a residual.
 */
static int64_t most_rows(const planner *self, bulk_shape shape) {
    bool decodes = gemm_decodes(self->problem->spec);
    bool adds = self->problem->spec.epilogue == GEMM_EPILOGUE_RESIDUAL;
    if (shape.columns > WIDE)
        return folds(self, shape) ? (decodes ? 64 : 96) : (decodes ? 144 : adds ? 160 : 192);
    return folds(self, shape) ? (decodes ? 144 : 192) : GEMM_BULK_MOST_ROWS;
}

/* A pipeline across blocks needs the fences of NVRTC 12.8, and only TMA can multicast. */
static int64_t choose_cluster(const planner *self, bulk_shape shape) {
    if (self->problem->spec.form == GEMM_TO_EXPERTS)
        return 1;
    int64_t tiles = rfi_count_gemm_tiles(self->problem, shape.rows, shape.columns);
    bool multicasts = shape.rows >= policy.cluster_rows && !shape.is_narrow &&
                      tiles > self->gpu->multiprocessors && !gemm_decodes(self->problem->spec);
    return rfi_min(rfi_or_else(self->forced.cluster, multicasts ? 2 : 1),
                   self->gpu->compiler >= 12080 ? self->gpu->max_cluster : 1);
}

static int64_t count_items(const planner *self, bulk_shape shape, int64_t cluster) {
    return shape.split_k * rfi_count_gemm_tiles(self->problem, shape.rows, cluster * shape.columns);
}

static int64_t consumers_time(gemm_spec spec, bulk_shape shape) {
    int64_t rate = shape.columns > WIDE ? policy.wider_results_rate : policy.results_rate;
    int64_t products = shape.rows * shape.columns / rate;
    if (!gemm_decodes(spec))
        return products;
    int64_t each = spec.packed.format == PACKED_INT4 ? policy.nibbles_time : policy.bytes_time;
    /* A lone consumer has no other to multiply while it decodes. */
    int64_t consumers = rfi_max(shape.columns / GEMM_BULK_COLUMNS, 2);
    return rfi_max(policy.decode_latency, products) + each * consumers;
}

/* A K block takes as long as the slower of its loads and its products. The weight's
 * rows cost a little more than x's, since fewer blocks share them. */
static int64_t k_block_time(const planner *self, bulk_shape shape, int64_t cluster) {
    const gemm_group *whole = &self->problem->whole;
    int64_t rows = shape.columns + shape.columns / 4 + shape.rows;
    if ((whole->a.row_stride | whole->b.row_stride) % 32)
        rows = (shape.columns + shape.rows / cluster) * policy.off_sector_tenths / 10;
    return rfi_max(policy.stage_time + rows * 2 * GEMM_BULK_LAYER_K / policy.load_rate,
                   consumers_time(self->problem->spec, shape));
}

static int64_t estimate_time(const planner *self, bulk_shape shape) {
    const gemm_group *whole = &self->problem->whole;
    int64_t cluster = choose_cluster(self, shape);
    int64_t k_blocks =
        rfi_divide_up(shape.split_k > 1 ? self->order.chunk_k : whole->k, GEMM_BULK_LAYER_K);
    int64_t each = k_blocks * k_block_time(self, shape, cluster) + policy.tile_time +
                   shape.rows * shape.columns / policy.store_rate;
    int64_t busy = each * rfi_divide_up(count_items(self, shape, cluster),
                                        self->gpu->multiprocessors / cluster);
    int64_t memory =
        whole->columns * gemm_weight_bytes(self->problem->spec, whole->k) / policy.memory_rate;
    int64_t join =
        policy.join_time + 4 * shape.split_k * whole->rows * whole->columns / policy.join_rate;
    /* The two overlap, but not quite. */
    return rfi_max(busy, memory) + rfi_min(busy, memory) / 8 + (shape.split_k > 1 ? join : 0);
}

/* The largest tiles are the quickest, but only while there are enough to go round. */
static bulk_shape shape_for_one_group(const planner *self) {
    const gemm_group *whole = &self->problem->whole;
    bulk_shape best = {0};
    int64_t least = INT64_MAX;
    for (int32_t kind = 0; kind < 2 * MOST_CONSUMERS; kind++) {
        bulk_shape shape = {.columns = (kind % MOST_CONSUMERS + 1) * GEMM_BULK_COLUMNS,
                            .split_k = kind < MOST_CONSUMERS ? 1 : self->order.chunks};
        shape.is_narrow = whole->columns <= shape.columns;
        shape.rows = rfi_min(rfi_round_up(whole->rows, ROW_STEP), most_rows(self, shape));
        for (; shape.rows > 0; shape.rows -= ROW_STEP) {
            /* Split-K is for one wave, and its last tile cannot move back to lie within x. */
            bool may_split = count_items(self, shape, 1) <= self->gpu->multiprocessors &&
                             rfi_round_up(whole->rows, shape.rows) - whole->rows < 2 * ROW_STEP &&
                             shape.columns <= WIDE;
            int64_t time = shape.split_k == 1 || may_split ? estimate_time(self, shape) : INT64_MAX;
            if (time < least)
                best = shape, least = time;
        }
    }
    return best;
}

static int64_t rows_for_groups(gemm_spec spec, int64_t rows, int64_t groups) {
    int64_t mean = rows / groups;
    return rfi_clamp(rfi_power_of_two_above(mean + mean / 4),
                     gemm_decodes(spec) ? ROW_STEP : policy.least_group_rows, GEMM_BULK_MOST_ROWS);
}

static bulk_shape shape_for_lists(const gemm_job *job) {
    const gemm_problem *problem = &job->problem;
    if (problem->tables[GEMM_A] || problem->tables[GEMM_B] || problem->tables[GEMM_OUT])
        return (bulk_shape){
            .rows = policy.unseen_rows, .columns = WIDE, .split_k = 1, .leaves_groups = true};
    bulk_shape shape = {.columns = WIDE, .split_k = 1, .is_narrow = true};
    for (int64_t number = 0; number < problem->groups; number++) {
        gemm_group group =
            gemm_group_of(problem->spec, job->listed[GEMM_A][number], job->listed[GEMM_B][number],
                          job->listed[GEMM_OUT][number]);
        shape.rows += rfi_min(group.rows, INT32_MAX);
        shape.is_narrow &= group.columns <= WIDE;
        shape.leaves_groups |= !gemm_tma_can_load(&group);
    }
    shape.rows = rows_for_groups(problem->spec, shape.rows, problem->groups);
    return shape;
}

static bulk_shape choose_bulk_shape(const planner *self) {
    const gemm_problem *problem = self->problem;
    if (problem->spec.form == GEMM_LISTS)
        return shape_for_lists((const gemm_job *)problem);
    bulk_shape shape = {.columns = WIDE, .split_k = 1};
    if (problem->spec.form == GEMM_BATCH)
        shape = shape_for_one_group(self);
    else
        shape.rows = rows_for_groups(problem->spec, problem->whole.rows, count_weights(problem));
    if (problem->spec.form != GEMM_BATCH && gemm_decodes(problem->spec) &&
        shape.rows <= policy.least_group_rows)
        shape.columns = MOST_CONSUMERS * GEMM_BULK_COLUMNS; /* Decoding needs the warps. */
    shape.is_narrow = problem->whole.columns <= shape.columns;
    return shape;
}

/* Each override is taken as near as the kernel allows. */
static bulk_shape with_overrides(const planner *self, bulk_shape shape) {
    const overrides *forced = &self->forced;
    if (forced->split_k || forced->rows)
        shape.split_k = forced->split_k > 1 ? self->order.chunks : 1;
    shape.columns = rfi_round_up(rfi_or_else(forced->columns, shape.columns), GEMM_BULK_COLUMNS);
    shape.rows = rfi_min(rfi_round_up(rfi_or_else(forced->rows, shape.rows), ROW_STEP),
                         most_rows(self, shape));
    return shape;
}

/* `own` has the kernel's constants. */
static void add_main_loop(const planner *self, const rfi_kernel *kernel, constants own,
                          bulk_shape shape, int32_t scratch_bytes, gemm_settings settings) {
    const gemm_problem *problem = self->problem;
    int64_t cluster = choose_cluster(self, shape), tiles = count_items(self, shape, cluster);
    int32_t stage_bytes =
        gemm_bulk_stage_bytes(problem->spec, (int32_t)shape.rows, (int32_t)shape.columns);
    int32_t room = self->gpu->shared_bytes - scratch_bytes - RFI_STATIC_SHARED_BYTES;
    int64_t most_stages =
        problem->spec.form == GEMM_LISTS ? GEMM_BULK_MAP_SLOTS / 2 : GEMM_BULK_MOST_STAGES;
    settings.stages = (int32_t)rfi_min(room / stage_bytes, most_stages);
    rfi_step *step = rfi_add_gemm_step(
        self, kernel, own, cluster * rfi_min(tiles, self->gpu->multiprocessors / cluster),
        128 + 2 * shape.columns, settings);
    step->cluster = cluster > 1 ? (int32_t)cluster : 0;
    step->shared_bytes = scratch_bytes + settings.stages * stage_bytes;
    rfi_set_tensor_map(self->plan, GEMM_A, map_of_a(problem), GEMM_BULK_LAYER_K,
                       (int32_t)(shape.rows / cluster));
    int32_t words = gemm_bulk_weight_bytes(problem->spec, (int32_t)shape.rows) / 2;
    if (problem->spec.epilogue == GEMM_EPILOGUE_GATE)
        rfi_set_tensor_map(self->plan, GEMM_B, gated_map_of_b(problem, shape.columns), words,
                           GEMM_GATE_RUN);
    else
        rfi_set_tensor_map(self->plan, GEMM_B, map_of_b(problem), words, (int32_t)shape.columns);
}

static int32_t count_prefetched_k_blocks(const gemm_problem *problem, bulk_shape shape) {
    bool is_read_once = problem->spec.form == GEMM_BATCH && problem->whole.rows <= shape.rows;
    int64_t bytes =
        gemm_decodes(problem->spec) ? policy.prefetched_bytes / 2 : policy.prefetched_bytes;
    return is_read_once
               ? (int32_t)(bytes / (shape.columns *
                                    gemm_bulk_weight_bytes(problem->spec, (int32_t)shape.rows)))
               : 0;
}

static gemm_bands bands_of(const planner *self, bulk_shape shape) {
    int64_t items = count_items(self, shape, choose_cluster(self, shape));
    int64_t down = rfi_divide_up(self->problem->whole.rows, shape.rows);
    int64_t height = rfi_min(GEMM_BAND_ROWS / shape.rows, down), last_band = (down - 1) / height;
    gemm_bands bands = {.items = (uint32_t)items,
                        .band_tiles = (uint32_t)(items / shape.split_k / down * height),
                        .last_band = (uint32_t)last_band,
                        .last_height = (uint32_t)(down - last_band * height),
                        .per_split = rfi_reciprocal_of((uint32_t)shape.split_k)};
    bands.per_band = rfi_reciprocal_of(bands.band_tiles);
    bands.per_last_height = rfi_reciprocal_of(bands.last_height);
    return bands;
}

void rfi_plan_bulk(const planner *self) {
    const gemm_problem *problem = self->problem;
    bulk_shape shape = with_overrides(self, choose_bulk_shape(self));
    gemm_settings settings = {.split_k = (int32_t)shape.split_k};
    if (problem->spec.form == GEMM_BATCH)
        settings.bands = bands_of(self, shape);
    if (problem->spec.epilogue == GEMM_EPILOGUE_GATE)
        settings.runs_apart = (int32_t)runs_apart(problem);
    settings.prefetched_k_blocks = count_prefetched_k_blocks(problem, shape);
    int64_t fragments = rfi_divide_up(problem->whole.rows, GEMM_FRAGMENT_ROWS) *
                        rfi_divide_up(problem->whole.columns, GEMM_FRAGMENT_COLUMNS);
    if (shape.split_k > 1)
        settings.split_k_offset =
            rfi_add_workspace(self->plan, shape.split_k * fragments * GEMM_FRAGMENT_BYTES);
    if (problem->spec.form == GEMM_LISTS) /* The extra slot lets the kernel align them. */
        rfi_add_workspace(self->plan, (self->gpu->multiprocessors * GEMM_BULK_MAP_SLOTS + 1) *
                                          (int64_t)sizeof(rfi_encoded_tensor_maps));

    constants own = {{shape.rows, shape.columns, choose_cluster(self, shape), folds(self, shape)}};
    add_main_loop(self, &bulk_kernel, own, shape,
                  2 * (int32_t)shape.columns * gemm_bulk_scratch_rows((int32_t)shape.rows),
                  settings);
    if (shape.split_k > 1)
        rfi_add_gemm_step(self, &split_k_kernel, (constants){0},
                          rfi_divide_up(fragments, policy.join_threads / 32), policy.join_threads,
                          settings);
    if (shape.leaves_groups)
        rfi_plan_gemm_tiles(self, GEMM_TAKES_REST);
}

/* Three consumers hide each other's epilogues best, unless they leave many more columns unused. */
static int64_t filter_columns(int64_t columns) {
    const int64_t widest = MOST_CONSUMERS * GEMM_BULK_COLUMNS;
    if (columns <= widest)
        return rfi_round_up(columns, GEMM_BULK_COLUMNS);
    return 7 * rfi_round_up(columns, 2 * widest) <= 8 * rfi_round_up(columns, 2 * WIDE) ? widest
                                                                                        : WIDE;
}

void rfi_plan_bulk_filter(const planner *self) {
    int64_t columns = self->problem->whole.columns;
    bulk_shape shape = {.rows = GEMM_FILTER_ROWS, .split_k = 1};
    shape.columns =
        rfi_round_up(rfi_or_else(self->forced.columns, filter_columns(columns)), GEMM_BULK_COLUMNS);
    shape.is_narrow = columns <= shape.columns;
    int64_t steps = rfi_divide_up(words_in_row(self->problem), GEMM_BULK_LAYER_K / GEMM_BULK_STEPS);
    int64_t cluster = choose_cluster(self, shape);
    constants own = {{shape.columns, cluster, rfi_min(steps, GEMM_BULK_STEPS)}};
    add_main_loop(self, &filter_kernel, own, shape, GEMM_FILTER_SCRATCH_BYTES,
                  (gemm_settings){.down = rfi_divide_up(self->problem->whole.rows, shape.rows),
                                  .across = rfi_divide_up(columns, cluster * shape.columns)});
}
