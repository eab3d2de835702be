/* This file shapes the teams that sample one row each. docs/kernels/sample.md describes their
 * work. */
#include <inttypes.h>

#include "engines/select/geometry.h"
#include "ops/sample/sample.h"

static const rfi_kernel team_kernel = {
    .name = "sample_team",
    .source = RFI_EMBEDDED("ops/sample/gpu/team.cu"),
    .constants = {"SPEC_TYPE", "SPEC_TEAM", "SPEC_FORM"},
    .faults = &sample_faults,
};

enum { LEAST_THREADS = 128, LEAST_CAPACITY = 32 };
enum { BLOCK, CLUSTER, UNFORCED };
static const char *const strategies[] = {"block", "cluster", NULL};

/* A block has this shape for the rows of one size class. */
typedef struct block_policy {
    int32_t length; /* A row of the class is at most this long. */
    int32_t threads, stages, capacity;
} block_policy;

static const struct {
    int32_t min_part_bytes, samples, max_stride, prefetch_bytes;
    block_policy classes[4];
} policy = {
    /* Each block of a cluster gets at least this much of the row. */
    .min_part_bytes = 16 << 10,
    /* A sample aims at this many logits, and takes at least one in every `max_stride`. */
    .samples = 1536,
    .max_stride = 256,
    /* A block prefetches this much of its row where the blocks outnumber the multiprocessors,
     * or have edits to prepare first. */
    .prefetch_bytes = 64 << 10,
    .classes =
        {
            {.length = 1 << 12, .threads = 128, .stages = 1, .capacity = 1024},
            {.length = 1 << 15, .threads = 256, .stages = 2, .capacity = 2048},
            {.length = 1 << 18, .threads = 512, .stages = 2, .capacity = 4096},
            {.length = SAMPLE_LONGEST_ROW, .threads = 1024, .stages = 2, .capacity = 8192},
        },
};

/* A forced strategy may override these values, for tuning and tests. 0 leaves the policy's
 * value. */
typedef struct overrides {
    int32_t blocks, threads, stages, capacity, stride, prefetch_bytes;
} overrides;

#define KNOB(member, ...) {#member, offsetof(overrides, member), __VA_ARGS__}
static const rfi_knob knobs[] = {
    KNOB(blocks, 2, SAMPLE_MOST_BLOCKS, false),
    KNOB(threads, LEAST_THREADS, 1024, true),
    KNOB(stages, 1, RFI_MAX_STAGES, true),
    KNOB(capacity, LEAST_CAPACITY, 8192, true),
    KNOB(stride, 2, 1024, false),
    KNOB(prefetch_bytes, 1, 1 << 20, false),
    {0},
};

/* Edited logits are ranked in the working type. */
static rfi_type ranked_type(const sample_job *job) {
    return job->form == SAMPLE_EDITED ? rfi_work_type_of(job->problem.type) : job->problem.type;
}

/* Sets the offsets, in the order of sample_block in gpu/state.cuh, and returns the bytes in all. A
 * misaligned row may touch one tile more than its length needs. */
static int64_t lay_out(const sample_job *job, block_policy shape, sample_settings *settings) {
    const sample_problem *problem = &job->problem;
    rfi_type type = ranked_type(job);
    uint32_t tile = rfi_tile_bytes(type) / rfi_size_of(type), tiles = problem->length / tile + 2;
    uint32_t list_bytes = shape.capacity * rfi_rank_bytes(type), warps = shape.threads / 32;
    settings->tiles_offset = rfi_bucket_bytes((uint32_t)shape.threads) + list_bytes;
    settings->slots_offset =
        (uint32_t)rfi_round_up(settings->tiles_offset + tiles * (int64_t)sizeof(uint64_t), 128);
    settings->copies_offset =
        settings->slots_offset +
        (uint32_t)rfi_max(warps * shape.stages * tile * problem->logits.size, list_bytes);
    if (job->form != SAMPLE_EDITED)
        return settings->copies_offset;
    uint32_t history = job->edits.history.length;
    settings->ends_offset = settings->copies_offset + warps * 2 * rfi_tile_bytes(type);
    settings->history_offset = settings->ends_offset + (tiles + tiles / 32 + 1) * sizeof(uint32_t);
    return settings->history_offset +
           (history <= SAMPLE_SHARED_HISTORY ? history : 0) * (int64_t)sizeof(uint16_t);
}

static bool fits(const sample_job *job, block_policy shape, const rfi_gpu_facts *gpu) {
    return rfi_blocks_in_shared_memory(gpu, lay_out(job, shape, &(sample_settings){0})) > 0;
}

static block_policy shape_block(const sample_job *job, const rfi_gpu_facts *gpu,
                                const overrides *forced) {
    const sample_problem *problem = &job->problem;
    const block_policy *row = policy.classes;
    while (row->length < (int32_t)problem->length)
        row++;
    block_policy shape = {
        .threads =
            (int32_t)rfi_min(rfi_or_else(forced->threads, row->threads),
                             SAMPLE_RESIDENT_THREADS(problem->type, job->form == SAMPLE_EDITED)),
        .stages = (int32_t)rfi_or_else(forced->stages, gpu->arch >= 90 ? row->stages : 1),
        .capacity = (int32_t)rfi_or_else(forced->capacity, row->capacity)};
    shape.stages = (int32_t)rfi_min(shape.stages, SAMPLE_MOST_SLOTS * 32 / shape.threads);
    while (!fits(job, shape, gpu) &&
           (shape.capacity > LEAST_CAPACITY || shape.threads > LEAST_THREADS || shape.stages > 1)) {
        shape.capacity = (int32_t)rfi_max(shape.capacity / 2, LEAST_CAPACITY);
        shape.threads = (int32_t)rfi_max(shape.threads / 2, LEAST_THREADS);
        shape.stages = 1;
    }
    return shape;
}

/* The search doubles k, so the result is within a factor of two of the true limit. */
static uint32_t most_listed(int64_t length, block_policy shape, int64_t draws) {
    if (length <= shape.capacity)
        return (uint32_t)length;
    int64_t stride = rfi_divide_up(length, draws * shape.threads), k = 0;
    while (rfi_most_survivors(2 * k + 16, stride, shape.threads, RFI_GUESS_DEVIATIONS, 2) <=
           shape.capacity)
        k = 2 * k + 16;
    return (uint32_t)k;
}

static sample_settings make_settings(const sample_problem *problem, block_policy shape,
                                     const overrides *forced, bool prefetches) {
    int64_t stride = rfi_clamp(problem->length / policy.samples, 2, policy.max_stride);
    stride = rfi_or_else(forced->stride, stride);
    int64_t draws = rfi_max(rfi_divide_up(problem->length, shape.threads * stride), 1);
    int64_t prefetch = rfi_or_else(forced->prefetch_bytes, prefetches ? policy.prefetch_bytes : 0);
    return (sample_settings){.stages = (uint32_t)shape.stages,
                             .capacity = (uint32_t)shape.capacity,
                             .draws = (uint32_t)draws,
                             .most_listed = most_listed(problem->length, shape, draws),
                             .prefetch_bytes = (uint32_t)prefetch / (shape.threads / 32)};
}

/* Each block sorts its own copy of a long history. */
static rf_status add_histories(int64_t blocks, int64_t length, rfi_gpu_plan *plan) {
    if (blocks > INT64_MAX / 4 / length)
        return RFI_FAIL(RF_ERROR_VALUE, "history must have under 2^57 entries in all, got more");
    rfi_add_workspace(plan, blocks * length * (int64_t)sizeof(uint16_t));
    return RF_OK;
}

rf_status rfi_plan_sample(const void *untyped, const rfi_gpu_facts *gpu, const char *text,
                          rfi_gpu_plan *plan) {
    const sample_job *job = untyped;
    const sample_problem *problem = &job->problem;
    int64_t rows = problem->rows.count;
    int32_t strategy = UNFORCED;
    overrides forced = {0};
    RFI_TRY(rfi_read_strategy(text, strategies, knobs, &strategy, &forced));
    if (rows == 0)
        return RF_OK;

    /* Clusters serve only few rows. With many rows, one block for each is faster, although the
     * second pass then misses L2. */
    int64_t parts = problem->length * problem->logits.size / policy.min_part_bytes;
    int64_t blocks = rfi_or_else(forced.blocks, rfi_min(rfi_cluster_blocks(gpu, rows), parts));
    strategy = strategy != UNFORCED ? strategy : blocks > 1 ? CLUSTER : BLOCK;
    blocks = strategy == CLUSTER ? rfi_max(blocks, 2) : 1;
    if (strategy == CLUSTER)
        RFI_TRY(rfi_check_cluster(gpu, blocks));
    if (strategy == CLUSTER && rows > INT32_MAX / blocks)
        return RFI_FAIL(RF_ERROR_VALUE,
                        "strategy cluster needs under 2^31 blocks, got %" PRId64 " rows", rows);

    block_policy shape = shape_block(job, gpu, &forced);
    if (!fits(job, shape, gpu)) /* Only sm_75 has so little shared memory. */
        return RFI_FAIL(RF_ERROR_VALUE,
                        "logits must have shorter rows to be edited on sm_%d, got %u", gpu->arch,
                        problem->length);
    sample_settings settings =
        make_settings(problem, shape, &forced,
                      rows > gpu->multiprocessors / blocks || job->form == SAMPLE_EDITED);
    rfi_variant variant = {
        &team_kernel, {problem->type, blocks > 1 ? RFI_TEAM_CLUSTER : RFI_TEAM_BLOCK, job->form}};
    int64_t shared_bytes = lay_out(job, shape, &settings), history = job->edits.history.length;
    if (history > SAMPLE_SHARED_HISTORY)
        RFI_TRY(add_histories(rows * blocks, history, plan));
    rfi_step *step =
        rfi_add_step(plan, variant, rows * blocks, shape.threads, &settings, sizeof settings);
    step->shared_bytes = (int32_t)shared_bytes;
    step->cluster = blocks > 1 ? (int32_t)blocks : 0;
    plan->strategy = strategies[strategy];
    return RF_OK;
}
