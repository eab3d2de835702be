/* Chooses a top-k strategy and its launches. docs/architecture.md describes the strategies. */
#include <inttypes.h>
#include <math.h>

#include "cuda/geometry.h"
#include "ops/topk/topk.h"

enum { WARP, BLOCK, CLUSTER, GRID, RAGGED, COPY, UNFORCED };
static const char *const strategies[] = {"warp", "block", "cluster", "grid", "ragged", "copy", NULL};

static const rfi_kernel warp_kernel = {
    "topk_warp", RFI_EMBEDDED("ops/topk/warp.cu"), {"SPEC_TYPE", "SPEC_ITEMS", "SPEC_PLAIN", "SPEC_ONE_CHUNK"}};
static const rfi_kernel team_kernel = {
    "topk_team", RFI_EMBEDDED("ops/topk/team.cu"), {"SPEC_TYPE", "SPEC_TEAM", "SPEC_FORM", "SPEC_X"}};
static const rfi_kernel merge_kernel = {
    "topk_merge", RFI_EMBEDDED("ops/topk/merge.cu"), {"SPEC_TYPE"}};
static const rfi_kernel copy_kernel = {"topk_copy", RFI_EMBEDDED("ops/topk/copy.cu"), {"SPEC_SIZE", "SPEC_PLAIN"}};

enum {
    WARP_MAX_K = 32,
    WARPS_PER_BLOCK = 4,
    COPY_THREADS = 256,
    STATIC_SHARED_BYTES = 3 << 10, /* team.cu's block_state, rounded up */
};

/* How a team works on rows of one size class. */
typedef struct team_policy {
    int64_t part_bytes; /* the class: a block's share of a row is at most this */
    int32_t threads, stages;
    int32_t samples;    /* from a row */
    int32_t max_stride; /* between samples, which overrules `samples` on long rows */
} team_policy;

typedef struct policy {
    int32_t warp_length;      /* a warp takes rows up to this long */
    int32_t busy_warp_length; /* or this, when there are rows for every warp of the GPU */
    int32_t min_part_bytes;   /* a row is split no finer among blocks */
    int32_t grid_row_bytes;   /* from here a grid's start-up pays, if clusters leave the GPU idle */
    int32_t medium_length;    /* ragged segments above this get a cluster */
    int32_t boundary_capacity; /* of the list when k is too large for it */
    team_policy alone[2];  /* when each block has a multiprocessor to itself */
    team_policy shared[3];
} policy;

static const policy hopper_policy = {
    .warp_length = 1024,
    .busy_warp_length = 8192,
    .min_part_bytes = 16 << 10,
    .grid_row_bytes = 4 << 20,
    .medium_length = 65536,
    .boundary_capacity = 4096,
    .alone = {{8 << 10, 256, 1, 1024, 128}, {INT64_MAX, 512, 4, 4096, 128}},
    .shared = {{16 << 10, 128, 1, 1024, 128},
               {128 << 10, 256, 2, 2048, 128},
               {INT64_MAX, 512, 1, 2048, 256}},
};

/* Without bulk copies a ring cannot fill ahead, so it has one slot. */
static const policy older_policy = {
    .warp_length = 1024,
    .busy_warp_length = 8192,
    .min_part_bytes = 64 << 10,
    .grid_row_bytes = 1 << 20,
    .medium_length = INT32_MAX,
    .boundary_capacity = 2048,
    .alone = {{8 << 10, 256, 1, 1024, 128}, {INT64_MAX, 512, 1, 4096, 128}},
    .shared = {{16 << 10, 128, 1, 1024, 128},
               {128 << 10, 256, 1, 2048, 128},
               {INT64_MAX, 512, 1, 2048, 256}},
};

/* What a forced strategy may override; 0 leaves the policy's value. */
typedef struct overrides {
    int32_t blocks, threads, stages, stride, items, late, nopdl, stamp, alt;
} overrides;

static const rfi_knob knobs[] = {
    {"blocks", offsetof(overrides, blocks), 1, 1024},
    {"threads", offsetof(overrides, threads), 128, 1024},
    {"stages", offsetof(overrides, stages), 1, RFI_MAX_STAGES},
    {"stride", offsetof(overrides, stride), 2, 1024},
    {"items", offsetof(overrides, items), 4, 16},
    {"stamp", offsetof(overrides, stamp), 1, 1},
    {"alt", offsetof(overrides, alt), 1, 64},
    {"short", offsetof(overrides, late), 1, 1 << 20},
    {"medium", offsetof(overrides, nopdl), 1, 1 << 22},
    {0},
};

typedef struct planning {
    const topk_problem *problem;
    const rfi_gpu_facts *gpu;
    const policy *policy;
    overrides forced;
    rfi_gpu_plan *plan;
    int64_t rows;
    int64_t longest; /* that a segment can be */
    int64_t typical; /* length: the mean with offsets, else the longest */
    bool is_plain;
    topk_spill spill;
} planning;

static const topk_routing all_rows = {UINT32_MAX, UINT32_MAX};

static int64_t or_else(int64_t forced, int64_t otherwise) {
    return forced ? forced : otherwise;
}

static void add_warp_step(const planning *job, int64_t length, topk_routing routing) {
    int64_t most = rfi_size_of(job->problem->type) == 8 ? 8 : 16;
    int64_t items = or_else(job->forced.items, rfi_power_of_two_above(rfi_divide_up(length, 32)));
    items = rfi_clamp(items, 4, most);
    bool one_chunk = job->is_plain && job->longest <= 32 * items && job->rows <= INT32_MAX;
    int64_t warps = or_else(job->forced.alt, WARPS_PER_BLOCK);
    rfi_variant variant = {&warp_kernel, {job->problem->type, (int32_t)items, job->is_plain, one_chunk}};
    rfi_add_step(job->plan, variant, rfi_divide_up(job->rows, warps), (int32_t)(32 * warps), &routing, sizeof routing);
}

static void add_copy_step(const planning *job) {
    int64_t k = job->problem->k;
    int64_t lanes = rfi_power_of_two_above(rfi_min(k, COPY_THREADS * TOPK_COPY_SLOTS));
    lanes = rfi_max(lanes / TOPK_COPY_SLOTS, rfi_min(lanes, 8));
    topk_copy_settings settings = {(uint32_t)__builtin_ctzll((uint64_t)lanes),
                                   rfi_divide_up(k, lanes * TOPK_COPY_SLOTS)};
    rfi_add_step(job->plan, (rfi_variant){&copy_kernel, {job->problem->x.size, job->is_plain}},
                 rfi_divide_up(job->rows * settings.pieces, COPY_THREADS / lanes), COPY_THREADS,
                 &settings, sizeof settings);
}

typedef struct team_shape {
    int32_t kind, form;
    int64_t blocks, threads, stages;
    int64_t capacity, stride; /* these three as in topk_team_settings */
    bool lists_all;
} team_shape;

static int64_t shared_bytes(const planning *job, const team_shape *team) {
    rfi_type type = job->problem->type;
    int64_t list = team->capacity * rfi_rank_bytes(type);
    int64_t ring = team->threads / 32 * team->stages * rfi_tile_bytes(type);
    return team->threads * RFI_BUCKETS_PER_THREAD * 4 + list + rfi_max(list, ring);
}

static bool fits(const planning *job, const team_shape *team, int64_t resident_blocks) {
    return (shared_bytes(job, team) + STATIC_SHARED_BYTES + 1024) * resident_blocks <=
           job->gpu->shared_bytes + 1024; /* the system keeps 1 KiB for each block */
}

/* Room for all that survive, but for a guess as far too low as the margin allows it to be too high. */
static int64_t list_capacity(int64_t k, int64_t stride, int64_t longest, int64_t threads) {
    double samples = (double)k / (double)stride;
    for (int side = 0; side < 2; side++)
        samples += (RFI_GUESS_DEVIATIONS + 0.5) * sqrt(samples) + RFI_GUESS_EXTRA;
    int64_t survivors = rfi_min((int64_t)samples * stride, longest);
    return rfi_round_up(rfi_max(survivors, 2 * threads), 32);
}

/* Denser samples leave fewer survivors, down to where most groups hold a wanted element. */
static bool fit_list(const planning *job, team_shape *team, int64_t longest, int64_t stride,
                     int64_t resident_blocks) {
    int64_t k = rfi_min(job->problem->k, longest);
    int64_t densest = rfi_max(2, rfi_power_of_two_above(k / team->threads));
    for (team->stride = rfi_max(stride, densest); team->stride >= densest; team->stride /= 2) {
        team->capacity = list_capacity(k, team->stride, longest, team->threads);
        if (fits(job, team, resident_blocks))
            return true;
    }
    return false;
}

static team_shape shape_team(const planning *job, int32_t kind, int64_t blocks, int64_t typical,
                             int64_t longest) {
    bool alone = kind != RFI_TEAM_GRID && job->rows * blocks <= job->gpu->multiprocessors;
    const team_policy *row = alone ? job->policy->alone : job->policy->shared;
    int64_t k = rfi_min(job->problem->k, longest);
    int64_t part_bytes = typical * job->problem->x.size / (kind == RFI_TEAM_GRID ? 1 : blocks);
    while (row->part_bytes < rfi_max(part_bytes, 32 * k))
        row++;
    team_shape team = {.kind = kind, .form = job->is_plain ? TOPK_PLAIN : TOPK_GENERAL, .lists_all = true,
                       .blocks = blocks,
                       .threads = or_else(job->forced.threads, row->threads),
                       .stages = or_else(job->forced.stages, row->stages)};
    if (!alone && !job->forced.threads && 2 * team.threads > TOPK_RESIDENT_THREADS(job->problem->type, team.form))
        team.threads /= 2;
    if (!job->forced.stages)
        team.stages = rfi_min(team.stages, rfi_power_of_two_above(rfi_divide_up(part_bytes, team.threads / 32 * rfi_tile_bytes(job->problem->type))));
    int64_t stride = or_else(job->forced.stride, rfi_min(rfi_power_of_two_above(typical / row->samples),
                                                        row->max_stride));
    if ((!alone && !job->forced.stride && fit_list(job, &team, longest, stride, 2)) ||
        fit_list(job, &team, longest, stride, 1))
        return team;
    team.lists_all = false;
    team.stride = rfi_max(rfi_max(2 * k, longest / 8) / team.threads, 2);
    team.capacity = job->policy->boundary_capacity;
    return team;
}

/* Adds the grid's barrier counters, which must come first in the workspace, and its regions. */
static void add_grid_memory(const planning *job, const team_shape *team, int64_t teams,
                            topk_team_settings *settings) {
    int64_t per_block = rfi_clamp(rfi_power_of_two_above(team->threads / team->blocks),
                                  RFI_SAMPLE_RUN, 32);
    int64_t ranks = team->capacity + team->blocks * per_block;
    settings->groups_per_block = (uint32_t)per_block;
    settings->region_bytes = rfi_round_up(
                                              team->threads * RFI_BUCKETS_PER_THREAD * 4 +
                                              ranks * rfi_rank_bytes(job->problem->type), 128);
    rfi_add_zeroed_workspace(job->plan, teams * 4);
    settings->tallies_offset = rfi_add_zeroed_workspace(job->plan, teams * (int64_t)sizeof(topk_tally));
    settings->regions_offset = rfi_add_workspace(job->plan, teams * settings->region_bytes);
}

static int64_t spill_bytes(const planning *job) {
    return job->rows * job->spill.row_capacity * rfi_rank_bytes(job->problem->type);
}

static void add_spill_memory(planning *job) {
    job->spill.row_capacity = rfi_min(job->problem->k, job->longest);
    job->spill.counts_offset = rfi_add_workspace(job->plan, job->rows * 4);
    job->spill.ranks_offset = rfi_add_workspace(job->plan, spill_bytes(job));
}

static bool needs_merging(const planning *job, const team_shape *team) {
    return !team->lists_all && job->problem->order != TOPK_ANY_ORDER;
}

static rf_status add_team_step(planning *job, const team_shape *team, int64_t teams,
                               topk_routing routing) {
    if (team->threads > TOPK_RESIDENT_THREADS(job->problem->type, team->form) || teams * team->blocks > INT32_MAX)
        return RFI_FAIL(RF_ERROR_VALUE, "strategy must be smaller");
    if (!fits(job, team, 1))
        return RFI_FAIL(RF_ERROR_VALUE,
                        "strategy must fit in %d bytes of shared memory, got one of %" PRId64,
                        job->gpu->shared_bytes, shared_bytes(job, team) + STATIC_SHARED_BYTES);
    topk_team_settings settings = {.routing = routing,
                                   .blocks = (uint32_t)team->blocks,
                                   .stages = (uint32_t)team->stages,
                                   .capacity = (uint32_t)team->capacity,
                                   .lists_all = team->lists_all, .sample_stride = (uint32_t)team->stride};
    if (team->kind == RFI_TEAM_GRID)
        add_grid_memory(job, team, teams, &settings);
    if (needs_merging(job, team) && !job->spill.row_capacity)
        add_spill_memory(job);
    settings.spill = job->spill;

    rfi_step *step = rfi_add_step(
        job->plan, (rfi_variant){&team_kernel, {job->problem->type, team->kind, team->form, job->forced.stamp }},
        teams * team->blocks, (int32_t)team->threads, &settings, sizeof settings);
    step->shared_bytes = (int32_t)shared_bytes(job, team);
    step->cluster = team->kind == RFI_TEAM_CLUSTER ? (int32_t)team->blocks : 0;
    step->cooperative = team->kind == RFI_TEAM_GRID;
    return RF_OK;
}

static void add_merge_steps(const planning *job) {
    int64_t bytes_per_thread = 2 * RFI_MERGE_RUN * (int64_t)rfi_rank_bytes(job->problem->type);
    int64_t threads = 512 * bytes_per_thread < job->gpu->shared_bytes - 1024 ? 512 : 256;
    int64_t chunk = threads * RFI_MERGE_RUN, length = job->spill.row_capacity;
    int64_t other = length > chunk ? rfi_add_workspace(job->plan, spill_bytes(job)) : -1;
    topk_merge_settings settings = {.from = job->spill};
    for (int64_t sorted = chunk; settings.to_offset >= 0; sorted *= 2) {
        bool is_last = sorted >= length;
        settings.to_offset = is_last ? -1 : other;
        settings.chunks = rfi_divide_up(is_last ? job->problem->k : length, chunk);
        rfi_add_step(job->plan, (rfi_variant){&merge_kernel, {job->problem->type}},
                     job->rows * settings.chunks, (int32_t)threads, &settings, sizeof settings)
            ->shared_bytes = (int32_t)(threads * bytes_per_thread);
        other = settings.from.ranks_offset;
        settings.from.ranks_offset = settings.to_offset;
        settings.run_length = sorted;
    }
}

/* The most blocks a row that keep all rows resident, two to a multiprocessor. */
static int64_t cluster_blocks(const planning *job) {
    int64_t blocks = 1, row_bytes = job->typical * job->problem->x.size;
    while (2 * blocks <= job->gpu->max_cluster &&
           2 * job->rows * blocks <= job->gpu->multiprocessors &&
           row_bytes >= 2 * blocks * job->policy->min_part_bytes)
        blocks *= 2;
    return blocks;
}

static rf_status plan_cluster(planning *job) {
    int64_t blocks = or_else(job->forced.blocks, rfi_max(cluster_blocks(job), 2));
    if (blocks > job->gpu->max_cluster)
        return RFI_FAIL(RF_ERROR_VALUE,
                        "strategy must keep clusters to %d blocks on sm_%d, got %" PRId64,
                        job->gpu->max_cluster, job->gpu->arch, blocks);
    team_shape team = shape_team(job, RFI_TEAM_CLUSTER, blocks, job->typical, job->longest);
    return add_team_step(job, &team, job->rows, all_rows);
}

/* Every block must be resident. team.cu's launch bounds leave registers for 1024 threads. */
static rf_status plan_grid(planning *job) {
    team_shape team = shape_team(job, RFI_TEAM_GRID, 1, job->typical, job->longest);
    int64_t resident =
        job->gpu->multiprocessors * (2 * team.threads <= TOPK_RESIDENT_THREADS(job->problem->type, team.form) && fits(job, &team, 2) ? 2 : 1);
    int64_t parts = job->typical * job->problem->x.size / job->policy->min_part_bytes;
    team.blocks = rfi_min(or_else(job->forced.blocks, rfi_max(rfi_min(resident / job->rows, parts), 2)),
                          resident);
    if (job->rows * team.blocks > resident)
        return RFI_FAIL(RF_ERROR_VALUE, "strategy grid needs at most %" PRId64 " rows, got %" PRId64, resident / team.blocks, job->rows);
    return add_team_step(job, &team, job->rows, all_rows);
}

/* The queues' kernels are sized for the most segments that valid offsets could send them. */
static rf_status plan_ragged(planning *job) {
    const policy *rules = job->policy;
    int64_t elements = job->problem->segments.offsets.size ? job->problem->segments.row_length
                                                           : job->rows * job->longest;
    topk_routing routing = {(uint32_t)or_else(job->forced.late, rules->busy_warp_length), (uint32_t)or_else(job->forced.nopdl, rules->medium_length)};
    team_shape medium = shape_team(job, RFI_TEAM_BLOCK, 1, rfi_min(job->longest, 32768), job->longest);
    if (job->longest > routing.longest_kept)
        rfi_add_zeroed_workspace(job->plan, sizeof(topk_queues)),
            rfi_add_workspace(job->plan, job->rows * 8);

    if (job->problem->k <= WARP_MAX_K) {
        add_warp_step(job, job->typical, routing);
    } else if (!medium.lists_all) {
        routing.longest_kept = (uint32_t)rules->medium_length;
        RFI_TRY(add_team_step(job, &medium, job->rows, routing));
    } else {
        int64_t longest = rfi_min(job->longest, routing.longest_kept);
        team_shape small = shape_team(job, RFI_TEAM_BLOCK, 1, rfi_min(job->typical, longest), longest);
        RFI_TRY(add_team_step(job, &small, job->rows, routing));
    }

    int64_t few_waves = 8 * (int64_t)job->gpu->multiprocessors;
    if (job->longest > routing.longest_medium) {
        team_shape giant = medium;
        giant.form = TOPK_QUEUED;
        giant.kind = RFI_TEAM_CLUSTER;
        giant.blocks = 8;
        int64_t teams = rfi_min(rfi_min(job->rows, elements / routing.longest_medium), few_waves / 8);
        RFI_TRY(add_team_step(job, &giant, teams, all_rows));
    }
    if (job->longest > routing.longest_kept && routing.longest_kept < routing.longest_medium) {
        int64_t teams = rfi_min(rfi_min(job->rows, elements / routing.longest_kept), few_waves);
        medium.form = TOPK_QUEUED;
        RFI_TRY(add_team_step(job, &medium, teams, all_rows));
    }
    return RF_OK;
}

static bool is_only_a_copy(const topk_problem *problem, int64_t longest) {
    return problem->k >= longest && (problem->order != TOPK_BY_VALUE || longest <= 1) &&
           !problem->mask.size && !problem->row_k.size;
}

static int32_t choose_strategy(const planning *job) {
    const policy *rules = job->policy;
    int64_t multiprocessors = job->gpu->multiprocessors;
    if (is_only_a_copy(job->problem, job->longest))
        return COPY;
    int64_t warp_length = job->rows >= 32 * multiprocessors ? rules->busy_warp_length : rules->warp_length;
    if (job->problem->k <= WARP_MAX_K && job->longest <= warp_length)
        return WARP;
    if (job->problem->segments.offsets.size && job->rows > 16)
        return RAGGED;
    if (job->typical * job->problem->x.size >= rules->grid_row_bytes &&
        2 * job->rows * job->gpu->max_cluster <= multiprocessors)
        return GRID;
    return cluster_blocks(job) > 1 ? CLUSTER : BLOCK;
}

static rf_status plan_strategy(planning *job, int32_t strategy) {
    switch (strategy) {
    case WARP:
        if (job->problem->k > WARP_MAX_K)
            return RFI_FAIL(RF_ERROR_VALUE, "strategy warp needs k of at most %d, got %" PRId64,
                            WARP_MAX_K, job->problem->k);
        add_warp_step(job, job->typical, all_rows);
        return RF_OK;
    case BLOCK: {
        team_shape team = shape_team(job, RFI_TEAM_BLOCK, 1, job->typical, job->longest);
        return add_team_step(job, &team, job->rows, all_rows);
    }
    case CLUSTER:
        return plan_cluster(job);
    case GRID:
        return plan_grid(job);
    case RAGGED:
        return plan_ragged(job);
    default:
        if (!is_only_a_copy(job->problem, job->longest))
            return RFI_FAIL(RF_ERROR_VALUE,
                            "strategy copy needs k of at least the row's %" PRId64
                            ", order index or any, and no mask or row_k, got k=%" PRId64,
                            job->longest, job->problem->k);
        add_copy_step(job);
        return RF_OK;
    }
}

rf_status rfi_plan_topk(const void *untyped, const rfi_gpu_facts *gpu, const char *forced,
                        rfi_gpu_plan *plan) {
    const topk_problem *problem = untyped;
    const rfi_segments *segments = &problem->segments;
    planning job = {.problem = problem,
                    .gpu = gpu,
                    .policy = gpu->arch >= 90 ? &hopper_policy : &older_policy,
                    .plan = plan,
                    .rows = segments->rows.count,
                    .longest = rfi_min(segments->row_length, INT32_MAX)};
    int32_t strategy = UNFORCED;
    RFI_TRY(rfi_read_strategy(forced, strategies, knobs, &strategy, &job.forced));
    if (job.rows == 0 || problem->k == 0)
        return RF_OK;

    job.typical = segments->offsets.size ? rfi_min(segments->row_length / job.rows, job.longest)
                                         : job.longest;
    if (strategy == UNFORCED)
        strategy = choose_strategy(&job);
    plan->strategy = strategies[strategy];
    job.is_plain = topk_is_plain(problem) && strategy != RAGGED;
    RFI_TRY(plan_strategy(&job, strategy));
    if (job.spill.row_capacity)
        add_merge_steps(&job);
    return RF_OK;
}
