/* This file chooses who finds a row's quantiles: some lanes, a block, or part of a grid.
 * docs/kernels/quantile.md describes their work. */
#include <inttypes.h>

#include "engines/select/geometry.h"
#include "ops/quantile/quantile.h"

static const rfi_kernel short_kernel = {
    .name = "quantile_short",
    .source = RFI_EMBEDDED("ops/quantile/gpu/short.cu"),
    .constants = {"SPEC_SIZE", "SPEC_ITEMS", "SPEC_SORTS", "SPEC_FORM"},
};
static const rfi_kernel team_kernel = {
    .name = "quantile_team",
    .source = RFI_EMBEDDED("ops/quantile/gpu/team.cu"),
    .constants = {"SPEC_SIZE"},
};

enum { BISECT, NETWORK, BLOCK, CLUSTER, GRID, RAGGED, UNFORCED };
static const char *const strategies[] = {"bisect", "network", "block", "cluster",
                                         "grid",   "ragged",  NULL};

/* A lane holds RUN_ITEMS keys where a block's warps sort a run each. */
enum { RUN_ITEMS = 16, MOST_BUCKETS = 8192 };

/* A block has this shape for the rows of one size class. */
typedef struct block_policy {
    int32_t length; /* A row of the class is at most this long. */
    int32_t threads, stages, buckets;
    int32_t list_bytes; /* Each warp's list has at most this many. */
} block_policy;

static const struct {
    int32_t least_items, least_lanes, item_step;
    int32_t longest_sorted_alone, most_bisected, longest_wide_sorted_alone;
    int32_t many_q, least_buckets_per_q, hole_octaves, margin, fill;
    int32_t least_share, block_overhead, team_overhead, draw_cost, largest_cluster;
    int32_t longest_medium, ragged_elements, longest_tiny_mean;
    double widest_listed;
    block_policy classes[5];
} policy = {
    /* More keys in a lane mean fewer shuffles, but a row in one lane loads slowly. */
    .least_items = 8,
    .least_lanes = 2,
    /* A bisection's lanes hold a multiple of this many keys, which limits the variants. */
    .item_step = 4,
    /* One q is found sooner by sorting up to this length, and n of them up to n^2 times it. */
    .longest_sorted_alone = 128,
    /* More q than this are always sorted for. */
    .most_bisected = 2,
    /* A network is far slower for 64-bit keys, so any number of q may be bisected. */
    .longest_wide_sorted_alone = 8,
    /* Over a wider span of q, the survey lists nothing. It gets twice the buckets, and for many q
     * twice that. */
    .widest_listed = 0.15,
    .many_q = 17,
    /* Each round then cuts a range into sixteen or more. */
    .least_buckets_per_q = 32,
    /* Beside a hole this many octaves remain, and so both signs fit in sixteen. */
    .hole_octaves = 7,
    /* A guess is widened by this many hundredths of a standard deviation, and should fill this many
     * hundredths of the lists. */
    .margin = 400,
    .fill = 75,
    /* Each block of a team gets at least this many elements. */
    .least_share = 1 << 14,
    /* In the time of a row's rounds, alone or in a team, or of one draw, a block reads this many
     * elements. */
    .block_overhead = 80 << 10,
    .team_overhead = 144 << 10,
    .draw_cost = 24,
    /* Each block of a cluster reads all their tallies, so a larger team is faster in a grid. */
    .largest_cluster = 3,
    /* Small blocks suit several times the mean segment, up to this length. A warp takes segments of
     * this many elements. Its lanes hold half as many keys if the mean segment is tiny. */
    .longest_medium = 1 << 16,
    .ragged_elements = 4096,
    .longest_tiny_mean = 24,
    .classes =
        {
            {.length = 1 << 13, .threads = 64, .buckets = 512, .list_bytes = 3072},
            {.length = 3 << 13, .threads = 128, .buckets = 512, .list_bytes = 4096},
            {.length = 1 << 16, .threads = 256, .buckets = 1024, .list_bytes = 4096},
            {.length = 1 << 17, .threads = 512, .buckets = 1024, .list_bytes = 4096},
            {.length = INT32_MAX, .threads = 1024, .buckets = 2048, .list_bytes = 8192},
        },
};

/* A forced strategy may override these values, for tuning and tests. 0 leaves the policy's
 * value. */
typedef struct overrides {
    int32_t items, blocks, threads, stages, buckets, list_bytes, margin, fill;
    int32_t medium_length, long_length;
} overrides;

#define KNOB(member, ...) {#member, offsetof(overrides, member), __VA_ARGS__}
static const rfi_knob knobs[] = {
    KNOB(items, 4, QUANTILE_MOST_ITEMS, true),
    KNOB(blocks, 2, 1024, false),
    KNOB(threads, 32, 1024, true),
    KNOB(stages, 1, RFI_MAX_STAGES, true),
    KNOB(buckets, 256, MOST_BUCKETS, true),
    KNOB(list_bytes, 2048, 1 << 16, false),
    KNOB(margin, 1, 1000, false),
    KNOB(fill, 1, 10000, false),
    KNOB(medium_length, 1, INT32_MAX, false),
    KNOB(long_length, 1, INT32_MAX, false),
    {0},
};

typedef struct planning {
    const quantile_problem *problem;
    const rfi_gpu_facts *gpu;
    rfi_gpu_plan *plan;
    overrides forced;
    int64_t rows, longest; /* No segment is longer than `longest`. */
} planning;

static int32_t short_strategy(const planning *job, int64_t length) {
    int64_t count = job->problem->count;
    bool bisects =
        job->problem->x.size == 8
            ? length > policy.longest_wide_sorted_alone * count * count
            : length > policy.longest_sorted_alone * count * count && count <= policy.most_bisected;
    return bisects ? BISECT : NETWORK;
}

static void add_short_step(const planning *job, int64_t items, bool sorts, int32_t form,
                           quantile_short_settings settings) {
    int32_t size = job->problem->x.size;
    int32_t threads = form == QUANTILE_BY_BLOCK ? (int32_t)settings.lanes : QUANTILE_SHORT_THREADS;
    int64_t rows = form == QUANTILE_BY_BLOCK ? 1 : (int64_t)settings.rows * threads / 32;
    rfi_variant variant = {&short_kernel, {size, (int32_t)items, sorts, form}};
    rfi_add_step(job->plan, variant, rfi_divide_up(job->rows, rows), threads, &settings,
                 sizeof settings)
        ->shared_bytes = QUANTILE_SCRATCH_BYTES +
                         (sorts ? threads / 32 * quantile_run_bytes(size, (int32_t)items) : 0);
}

/* A network of 64-bit keys needs so many registers that its lanes hold fewer. */
static int64_t most_items(const planning *job, int32_t strategy) {
    return strategy == NETWORK && job->problem->x.size == 8 ? RUN_ITEMS : QUANTILE_MOST_ITEMS;
}

/* A team is faster than runs of 64-bit keys. */
static int64_t longest_short(const planning *job, int32_t strategy) {
    if (strategy == BISECT)
        return (int64_t)QUANTILE_SHORT_MOST_THREADS * QUANTILE_MOST_ITEMS;
    return (job->problem->x.size == 8 ? 32 : (int64_t)QUANTILE_SHORT_MOST_THREADS) * RUN_ITEMS;
}

static rf_status plan_short(const planning *job, int32_t strategy) {
    if (job->longest > longest_short(job, strategy))
        return RFI_FAIL(RF_ERROR_VALUE,
                        "strategy %s needs rows of at most %" PRId64 " elements, got %" PRId64,
                        strategies[strategy], longest_short(job, strategy), job->longest);
    int64_t slots = rfi_power_of_two_above(job->longest);
    int64_t items = rfi_max(slots / policy.least_lanes, policy.least_items);
    items = rfi_clamp(rfi_or_else(job->forced.items, items), slots / 32, most_items(job, strategy));
    int64_t lanes = rfi_max(slots >> rfi_log2(items), 1);
    if (lanes > 32) {
        items = strategy == NETWORK ? RUN_ITEMS : QUANTILE_MOST_ITEMS;
        lanes = 32 * rfi_divide_up(job->longest, 32 * items);
    }
    if (strategy == BISECT)
        items = rfi_round_up(rfi_divide_up(rfi_max(job->longest, 1), lanes), policy.item_step);
    add_short_step(
        job, items, strategy == NETWORK, lanes > 32 ? QUANTILE_BY_BLOCK : QUANTILE_BY_LANES,
        (quantile_short_settings){.lanes = (uint32_t)lanes, .rows = 32 / (uint32_t)lanes});
    return RF_OK;
}

static int64_t resident_threads(const planning *job) {
    return QUANTILE_RESIDENT_THREADS(job->problem->x.size);
}

static bool are_distant(const quantile_problem *problem) {
    return problem->q[problem->count - 1] - problem->q[0] > policy.widest_listed;
}

static int64_t tally_bytes(const planning *job, block_policy shape) {
    return quantile_tally_words((uint32_t)shape.buckets, job->problem->count) *
           (int64_t)sizeof(uint32_t);
}

static uint32_t tile_bytes(const planning *job) {
    return rfi_tile_bytes(job->problem->type);
}

/* The lists come last, so that they can take what is left. */
static quantile_team_settings lay_out_block(const planning *job, block_policy shape,
                                            int32_t queue) {
    const quantile_problem *problem = job->problem;
    uint32_t warps = (uint32_t)shape.threads / 32, targets = 2 * (uint32_t)problem->count;
    uint64_t octave =
        rfi_is_float(problem->type) ? UINT64_C(1) << rfi_types[problem->type].fraction_bits : 0;
    quantile_team_settings settings = {
        .queue = queue,
        .blocks = 1,
        .least_share = (uint32_t)rfi_or_else(job->forced.long_length, policy.least_share),
        .stages = (uint32_t)shape.stages,
        .capacity = (uint32_t)(shape.list_bytes / problem->x.size),
        .bucket_bits = (uint32_t)rfi_log2(shape.buckets),
        .are_distant = are_distant(problem),
        .deviations = (float)rfi_or_else(job->forced.margin, policy.margin) / 100,
        .fill = (float)rfi_or_else(job->forced.fill, policy.fill) / 100,
        .hole_margin = are_distant(problem) ? (uint64_t)policy.hole_octaves * octave : 0,
        .tally_offset = warps * (uint32_t)shape.stages * tile_bytes(job),
    };
    settings.targets_offset = settings.tally_offset + (uint32_t)tally_bytes(job, shape);
    settings.ranges_offset = settings.targets_offset + targets * (uint32_t)sizeof(quantile_target);
    settings.marks_offset = settings.ranges_offset + targets * (uint32_t)sizeof(quantile_range);
    settings.lists_offset = settings.marks_offset + (uint32_t)shape.buckets;
    return settings;
}

static int64_t buckets_for(const quantile_problem *problem, block_policy shape) {
    int64_t factor = !are_distant(problem) ? 1 : problem->count < policy.many_q ? 2 : 4;
    int64_t least = rfi_power_of_two_above((int64_t)policy.least_buckets_per_q * problem->count);
    return rfi_clamp(shape.buckets * factor, least, MOST_BUCKETS);
}

/* Applies the overrides, and shrinks a shape until it fits the GPU. Half the threads make up for it
 * with two stages. */
static block_policy fit_block(const planning *job, block_policy shape) {
    const overrides *forced = &job->forced;
    shape.threads = (int32_t)rfi_or_else(forced->threads, shape.threads);
    shape.stages = 1;
    if (shape.threads > resident_threads(job))
        shape.threads /= 2, shape.stages = 2, shape.list_bytes *= 2;
    shape.stages = job->gpu->arch < 90 ? 1 : (int32_t)rfi_or_else(forced->stages, shape.stages);
    shape.buckets = (int32_t)rfi_or_else(forced->buckets, buckets_for(job->problem, shape));
    int64_t list_bytes = rfi_or_else(forced->list_bytes, shape.list_bytes);
    for (;; shape.threads /= 2, shape.stages = 1) {
        int64_t room = job->gpu->shared_bytes - RFI_STATIC_SHARED_BYTES -
                       (int64_t)lay_out_block(job, shape, QUANTILE_UNQUEUED).lists_offset;
        shape.list_bytes = (int32_t)rfi_min(list_bytes, room / (shape.threads / 32)) / 128 * 128;
        if (shape.list_bytes >= (int32_t)tile_bytes(job))
            return shape;
    }
}

static const block_policy *largest_class(void) {
    return &policy.classes[RFI_COUNT(policy.classes) - 1];
}

/* Few rows get larger blocks, as long as each warp has a few tiles. A block that leaves no room
 * for a second may as well be the largest. */
static const block_policy *class_for(const planning *job, int64_t length, int64_t rows) {
    const block_policy *shape = policy.classes;
    while (shape->length < length)
        shape++;
    while (shape < largest_class() && length >= 32 * (int64_t)shape[1].threads &&
           rows <= job->gpu->multiprocessors * rfi_max(resident_threads(job) / shape[1].threads, 1))
        shape++;
    return 2 * (int64_t)shape->threads > resident_threads(job) ? largest_class() : shape;
}

static rfi_step *add_team_step(const planning *job, block_policy shape,
                               quantile_team_settings settings, int64_t blocks) {
    rfi_step *step = rfi_add_step(job->plan, (rfi_variant){&team_kernel, {job->problem->x.size}},
                                  blocks, shape.threads, &settings, sizeof settings);
    step->shared_bytes = (int32_t)settings.lists_offset + shape.threads / 32 * shape.list_bytes;
    return step;
}

/* Each grid team has a counter and its tallies in the workspace. Those for the teams' first rounds
 * are zeroed, and the rest follow without a gap. */
static void add_grid_step(const planning *job, block_policy shape, quantile_team_settings settings,
                          int64_t blocks, int64_t teams) {
    int64_t bytes = teams * tally_bytes(job, shape);
    settings.arrivals_offset =
        rfi_add_zeroed_workspace(job->plan, teams * (int64_t)sizeof(uint32_t));
    settings.tallies_offset = rfi_add_zeroed_workspace(job->plan, bytes);
    rfi_add_workspace(job->plan, (QUANTILE_TALLIES - 1) * bytes);
    add_team_step(job, shape, settings, blocks)->cooperative = true;
}

static bool can_merge_in_cluster(const planning *job, block_policy shape) {
    return tally_bytes(job, shape) <= 16 * (int64_t)QUANTILE_CLUSTER_VECTORS * shape.threads;
}

typedef struct team_choice {
    int32_t strategy;
    int64_t blocks;
} team_choice;

/* Returns the team that finishes all the rows soonest. A team with more blocks has longer lists,
 * and so needs a smaller sample. */
static team_choice best_team(const planning *job) {
    team_choice best = {BLOCK, 1};
    if (class_for(job, job->longest, job->rows) != largest_class())
        return best;
    block_policy shape = fit_block(job, *largest_class());
    int64_t capacity = shape.threads / 32 * shape.list_bytes / job->problem->x.size;
    int64_t most = rfi_min(job->gpu->multiprocessors, job->longest / policy.least_share);
    int64_t clustered =
        can_merge_in_cluster(job, shape) ? rfi_cluster_blocks(job->gpu, job->rows) : 1;
    clustered = rfi_min(clustered, policy.largest_cluster);
    double least_cost = 0;
    for (int64_t blocks = 1; blocks <= most; blocks++) {
        int32_t strategy = blocks == 1 ? BLOCK : blocks <= clustered ? CLUSTER : GRID;
        int32_t overhead = blocks == 1 ? policy.block_overhead : policy.team_overhead;
        double root =
            (double)(policy.margin * job->longest) / (double)(policy.fill * capacity * blocks);
        double share = ((double)job->longest + policy.draw_cost * root * root) / (double)blocks;
        double cost = (double)rfi_divide_up(job->rows, job->gpu->multiprocessors / blocks) *
                      (share + overhead);
        if (blocks == 1 || cost < least_cost)
            best = (team_choice){strategy, blocks}, least_cost = cost;
    }
    return best;
}

static void plan_blocks(const planning *job) {
    block_policy shape = fit_block(job, *class_for(job, job->longest, job->rows));
    add_team_step(job, shape, lay_out_block(job, shape, QUANTILE_UNQUEUED),
                  rfi_min(job->rows, INT32_MAX));
}

/* As many teams as fit the GPU take the rows in turn. */
static rf_status plan_teams(const planning *job, int32_t strategy, int64_t best_blocks) {
    int64_t most = strategy == CLUSTER ? job->gpu->max_cluster : job->gpu->multiprocessors;
    int64_t blocks = rfi_or_else(job->forced.blocks, rfi_max(rfi_min(best_blocks, most), 2));
    block_policy shape = fit_block(job, *largest_class());
    if (strategy == CLUSTER)
        RFI_TRY(rfi_check_cluster(job->gpu, blocks));
    if (strategy == CLUSTER && !can_merge_in_cluster(job, shape))
        return RFI_FAIL(RF_ERROR_VALUE,
                        "strategy cluster needs more threads for its buckets, got %d",
                        shape.threads);
    if (blocks > job->gpu->multiprocessors)
        return RFI_FAIL(RF_ERROR_VALUE, "strategy %s needs at most %d blocks, got %" PRId64,
                        strategies[strategy], job->gpu->multiprocessors, blocks);
    int64_t teams = rfi_min(job->rows, job->gpu->multiprocessors / blocks);
    quantile_team_settings settings = lay_out_block(job, shape, QUANTILE_UNQUEUED);
    settings.blocks = (uint32_t)blocks;
    settings.is_cluster = strategy == CLUSTER;
    if (strategy == CLUSTER)
        add_team_step(job, shape, settings, teams * blocks)->cluster = (int32_t)blocks;
    else
        add_grid_step(job, shape, settings, teams * blocks, teams);
    return RF_OK;
}

/* A giant is longer than a block's part of all the elements, so there are fewer giants than blocks.
 * A launch is left out if no segment can be long enough for it. */
static void plan_ragged(const planning *job) {
    int64_t total = job->problem->segments.row_length, mean = total / job->rows + 1;
    int64_t processors = job->gpu->multiprocessors,
            large = rfi_min(processors, QUANTILE_MOST_GIANTS);
    block_policy small =
        fit_block(job, *class_for(job, rfi_min(8 * mean, policy.longest_medium), INT64_MAX));
    int64_t medium = rfi_or_else(job->forced.medium_length, small.length);
    int64_t longest_long = rfi_or_else(job->forced.long_length, total / large);
    int64_t rows = rfi_min(policy.ragged_elements / mean, job->rows / (16 * processors));
    int32_t strategy = short_strategy(job, mean);
    int64_t items =
        mean > policy.longest_tiny_mean ? most_items(job, strategy) : QUANTILE_MOST_ITEMS / 2;
    quantile_short_settings settings = {.rows = (uint32_t)rfi_clamp(rows, 1, 32),
                                        .longest_medium = (uint32_t)medium,
                                        .longest_long =
                                            (uint32_t)rfi_clamp(longest_long, medium, INT32_MAX),
                                        .most_giants = (uint32_t)large};
    add_short_step(job, items, strategy == NETWORK, QUANTILE_BY_LENGTH, settings);
    if (job->longest <= 32 * items)
        return;
    rfi_add_zeroed_workspace(job->plan, offsetof(quantile_queues, giant_rows));
    rfi_add_workspace(job->plan,
                      (int64_t)sizeof(quantile_queues) + job->rows * (int64_t)sizeof(int64_t));

    add_team_step(job, small, lay_out_block(job, small, QUANTILE_MEDIUM),
                  rfi_min(job->rows, processors * resident_threads(job) / small.threads));
    block_policy shape = fit_block(job, *largest_class());
    if (job->longest > medium)
        add_grid_step(job, shape, lay_out_block(job, shape, QUANTILE_LONG), large, large / 2);
}

static team_choice choose(const planning *job) {
    if (job->problem->segments.offsets.size && job->rows > 1)
        return (team_choice){RAGGED, 1};
    int32_t strategy = short_strategy(job, job->longest);
    int64_t bisections = strategy == BISECT ? job->problem->count : 1;
    if (job->longest * bisections <= longest_short(job, strategy))
        return (team_choice){strategy, 1};
    return best_team(job);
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

    team_choice chosen = choose(&job);
    strategy = strategy != UNFORCED ? strategy : chosen.strategy;
    plan->strategy = strategies[strategy];
    if (strategy == BISECT || strategy == NETWORK)
        return plan_short(&job, strategy);
    if (strategy == CLUSTER || strategy == GRID)
        return plan_teams(&job, strategy, chosen.blocks);
    if (strategy == RAGGED)
        plan_ragged(&job);
    else
        plan_blocks(&job);
    return RF_OK;
}
