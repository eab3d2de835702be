/* This file chooses who finds a row's quantiles: some lanes of a warp, a block, or part of a grid.
 * docs/kernels/quantile.md describes their work. */
#include <inttypes.h>

#include "engines/select/geometry.h"
#include "ops/quantile/quantile.h"

static const rfi_kernel warp_kernel = {
    .name = "quantile_warp",
    .source = RFI_EMBEDDED("ops/quantile/gpu/warp.cu"),
    .constants = {"SPEC_SIZE", "SPEC_ITEMS", "SPEC_SORTS", "SPEC_RAGGED"},
};
static const rfi_kernel team_kernel = {
    .name = "quantile_team",
    .source = RFI_EMBEDDED("ops/quantile/gpu/team.cu"),
    .constants = {"SPEC_SIZE", "SPEC_RESIDENT"},
};

enum { BISECT, NETWORK, BLOCK, GRID, RAGGED, UNFORCED };
static const char *const strategies[] = {"bisect", "network", "block", "grid", "ragged", NULL};

enum { MOST_ITEMS = 32, LONGEST_IN_WARP = 32 * MOST_ITEMS };

/* A block has this shape for the rows of one size class. */
typedef struct block_policy {
    int32_t length; /* A row of the class is at most this long. */
    int32_t threads, stages, buckets;
    int32_t list_bytes; /* Each warp's list has at most this many. */
} block_policy;

static const struct {
    int32_t least_lanes, shortest_bisected, most_bisected, least_buckets_per_q, least_share;
    int32_t block_overhead, team_overhead, draw_cost, prefetch_bytes, margin, fill;
    int32_t longest_medium, ragged_elements;
    block_policy classes[5];
} policy = {
    /* With this many lanes, each load of a short row fills a sector. */
    .least_lanes = 8,
    /* Sorting is faster for shorter rows, or more q. */
    .shortest_bisected = 129,
    .most_bisected = 2,
    .least_buckets_per_q = 32,
    /* Each block of a team gets at least this many elements. */
    .least_share = 1 << 15,
    /* In the time of a row's rounds, alone or in a team, or of one draw, a block reads this many
     * elements. */
    .block_overhead = 48 << 10,
    .team_overhead = 112 << 10,
    .draw_cost = 16,
    /* A large block prefetches this much while its team makes the guess. */
    .prefetch_bytes = 128 << 10,
    /* A guess is widened by this many hundredths of a standard deviation, and should fill this many
     * hundredths of the lists. */
    .margin = 400,
    .fill = 75,
    /* A small block takes a segment up to this long, and a warp segments of this many elements. */
    .longest_medium = 1 << 15,
    .ragged_elements = 4096,
    .classes =
        {
            {.length = 1 << 11, .threads = 64, .stages = 1, .buckets = 512, .list_bytes = 4096},
            {.length = 1 << 15, .threads = 128, .stages = 1, .buckets = 1024, .list_bytes = 4096},
            {.length = 1 << 17, .threads = 256, .stages = 1, .buckets = 2048, .list_bytes = 4096},
            {.length = 1 << 18, .threads = 512, .stages = 1, .buckets = 4096, .list_bytes = 3584},
            {.length = INT32_MAX,
             .threads = 1024,
             .stages = 1,
             .buckets = 8192,
             .list_bytes = 16384},
        },
};

/* A forced strategy may override these values, for tuning and tests. 0 leaves the policy's
 * value. */
typedef struct overrides {
    int32_t items, blocks, threads, stages, buckets, list_bytes, prefetch_bytes, margin, fill;
    int32_t medium_length, long_length, resident;
} overrides;

#define KNOB(member, ...) {#member, offsetof(overrides, member), __VA_ARGS__}
static const rfi_knob knobs[] = {
    KNOB(items, 4, MOST_ITEMS, true),
    KNOB(blocks, 2, 1024, false),
    KNOB(threads, 32, 1024, true),
    KNOB(stages, 1, RFI_MAX_STAGES, true),
    KNOB(buckets, 256, 8192, true),
    KNOB(list_bytes, 2048, 1 << 16, false),
    KNOB(prefetch_bytes, 1, 1 << 20, false),
    KNOB(margin, 1, 1000, false),
    KNOB(fill, 1, 10000, false),
    KNOB(medium_length, 1, INT32_MAX, false),
    KNOB(long_length, 1, INT32_MAX, false),
    KNOB(resident, 1, 1024, false),
    {0},
};

typedef struct planning {
    const quantile_problem *problem;
    const rfi_gpu_facts *gpu;
    rfi_gpu_plan *plan;
    overrides forced;
    int64_t rows, longest; /* No segment is longer than `longest`. */
} planning;

static bool prefers_network(const planning *job, int64_t length) {
    return length < policy.shortest_bisected || job->problem->count > policy.most_bisected;
}

static void add_warp_step(const planning *job, int32_t items, bool sorts, bool is_ragged,
                          quantile_warp_settings settings) {
    int32_t size = job->problem->x.size, threads = 32 * QUANTILE_WARPS;
    rfi_add_step(job->plan, (rfi_variant){&warp_kernel, {size, items, sorts, is_ragged}},
                 rfi_divide_up(job->rows, (int64_t)settings.rows * QUANTILE_WARPS), threads,
                 &settings, sizeof settings)
        ->shared_bytes = sorts ? threads * items * (size == 8 ? 8 : 4) : 0;
}

static rf_status plan_warps(const planning *job, int32_t strategy) {
    if (job->longest > LONGEST_IN_WARP)
        return RFI_FAIL(RF_ERROR_VALUE,
                        "strategy %s needs rows of at most %d elements, got %" PRId64,
                        strategies[strategy], LONGEST_IN_WARP, job->longest);
    int64_t slots = rfi_power_of_two_above(job->longest);
    int64_t items = rfi_or_else(job->forced.items, rfi_max(slots / policy.least_lanes, 8));
    items = rfi_clamp(items, slots / 32, MOST_ITEMS);
    uint32_t lane_bits = (uint32_t)rfi_log2(rfi_max(slots / items, 1));
    add_warp_step(job, (int32_t)items, strategy == NETWORK, false,
                  (quantile_warp_settings){.lane_bits = lane_bits, .rows = 32 >> lane_bits});
    return RF_OK;
}

static int64_t resident_threads(const planning *job) {
    return rfi_or_else(job->forced.resident, job->problem->x.size == 8 ? 768 : 1024);
}

static int64_t tally_bytes(const planning *job, block_policy shape) {
    return quantile_tally_words((uint32_t)shape.buckets, job->problem->count) *
           (int64_t)sizeof(uint32_t);
}

static uint32_t tile_bytes(const planning *job) {
    return rfi_tile_bytes(job->problem->type);
}

/* The lists come last, so that they can take what is left. */
static quantile_team_settings lay_out_block(const planning *job, block_policy shape) {
    uint32_t warps = (uint32_t)shape.threads / 32, targets = 2 * (uint32_t)job->problem->count;
    quantile_team_settings settings = {
        .queue = QUANTILE_UNQUEUED,
        .blocks = 1,
        .least_share = (uint32_t)rfi_or_else(job->forced.long_length, policy.least_share),
        .stages = (uint32_t)shape.stages,
        .capacity = (uint32_t)(shape.list_bytes / job->problem->x.size),
        .bucket_bits = (uint32_t)rfi_log2(shape.buckets),
        .deviations = (float)rfi_or_else(job->forced.margin, policy.margin) / 100,
        .fill = (float)rfi_or_else(job->forced.fill, policy.fill) / 100,
        .tally_offset = warps * (uint32_t)shape.stages * tile_bytes(job),
    };
    settings.targets_offset = settings.tally_offset + (uint32_t)tally_bytes(job, shape);
    settings.ranges_offset = settings.targets_offset + targets * (uint32_t)sizeof(quantile_target);
    settings.marks_offset = settings.ranges_offset + targets * (uint32_t)sizeof(quantile_range);
    settings.lists_offset = settings.marks_offset + (uint32_t)shape.buckets + 16;
    return settings;
}

/* Applies the overrides, and shrinks a shape until it fits the GPU. */
static block_policy fit_block(const planning *job, block_policy shape) {
    const overrides *forced = &job->forced;
    shape.threads = (int32_t)rfi_min(rfi_or_else(forced->threads, shape.threads),
                                     resident_threads(job) < 1024 ? 512 : 1024);
    shape.stages =
        job->gpu->arch < 90
            ? 1
            : (int32_t)rfi_or_else(
                  forced->stages, shape.buckets == 8192 && shape.threads == 512 ? 2 : shape.stages);
    int64_t buckets = rfi_max(shape.buckets, policy.least_buckets_per_q * job->problem->count);
    buckets = rfi_power_of_two_above(rfi_or_else(forced->buckets, buckets));
    int64_t list_bytes = rfi_or_else(forced->list_bytes, shape.list_bytes);
    for (;; shape.threads /= 2, shape.stages = 1, buckets = rfi_max(buckets / 2, 256)) {
        shape.buckets = (int32_t)rfi_max(buckets, 4 * (int64_t)shape.threads);
        int64_t room = job->gpu->shared_bytes - RFI_STATIC_SHARED_BYTES -
                       (int64_t)lay_out_block(job, shape).lists_offset;
        shape.list_bytes = (int32_t)rfi_min(list_bytes, room / (shape.threads / 32)) / 256 * 256;
        if (shape.list_bytes >= (int32_t)tile_bytes(job))
            return shape;
    }
}

static const block_policy *largest_class(void) {
    return &policy.classes[RFI_COUNT(policy.classes) - 1];
}

/* Few rows get larger blocks, as long as each warp has a few tiles. */
static const block_policy *class_for(const planning *job, int64_t length, int64_t rows) {
    const block_policy *class = policy.classes;
    while (class->length < length)
        class ++;
    while (class < largest_class() && length >= 32 * (int64_t)class[1].threads &&
           rows <= job->gpu->multiprocessors * (resident_threads(job) / class[1].threads))
        class ++;
    return class;
}

static void add_team_step(const planning *job, block_policy shape, int32_t queue, int64_t blocks,
                          int64_t team_blocks) {
    quantile_team_settings settings = lay_out_block(job, shape);
    settings.queue = queue;
    settings.blocks = (uint32_t)team_blocks;
    int64_t prefetch = shape.threads >= 512 ? policy.prefetch_bytes : 0;
    settings.prefetch_bytes =
        (uint32_t)(rfi_or_else(job->forced.prefetch_bytes, prefetch) / (shape.threads / 32));
    int64_t teams = queue == QUANTILE_LONG ? blocks / 2
                    : team_blocks > 1      ? blocks / team_blocks
                                           : 0;
    if (teams > 0) {
        settings.arrivals_offset =
            rfi_add_zeroed_workspace(job->plan, teams * (int64_t)sizeof(uint32_t));
        settings.tallies_offset =
            rfi_add_zeroed_workspace(job->plan, teams * tally_bytes(job, shape));
        rfi_add_workspace(job->plan, (QUANTILE_TALLIES - 1) * teams * tally_bytes(job, shape));
    }
    rfi_step *step = rfi_add_step(
        job->plan,
        (rfi_variant){&team_kernel, {job->problem->x.size, (int32_t)resident_threads(job)}}, blocks,
        shape.threads, &settings, sizeof settings);
    step->shared_bytes = (int32_t)settings.lists_offset + shape.threads / 32 * shape.list_bytes;
    step->cooperative = teams > 0;
}

/* Returns the number of blocks in a team that finishes all the rows soonest. A team with more
 * blocks has longer lists, and so needs a smaller sample. */
static int64_t best_team_size(const planning *job) {
    if (class_for(job, job->longest, job->rows) != largest_class())
        return 1;
    block_policy shape = fit_block(job, *largest_class());
    int64_t capacity = shape.threads / 32 * shape.list_bytes / job->problem->x.size;
    int64_t most = rfi_min(job->gpu->multiprocessors, job->longest / policy.least_share), best = 1;
    double least_cost = 0;
    for (int64_t blocks = 1; blocks <= most; blocks++) {
        double root =
            (double)(policy.margin * job->longest) / (double)(policy.fill * capacity * blocks);
        double share = ((double)job->longest + policy.draw_cost * root * root) / (double)blocks;
        double cost = (double)rfi_divide_up(job->rows, job->gpu->multiprocessors / blocks) *
                      (share + (blocks > 1 ? policy.team_overhead : policy.block_overhead));
        if (blocks == 1 || cost < least_cost)
            best = blocks, least_cost = cost;
    }
    return best;
}

static rf_status plan_grid(const planning *job, int64_t best) {
    int64_t blocks = rfi_or_else(job->forced.blocks, rfi_max(best, 2));
    if (blocks > job->gpu->multiprocessors)
        return RFI_FAIL(RF_ERROR_VALUE, "strategy grid needs at most %d blocks, got %" PRId64,
                        job->gpu->multiprocessors, blocks);
    int64_t teams = rfi_min(job->rows, job->gpu->multiprocessors / blocks);
    add_team_step(job, fit_block(job, *largest_class()), QUANTILE_UNQUEUED, teams * blocks, blocks);
    return RF_OK;
}

/* A giant is longer than a block's part of all the elements, so there are fewer giants than blocks.
 * A launch is left out if no segment can be long enough for it. */
static void plan_ragged(const planning *job) {
    int64_t total = job->problem->segments.row_length, mean = total / job->rows + 1;
    int64_t processors = job->gpu->multiprocessors,
            large = rfi_min(processors, QUANTILE_MOST_GIANTS);
    int64_t medium = rfi_or_else(job->forced.medium_length, policy.longest_medium);
    int64_t longest_long = rfi_or_else(job->forced.long_length, total / large);
    int64_t rows = rfi_min(policy.ragged_elements / mean, job->rows / (16 * processors));
    add_warp_step(job, MOST_ITEMS, prefers_network(job, mean), true,
                  (quantile_warp_settings){.rows = (uint32_t)rfi_clamp(rows, 1, 32),
                                           .longest_medium = (uint32_t)medium,
                                           .longest_long =
                                               (uint32_t)rfi_clamp(longest_long, medium, INT32_MAX),
                                           .most_giants = (uint32_t)large});
    if (job->longest <= LONGEST_IN_WARP)
        return;
    rfi_add_zeroed_workspace(job->plan, offsetof(quantile_queues, giant_rows));
    rfi_add_workspace(job->plan,
                      (int64_t)sizeof(quantile_queues) + job->rows * (int64_t)sizeof(int64_t));

    block_policy small = fit_block(job, *class_for(job, policy.longest_medium, INT64_MAX));
    add_team_step(job, small, QUANTILE_MEDIUM,
                  rfi_min(job->rows, processors * resident_threads(job) / small.threads), 1);
    if (job->longest > medium)
        add_team_step(job, fit_block(job, *largest_class()), QUANTILE_LONG, large, 1);
}

static int32_t choose_strategy(const planning *job, int64_t team_size) {
    if (job->problem->segments.offsets.size && job->rows > 1)
        return RAGGED;
    if (job->longest <= LONGEST_IN_WARP)
        return prefers_network(job, job->longest) ? NETWORK : BISECT;
    return team_size > 1 ? GRID : BLOCK;
}

rf_status rfi_plan_quantile(const void *untyped, const rfi_gpu_facts *gpu, const char *text,
                            rfi_gpu_plan *plan) {
    const quantile_problem *problem = untyped;
    planning job = {.problem = problem,
                    .gpu = gpu,
                    .plan = plan,
                    .rows = problem->segments.rows.count,
                    .longest = rfi_min(problem->segments.row_length, rfi_longest_segment(true))};
    int32_t strategy = UNFORCED;
    RFI_TRY(rfi_read_strategy(text, strategies, knobs, &strategy, &job.forced));
    if (job.rows == 0 || problem->count == 0)
        return RF_OK;

    int64_t team_size = best_team_size(&job);
    strategy = strategy != UNFORCED ? strategy : choose_strategy(&job, team_size);
    plan->strategy = strategies[strategy];
    if (strategy == BISECT || strategy == NETWORK)
        return plan_warps(&job, strategy);
    if (strategy == GRID)
        return plan_grid(&job, team_size);
    if (strategy == RAGGED)
        plan_ragged(&job);
    else
        add_team_step(&job, fit_block(&job, *class_for(&job, job.longest, job.rows)),
                      QUANTILE_UNQUEUED, rfi_min(job.rows, INT32_MAX), 1);
    return RF_OK;
}
