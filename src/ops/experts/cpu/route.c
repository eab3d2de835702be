/* Routing on the CPU, where a thread takes whole rows, and picks the best by insertion. */
#include "cpu/chunks.h"
#include "ops/experts/experts.h"

enum { EXPERT_COST = 8, ROW_COST = 256 }; /* in elements added */

typedef struct job {
    const route_problem *problem;
    int64_t rows_per_task;
} job;

/* Each thread has these arrays, with an entry for each expert. */
typedef struct arrays {
    float *logits, *bias, *scores;
    uint32_t *keys, *group_keys, *chosen;
} arrays;

static float sum_in_order(const float *terms, int32_t count) {
    float lanes[ROUTE_LANES] = {0};
    for (int32_t first = 0; first < count; first += ROUTE_LANES)
        for (int32_t i = 0; i < rfi_min(ROUTE_LANES, count - first); i++)
            lanes[i] += terms[first + i];
    for (int32_t width = ROUTE_LANES / 2; width > 0; width /= 2)
        for (int32_t i = 0; i < width; i++)
            lanes[i] = lanes[2 * i] + lanes[2 * i + 1];
    return lanes[0];
}

static void score_experts(route_spec spec, const float *restrict logits, float *restrict scores) {
    if (spec.score == ROUTE_SIGMOID) {
        for (int32_t i = 0; i < spec.experts; i++)
            scores[i] = score_of(ROUTE_SIGMOID, (row_softmax){0}, logits[i]);
        return;
    }
    uint32_t best = 0;
    for (int32_t i = 0; i < spec.experts; i++)
        best = key_of_value(logits[i]) > best ? key_of_value(logits[i]) : best;
    for (int32_t i = 0; i < spec.experts; i++)
        scores[i] = softmax_term(logits[i], value_of_key(best));
    float inverse_sum = 1 / sum_in_order(scores, spec.experts);
    for (int32_t i = 0; i < spec.experts; i++)
        scores[i] *= inverse_sum;
}

/* Returns false if the row has a NaN, whose key is the greatest. */
static bool make_keys(route_spec spec, const float *logits, arrays own) {
    uint32_t nans = 0;
    RFI_INDEPENDENT
    for (int32_t i = 0; i < spec.experts; i++) {
        own.keys[i] = key_of_value(spec.bias >= 0 ? own.scores[i] + own.bias[i] : logits[i]);
        nans += (own.keys[i] == UINT32_MAX) | (key_of_value(logits[i]) == UINT32_MAX);
    }
    return nans == 0;
}

/* Lists the positions of the `wanted` greatest keys, the greatest first. The earlier wins a tie. */
static void pick_best(const uint32_t *keys, int32_t count, int32_t wanted, uint32_t *best) {
    uint32_t bound = 0;
    for (int32_t i = 0, listed = 0; i < count; i++) {
        if (keys[i] <= bound)
            continue;
        listed += listed < wanted;
        int32_t slot = listed - 1;
        for (; slot > 0 && keys[best[slot - 1]] < keys[i]; slot--)
            best[slot] = best[slot - 1];
        best[slot] = (uint32_t)i;
        bound = listed == wanted ? keys[best[wanted - 1]] : 0;
    }
}

static void drop_groups(route_spec spec, arrays own) {
    int32_t size = spec.experts / spec.groups;
    for (int32_t group = 0; group < spec.groups; group++) {
        best_two best = {0};
        for (int32_t i = 0; i < size; i++)
            best = with_key(best, own.keys[group * size + i]);
        own.group_keys[group] = key_of_group(spec, best);
    }
    pick_best(own.group_keys, spec.groups, spec.top_groups, own.chosen);
    for (int32_t i = 0; i < spec.top_groups; i++)
        own.group_keys[own.chosen[i]] = 0;
    for (int64_t group = 0; group < spec.groups; group++)
        if (own.group_keys[group])
            memset(own.keys + group * size, 0, (size_t)size * sizeof *own.keys);
}

static void route_row(const route_problem *problem, int64_t row, arrays own) {
    route_spec spec = problem->spec;
    const float *logits = (const float *)rfi_read_chunk(
        spec.type, rfi_line_of(&problem->rows, &problem->logits, row, 0), RFI_FLOAT32, spec.experts,
        (char *)own.logits);
    score_experts(spec, logits, own.scores);
    bool is_routed = make_keys(spec, logits, own);
    if (spec.groups > 1)
        drop_groups(spec, own);
    pick_best(own.keys, spec.experts, spec.k, own.chosen);

    float *picked = own.logits; /* The logits have served. */
    for (int32_t slot = 0; slot < spec.k; slot++)
        picked[slot] = own.scores[own.chosen[slot]];
    float sum = sum_in_order(picked, spec.k);
    rfi_line weights = rfi_line_of(&problem->rows, &problem->weights, row, 0),
             experts = rfi_line_of(&problem->rows, &problem->experts, row, 0);
    for (int32_t slot = 0; slot < spec.k; slot++)
        write_choice(weights, experts, slot, weight_of_score(problem, picked[slot], sum),
                     is_routed ? (int32_t)own.chosen[slot] : -1);
}

enum { ARRAYS = sizeof(arrays) / sizeof(float *) };

static void route_rows(const void *context, int64_t task, char *scratch) {
    const job *work = context;
    const route_problem *problem = work->problem;
    int64_t count = problem->spec.experts, first = task * work->rows_per_task;
    float *reals = (float *)scratch;
    uint32_t *words = (uint32_t *)(reals + 3 * count);
    arrays own = {reals, reals + count, reals + 2 * count, words, words + count, words + 2 * count};
    if (problem->bias.size)
        rfi_cast_chunk(problem->spec.bias, problem->bias, RFI_FLOAT32,
                       rfi_chunk_line(RFI_FLOAT32, own.bias), (int32_t)count);
    for (int64_t row = first; row < rfi_min(first + work->rows_per_task, problem->rows.count);
         row++)
        route_row(problem, row, own);
}

rf_status RFI_THIS_ISA(rfi_route_on_cpu)(const rfi_call *call, const void *untyped) {
    const route_problem *problem = untyped;
    int64_t rows = problem->spec.k ? problem->rows.count : 0, experts = problem->spec.experts;
    job work = {problem, rfi_units_per_task(rows, EXPERT_COST * experts + ROW_COST)};
    return rfi_run_cpu_tasks(call, "rows", rfi_divide_up(rows, work.rows_per_task),
                             ARRAYS * experts * (int64_t)sizeof(float), route_rows, &work);
}
