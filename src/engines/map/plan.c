/* Shapes a map's one launch. */
#include "engines/map/map.h"

static const rfi_kernel kernels[] = {
    [MAP_DIRECT] =
        {
            .name = "map",
            .source = RFI_EMBEDDED("engines/map/direct.cu"),
            .constants = {"SPEC_VECTOR", "SPEC_A", "SPEC_OP", "SPEC_B", "SPEC_WORK", "SPEC_OUT",
                          "SPEC_B_VARIES"},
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
    int32_t threads;
    int32_t busy_threads; /* for each multiprocessor; with fewer, a thread takes fewer packs */
    int32_t least_lanes;  /* of a row that has so many packs, so that accesses fill cache lines */
    int32_t turns;
} policy = {.threads = 128, .busy_threads = 1024, .least_lanes = 8, .turns = 4};

typedef struct overrides {
    int32_t threads, turns;
} overrides;

static const rfi_knob knobs[] = {
    {"threads", offsetof(overrides, threads), 32, MAP_THREADS, true},
    {"turns", offsetof(overrides, turns), 1, MAP_MOST_TURNS, true},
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
    int64_t packs = rfi_divide_up(problem->length, vector), turns = policy.turns;
    while (turns > 1 && (rows * packs < turns * policy.busy_threads * gpu->multiprocessors ||
                         packs < turns * policy.least_lanes))
        turns /= 2;
    turns = rfi_or_else(forced.turns, turns);
    int64_t threads = rfi_or_else(forced.threads, policy.threads);
    int64_t lanes = rfi_min(rfi_power_of_two_above(rfi_divide_up(packs, turns)), 32);
    map_settings settings = {(uint32_t)rfi_log2(lanes), (uint32_t)turns,
                             rfi_divide_up(packs, lanes * turns)};
    rfi_variant variant = {&kernels[problem->route], {vector, spec->a}};
    if (problem->route == MAP_DIRECT)
        variant = (rfi_variant){
            variant.kernel, {vector, spec->a, spec->op, spec->b, spec->work, spec->out, b_varies}};
    rfi_add_step(plan, variant, rfi_divide_up(rows * settings.pieces, threads / lanes),
                 (int32_t)threads, &settings, sizeof settings);
    plan->strategy = strategies[strategy];
    return RF_OK;
}
