/* Chooses attention's kernels, and how they split the keys. docs/architecture.md describes them. */
#include "ops/attention/attention.h"
#include "ops/attention/shares.h"

#define TILE_CONSTANTS "SPEC_Q", "SPEC_KV", "SPEC_DIM", "SPEC_CAPPED"
static const rfi_kernel warps_kernel = {"attention_warps",
                                        RFI_EMBEDDED("ops/attention/warps.cu"),
                                        {TILE_CONSTANTS, "SPEC_ROWS", "SPEC_RESIDENT"}};
static const rfi_kernel bulk_kernel = {
    "attention_bulk", RFI_EMBEDDED("ops/attention/bulk.cu"), {TILE_CONSTANTS, "SPEC_TUNE"}};
static const rfi_kernel general_kernel = {
    "attention_general",
    RFI_EMBEDDED("ops/attention/general.cu"),
    {"SPEC_Q", "SPEC_K", "SPEC_V", "SPEC_WORK", "SPEC_RESIDENT"}};
static const rfi_kernel join_kernel = {"attention_join",
                                       RFI_EMBEDDED("ops/attention/join.cu"),
                                       {"SPEC_WORK", "SPEC_OUT", "SPEC_VECTOR"}};
static const rfi_kernel merge_kernel = {
    "attention_merge",
    RFI_EMBEDDED("ops/attention/merge.cu"),
    {"SPEC_OUTS", "SPEC_LSES", "SPEC_WORK", "SPEC_VECTOR", "SPEC_BATCH"}};

enum { WARPS, BULK, GENERAL, UNFORCED };
static const char *const strategies[] = {"warps", "bulk", "general", NULL};

static const struct {
    int32_t short_rows;    /* the most that a dense q may have and not count as prefill */
    int32_t section_bytes; /* of keys and values, that stay in L2 */
    int32_t least_part_keys, least_bulk_part_keys;
    int32_t unsplit_waves;   /* of blocks, from which not even a lone long sequence is split */
    int32_t most_waves;      /* of blocks in a launch; they then take several shares each */
    int32_t ring_bytes;      /* of keys and values in flight for a block that decodes */
    int32_t few_parts;       /* that a merge reads at once, with few registers */
    double greatest_softcap; /* beyond which the quick tanh's error would show */
} policy = {.short_rows = 64,
            .section_bytes = 16 << 20,
            .least_part_keys = 64,
            .least_bulk_part_keys = 512,
            .unsplit_waves = 16,
            .most_waves = 32,
            .ring_bytes = 96 << 10,
            .few_parts = 4,
            .greatest_softcap = 1024};

/* 0 leaves the policy's value. */
typedef struct overrides {
    int32_t stages, blocks, part_keys, section, tune, statically;
} overrides;

static const rfi_knob knobs[] = {
    {"stages", offsetof(overrides, stages), 1, WARPS_MOST_STAGES, false},
    {"blocks", offsetof(overrides, blocks), 1, 1 << 16, false},
    {"part_keys", offsetof(overrides, part_keys), 16, 1 << 20, false},
    {"section", offsetof(overrides, section), 1, 1024, false},
    {"tune", offsetof(overrides, tune), 0, 1024, false},
    {"static", offsetof(overrides, statically), 0, 1, false},
    {0},
};

typedef struct planner {
    const attention_problem *problem;
    const rfi_gpu_facts *gpu;
    rfi_gpu_plan *plan;
    overrides forced;
    int32_t dim; /* as the tensor cores' kernels pad it */
} planner;

/* One launch, and the sequences that it takes. */
typedef struct pass {
    int32_t strategy;
    bool is_short;
    attention_settings settings;
    rfi_variant variant;
    int32_t threads, shared_bytes;
    int64_t resident; /* blocks in the whole GPU */
} pass;

static uint64_t offsets_of(const attention_view *view) {
    return (uintptr_t)view->data |
           (uint64_t)(view->outer_step | view->token_step | view->head_step);
}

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
    return (int32_t)rfi_max(tiles, WARPS_COUNT * WARPS_ROWS * warps_outlet_stride(self->dim) * 4);
}

static bool suits_warps(const planner *self) {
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

static bool suits_bulk(const planner *self) {
    return self->gpu->arch == 90 && self->gpu->hardware == 90 && suits_warps(self);
}

static rfi_variant tile_variant(const planner *self, const rfi_kernel *kernel, int32_t first,
                                int32_t second) {
    const attention_problem *problem = self->problem;
    return (rfi_variant){
        kernel,
        {problem->spec.q, problem->spec.k, self->dim, problem->softcap != 0, first, second}};
}

/* Prefill has work enough to hide its copies, and wants more blocks sooner than a longer ring. */
static void shape_warps(const planner *self, pass *launch) {
    attention_settings *settings = &launch->settings;
    int64_t rows = (int64_t)settings->most_queries * self->problem->group;
    bool is_short_of_registers = self->dim > 128 && rfi_size_of(self->problem->spec.k) == 1;
    rows = rfi_power_of_two_above(
        rfi_clamp(rows, WARPS_ROWS, WARPS_COUNT * WARPS_ROWS >> is_short_of_registers));
    int32_t stage_bytes = 2 * tile_bytes(self->problem->spec.k, WARPS_KEYS, self->dim);
    int64_t stages =
        launch->is_short ? rfi_clamp(policy.ring_bytes / stage_bytes, 2, WARPS_MOST_STAGES) : 2;
    settings->stages = (int32_t)rfi_or_else(self->forced.stages, stages);
    settings->tile_rows = (int32_t)rows;
    while (!rfi_blocks_in_shared_memory(self->gpu,
                                        warps_bytes(self, settings->tile_rows, settings->stages)))
        settings->stages--;
    int32_t by_registers = self->dim <= 128 && rows < WARPS_COUNT * WARPS_ROWS ? 3 : 2;
    launch->variant = tile_variant(self, &warps_kernel, settings->tile_rows, by_registers);
    launch->threads = 32 * WARPS_COUNT;
    launch->shared_bytes = warps_bytes(self, settings->tile_rows, settings->stages);
    launch->resident =
        self->gpu->multiprocessors *
        rfi_min(rfi_blocks_in_shared_memory(self->gpu, launch->shared_bytes), by_registers);
}

/* It has no extents if bulk copies cannot read the view. */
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

/* A box has at least 8 rows, to keep its place in the swizzle, and lies within one page. */
static int32_t add_maps(const planner *self) {
    const attention_problem *problem = self->problem;
    rfi_tensor_map k = map_of(problem, &problem->k), v = map_of(problem, &problem->v);
    int32_t rows = bulk_keys(self->dim) / 4;
    while (problem->page_size % rows != 0)
        rows /= 2;
    if (rows < 8 || rfi_size_of(problem->spec.k) != 2 || !k.extents[0] || !v.extents[0])
        return 0;
    self->plan->map_count = 0; /* an earlier launch has the same */
    rfi_add_map(self->plan, k, ATTENTION_COLUMN_BYTES / 2, rows);
    rfi_add_map(self->plan, v, ATTENTION_COLUMN_BYTES / 2, rows);
    return rows;
}

static void shape_bulk(const planner *self, pass *launch) {
    rfi_type type = self->problem->spec.q;
    int32_t dim = self->dim;
    launch->settings.tile_rows = BULK_ROWS;
    launch->settings.part_keys = policy.least_bulk_part_keys;
    launch->settings.part_granule = bulk_keys(dim);
    launch->settings.box_rows = add_maps(self);
    launch->variant = tile_variant(self, &bulk_kernel, self->forced.tune, 0);
    launch->threads = BULK_THREADS;
    launch->shared_bytes = bulk_query_stages(dim) * tile_bytes(type, BULK_ROWS, dim) +
                           bulk_stages(dim) * tile_bytes(type, bulk_keys(dim), dim);
    launch->resident = self->gpu->multiprocessors;
}

static void shape_general(const planner *self, pass *launch) {
    const attention_spec *spec = &self->problem->spec;
    int32_t by_registers = spec->work == RFI_FLOAT64 ? 2 : 3;
    int32_t row = GENERAL_KEYS + (int32_t)rfi_round_up(self->problem->dim, GENERAL_SLAB);
    launch->settings.tile_rows = GENERAL_ROWS;
    launch->variant =
        (rfi_variant){&general_kernel, {spec->q, spec->k, spec->v, spec->work, by_registers}};
    launch->threads = GENERAL_THREADS;
    launch->shared_bytes = GENERAL_KEYS * general_slab_stride(spec->work) +
                           GENERAL_ROWS * row * rfi_size_of(spec->work);
    launch->resident = self->gpu->multiprocessors * by_registers;
}

/* Decides whether keys are split, and returns a bound on the parts, or 0. */
static int64_t choose_split(const planner *self, pass *launch, int64_t tiles) {
    const attention_problem *problem = self->problem;
    attention_settings *settings = &launch->settings;
    int64_t sequences = count_sequences(problem), per_part = tiles * problem->kv_heads;
    int64_t seen = (int64_t)problem->window + settings->most_queries - 1;
    int64_t longest = rfi_min(rfi_min(problem->kv_tokens, INT32_MAX), seen);
    int64_t all_keys = problem->kv_offsets.size ? problem->kv_tokens : longest * problem->batch;
    if (problem->split_size && launch->is_short) {
        settings->part_keys = problem->split_size;
        settings->split_tiles = longest > problem->split_size ? (int32_t)tiles : 0;
        return settings->split_tiles ? all_keys / problem->split_size + sequences : 0;
    }
    int64_t wanted = launch->resident / per_part;
    settings->part_keys = (int32_t)rfi_or_else(self->forced.part_keys, settings->part_keys);
    if (wanted < 2 || longest < 2 * settings->part_keys ||
        (problem->q_offsets.size && !launch->is_short) ||
        sequences > wanted * (launch->is_short ? policy.unsplit_waves : 1))
        return 0;
    settings->split_tiles = (int32_t)tiles;
    settings->wanted_parts = (int32_t)wanted;
    if (!is_uniform(problem))
        return rfi_min(wanted + sequences, sequences * (longest / settings->part_keys));

    key_split split = split_keys(settings, choose_part_keys(settings, all_keys), (uint32_t)longest);
    settings->split_tiles = split.parts > 1 ? settings->split_tiles : 0;
    settings->wanted_parts = 0;
    settings->part_keys = (int32_t)split.size;
    return split.parts > 1 ? split.parts * sequences : 0;
}

static void add_slots(const planner *self, attention_settings *settings) {
    const attention_problem *problem = self->problem;
    int64_t bytes =
        settings->slots * rows_in_slot(problem, settings) * rfi_size_of(problem->spec.work);
    settings->entries_offset =
        rfi_add_workspace(self->plan, (problem->batch + 2) * (int64_t)sizeof(slot_entry));
    settings->lses_offset = rfi_add_workspace(self->plan, bytes);
    settings->outs_offset = rfi_add_workspace(self->plan, bytes * problem->dim);
}

static void add_join(const planner *self, const attention_settings *settings) {
    const attention_problem *problem = self->problem;
    int32_t size = rfi_size_of(problem->spec.q);
    int32_t vector = problem->dim % 4 == 0 && rfi_fit_vector(4, size, problem->out.step,
                                                             offsets_of(&problem->out)) == 4
                         ? 4
                         : 1;
    int64_t warps = count_sequences(problem) * rows_in_slot(problem, settings) *
                    rfi_divide_up(problem->dim, 32 * vector);
    rfi_add_step(self->plan,
                 (rfi_variant){&join_kernel, {problem->spec.work, problem->spec.q, vector}},
                 rfi_divide_up(warps, JOIN_THREADS / 32), JOIN_THREADS, settings, sizeof *settings);
}

static attention_settings settings_for(const planner *self, int32_t least_queries,
                                       int32_t most_queries) {
    const attention_problem *problem = self->problem;
    int64_t key_bytes =
        problem->dim * (rfi_size_of(problem->spec.k) + rfi_size_of(problem->spec.v));
    bool is_capped = problem->softcap != 0;
    return (attention_settings){
        .least_queries = least_queries,
        .most_queries = most_queries,
        .section_keys =
            (int32_t)(rfi_or_else((int64_t)self->forced.section << 20, policy.section_bytes) /
                      key_bytes),
        .part_keys = policy.least_part_keys,
        .part_granule = WARPS_KEYS / WARPS_COUNT,
        .scale = (float)(is_capped ? problem->softcap : problem->scale),
        .cap_scale = is_capped ? (float)fmin(problem->scale / problem->softcap, 0x1p120) : 0,
        .v_scale = (float)problem->v_scale};
}

static rf_status add_pass(const planner *self, pass launch) {
    const attention_problem *problem = self->problem;
    attention_settings *settings = &launch.settings;
    if (launch.strategy == WARPS)
        shape_warps(self, &launch);
    else if (launch.strategy == BULK)
        shape_bulk(self, &launch);
    else
        shape_general(self, &launch);
    launch.resident = rfi_or_else(self->forced.blocks, launch.resident);
    int64_t tiles =
        rfi_divide_up((int64_t)settings->most_queries * problem->group, settings->tile_rows);
    int64_t units = tiles * count_sequences(problem);
    if (problem->q_offsets.size && !launch.is_short)
        units = tiles + count_sequences(problem);
    int64_t slots = choose_split(self, &launch, tiles);
    if (slots > INT32_MAX / tiles / problem->kv_heads)
        return RFI_FAIL(RF_ERROR_VALUE,
                        "split_size must leave under 2^31 parts over all heads, got %d",
                        problem->split_size);
    settings->slots = (uint32_t)slots;
    int64_t shares = (slots ? slots * tiles : units) * problem->kv_heads;
    int64_t blocks =
        rfi_min(shares, launch.resident * (launch.strategy == BULK ? 1 : policy.most_waves));
    settings->takes_tickets = launch.strategy == BULK && shares > blocks &&
                              !self->plan->workspace_bytes && !self->forced.statically;
    if (settings->takes_tickets)
        rfi_add_zeroed_workspace(self->plan, sizeof(uint32_t));
    if (settings->slots)
        add_slots(self, settings);
    rfi_add_step(self->plan, launch.variant, blocks, launch.threads, settings, sizeof *settings)
        ->shared_bytes = launch.shared_bytes;
    if (settings->slots)
        add_join(self, settings);
    return RF_OK;
}

static pass pass_for(const planner *self, int32_t forced, bool is_short, int32_t least_queries,
                     int32_t most_queries) {
    int32_t strategy = !is_short && suits_bulk(self) ? BULK : suits_warps(self) ? WARPS : GENERAL;
    return (pass){.strategy = forced == UNFORCED ? strategy : forced,
                  .is_short = is_short,
                  .settings = settings_for(self, least_queries, most_queries)};
}

/* With q_offsets only the GPU knows which sequences are short, so each kind has its own launch. */
static rf_status add_passes(const planner *self, int32_t forced) {
    const attention_problem *problem = self->problem;
    bool is_ragged = problem->q_offsets.size != 0;
    int32_t queries = problem->q_tokens;
    int32_t few =
        (int32_t)rfi_max((is_ragged ? WARPS_ROWS : policy.short_rows) / problem->group, 1);
    pass prefill = pass_for(self, forced, false, few + 1, queries);
    pass decode = pass_for(self, forced, true, 1, (int32_t)rfi_min(few, queries));
    self->plan->strategy = strategies[queries > few ? prefill.strategy : decode.strategy];
    if (queries > few)
        RFI_TRY(add_pass(self, prefill));
    return queries <= few || is_ragged ? add_pass(self, decode) : RF_OK;
}

rf_status rfi_plan_attention(const void *untyped, const rfi_gpu_facts *gpu, const char *text,
                             rfi_gpu_plan *plan) {
    const attention_problem *problem = untyped;
    planner self = {
        problem, gpu, plan, {0}, (int32_t)rfi_power_of_two_above(rfi_max(problem->dim, 64))};
    int32_t forced = UNFORCED;
    RFI_TRY(rfi_read_strategy(text, strategies, knobs, &forced, &self.forced));
    if (attention_is_empty(problem))
        return RF_OK;
    if ((forced == WARPS && !suits_warps(&self)) || (forced == BULK && !suits_bulk(&self)))
        return RFI_FAIL(
            RF_ERROR_VALUE,
            "strategy %s needs %sa 16-bit q, keys and values of its type or of fp8, aligned "
            "rows and a positive scale, got another problem",
            strategies[forced], forced == BULK ? "sm_90, " : "");
    return add_passes(&self, forced);
}

rf_status rfi_plan_attention_merge(const void *untyped, const rfi_gpu_facts *gpu, const char *text,
                                   rfi_gpu_plan *plan) {
    (void)gpu;
    const merge_problem *problem = untyped;
    const merge_spec *spec = &problem->spec;
    int32_t forced = 0;
    RFI_TRY(
        rfi_read_strategy(text, (const char *[]){"rows", NULL}, (rfi_knob[]){{0}}, &forced, NULL));
    if (problem->rows.count == 0 || (problem->dim == 0 && !problem->lse.size))
        return RF_OK;
    uint64_t offsets = rfi_offsets_of(&problem->rows, &problem->outs) |
                       (uint64_t)problem->outs_stride |
                       rfi_offsets_of(&problem->rows, &problem->out);
    bool in_packs = problem->dim % 4 == 0 && problem->out.step == problem->outs.step &&
                    rfi_fit_vector(4, problem->outs.size, problem->outs.step, offsets) == 4;
    int32_t vector = in_packs ? 4 : 1;
    int64_t runs = rfi_max(rfi_divide_up(problem->dim, 32 * vector), 1);
    plan->strategy = "rows";
    rfi_add_step(
        plan,
        (rfi_variant){&merge_kernel,
                      {spec->outs, spec->lses, spec->work, vector,
                       problem->parts <= policy.few_parts ? policy.few_parts : JOIN_BATCH}},
        rfi_divide_up(problem->rows.count * runs, JOIN_THREADS / 32), JOIN_THREADS, &runs,
        sizeof runs);
    return RF_OK;
}
