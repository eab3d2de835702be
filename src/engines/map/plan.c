/* This planner shapes a map's single launch. */
#include "engines/map/map.h"

static const rfi_kernel kernels[] = {
    [MAP_DIRECT] =
        {
            .name = "map",
            .source = RFI_EMBEDDED("engines/map/direct.cu"),
            .constants = {"SPEC_VECTOR", "SPEC_A", "SPEC_OP", "SPEC_B", "SPEC_WORK", "SPEC_OUT",
                          "SPEC_B_VARIES"},
            .faults = &map_faults,
        },
    [MAP_GATHER] =
        {
            .name = "map_gather",
            .source = RFI_EMBEDDED("engines/map/gather.cu"),
            .constants = {"SPEC_VECTOR", "SPEC_A"},
            .faults = &map_faults,
        },
    [MAP_BLOCKS] =
        {
            .name = "map_blocks",
            .source = RFI_EMBEDDED("engines/map/blocks.cu"),
            .constants = {"SPEC_VECTOR", "SPEC_A"},
            .faults = &map_faults,
        },
};

_Static_assert(sizeof(blocks_problem) + RFI_MAX_SETTINGS_BYTES + 64 <= RFI_MAX_PARAMETER_BYTES,
               "it travels by value");

static const char *const strategies[] = {"rows", NULL};

static const struct {
    int32_t threads, held_packs, busy_threads, least_lanes;
} policy = {
    .threads = 128,
    /* A thread has the loads of up to this many packs in flight at once. */
    .held_packs = 4,
    /* It takes fewer packs if a multiprocessor would otherwise get fewer threads than this. */
    .busy_threads = 1024,
    /* It also takes fewer if a row would get fewer lanes, whose accesses must fill cache lines. */
    .least_lanes = 8,
};

typedef struct overrides {
    int32_t threads, held_packs;
} overrides;

static const rfi_knob knobs[] = {
    {"threads", offsetof(overrides, threads), 32, MAP_THREADS, true},
    {"turns", offsetof(overrides, held_packs), 1, MAP_MOST_PACKS, true},
    {0},
};

/* The kernel itself checks the addresses in a table on the GPU. */
static uint64_t item_offsets(const map_problem *problem) {
    uint64_t offsets = 0;
    if (problem->route == MAP_GATHER) {
        const gather_problem *gather = (const gather_problem *)problem;
        offsets = (uint64_t)gather->table_step | rfi_offsets_of(&gather->items, &gather->outs);
    }
    const blocks_problem *blocks = (const blocks_problem *)problem;
    for (int32_t side = 0; problem->route == MAP_BLOCKS && side < 2; side++)
        for (int64_t item = 0; !blocks->tables[side] && item < problem->items; item++)
            offsets |= (uintptr_t)blocks->addresses[side][item];
    return offsets;
}

/* Arithmetic has the widest vector or none, which keeps its variants few. A row may end in part of
 * one. */
static int32_t choose_vector(const map_problem *problem, bool b_varies) {
    const rfi_operand *operands[] = {&problem->a, &problem->out, &problem->b};
    bool copies = problem->spec.op == MAP_COPY;
    int32_t widest =
        (int32_t)rfi_max(rfi_max(problem->a.size, problem->out.size), b_varies * problem->b.size);
    int32_t most = 16 / (int32_t)rfi_max(widest, copies ? 1 : 2), vector = most;
    for (int32_t i = 0; i < 2 + b_varies; i++)
        vector =
            rfi_fit_vector(vector, operands[i]->size, operands[i]->step,
                           rfi_offsets_of(&problem->rows, operands[i]) | item_offsets(problem));
    return copies || vector == most ? vector : 1;
}

rf_status rfi_plan_map(const void *untyped, const rfi_gpu_facts *gpu, const char *text,
                       rfi_gpu_plan *plan) {
    const map_problem *problem = untyped;
    const map_spec *spec = &problem->spec;
    int32_t strategy = 0;
    overrides forced = {0};
    RFI_TRY(rfi_read_strategy(text, strategies, knobs, &strategy, &forced));
    int64_t rows = problem->items * problem->rows.count;
    if (rows == 0 || problem->length == 0)
        return RF_OK;

    bool b_varies = problem->b.size && problem->b.step;
    int32_t vector = choose_vector(problem, b_varies);
    int64_t packs = rfi_divide_up(problem->length, vector), held_packs = policy.held_packs;
    while (held_packs > 1 &&
           (rows * packs < held_packs * policy.busy_threads * gpu->multiprocessors ||
            packs < held_packs * policy.least_lanes))
        held_packs /= 2;
    held_packs = rfi_or_else(forced.held_packs, held_packs);
    int64_t threads = rfi_or_else(forced.threads, policy.threads);
    int64_t lanes = rfi_min(rfi_power_of_two_above(rfi_divide_up(packs, held_packs)), 32);
    map_settings settings = {.lane_bits = (uint32_t)rfi_log2(lanes),
                             .packs = (uint32_t)held_packs,
                             .pieces = rfi_divide_up(packs, lanes * held_packs)};
    rfi_variant variant = {&kernels[problem->route], {vector, spec->a}};
    if (problem->route == MAP_DIRECT)
        variant = (rfi_variant){
            variant.kernel, {vector, spec->a, spec->op, spec->b, spec->work, spec->out, b_varies}};
    rfi_add_step(plan, variant, rfi_divide_up(rows * settings.pieces, threads / lanes),
                 (int32_t)threads, &settings, sizeof settings);
    plan->strategy = strategies[strategy];
    return RF_OK;
}
