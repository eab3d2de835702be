#include "engines/select/steps.h"

#include <inttypes.h>
#include <math.h>

#include "engines/select/geometry.h"
#include "engines/sort/sort.h"

static const rfi_kernel warp_kernel = {
    .name = "topk_warp",
    .source = RFI_EMBEDDED("engines/select/gpu/warp.cu"),
    .constants = {"SPEC_TYPE", "SPEC_ITEMS", "SPEC_PLAIN", "SPEC_ONE_CHUNK"},
    .faults = &select_faults,
};
static const rfi_kernel team_kernel = {
    .name = "topk_team",
    .source = RFI_EMBEDDED("engines/select/gpu/team.cu"),
    .constants = {"SPEC_TYPE", "SPEC_TEAM", "SPEC_FORM"},
    .faults = &select_faults,
};
static const rfi_kernel merge_kernel = {
    .name = "topk_merge",
    .source = RFI_EMBEDDED("engines/select/gpu/merge.cu"),
    .constants = {"SPEC_TYPE"},
    .faults = &select_faults,
};
static const rfi_kernel copy_kernel = {
    .name = "topk_copy",
    .source = RFI_EMBEDDED("engines/select/gpu/copy.cu"),
    .constants = {"SPEC_SIZE", "SPEC_PLAIN"},
    .faults = &select_faults,
};
static const rfi_kernel pairs_kernel = {
    .name = "topk_pairs",
    .source = RFI_EMBEDDED("engines/select/gpu/pairs.cu"),
    .constants = {"SPEC_TYPE", "SPEC_PLAIN"},
    .faults = &select_faults,
};

void rfi_topk_add_warps(const topk_planning *job, int64_t items, topk_routing routing) {
    bool one_chunk = job->is_plain && job->longest <= 32 * items;
    rfi_variant variant = {&warp_kernel,
                           {job->problem->type, (int32_t)items, job->is_plain, one_chunk}};
    rfi_add_step(job->plan, variant, rfi_divide_up(job->rows, TOPK_WARPS), 32 * TOPK_WARPS,
                 &routing, sizeof routing);
}

/* Even a very short row gets eight lanes, so that each access fills a sector. */
static void add_copy(const topk_planning *job, bool only_pads) {
    int64_t k = job->problem->k;
    int64_t slots =
        rfi_power_of_two_above(rfi_min(k, (int64_t)TOPK_COPY_THREADS * TOPK_COPY_SLOTS));
    int64_t lanes = rfi_max(slots / TOPK_COPY_SLOTS, rfi_min(slots, 8));
    topk_copy_settings settings = {(uint32_t)rfi_log2(lanes),
                                   rfi_divide_up(k, lanes * TOPK_COPY_SLOTS), only_pads};
    rfi_add_step(job->plan, (rfi_variant){&copy_kernel, {job->problem->x.size, job->is_plain}},
                 rfi_divide_up(job->rows * settings.pieces, TOPK_COPY_THREADS / lanes),
                 TOPK_COPY_THREADS, &settings, sizeof settings);
}

void rfi_topk_add_copy(const topk_planning *job) {
    add_copy(job, false);
}

static int64_t rank_bytes(const topk_planning *job, int64_t count) {
    return count * rfi_rank_bytes(job->problem->type);
}

void rfi_topk_add_pairs(const topk_planning *job) {
    int64_t lanes = rfi_max(job->longest, 1);
    int64_t rows = rfi_min(TOPK_PAIRS_THREADS / lanes, job->rows / job->gpu->multiprocessors);
    topk_pairs_settings settings = {(uint32_t)lanes, (uint32_t)rfi_max(rows, 1)};
    int64_t threads = rfi_round_up(settings.rows * lanes, 32);
    rfi_add_step(job->plan, (rfi_variant){&pairs_kernel, {job->problem->type, job->is_plain}},
                 rfi_divide_up(job->rows, settings.rows), (int32_t)threads, &settings,
                 sizeof settings)
        ->shared_bytes = (int32_t)rank_bytes(job, threads);
}

rf_status rfi_topk_add_radix(const topk_planning *job) {
    const topk_problem *problem = job->problem;
    sort_problem rows = {.k = problem->k,
                         .flip = problem->flip,
                         .type = problem->type,
                         .later_wins = problem->later_wins,
                         .segments = problem->segments,
                         .x = problem->x,
                         .values = problem->values,
                         .indices = problem->indices,
                         .ids = problem->ids};
    const char *strategy = job->plan->strategy;
    RFI_TRY(rfi_add_subplan(job->plan, rfi_plan_sort, &rows, sizeof rows, job->gpu, NULL));
    job->plan->strategy = strategy;
    if (problem->k > job->longest || problem->row_k.size)
        add_copy(job, true);
    return RF_OK;
}

static int64_t shared_bytes(const topk_planning *job, const topk_team *team) {
    int64_t list = rank_bytes(job, team->capacity);
    int64_t ring = team->threads / 32 * team->stages * rfi_tile_bytes(job->problem->type);
    return rfi_bucket_bytes((uint32_t)team->threads) + list + rfi_max(list, ring);
}

int64_t rfi_topk_resident_blocks(const topk_planning *job, const topk_team *team) {
    return rfi_min(rfi_blocks_in_shared_memory(job->gpu, shared_bytes(job, team)),
                   TOPK_RESIDENT_THREADS(job->problem->type, team->form) / team->threads);
}

/* The survivor list has room for this many standard deviations more than the expected number.
 * Where a multiprocessor holds several blocks, a rare overflow costs less than the room to avoid
 * it. */
static const double alone_deviations = 4.5, crowded_deviations = 2.5;

bool rfi_topk_fit_list(const topk_planning *job, topk_team *team, int64_t longest, int64_t stride,
                       int64_t resident) {
    int64_t k = rfi_min(job->problem->k, longest);
    /* A denser sample would saturate the groups. */
    int64_t densest = rfi_max(2, 2 * k / team->threads);
    double deviations = resident > 1 ? crowded_deviations : alone_deviations;
    team->lists_all = true;
    for (stride = rfi_max(stride, densest);; stride = rfi_max(stride * 3 / 4, densest)) {
        double survivors =
            fmin(rfi_most_survivors(k, stride, team->threads, deviations), (double)longest);
        team->capacity = rfi_round_up(rfi_max((int64_t)survivors, 2 * team->threads), 32);
        team->sample_stride = stride;
        if (rfi_blocks_in_shared_memory(job->gpu, shared_bytes(job, team)) >= resident)
            return true;
        if (stride == densest)
            return false;
    }
}

/* The barriers' counters must come first in the workspace. */
static void add_grid_memory(const topk_planning *job, const topk_team *team, int64_t count,
                            topk_team_settings *settings) {
    int64_t groups = rfi_power_of_two_above(rfi_divide_up(team->threads, team->blocks));
    groups = team->lists_all && groups <= 32 ? rfi_max(groups, team->sample_run) : 0;
    settings->groups_per_block = (uint32_t)groups;
    settings->region_bytes =
        rfi_round_up(rfi_bucket_bytes((uint32_t)team->threads) +
                         rank_bytes(job, team->capacity + team->blocks * groups),
                     128);
    rfi_add_zeroed_workspace(job->plan, count * (int64_t)sizeof(uint32_t));
    settings->tallies_offset =
        rfi_add_zeroed_workspace(job->plan, count * (int64_t)sizeof(topk_tally));
    settings->regions_offset = rfi_add_workspace(job->plan, count * settings->region_bytes);
}

static int64_t add_spilled_ranks(const topk_planning *job) {
    return rfi_add_workspace(job->plan, rank_bytes(job, job->rows * job->spill.row_capacity));
}

rf_status rfi_topk_add_teams(topk_planning *job, const topk_team *team, int64_t count,
                             topk_routing routing) {
    if (rfi_topk_resident_blocks(job, team) == 0 || count > INT32_MAX / team->blocks)
        return RFI_FAIL(RF_ERROR_VALUE,
                        "strategy must fit the GPU, got %" PRId64 " teams of %" PRId64
                        " blocks with %" PRId64 " threads and %" PRId64 " bytes of shared memory",
                        count, team->blocks, team->threads, shared_bytes(job, team));
    topk_team_settings settings = {.routing = routing,
                                   .blocks = (uint32_t)team->blocks,
                                   .stages = (uint32_t)team->stages,
                                   .capacity = (uint32_t)team->capacity,
                                   .lists_all = team->lists_all,
                                   .sample_stride = (uint32_t)team->sample_stride,
                                   .run_bits = (uint32_t)rfi_log2(team->sample_run),
                                   .prefetch_bytes = (uint32_t)team->prefetch_bytes};
    if (team->kind == RFI_TEAM_GRID)
        add_grid_memory(job, team, count, &settings);
    if (!team->lists_all && job->problem->order != TOPK_ANY_ORDER && !job->spill.row_capacity) {
        job->spill.row_capacity = job->problem->most_wanted;
        job->spill.counts_offset =
            rfi_add_workspace(job->plan, job->rows * (int64_t)sizeof(uint32_t));
        job->spill.ranks_offset = add_spilled_ranks(job);
    }
    settings.spill = job->spill;

    rfi_variant variant = {&team_kernel, {job->problem->type, team->kind, team->form}};
    rfi_step *step = rfi_add_step(job->plan, variant, count * team->blocks, (int32_t)team->threads,
                                  &settings, sizeof settings);
    step->shared_bytes = (int32_t)shared_bytes(job, team);
    step->cluster = team->kind == RFI_TEAM_CLUSTER ? (int32_t)team->blocks : 0;
    step->cooperative = team->kind == RFI_TEAM_GRID;
    return RF_OK;
}

static int64_t merge_shared_bytes(const topk_planning *job, int64_t threads) {
    return rfi_bucket_bytes((uint32_t)threads) + 2 * rank_bytes(job, threads * RFI_MERGE_RUN);
}

/* The launches take turns reading one half of the workspace and writing the other. */
void rfi_topk_add_merges(const topk_planning *job) {
    int64_t length = job->spill.row_capacity, threads = TOPK_MERGE_THREADS;
    if (length == 0)
        return;
    while (rfi_blocks_in_shared_memory(job->gpu, merge_shared_bytes(job, threads)) == 0)
        threads /= 2;
    int64_t chunk = threads * RFI_MERGE_RUN, other = length > chunk ? add_spilled_ranks(job) : -1;
    topk_merge_settings settings = {.from = job->spill};
    for (int64_t sorted = chunk; settings.to_offset >= 0; sorted *= 2) {
        bool is_last = sorted >= length;
        settings.to_offset = is_last ? -1 : other;
        settings.chunks = rfi_divide_up(is_last ? job->problem->k : length, chunk);
        rfi_step *step =
            rfi_add_step(job->plan, (rfi_variant){&merge_kernel, {job->problem->type}},
                         job->rows * settings.chunks, (int32_t)threads, &settings, sizeof settings);
        step->shared_bytes = (int32_t)merge_shared_bytes(job, threads);
        other = settings.from.ranks_offset;
        settings.from.ranks_offset = settings.to_offset;
        settings.run_length = sorted;
    }
}
