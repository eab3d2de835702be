/* Chooses a top-k strategy and how its teams are shaped. docs/kernels/select.md describes them. */
#include <inttypes.h>

#include "engines/select/geometry.h"
#include "engines/select/select.h"
#include "engines/select/steps.h"
#include "engines/sort/sort.h"

enum { WARP, BLOCK, CLUSTER, GRID, RAGGED, COPY, PAIRS, RADIX, UNFORCED };
static const char *const strategies[] = {"warp", "block", "cluster", "grid", "ragged",
                                         "copy", "pairs", "radix",   NULL};

/* This shapes a block for one size class. */
typedef struct block_policy {
    int64_t part_bytes; /* The class holds blocks that read at most this much of a row. */
    int32_t threads, stages;
    int32_t samples;        /* The guess draws this many elements from a row. */
    int32_t max_stride;     /* On a long row it draws more, to keep them at most this far apart. */
    int32_t prefetch_bytes; /* The block asks L2 for this much before anything else. */
    int32_t run;            /* This many neighbours are sampled together. */
} block_policy;

typedef struct policy {
    int32_t warp_length;       /* A warp takes rows up to this long. */
    int32_t busy_warp_length;  /* This replaces it when the rows fill the GPU with warps. */
    int32_t min_part_bytes;    /* A row is divided among blocks no finer than this. */
    int32_t grid_row_bytes;    /* From this size a grid pays, if clusters leave the GPU idle. */
    int32_t boundary_capacity; /* The list has this length when k is too large for it. */

    int32_t few_segments;  /* With offsets, up to this many segments are planned like rows. */
    int32_t short_length;  /* Longer ragged segments are queued for a block. */
    int32_t medium_length; /* Longer ones still are queued for a cluster. */
    int32_t ragged_items, ragged_cluster;

    block_policy alone[3];   /* These apply when each block has a multiprocessor to itself. */
    block_policy crowded[3]; /* These apply otherwise. */
} policy;

enum {
    SHORT_RUN = 4,
    /* Where the sample is a large fraction of many rows, runs of eight save a tenth of the time.
     * They cost up to 7% on data that is smooth over such a run, where more guesses miss. */
    LONG_RUN = 8,
};

static const policy hopper_policy = {
    .warp_length = 1536,
    .busy_warp_length = 3072,
    .min_part_bytes = 16 << 10,
    .grid_row_bytes = 4 << 20,
    .boundary_capacity = 4096,
    .few_segments = 16,
    .short_length = 4096,
    .medium_length = 65536,
    .ragged_items = 8,
    .ragged_cluster = 8,
    .alone = {{.part_bytes = 48 << 10,
               .threads = 256,
               .stages = 4,
               .samples = 1024,
               .max_stride = 256,
               .run = SHORT_RUN},
              {.part_bytes = 768 << 10,
               .threads = 512,
               .stages = 2,
               .samples = 2048,
               .max_stride = 256,
               .run = SHORT_RUN},
              {.part_bytes = INT64_MAX,
               .threads = 1024,
               .stages = 2,
               .samples = 2048,
               .max_stride = 512,
               .run = SHORT_RUN}},
    /* Prefetching the start of a row into L2 helps only where a multiprocessor holds several
     * blocks. */
    .crowded = {{.part_bytes = 16 << 10,
                 .threads = 128,
                 .stages = 1,
                 .samples = 700,
                 .max_stride = 128,
                 .prefetch_bytes = 16 << 10,
                 .run = SHORT_RUN},
                {.part_bytes = 128 << 10,
                 .threads = 256,
                 .stages = 2,
                 .samples = 2048,
                 .max_stride = 128,
                 .prefetch_bytes = 32 << 10,
                 .run = LONG_RUN},
                {.part_bytes = INT64_MAX,
                 .threads = 512,
                 .stages = 1,
                 .samples = 1024,
                 .max_stride = 256,
                 .prefetch_bytes = 64 << 10,
                 .run = SHORT_RUN}},
};

/* This serves chips that have no TMA to fill a ring ahead, or no room for deep rings. */
static const policy modest_policy = {
    .warp_length = 1536,
    .busy_warp_length = 3072,
    .min_part_bytes = 64 << 10,
    .grid_row_bytes = 1 << 20,
    .boundary_capacity = 1024,
    .few_segments = 16,
    .short_length = 4096,
    .medium_length = INT32_MAX,
    .ragged_items = 8,
    .ragged_cluster = 1,
    .alone = {{.part_bytes = 8 << 10,
               .threads = 256,
               .stages = 1,
               .samples = 1024,
               .max_stride = 256,
               .run = SHORT_RUN},
              {.part_bytes = 128 << 10,
               .threads = 512,
               .stages = 1,
               .samples = 2048,
               .max_stride = 256,
               .run = SHORT_RUN},
              {.part_bytes = INT64_MAX,
               .threads = 512,
               .stages = 1,
               .samples = 2048,
               .max_stride = 512,
               .run = SHORT_RUN}},
    .crowded = {{.part_bytes = 16 << 10,
                 .threads = 128,
                 .stages = 1,
                 .samples = 700,
                 .max_stride = 128,
                 .run = SHORT_RUN},
                {.part_bytes = 128 << 10,
                 .threads = 256,
                 .stages = 1,
                 .samples = 2048,
                 .max_stride = 128,
                 .run = SHORT_RUN},
                {.part_bytes = INT64_MAX,
                 .threads = 512,
                 .stages = 1,
                 .samples = 1024,
                 .max_stride = 256,
                 .run = SHORT_RUN}},
};

/* These thresholds hold on every chip. */
static const struct {
    int32_t idle_rows, busy_rows;
    int32_t warp_pairs_length, block_pairs_length, idle_pairs_length, pairs_slots;
    int32_t idle_warp_k, radix_k, sorted_share, result_bytes;
} any_chip = {
    .idle_rows = 2,  /* Up to this many rows for each multiprocessor leave the GPU idle. */
    .busy_rows = 32, /* This many for each fill it with warps. */

    .warp_pairs_length = 32,   /* Comparing all pairs beats a warp on rows up to this long. */
    .block_pairs_length = 136, /* It beats a block on rows up to this long. */
    .idle_pairs_length = 272,  /* On an idle GPU it beats both on rows up to this long. */
    .pairs_slots = 8,          /* Each of its threads may have to pad this many results. */

    .idle_warp_k = 8,  /* Above this k, a block beats a warp on an idle GPU. */
    .radix_k = 3072,   /* A k under this, for each byte of a key, is sorted on chip. */
    .sorted_share = 4, /* From a k of one in this many, it is faster to sort the whole row. */
    /* Survivors cost a block more than the elements that it only reads. So each result counts as
     * this many bytes in the choice of a size class. */
    .result_bytes = 32,
};

/* A forced strategy may override these, for tuning. 0 leaves the policy's value. */
typedef struct overrides {
    int32_t blocks, threads, stages, stride, run, items, prefetch_bytes, short_length,
        medium_length;
} overrides;

#define KNOB(member, ...) {#member, offsetof(overrides, member), __VA_ARGS__}
static const rfi_knob knobs[] = {
    KNOB(blocks, 1, 1024, false),
    KNOB(threads, 128, 1024, true),
    KNOB(stages, 1, RFI_MAX_STAGES, true),
    KNOB(stride, 2, 1024, false),
    KNOB(run, 1, 16, true),
    KNOB(items, 4, 16, true),
    KNOB(prefetch_bytes, 1, 1 << 20, false),
    KNOB(short_length, 1, INT32_MAX, false),
    KNOB(medium_length, 1, INT32_MAX, false),
    {0},
};

typedef struct planner {
    topk_planning job;
    const policy *policy;
    overrides forced;
    int64_t typical; /* This length is the mean with offsets, and otherwise the longest. */
    int64_t element_bytes, multiprocessors;
} planner;

static const topk_routing keep_all = {UINT32_MAX, UINT32_MAX};

static void plan_warps(const planner *self, int64_t items, topk_routing routing) {
    int64_t needed = rfi_power_of_two_above(rfi_divide_up(self->typical, 32));
    items = rfi_clamp(rfi_or_else(self->forced.items, rfi_min(items, needed)), 4,
                      self->element_bytes == 8 ? 8 : 16);
    rfi_topk_add_warps(&self->job, items, routing);
}

/* This describes the segments that a launch of teams will meet. */
typedef struct workload {
    int64_t typical, longest;
    bool alone;
} workload;

/* Completes a team whose kind, form and blocks are set. */
static topk_team shape_team(const planner *self, topk_team team, workload work) {
    const topk_planning *job = &self->job;
    int64_t k = rfi_min(job->problem->k, work.longest);
    int64_t part_bytes = work.typical * self->element_bytes / team.blocks;
    const block_policy *row = work.alone ? self->policy->alone : self->policy->crowded;
    while (row->part_bytes < rfi_max(part_bytes, any_chip.result_bytes * k))
        row++;

    int64_t resident = work.alone ? 1 : 2, threads = row->threads;
    while (threads * resident > TOPK_RESIDENT_THREADS(job->problem->type, team.form))
        threads /= 2;
    team.threads = rfi_or_else(self->forced.threads, threads);
    int64_t tiles =
        rfi_divide_up(part_bytes, team.threads / 32 * rfi_tile_bytes(job->problem->type));
    team.stages =
        rfi_or_else(self->forced.stages, rfi_min(row->stages, rfi_power_of_two_above(tiles)));

    team.prefetch_bytes =
        rfi_or_else(self->forced.prefetch_bytes, row->prefetch_bytes) / (team.threads / 32);
    team.sample_run = rfi_or_else(self->forced.run, row->run);
    int64_t stride = rfi_min(rfi_divide_up(work.longest, row->samples), row->max_stride);
    for (; resident > 0; resident--)
        if (rfi_topk_fit_list(job, &team, work.longest, rfi_or_else(self->forced.stride, stride),
                              resident))
            return team;
    team.lists_all = false;
    team.capacity = self->policy->boundary_capacity;
    team.sample_stride = rfi_max(rfi_divide_up(rfi_max(2 * k, work.longest / 8), team.threads), 2);
    return team;
}

static topk_team team_of(const planner *self, int32_t kind, int64_t blocks) {
    int32_t form = self->job.is_plain ? TOPK_PLAIN : TOPK_GENERAL;
    return (topk_team){.kind = kind, .form = form, .blocks = blocks};
}

static rf_status plan_team_per_row(planner *self, int32_t kind, int64_t blocks) {
    topk_planning *job = &self->job;
    workload work = {self->typical, job->longest, job->rows <= self->multiprocessors / blocks};
    topk_team team = shape_team(self, team_of(self, kind, blocks), work);
    return rfi_topk_add_teams(job, &team, job->rows, keep_all);
}

static int64_t most_parts(const planner *self) {
    return self->typical * self->element_bytes / self->policy->min_part_bytes;
}

/* Each block of a cluster gets a multiprocessor to itself, so the size is often no power of two.
 * At 16 rows, 6 blocks a row take two thirds of the time of 7, where the clusters no longer fit
 * side by side. */
static int64_t cluster_blocks(const planner *self) {
    return rfi_min(rfi_cluster_blocks(self->job.gpu, self->job.rows), most_parts(self));
}

static rf_status plan_cluster(planner *self) {
    int64_t blocks = rfi_or_else(self->forced.blocks, rfi_max(cluster_blocks(self), 2));
    RFI_TRY(rfi_check_cluster(self->job.gpu, blocks));
    return plan_team_per_row(self, RFI_TEAM_CLUSTER, blocks);
}

/* The grid has at most one block for each multiprocessor, so that all are surely resident. */
static rf_status plan_grid(planner *self) {
    int64_t room = self->multiprocessors / self->job.rows;
    int64_t blocks = rfi_or_else(self->forced.blocks, rfi_max(rfi_min(room, most_parts(self)), 2));
    if (blocks > room)
        return RFI_FAIL(RF_ERROR_VALUE,
                        "strategy grid needs at most %" PRId64 " rows, got %" PRId64,
                        self->multiprocessors / blocks, self->job.rows);
    return plan_team_per_row(self, RFI_TEAM_GRID, blocks);
}

/* Starts as many teams as valid offsets could queue segments for, up to two waves. */
static rf_status plan_queue(planner *self, const topk_team *team, int64_t shortest) {
    topk_planning *job = &self->job;
    const rfi_segments *segments = &job->problem->segments;
    int64_t most = segments->offsets.size ? segments->row_length / shortest : job->rows;
    int64_t wave = rfi_topk_resident_blocks(job, team) * self->multiprocessors / team->blocks;
    return rfi_topk_add_teams(job, team, rfi_min(rfi_min(most, job->rows), 2 * wave + 1), keep_all);
}

/* Every launch spills its results or none does. So a class keeps the giants' shape unless both that
 * and its own list them all. */
static topk_team shape_class(const planner *self, int32_t form, int64_t typical, int64_t longest,
                             const topk_team *giants) {
    topk_team like_giants = *giants;
    like_giants.kind = RFI_TEAM_BLOCK;
    like_giants.form = form;
    like_giants.blocks = 1;
    longest = rfi_min(longest, self->job.longest);
    topk_team own =
        shape_team(self, like_giants, (workload){rfi_min(typical, longest), longest, false});
    return giants->lists_all && own.lists_all ? own : like_giants;
}

static rf_status plan_ragged(planner *self) {
    topk_planning *job = &self->job;
    const policy *rules = self->policy;
    int64_t cluster = rfi_min(rules->ragged_cluster, job->gpu->max_cluster);
    int64_t medium =
        cluster > 1 ? rfi_or_else(self->forced.medium_length, rules->medium_length) : INT32_MAX;
    int64_t kept = rfi_min(rfi_or_else(self->forced.short_length, rules->short_length), medium);
    topk_routing routing = {(uint32_t)kept, (uint32_t)medium};
    topk_team giants = {.kind = RFI_TEAM_CLUSTER, .form = TOPK_QUEUED, .blocks = cluster};
    giants = shape_team(self, giants, (workload){job->longest, job->longest, true});
    if (job->longest > kept) {
        rfi_add_zeroed_workspace(job->plan, TOPK_QUEUE_HEADER_BYTES);
        rfi_add_workspace(job->plan, job->rows * (int64_t)sizeof(int64_t));
    }

    if (job->problem->k <= TOPK_WARP_MAX_K) {
        plan_warps(self, rules->ragged_items, routing);
    } else {
        topk_team first = shape_class(self, TOPK_GENERAL, self->typical, kept, &giants);
        RFI_TRY(rfi_topk_add_teams(job, &first, job->rows, routing));
    }
    if (job->longest > kept && kept < medium) {
        topk_team second = shape_class(self, TOPK_QUEUED, medium / 2, medium, &giants);
        RFI_TRY(plan_queue(self, &second, kept));
    }
    return job->longest > medium ? plan_queue(self, &giants, medium) : RF_OK;
}

static bool is_only_a_copy(const topk_planning *job) {
    const topk_problem *problem = job->problem;
    return problem->k >= job->longest && (problem->order != TOPK_BY_VALUE || job->longest <= 1) &&
           !problem->mask.size && !problem->row_k.size;
}

static rf_status plan_pairs(const planner *self) {
    if (self->job.problem->mask.size)
        return RFI_FAIL(RF_ERROR_VALUE, "strategy pairs needs every element, got a mask");
    if (self->job.longest > TOPK_PAIRS_MOST_THREADS)
        return RFI_FAIL(RF_ERROR_VALUE, "strategy pairs needs a length of at most %d, got %" PRId64,
                        TOPK_PAIRS_MOST_THREADS, self->job.longest);
    rfi_topk_add_pairs(&self->job);
    return RF_OK;
}

/* Returns what rules out a radix sort, or NULL. */
static const char *radix_obstacle(const topk_problem *problem) {
    if (problem->order != TOPK_BY_VALUE)
        return "another order";
    return problem->mask.size ? "a mask" : problem->segments.windowed ? "segments" : NULL;
}

static rf_status plan_radix(const planner *self) {
    const char *obstacle = radix_obstacle(self->job.problem);
    if (obstacle)
        return RFI_FAIL(RF_ERROR_VALUE, "strategy radix needs whole rows and order value, got %s",
                        obstacle);
    return rfi_topk_add_radix(&self->job);
}

/* A row too long for a block takes up to two lists of its elements with their positions, and tables
 * of under half a byte for each. Those may take four times the memory of the outputs. */
static bool sorting_beats_selecting(const planner *self) {
    const topk_planning *job = &self->job;
    int64_t length = job->longest, k = rfi_min(job->problem->k, length), size = self->element_bytes;
    if (length <= rfi_sort_block_length(job->problem->type, job->gpu))
        return k * any_chip.sorted_share >= length && k <= 2 * length;
    int64_t list_bytes = rfi_min(size - 1, 2) * (size + 4) * length;
    return k >= any_chip.radix_k * size && k * any_chip.sorted_share >= length &&
           list_bytes + (size > 4 ? length : length * size / 4) * 2 / 3 <=
               4 * k * (size + 4) + length * size / 10;
}

static int32_t choose_strategy(const planner *self) {
    const topk_planning *job = &self->job;
    const policy *rules = self->policy;
    int64_t k = job->problem->k;
    if (is_only_a_copy(job))
        return COPY;
    if (!radix_obstacle(job->problem) && sorting_beats_selecting(self))
        return RADIX;
    bool idle = job->rows <= any_chip.idle_rows * self->multiprocessors;
    bool busy = job->rows >= any_chip.busy_rows * self->multiprocessors;
    int64_t pairs_length = idle                  ? any_chip.idle_pairs_length
                           : k > TOPK_WARP_MAX_K ? any_chip.block_pairs_length
                                                 : any_chip.warp_pairs_length;
    if (!job->problem->mask.size && k <= any_chip.pairs_slots * job->longest &&
        job->longest * rfi_rank_bytes(job->problem->type) <= 8 * pairs_length)
        return PAIRS;
    if (k <= (idle ? any_chip.idle_warp_k : TOPK_WARP_MAX_K) &&
        (job->longest <= (busy ? rules->busy_warp_length : rules->warp_length) ||
         job->rows > INT32_MAX))
        return WARP;
    if (job->problem->segments.offsets.size && job->rows > rules->few_segments)
        return RAGGED;
    int64_t clustered = rfi_max(cluster_blocks(self), 1);
    if (self->typical * self->element_bytes >= rules->grid_row_bytes &&
        job->rows <= self->multiprocessors / (2 * clustered))
        return GRID;
    return clustered > 1 ? CLUSTER : BLOCK;
}

static rf_status plan_strategy(planner *self, int32_t strategy) {
    const topk_planning *job = &self->job;
    switch (strategy) {
    case WARP:
        if (job->problem->k > TOPK_WARP_MAX_K)
            return RFI_FAIL(RF_ERROR_VALUE, "strategy warp needs k of at most %d, got %" PRId64,
                            TOPK_WARP_MAX_K, job->problem->k);
        plan_warps(self, 16, keep_all);
        return RF_OK;
    case BLOCK:
        return plan_team_per_row(self, RFI_TEAM_BLOCK, 1);
    case CLUSTER:
        return plan_cluster(self);
    case GRID:
        return plan_grid(self);
    case RAGGED:
        return plan_ragged(self);
    case PAIRS:
        return plan_pairs(self);
    case RADIX:
        return plan_radix(self);
    default:
        if (!is_only_a_copy(job))
            return RFI_FAIL(RF_ERROR_VALUE,
                            "strategy copy needs k of at least the length, %" PRId64
                            ", order index or any, and no mask or row_k, got k=%" PRId64,
                            job->longest, job->problem->k);
        rfi_topk_add_copy(job);
        return RF_OK;
    }
}

rf_status rfi_plan_topk(const void *untyped, const rfi_gpu_facts *gpu, const char *forced,
                        rfi_gpu_plan *plan) {
    const topk_problem *problem = untyped;
    const rfi_segments *segments = &problem->segments;
    int64_t rows = segments->rows.count, longest = rfi_min(segments->row_length, INT32_MAX);
    bool is_like_hopper = gpu->arch >= 90 && gpu->shared_bytes >= 227 << 10;
    planner self = {
        .job = {.problem = problem, .gpu = gpu, .plan = plan, .rows = rows, .longest = longest},
        .policy = is_like_hopper ? &hopper_policy : &modest_policy,
        .element_bytes = problem->x.size,
        .multiprocessors = gpu->multiprocessors};
    int32_t strategy = UNFORCED;
    RFI_TRY(rfi_read_strategy(forced, strategies, knobs, &strategy, &self.forced));
    if (rows == 0 || problem->k == 0)
        return RF_OK;

    self.typical = segments->offsets.size ? rfi_min(segments->row_length / rows, longest) : longest;
    if (strategy == UNFORCED)
        strategy = choose_strategy(&self);
    plan->strategy = strategies[strategy];
    self.job.is_plain = topk_is_plain(problem) && strategy != RAGGED;
    RFI_TRY(plan_strategy(&self, strategy));
    rfi_topk_add_merges(&self.job);
    return RF_OK;
}
