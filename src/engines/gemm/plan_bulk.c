/* Shapes the strategy `bulk`: its tensor maps, its tiles and its split-K. */
#include "engines/gemm/planner.h"

static const rfi_kernel bulk_kernel = {
    .name = "gemm_bulk",
    .source = RFI_EMBEDDED("engines/gemm/gpu/bulk.cu"),
    .constants = {GEMM_CONSTANTS, "SPEC_ROWS", "SPEC_CLUSTER"},
    .faults = &gemm_faults,
};
static const rfi_kernel split_k_kernel = {
    .name = "gemm_join",
    .source = RFI_EMBEDDED("engines/gemm/gpu/split_k.cu"),
    .constants = {GEMM_CONSTANTS},
    .faults = &gemm_faults,
};

static const struct {
    int32_t least_group_rows, unseen_rows, cluster_rows, join_threads;
    int32_t k_block_times[4], memory_rate, join_time, join_rate;
} policy = {
    /* A group's tile has at least this many rows, since one group may be far above the mean. */
    .least_group_rows = 64,
    /* A tile has this many rows where the lists are on the GPU, and their sizes unknown. */
    .unseen_rows = 128,
    /* From tiles of this many rows, two blocks multicast their loads of a. They do so only with
     * more tiles than multiprocessors: with fewer, clusters are up to 15% slower. */
    .cluster_rows = 128,
    .join_threads = 256,

    /* The rest are an H100's times in nanoseconds, and its rates in bytes a nanosecond. */
    .k_block_times = {250, 290, 360, 680}, /* for tiles of 32, 64, 128 and 256 rows */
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

/* The kernel edits a copy of this tensor map for each listed group. */
static const rfi_tensor_map model_map = {.extents = {8, 1, 1}, .strides = {16, 16}};

static rfi_tensor_map map_of_a(const gemm_problem *problem) {
    if (problem->spec.form == GEMM_LISTS)
        return model_map;
    return map_of(problem->whole.a, problem->whole.k, problem->whole.rows, 1, 0);
}

static rfi_tensor_map map_of_b(const gemm_problem *problem) {
    if (problem->spec.form == GEMM_LISTS)
        return model_map;
    int64_t count = problem->spec.form == GEMM_OFFSETS ? problem->groups - 2 : 1;
    return map_of(problem->whole.b, problem->whole.k, problem->whole.columns, count,
                  problem->b_stride);
}

bool rfi_suits_bulk(const planner *self) {
    const gemm_problem *problem = self->problem;
    const gemm_spec *spec = &problem->spec;
    if (self->gpu->arch != 90 || self->gpu->hardware != 90 || !gemm_fits_tensor_cores(*spec, 90) ||
        spec->b != spec->a)
        return false;
    if (spec->form == GEMM_LISTS)
        return self->gpu->compiler >= 12050;
    rfi_tensor_map a = map_of_a(problem), b = map_of_b(problem);
    return (spec->form == GEMM_OFFSETS || problem->groups == 1) && problem->whole.a.step == 2 &&
           problem->whole.b.step == 2 && rfi_tma_can_map(&a) && rfi_tma_can_map(&b);
}

typedef struct bulk_shape {
    int64_t rows, split_k;
    bool is_narrow;     /* a cluster's second block would mostly idle */
    bool leaves_groups; /* TMA may be unable to load some of the listed ones */
} bulk_shape;

static int64_t estimate_time(const planner *self, bulk_shape shape) {
    const gemm_group *whole = &self->problem->whole;
    int64_t tiles =
        shape.split_k * rfi_count_gemm_tiles(self->problem, shape.rows, GEMM_BULK_COLUMNS);
    int64_t k_blocks = rfi_divide_up(whole->k, GEMM_BULK_BLOCK_K * shape.split_k) *
                       rfi_divide_up(tiles, self->gpu->multiprocessors);
    int64_t time = rfi_max(k_blocks * policy.k_block_times[rfi_log2(shape.rows / 32)],
                           2 * whole->columns * whole->k / policy.memory_rate);
    int64_t split_bytes = 4 * shape.split_k * whole->rows * whole->columns;
    return time + (shape.split_k > 1 ? policy.join_time + split_bytes / policy.join_rate : 0);
}

/* The tallest tiles are the quickest, but only while there are enough to go round. */
static bulk_shape shape_for_one_group(const planner *self) {
    int64_t tallest = rfi_clamp(rfi_power_of_two_above(self->problem->whole.rows), 32, 256);
    bulk_shape best = {.rows = tallest, .split_k = 1};
    int64_t least = estimate_time(self, best);
    for (bulk_shape shape = best; shape.rows >= 32; shape.rows /= 2) {
        int64_t room = self->gpu->multiprocessors /
                       rfi_count_gemm_tiles(self->problem, shape.rows, GEMM_BULK_COLUMNS);
        for (shape.split_k = rfi_clamp(room, 1, GEMM_MOST_SPLIT_K); shape.split_k > 0;
             shape.split_k--) {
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
        return (bulk_shape){.rows = policy.unseen_rows, .split_k = 1, .leaves_groups = true};
    bulk_shape shape = {.split_k = 1, .is_narrow = true};
    for (int64_t number = 0; number < problem->groups; number++) {
        gemm_group group =
            gemm_group_of(problem->spec, job->listed[GEMM_A][number], job->listed[GEMM_B][number],
                          job->listed[GEMM_OUT][number]);
        shape.rows += rfi_min(group.rows, INT32_MAX);
        shape.is_narrow &= group.columns <= GEMM_BULK_COLUMNS;
        shape.leaves_groups |= !gemm_tma_can_load(&group);
    }
    shape.rows = rows_for_groups(shape.rows, problem->groups);
    return shape;
}

static bulk_shape choose_bulk_shape(const planner *self) {
    const gemm_problem *problem = self->problem;
    if (problem->spec.form == GEMM_LISTS)
        return shape_for_lists((const gemm_job *)problem);
    bulk_shape shape = {.split_k = 1};
    if (problem->spec.form == GEMM_BATCH) {
        shape = shape_for_one_group(self);
        shape.split_k = rfi_or_else(self->forced.split_k, self->forced.rows ? 1 : shape.split_k);
    } else {
        shape.rows = rows_for_groups(problem->whole.rows, problem->groups - 2);
    }
    shape.is_narrow = problem->whole.columns <= GEMM_BULK_COLUMNS;
    return shape;
}

/* A pipeline across blocks needs the fences of NVRTC 12.8. */
static int64_t max_cluster(const rfi_gpu_facts *gpu) {
    return gpu->compiler >= 12080 ? gpu->max_cluster : 1;
}

void rfi_plan_bulk(const planner *self) {
    const gemm_problem *problem = self->problem;
    rfi_gpu_plan *plan = self->plan;
    bulk_shape shape = choose_bulk_shape(self);
    int64_t rows = rfi_or_else(self->forced.rows, shape.rows),
            multiprocessors = self->gpu->multiprocessors;
    bool multicasts = rows >= policy.cluster_rows && !shape.is_narrow &&
                      rfi_count_gemm_tiles(problem, rows, GEMM_BULK_COLUMNS) > multiprocessors;
    int64_t cluster =
        rfi_min(rfi_or_else(self->forced.cluster, multicasts ? 2 : 1), max_cluster(self->gpu));
    int64_t tiles =
        shape.split_k * rfi_count_gemm_tiles(problem, rows, cluster * GEMM_BULK_COLUMNS);

    int32_t stage_bytes = gemm_bulk_stage_bytes((int32_t)rows);
    int32_t room = self->gpu->shared_bytes - GEMM_BULK_EPILOGUE_BYTES - RFI_STATIC_SHARED_BYTES;
    gemm_settings settings = {.stages = (int32_t)rfi_min(room / stage_bytes, GEMM_BULK_MOST_STAGES),
                              .split_k = (int32_t)shape.split_k};
    int64_t fragments = rfi_divide_up(problem->whole.rows, GEMM_FRAGMENT_ROWS) *
                        rfi_divide_up(problem->whole.columns, GEMM_FRAGMENT_COLUMNS);
    if (shape.split_k > 1)
        settings.split_k_offset =
            rfi_add_workspace(plan, shape.split_k * fragments * GEMM_FRAGMENT_BYTES);
    if (problem->spec.form == GEMM_LISTS) /* The extra slot lets the kernel align them. */
        rfi_add_workspace(plan, (multiprocessors * GEMM_BULK_MAP_SLOTS + 1) *
                                    (int64_t)sizeof(rfi_encoded_tensor_maps));

    rfi_step *step = rfi_add_gemm_step(self, &bulk_kernel, (constants){{rows, cluster}},
                                       cluster * rfi_min(tiles, multiprocessors / cluster),
                                       GEMM_BULK_THREADS, settings);
    step->cluster = cluster > 1 ? (int32_t)cluster : 0;
    step->shared_bytes = GEMM_BULK_EPILOGUE_BYTES + settings.stages * stage_bytes;
    rfi_set_tensor_map(plan, GEMM_A, map_of_a(problem), GEMM_BULK_BLOCK_K,
                       (int32_t)(rows / cluster));
    rfi_set_tensor_map(plan, GEMM_B, map_of_b(problem), GEMM_BULK_BLOCK_K, GEMM_BULK_COLUMNS);
    if (shape.split_k > 1)
        rfi_add_gemm_step(self, &split_k_kernel, (constants){0},
                          rfi_divide_up(fragments, policy.join_threads / 32), policy.join_threads,
                          settings);
    if (shape.leaves_groups)
        rfi_plan_gemm_tiles(self, GEMM_TAKES_REST);
}
