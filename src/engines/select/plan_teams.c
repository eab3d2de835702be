/* Plans the selection's kernels in which a team of blocks takes a row. */
#include <inttypes.h>
#include <math.h>

#include "engines/select/geometry.h"
#include "engines/select/planner.h"

static const rfi_kernel team_kernel = {
    .name = "topk_team",
    .source = RFI_EMBEDDED("engines/select/gpu/team.cu"),
    .constants = {"SPEC_TYPE", "SPEC_TEAM", "SPEC_FORM", "SPEC_STAGED"},
    .faults = &select_faults,
};
static const rfi_kernel radix_select_kernel = {
    .name = "topk_radix_select",
    .source = RFI_EMBEDDED("engines/select/gpu/radix_select.cu"),
    .constants = {"SPEC_TYPE", "SPEC_TEAM", "SPEC_FORM"},
    .faults = &select_faults,
};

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
    int32_t min_part_bytes;    /* A row is divided among blocks no finer than this. */
    int32_t long_row_bytes;    /* From this size, see cluster_blocks. */
    int32_t grid_row_bytes;    /* From this size a grid pays, if clusters leave the GPU idle. */
    int32_t boundary_capacity; /* The list has this length when k is too large for it. */

    int32_t short_length;  /* Longer ragged segments are queued for a block. */
    int32_t medium_length; /* Longer ones still are queued for a cluster. */
    int32_t ragged_cluster;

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
    .min_part_bytes = 3 << 10,
    .long_row_bytes = 512 << 10,
    .grid_row_bytes = 4 << 20,
    .boundary_capacity = 4096,
    .short_length = 8192,
    .medium_length = 65536,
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
               .prefetch_bytes = 128 << 10,
               .run = SHORT_RUN},
              {.part_bytes = INT64_MAX,
               .threads = 512,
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
    .min_part_bytes = 64 << 10,
    .long_row_bytes = 512 << 10,
    .grid_row_bytes = 1 << 20,
    .boundary_capacity = 1024,
    .short_length = 4096,
    .medium_length = INT32_MAX,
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

static const policy *policy_of(const topk_planner *self) {
    const rfi_gpu_facts *gpu = self->gpu;
    return gpu->arch >= 90 && gpu->shared_bytes >= 227 << 10 ? &hopper_policy : &modest_policy;
}

/* Survivors cost a block more than the elements that it only reads. So each result counts as this
 * many bytes in the choice of a size class. */
enum { RESULT_BYTES = 32 };

/* The survivor list has room for this many standard deviations more than the expected number.
 * Where a multiprocessor holds several blocks, a rare overflow costs less than the room to avoid
 * it. */
static const double alone_deviations = 3.5, crowded_deviations = 2.5;

/* Up to this many survivors for each thread take little room, so a short list is all but safe. */
enum { CHEAP_SURVIVORS = 8 };
static const double safe_deviations = 6;

typedef struct team {
    int32_t kind, form;
    int32_t staged_vectors; /* Each thread of a cluster has this many of a row that is staged. */
    int64_t blocks, threads;
    int64_t stages; /* This is 0 for radix_select.cu, which has no ring. */
    bool lists_all; /* topk_team_settings explains this field and those after it. */
    int64_t capacity, sample_stride, sample_run, prefetch_bytes, bounding_lanes;
} team;

static int64_t slices_offset(const topk_planner *self, const team *shape) {
    int64_t list = topk_rank_bytes(self, shape->capacity);
    int64_t ring = shape->threads / 32 * shape->stages * rfi_tile_bytes(self->problem->type);
    return rfi_bucket_bytes((uint32_t)shape->threads) + list + rfi_max(list, ring);
}

static int64_t shared_bytes(const topk_planner *self, const team *shape) {
    int64_t slices =
        (int64_t)sizeof(topk_slice_tables) +
        (int64_t)topk_count_rows((uint32_t)shape->blocks) * TOPK_SLICES * (int64_t)sizeof(uint16_t);
    return slices_offset(self, shape) +
           (shape->kind == RFI_TEAM_CLUSTER && shape->stages > 0 ? slices : 0);
}

/* Returns how many of the team's blocks a multiprocessor surely holds at once. */
static int64_t resident_blocks(const topk_planner *self, const team *shape) {
    return rfi_min(rfi_blocks_in_shared_memory(self->gpu, shared_bytes(self, shape)),
                   TOPK_RESIDENT_THREADS(self->problem->type, shape->form) / shape->threads);
}

/* Sizes the team's list for segments of up to `longest`, with the sparsest sample, up to `stride`,
 * that leaves room for `resident` blocks on a multiprocessor. It returns false if k is too large
 * for that. */
static bool fit_list(const topk_planner *self, team *shape, int64_t longest, int64_t stride,
                     int64_t resident) {
    int64_t k = rfi_min(self->problem->k, longest);
    int64_t densest = rfi_densest_stride(k, shape->threads);
    double deviations = resident > 1 ? crowded_deviations : alone_deviations;
    shape->lists_all = true;
    for (stride = rfi_max(stride, densest);; stride = rfi_max(stride * 3 / 4, densest)) {
        double survivors =
            rfi_most_survivors(k, stride, shape->threads, RFI_GUESS_DEVIATIONS, deviations);
        double safely =
            rfi_most_survivors(k, stride, shape->threads, RFI_GUESS_DEVIATIONS, safe_deviations);
        survivors = fmax(survivors, fmin(safely, (double)(CHEAP_SURVIVORS * shape->threads)));
        survivors = fmin(survivors, (double)longest);
        shape->capacity = rfi_round_up(rfi_max((int64_t)survivors, 2 * shape->threads), 32);
        shape->sample_stride = stride;
        if (rfi_blocks_in_shared_memory(self->gpu, shared_bytes(self, shape)) >= resident)
            return true;
        if (stride == densest)
            return false;
    }
}

/* This describes the segments that a launch of teams will meet. */
typedef struct workload {
    int64_t typical, longest;
    bool alone;
} workload;

enum { WINDOW_DRAWS = 8 }; /* A thread of radix_select.cu samples with one batch of loads. */

/* Completes a team for radix_select.cu. Its list holds all the results if that leaves room for
 * some of the others, or else only the boundary. */
static team shape_radix_select(const topk_planner *self, team shape, workload work) {
    int64_t k = rfi_min(self->problem->k, work.longest);
    int64_t boundary = policy_of(self)->boundary_capacity;
    shape.stages = 0;
    shape.capacity = rfi_round_up(
        rfi_min(work.longest, rfi_max(k + boundary / 2, work.alone ? 2 * boundary : 0)), 32);
    shape.lists_all = self->candidates > 0 && resident_blocks(self, &shape) > 0 &&
                      (k < boundary || self->problem->order != TOPK_ANY_ORDER);
    shape.capacity = shape.lists_all ? rfi_max(shape.capacity, 32) : boundary;
    shape.sample_stride = rfi_max(rfi_densest_stride(k, shape.threads),
                                  rfi_divide_up(self->longest / WINDOW_DRAWS, shape.threads));
    return shape;
}

/* Completes a team whose kind, form and blocks are set. */
static team shape_team(const topk_planner *self, team shape, workload work) {
    const topk_overrides *forced = &self->forced;
    const policy *rules = policy_of(self);
    bool is_sieved = self->candidates > 0;
    int64_t k = rfi_min(self->problem->k, work.longest);
    int64_t part_bytes = work.typical * self->element_bytes / shape.blocks;
    const block_policy *row = work.alone ? rules->alone : rules->crowded;
    int64_t survivors = work.alone ? rfi_max(k, self->candidates / shape.blocks) : k;
    while (row->part_bytes < rfi_max(part_bytes, RESULT_BYTES * survivors))
        row++;

    int64_t resident = work.alone ? 1 : 2, threads = row->threads;
    while (threads * resident > TOPK_RESIDENT_THREADS(self->problem->type, shape.form))
        threads /= 2;
    shape.threads = rfi_or_else(forced->threads, threads);
    int64_t tiles =
        rfi_divide_up(part_bytes, shape.threads / 32 * rfi_tile_bytes(self->problem->type));
    shape.stages = rfi_or_else(forced->stages, rfi_min(row->stages, rfi_power_of_two_above(tiles)));
    shape.prefetch_bytes =
        rfi_or_else(forced->prefetch_bytes, row->prefetch_bytes) / (shape.threads / 32);
    shape.sample_run = rfi_or_else(forced->run, row->run);

    int64_t stride = rfi_min(rfi_divide_up(work.longest, row->samples), row->max_stride);
    for (; resident > 0 && !is_sieved; resident--)
        if (fit_list(self, &shape, work.longest, rfi_or_else(forced->stride, stride), resident))
            return shape;
    return shape_radix_select(self, shape, work);
}

static void add_grid_memory(const topk_planner *self, const team *shape, int64_t count,
                            topk_team_settings *settings) {
    int64_t groups = rfi_power_of_two_above(rfi_divide_up(shape->threads, shape->blocks));
    groups = shape->stages > 0 && groups <= 32 ? rfi_max(groups, shape->sample_run) : 0;
    settings->groups_per_block = (uint32_t)groups;
    settings->region_bytes =
        (uint32_t)rfi_round_up(rfi_bucket_bytes((uint32_t)shape->threads) +
                                   topk_rank_bytes(self, shape->capacity + shape->blocks * groups),
                               128);
    settings->arrivals_offset =
        rfi_add_zeroed_workspace(self->plan, count * (int64_t)sizeof(uint32_t));
    settings->tallies_offset =
        rfi_add_zeroed_workspace(self->plan, count * (int64_t)sizeof(topk_tally));
    settings->regions_offset = rfi_add_workspace(self->plan, count * settings->region_bytes);
}

static rf_status add_teams(topk_planner *self, const team *shape, int64_t count,
                           topk_routing routing) {
    const topk_problem *problem = self->problem;
    if (resident_blocks(self, shape) == 0 || count > INT32_MAX / shape->blocks)
        return RFI_FAIL(RF_ERROR_VALUE,
                        "strategy must fit the GPU, got %" PRId64 " teams of %" PRId64
                        " blocks with %" PRId64 " threads and %" PRId64 " bytes of shared memory",
                        count, shape->blocks, shape->threads, shared_bytes(self, shape));
    topk_team_settings settings = {.routing = routing,
                                   .blocks = (uint32_t)shape->blocks,
                                   .stages = (uint32_t)shape->stages,
                                   .capacity = (uint32_t)shape->capacity,
                                   .lists_all = shape->lists_all,
                                   .bounding_lanes = (uint8_t)shape->bounding_lanes,
                                   .sample_stride = (uint32_t)shape->sample_stride,
                                   .run_bits = (uint32_t)rfi_log2(shape->sample_run),
                                   .prefetch_bytes = (uint32_t)shape->prefetch_bytes,
                                   .slices_offset = (uint32_t)slices_offset(self, shape),
                                   .sieve = self->sieve};
    if (shape->kind == RFI_TEAM_GRID)
        add_grid_memory(self, shape, count, &settings);
    self->needs_merges |= !shape->lists_all && problem->order != TOPK_ANY_ORDER;
    if ((self->needs_merges || self->writes_columns) && !self->spill.row_capacity)
        self->spill = rfi_topk_add_lists(self, problem->most_wanted);
    settings.spill = self->spill;

    rfi_variant variant = {shape->stages > 0 ? &team_kernel : &radix_select_kernel,
                           {problem->type, shape->kind, shape->form, shape->staged_vectors}};
    rfi_step *step = rfi_add_step(self->plan, variant, count * shape->blocks,
                                  (int32_t)shape->threads, &settings, sizeof settings);
    step->shared_bytes = (int32_t)shared_bytes(self, shape);
    step->cluster = shape->kind == RFI_TEAM_CLUSTER ? (int32_t)shape->blocks : 0;
    step->cooperative = shape->kind == RFI_TEAM_GRID;
    return RF_OK;
}

/* After the sieve, the teams read only its candidates. */
static int64_t bytes_read(const topk_planner *self) {
    return rfi_or_else(topk_rank_bytes(self, self->candidates),
                       self->typical * self->element_bytes);
}

/* Candidates that fit a block's list are not worth dividing. */
static int64_t most_parts(const topk_planner *self) {
    const policy *rules = policy_of(self);
    int64_t least = self->candidates > 0 ? topk_rank_bytes(self, rules->boundary_capacity)
                                         : rules->min_part_bytes;
    return bytes_read(self) / least;
}

/* Each block of a cluster gets a multiprocessor to itself, so the size is often no power of two.
 * With one block more, the clusters would no longer fit side by side. */
static int64_t cluster_blocks(const topk_planner *self) {
    int64_t blocks = rfi_cluster_blocks(self->gpu, self->rows);
    /* Long rows that would leave many multiprocessors idle do better with two blocks on some. So do
     * those whose second wave would be mostly empty. */
    int64_t wave = 2 * (int64_t)self->gpu->multiprocessors;
    bool ends_idle = self->rows > wave && 2 * self->rows <= 3 * wave;
    if (blocks == 1 && bytes_read(self) >= policy_of(self)->long_row_bytes)
        blocks = rfi_min(ends_idle ? 2 : wave / self->rows, self->gpu->max_cluster);
    return rfi_min(blocks, most_parts(self));
}

int32_t rfi_topk_choose_team(const topk_planner *self) {
    int64_t clustered = rfi_max(cluster_blocks(self), 1);
    if (bytes_read(self) >= policy_of(self)->grid_row_bytes &&
        self->rows <= self->gpu->multiprocessors / (2 * clustered))
        return RFI_TEAM_GRID;
    return clustered > 1 ? RFI_TEAM_CLUSTER : RFI_TEAM_BLOCK;
}

/* Returns how many of a warp's lanes must reach a key, for the least such key of all `warps` to be
 * almost surely reached by k elements, or 0 if that is too many. The guess is too high only if
 * every warp has so many of the best k, and a warp's number of them is about Poisson. */
static int64_t bounding_lanes(int64_t k, int64_t warps) {
    enum { MOST = 12, SURE = 12 }; /* A miss has a chance of about e^-SURE. */
    double mean = (double)k / (double)warps, exactly = exp(-mean), fewer = 0;
    for (int64_t lanes = 1; lanes <= MOST; lanes++) {
        fewer += exactly;
        exactly *= mean / (double)lanes;
        if (lanes * warps >= k || fewer * (double)warps >= SURE)
            return lanes;
    }
    return 0;
}

/* Lets a cluster stage its row, if a thread's hits would fit a word, and the survivors a list. */
static team try_to_stage(const topk_planner *self, team shape, workload work) {
    const topk_problem *problem = self->problem;
    if (shape.kind != RFI_TEAM_CLUSTER || shape.stages == 0 || problem->mask.size ||
        problem->x.step != problem->x.size)
        return shape;
    int64_t most = rfi_min(2 * self->element_bytes, 8);
    int64_t in_block = rfi_divide_up(rfi_topk_row_vectors(self, self->longest), shape.blocks);
    team staged = shape;
    /* More threads only repeat each other's arithmetic, unless they shorten a run of hits. */
    staged.threads =
        rfi_max(rfi_power_of_two_above(rfi_divide_up(in_block, most)), in_block > 512 ? 512 : 256);
    staged.threads = rfi_or_else(self->forced.threads, staged.threads);
    int64_t vectors = rfi_divide_up(in_block, staged.threads);
    staged.staged_vectors = (int32_t)vectors;
    staged.stages =
        rfi_power_of_two_above(rfi_divide_up(vectors * 512, rfi_tile_bytes(problem->type)));
    staged.bounding_lanes =
        bounding_lanes(problem->most_wanted, shape.blocks * staged.threads / 32);
    if (vectors > most || staged.threads > TOPK_RESIDENT_THREADS(problem->type, shape.form) ||
        !fit_list(self, &staged, work.longest, shape.sample_stride, 1))
        return shape;
    bool can_list_all = vectors * staged.threads * 16 / self->element_bytes <= staged.capacity;
    return staged.bounding_lanes > 0 || can_list_all ? staged : shape;
}

/* A grid has at most one block for each multiprocessor, so that all are surely resident. */
static team team_for_each_row(const topk_planner *self, int32_t kind) {
    int64_t room = self->gpu->multiprocessors / self->rows, blocks = 1;
    if (kind != RFI_TEAM_BLOCK) {
        blocks = kind == RFI_TEAM_GRID ? rfi_min(room, most_parts(self)) : cluster_blocks(self);
        blocks = rfi_or_else(self->forced.blocks, rfi_max(blocks, 2));
    }
    int64_t candidates = self->sieve.candidates.row_capacity;
    workload work = {bytes_read(self) / self->element_bytes, rfi_or_else(candidates, self->longest),
                     blocks <= room};
    int32_t form = self->is_plain ? TOPK_PLAIN : TOPK_GENERAL;
    return try_to_stage(
        self, shape_team(self, (team){.kind = kind, .form = form, .blocks = blocks}, work), work);
}

bool rfi_topk_team_lists_all(const topk_planner *self) {
    return team_for_each_row(self, rfi_topk_choose_team(self)).lists_all;
}

rf_status rfi_topk_plan_teams(topk_planner *self, int32_t kind) {
    team shape = team_for_each_row(self, kind);
    int64_t most_rows = self->gpu->multiprocessors / shape.blocks;
    if (kind == RFI_TEAM_CLUSTER)
        RFI_TRY(rfi_check_cluster(self->gpu, shape.blocks));
    if (kind == RFI_TEAM_GRID && self->rows > most_rows)
        return RFI_FAIL(RF_ERROR_VALUE,
                        "strategy grid needs at most %" PRId64 " rows, got %" PRId64, most_rows,
                        self->rows);
    return add_teams(self, &shape, self->rows, topk_keep_all);
}

/* Starts as many teams as valid offsets could queue segments for, up to two waves. */
static rf_status plan_queue(topk_planner *self, const team *shape, int64_t shortest) {
    const rfi_segments *segments = &self->problem->segments;
    int64_t most = segments->offsets.size ? segments->row_length / shortest : self->rows;
    int64_t wave = resident_blocks(self, shape) * self->gpu->multiprocessors / shape->blocks;
    return add_teams(self, shape, rfi_min(rfi_min(most, self->rows), 2 * wave + 1), topk_keep_all);
}

/* Every launch spills its results or none does. So a class keeps the giants' shape unless both that
 * and its own list them all. */
static team shape_class(const topk_planner *self, int32_t form, int64_t typical, int64_t longest,
                        const team *giants) {
    team like_giants = *giants;
    like_giants.kind = RFI_TEAM_BLOCK;
    like_giants.form = form;
    like_giants.blocks = 1;
    longest = rfi_min(longest, self->longest);
    team own = shape_team(self, like_giants, (workload){rfi_min(typical, longest), longest, false});
    return giants->lists_all && own.lists_all ? own : like_giants;
}

rf_status rfi_topk_plan_ragged(topk_planner *self, bool starts_with_warps) {
    const policy *rules = policy_of(self);
    int64_t cluster = rfi_min(rules->ragged_cluster, self->gpu->max_cluster);
    int64_t medium =
        cluster > 1 ? rfi_or_else(self->forced.medium_length, rules->medium_length) : INT32_MAX;
    int64_t kept = rfi_min(rfi_or_else(self->forced.short_length, rules->short_length), medium);
    topk_routing routing = {(uint32_t)kept, (uint32_t)medium};
    team giants = {.kind = RFI_TEAM_CLUSTER, .form = TOPK_QUEUED, .blocks = cluster};
    giants = shape_team(self, giants, (workload){self->longest, self->longest, true});
    if (self->longest > kept) {
        rfi_add_zeroed_workspace(self->plan, TOPK_QUEUE_HEADER_BYTES);
        rfi_add_workspace(self->plan, self->rows * (int64_t)sizeof(int64_t));
    }

    if (starts_with_warps && giants.lists_all) {
        rfi_topk_plan_warps(self, routing);
    } else {
        team first = shape_class(self, TOPK_GENERAL, self->typical, kept, &giants);
        RFI_TRY(add_teams(self, &first, self->rows, routing));
    }
    if (self->longest > kept && kept < medium) {
        team second = shape_class(self, TOPK_QUEUED, medium / 2, medium, &giants);
        RFI_TRY(plan_queue(self, &second, kept));
    }
    return self->longest > medium ? plan_queue(self, &giants, medium) : RF_OK;
}
