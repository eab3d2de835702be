/* This file chooses attention's launches, and how they split the keys (split-KV).
 * docs/kernels/attention.md describes the algorithms. */
#include "ops/attention/planner.h"

static const rfi_kernel join_kernel = {
    .name = "attention_join",
    .source = RFI_EMBEDDED("ops/attention/gpu/join.cu"),
    .constants = {"SPEC_WORK", "SPEC_OUT", "SPEC_VECTOR"},
    .faults = &attention_faults,
};

static const char *const strategies[] = {"warps", "bulk", "general", NULL};

static const struct {
    int32_t short_rows, section_bytes, least_part_keys, unsplit_waves, most_waves;
} policy = {
    /* A dense q with more rows than this for each KV head counts as prefill. */
    .short_rows = 64,
    /* This many bytes of keys and values stay in L2 while their query tiles run. */
    .section_bytes = 16 << 20,
    /* Split-KV makes no shorter parts, unless the caller sets split_size. */
    .least_part_keys = 128,
    /* With more waves of blocks than this, not even a lone long sequence is split. */
    .unsplit_waves = 16,
    /* A launch has at most this many waves of blocks, which then take several work items each. */
    .most_waves = 32,
};

static const rfi_knob knobs[] = {
    {"stages", offsetof(overrides, stages), 1, WARPS_MOST_STAGES, false},
    {"blocks", offsetof(overrides, blocks), 1, 1 << 12, false},
    {"cluster", offsetof(overrides, cluster), 1, WARPS_MOST_CLUSTER, false},
    {"part_keys", offsetof(overrides, part_keys), 16, 1 << 20, false},
    {0},
};

/* Decides whether the launch splits its keys. Returns an upper bound on the number of parts, or 0
 * for no split. If only the GPU knows the lengths, the kernel sizes the parts from
 * `wanted_parts`. */
static int64_t choose_split(const planner *self, pass *launch, int64_t query_tiles) {
    const attention_problem *problem = self->problem;
    attention_settings *settings = &launch->settings;
    int64_t sequences = count_sequences(problem), per_part = query_tiles * problem->kv_heads;
    int64_t longest = most_keys(self, launch);
    int64_t all_keys = problem->kv_offsets.size ? problem->kv_tokens : longest * problem->batch;
    if (problem->split_size && launch->is_short) {
        settings->part_keys = problem->split_size;
        settings->tiles_per_part = longest > problem->split_size ? (int32_t)query_tiles : 0;
        return settings->tiles_per_part ? all_keys / problem->split_size + sequences : 0;
    }
    int64_t wanted = launch->resident / per_part;
    settings->part_keys = (int32_t)rfi_or_else(self->forced.part_keys, settings->part_keys);
    if (wanted < 2 || longest < 2 * settings->part_keys ||
        (problem->q_offsets.size && !launch->is_short) ||
        sequences > wanted * (launch->is_short ? policy.unsplit_waves : 1))
        return 0;
    settings->tiles_per_part = (int32_t)query_tiles;
    settings->wanted_parts = (int32_t)wanted;
    if (!is_uniform(problem))
        return rfi_min(wanted + sequences, sequences * (longest / settings->part_keys));

    key_split split = split_keys(settings, choose_part_keys(settings, all_keys), (uint32_t)longest);
    settings->tiles_per_part = split.parts > 1 ? settings->tiles_per_part : 0;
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
    settings->lses_offset = rfi_add_workspace(self->plan, 2 * bytes);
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
        .section_keys = (int32_t)(policy.section_bytes / key_bytes),
        .part_keys = policy.least_part_keys,
        .part_granule = WARPS_KEYS / WARPS_COUNT,
        .scale = (float)(is_capped ? problem->softcap : problem->scale),
        .cap_scale = is_capped ? (float)fmin(problem->scale / problem->softcap, 0x1p120) : 0,
        .v_scale = (float)problem->v_scale};
}

static void add_launch(const planner *self, const pass *launch, int64_t blocks) {
    rfi_step *step = rfi_add_step(self->plan, launch->variant, blocks, launch->threads,
                                  &launch->settings, sizeof launch->settings);
    step->shared_bytes = launch->shared_bytes;
    step->cluster = launch->cluster;
}

static rf_status add_pass(const planner *self, pass launch) {
    const attention_problem *problem = self->problem;
    attention_settings *settings = &launch.settings;
    rfi_shape_attention(self, &launch);
    int64_t query_tiles = count_query_tiles(self, &launch);
    int64_t units = query_tiles * count_sequences(problem);
    if (launch.cluster) {
        settings->tiles_per_part = (int32_t)query_tiles;
        add_launch(self, &launch, units * problem->kv_heads * launch.cluster);
        return RF_OK;
    }
    if (problem->q_offsets.size && !launch.is_short)
        units = query_tiles + count_sequences(problem);
    int64_t slots = choose_split(self, &launch, query_tiles);
    if (slots > INT32_MAX / query_tiles / problem->kv_heads)
        return RFI_FAIL(RF_ERROR_VALUE,
                        "split_size must leave under 2^31 parts over all heads, got %d",
                        problem->split_size);
    settings->slots = (uint32_t)slots;
    int64_t items = (slots ? slots * query_tiles : units) * problem->kv_heads;
    int64_t most = launch.resident * (launch.strategy == BULK ? 1 : policy.most_waves);
    int64_t blocks = rfi_min(items, launch.takes == TAKES_ONE_ITEM ? INT32_MAX : most);
    /* Claiming work items from a counter, the longest first, is 13% faster than dealing them to the
     * blocks in turn. The counter must be the first word of the plan's own workspace. */
    settings->has_tile_counter =
        launch.strategy == BULK && items > blocks && rfi_own_workspace_bytes(self->plan) == 0;
    if (settings->has_tile_counter)
        rfi_add_zeroed_workspace(self->plan, sizeof(uint32_t));
    if (settings->slots)
        add_slots(self, settings);
    add_launch(self, &launch, blocks);
    if (settings->slots)
        add_join(self, settings);
    return RF_OK;
}

static pass pass_for(const planner *self, int32_t forced, bool is_short, int32_t least_queries,
                     int32_t most_queries) {
    int32_t strategy = rfi_suits_attention(self, WARPS) ? WARPS : GENERAL;
    strategy = !is_short && rfi_suits_attention(self, BULK) ? BULK : strategy;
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
    planner self = {.problem = problem,
                    .gpu = gpu,
                    .plan = plan,
                    .dim = (int32_t)rfi_power_of_two_above(rfi_max(problem->dim, 64))};
    int32_t forced = UNFORCED;
    RFI_TRY(rfi_read_strategy(text, strategies, knobs, &forced, &self.forced));
    if (attention_is_empty(problem))
        return RF_OK;
    if (forced != UNFORCED && !rfi_suits_attention(&self, forced))
        return RFI_FAIL(
            RF_ERROR_VALUE,
            "strategy %s needs %sa 16-bit q, keys and values of its type or of fp8, aligned "
            "rows and a positive scale, got another problem",
            strategies[forced], forced == BULK ? "sm_90, " : "");
    return add_passes(&self, forced);
}
