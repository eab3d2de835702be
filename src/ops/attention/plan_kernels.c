/* This file says which problems each attention kernel can take, and shapes its launch. */
#include "ops/attention/planner.h"

#define TILE_CONSTANTS "SPEC_Q", "SPEC_KV", "SPEC_DIM", "SPEC_CAPPED"
static const rfi_kernel warps_kernel = {
    .name = "attention_warps",
    .source = RFI_EMBEDDED("ops/attention/gpu/warps.cu"),
    .constants = {TILE_CONSTANTS, "SPEC_ROWS", "SPEC_RESIDENT", "SPEC_TAKES"},
    .faults = &attention_faults,
};
static const rfi_kernel bulk_kernel = {
    .name = "attention_bulk",
    .source = RFI_EMBEDDED("ops/attention/gpu/bulk.cu"),
    .constants = {TILE_CONSTANTS},
    .faults = &attention_faults,
};
static const rfi_kernel general_kernel = {
    .name = "attention_general",
    .source = RFI_EMBEDDED("ops/attention/gpu/general.cu"),
    .constants = {"SPEC_Q", "SPEC_K", "SPEC_V", "SPEC_WORK", "SPEC_RESIDENT"},
    .faults = &attention_faults,
};

static const struct {
    int32_t decode_stages, prefill_stages, few_heads;
    int32_t light_part_keys, small_tile_blocks, most_scanned_sequences, least_bulk_part_keys;
    double greatest_softcap;
} policy = {
    /* These are the depths of the ring in `warps`. choose_stages says why they differ. */
    .decode_stages = 3,
    .prefill_stages = 2,
    /* With at most this many KV heads over all sequences, long keys are read best by fewer blocks
     * with deeper rings. */
    .few_heads = 16,
    /* A block goes through this many keys sooner than a second launch starts. Clusters save a fifth
     * of the time at 1024 keys, and lose a tenth or more at 32768. */
    .light_part_keys = 384,
    /* With fp8 or heads of 64, a decoding block is bound by its own latency, so this many run on
     * each multiprocessor. */
    .small_tile_blocks = 4,
    /* A block that takes only one work item may count this many sequences to find it. */
    .most_scanned_sequences = 1024,
    /* In `bulk` this replaces the least_part_keys of plan.c. */
    .least_bulk_part_keys = 512,
    /* Beyond this cap, the error of the tensor-core kernels' fast tanh would show. */
    .greatest_softcap = 1024,
};

static bool is_in_vectors(const attention_view *view, rfi_type type, int32_t dim) {
    int32_t size = rfi_size_of(type);
    return view->step == size && (offsets_of(view) | (uint64_t)(dim * size)) % 16 == 0;
}

static bool is_moderate(double factor) {
    return factor > 0x1p-64 && factor < 0x1p64;
}

static int32_t warps_bytes(const planner *self, int32_t rows, int32_t stages) {
    const attention_spec *spec = &self->problem->spec;
    int32_t tiles = tile_bytes(spec->q, rows, self->dim) +
                    2 * stages * tile_bytes(spec->k, WARPS_KEYS, self->dim);
    return (int32_t)rfi_max(tiles, WARPS_COUNT * WARPS_ROWS * warps_epilogue_stride(self->dim) * 4);
}

static bool suits_tensor_cores(const planner *self) {
    const attention_problem *problem = self->problem;
    const attention_spec *spec = &problem->spec;
    bool has_types =
        (spec->q == RFI_FLOAT16 || (spec->q == RFI_BFLOAT16 && self->gpu->arch >= 80)) &&
        spec->k == spec->v && (spec->k == spec->q || rfi_size_of(spec->k) == 1);
    return has_types && is_in_vectors(&problem->q, spec->q, problem->dim) &&
           is_in_vectors(&problem->out, spec->q, problem->dim) &&
           is_in_vectors(&problem->k, spec->k, problem->dim) &&
           is_in_vectors(&problem->v, spec->k, problem->dim) && is_moderate(problem->scale) &&
           problem->softcap <= policy.greatest_softcap &&
           (problem->softcap == 0 || is_moderate(problem->softcap)) &&
           rfi_blocks_in_shared_memory(self->gpu, warps_bytes(self, WARPS_COUNT * WARPS_ROWS, 1)) >
               0;
}

bool rfi_suits_attention(const planner *self, int32_t strategy) {
    if (strategy == BULK && (self->gpu->arch != 90 || self->gpu->hardware != 90))
        return false;
    return strategy == GENERAL || suits_tensor_cores(self);
}

/* Returns the blocks of a cluster, or 0 for no cluster. With few short sequences, a cluster splits
 * each one's keys and joins the parts itself, which saves a launch. Long sequences want more blocks
 * than clusters can place. */
static int32_t choose_cluster(const planner *self, const pass *launch) {
    const attention_problem *problem = self->problem;
    if (!launch->is_short || problem->q_offsets.size || problem->split_size)
        return 0;
    int64_t clusters = count_query_tiles(self, launch) * problem->batch * problem->kv_heads;
    int64_t keys = most_keys(self, launch), blocks = 1;
    while (2 * blocks * clusters <= self->gpu->multiprocessors && blocks * WARPS_KEYS < keys &&
           blocks < self->gpu->max_cluster)
        blocks *= 2;
    blocks = keys <= blocks * policy.light_part_keys ? blocks : 1;
    blocks = rfi_min(rfi_or_else(self->forced.cluster, blocks),
                     rfi_min(self->gpu->max_cluster, WARPS_MOST_CLUSTER));
    return blocks > 1 ? (int32_t)blocks : 0;
}

static bool has_small_tiles(const planner *self) {
    return self->dim * rfi_size_of(self->problem->spec.k) <= ATTENTION_COLUMN_BYTES;
}

/* Returns how many blocks of `warps` a multiprocessor must have registers for. */
static int32_t warps_by_registers(const planner *self, const pass *launch) {
    if (self->dim > 128 || launch->settings.query_tile_rows == WARPS_COUNT * WARPS_ROWS ||
        launch->cluster)
        return 2;
    return has_small_tiles(self) && launch->settings.query_tile_rows == WARPS_ROWS &&
                   launch->takes == TAKES_ONE_ITEM
               ? policy.small_tile_blocks
               : 3;
}

/* Prefill has enough arithmetic to hide its copies, and gains more from resident blocks than from a
 * deeper ring. So does a paged cache, whose page look-ups stall a block. */
static int32_t choose_stages(const planner *self, const pass *launch) {
    const attention_problem *problem = self->problem;
    if (!launch->is_short)
        return policy.prefill_stages;
    bool is_deep = (int64_t)problem->batch * problem->kv_heads <= policy.few_heads &&
                   !problem->page_table.size && !launch->cluster && !has_small_tiles(self);
    return is_deep ? WARPS_MOST_STAGES : policy.decode_stages;
}

static void shape_warps(const planner *self, pass *launch) {
    const attention_problem *problem = self->problem;
    attention_settings *settings = &launch->settings;
    bool is_short_of_registers = self->dim > 128 && rfi_size_of(problem->spec.k) == 1;
    settings->query_tile_rows = (int32_t)rfi_power_of_two_above(
        rfi_clamp((int64_t)settings->most_queries * problem->group, WARPS_ROWS,
                  WARPS_COUNT * WARPS_ROWS >> is_short_of_registers));
    launch->cluster = choose_cluster(self, launch);
    settings->stages = (int32_t)rfi_or_else(self->forced.stages, choose_stages(self, launch));
    while (!rfi_blocks_in_shared_memory(
        self->gpu, warps_bytes(self, settings->query_tile_rows, settings->stages)))
        settings->stages--;
    bool scans_far = problem->q_offsets.size && problem->batch > policy.most_scanned_sequences;
    if (launch->is_short && !problem->split_size && !scans_far)
        launch->takes = launch->cluster ? TAKES_A_PART : TAKES_ONE_ITEM;
    int32_t by_registers = warps_by_registers(self, launch);
    launch->variant =
        (rfi_variant){&warps_kernel,
                      {problem->spec.q, problem->spec.k, self->dim, problem->softcap != 0,
                       settings->query_tile_rows, by_registers, launch->takes}};
    launch->threads = 32 * WARPS_COUNT;
    launch->shared_bytes = warps_bytes(self, settings->query_tile_rows, settings->stages);
    launch->resident =
        self->gpu->multiprocessors *
        rfi_min(rfi_blocks_in_shared_memory(self->gpu, launch->shared_bytes), by_registers);
}

/* The map has no extents if TMA cannot read the view. */
static rfi_tensor_map map_of(const attention_problem *problem, const attention_view *view) {
    bool is_paged = problem->page_table.size != 0;
    int64_t outer = is_paged ? problem->pages : problem->kv_offsets.size ? 1 : problem->batch;
    rfi_tensor_map map = {.first = view->data,
                          .extents = {problem->dim,
                                      is_paged ? problem->page_size : problem->kv_tokens,
                                      problem->kv_heads, outer},
                          .strides = {view->token_step, view->head_step, view->outer_step}};
    for (int32_t dim = 0; dim < 3; dim++) {
        int64_t extent = map.extents[dim + 1];
        map.strides[dim] = extent == 1 ? 2 * problem->dim : map.strides[dim];
        if (map.strides[dim] <= 0 || map.strides[dim] >> 40 || extent == 0 || extent > INT32_MAX)
            return (rfi_tensor_map){0};
    }
    return map;
}

/* Adds the tensor maps of k and v. Returns the rows of a TMA box, or 0 if TMA cannot be used. A box
 * has at least 8 rows, to keep its place in the swizzle, and lies within one page. */
static int32_t add_maps(const planner *self) {
    const attention_problem *problem = self->problem;
    rfi_tensor_map k = map_of(problem, &problem->k), v = map_of(problem, &problem->v);
    int32_t rows = bulk_keys(self->dim) / 4;
    while (problem->page_size % rows != 0)
        rows /= 2;
    if (rows < 8 || rfi_size_of(problem->spec.k) != 2 || !k.extents[0] || !v.extents[0])
        return 0;
    rfi_set_tensor_map(self->plan, 0, k, ATTENTION_COLUMN_BYTES / 2, rows);
    rfi_set_tensor_map(self->plan, 1, v, ATTENTION_COLUMN_BYTES / 2, rows);
    return rows;
}

static void shape_bulk(const planner *self, pass *launch) {
    rfi_type type = self->problem->spec.q;
    int32_t dim = self->dim;
    launch->settings.query_tile_rows = BULK_ROWS;
    launch->settings.part_keys = policy.least_bulk_part_keys;
    launch->settings.part_granule = bulk_keys(dim);
    launch->settings.tma_box_rows = add_maps(self);
    launch->variant = (rfi_variant){
        &bulk_kernel, {type, self->problem->spec.k, dim, self->problem->softcap != 0}};
    launch->threads = BULK_THREADS;
    launch->shared_bytes = bulk_query_stages(dim) * tile_bytes(type, BULK_ROWS, dim) +
                           bulk_stages(dim) * tile_bytes(type, bulk_keys(dim), dim);
    launch->resident = self->gpu->multiprocessors;
}

static void shape_general(const planner *self, pass *launch) {
    const attention_spec *spec = &self->problem->spec;
    int32_t by_registers = spec->work == RFI_FLOAT64 ? 2 : 3;
    int32_t row = GENERAL_KEYS + (int32_t)rfi_round_up(self->problem->dim, GENERAL_SLAB);
    launch->settings.query_tile_rows = GENERAL_ROWS;
    launch->variant =
        (rfi_variant){&general_kernel, {spec->q, spec->k, spec->v, spec->work, by_registers}};
    launch->threads = GENERAL_THREADS;
    launch->shared_bytes = GENERAL_KEYS * general_slab_stride(spec->work) +
                           GENERAL_ROWS * row * rfi_size_of(spec->work);
    launch->resident = self->gpu->multiprocessors * by_registers;
}

void rfi_shape_attention(const planner *self, pass *launch) {
    if (launch->strategy == WARPS)
        shape_warps(self, launch);
    else if (launch->strategy == BULK)
        shape_bulk(self, launch);
    else
        shape_general(self, launch);
    launch->resident = rfi_or_else(self->forced.blocks, launch->resident);
}
