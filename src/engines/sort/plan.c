/* Chooses how a GPU sorts, and lays out the workspace. docs/kernels/sort.md describes the ways. */
#include <inttypes.h>

#include "engines/sort/sort.h"

enum { MERGE, RADIX, RAGGED };
static const char *const strategies[] = {"merge", "radix", "ragged", NULL};

static const rfi_kernel route_kernel = {
    .name = "sort_route",
    .source = RFI_EMBEDDED("engines/sort/gpu/route.cu"),
};
static const rfi_kernel merge_kernel = {
    .name = "sort_merge",
    .source = RFI_EMBEDDED("engines/sort/gpu/merge.cu"),
    .constants = {"SPEC_TYPE", "SPEC_ITEMS", "SPEC_FORM", "SPEC_LANES"},
};
static const rfi_kernel count_kernel = {
    .name = "sort_count",
    .source = RFI_EMBEDDED("engines/sort/gpu/count.cu"),
    .constants = {"SPEC_TYPE", "SPEC_DIGITS"},
};
static const rfi_kernel radix_kernel = {
    .name = "sort_radix",
    .source = RFI_EMBEDDED("engines/sort/gpu/radix.cu"),
    .constants = {"SPEC_TYPE", "SPEC_INDEXED", "SPEC_THREADS", "SPEC_ITEMS"},
};

static const struct {
    int32_t items, wide_items, least_items, sector_lanes, warps_threads, queue_threads;
    int32_t few_rows_share, few_rows_threads, one_pass_threads;
} merge_policy = {
    .items = 16,     /* A thread holds this many elements, which leaves it 64 registers. */
    .wide_items = 8, /* This replaces it for keys of 64 bits. */
    .least_items = 4,
    .sector_lanes = 8, /* A short row is spread over this many lanes, so that they fill sectors. */
    .warps_threads = 128, /* This is the block for teams of up to a warp. */
    .queue_threads = 512, /* Two such blocks on a multiprocessor hide each other's barriers. */

    .few_rows_share = 4,     /* Where under one multiprocessor in this many has a row, */
    .few_rows_threads = 768, /* the radix sort beats a larger block than this. */
    .one_pass_threads = 512, /* For keys of a byte it always beats one larger than this. */
};

/* The larger a tile, the longer its runs, and the fewer sectors it writes in part. */
static const struct {
    int32_t items, wide_items;
    int32_t many_elements, long_length, roomy_bytes, few_tiles_items;
} radix_policy = {
    .items = 32,      /* A thread holds this many elements, which takes 128 registers. */
    .wide_items = 20, /* This replaces it for keys of 64 bits. */

    /* A multiprocessor has one block, in place of two smaller ones, only for so many elements, in
     * rows so long, with so much shared memory. */
    .many_elements = 1 << 24,
    .long_length = 1 << 16,
    .roomy_bytes = 163 << 10,
    .few_tiles_items = 16, /* This serves where full tiles would leave multiprocessors idle. */
};

/* A forced strategy may override these, for tuning. 0 leaves the policy's value. */
typedef struct overrides {
    int32_t items, queue_threads, tile_threads, tile_items;
} overrides;

#define KNOB(member, ...) {#member, offsetof(overrides, member), __VA_ARGS__}
static const rfi_knob knobs[] = {
    KNOB(items, 4, 16, true),
    KNOB(queue_threads, 32, SORT_MOST_THREADS, true),
    KNOB(tile_threads, SORT_RADIX, SORT_PASS_THREADS, true),
    KNOB(tile_items, 8, 32, false),
    {0},
};

typedef struct planner {
    const sort_problem *problem;
    const rfi_gpu_facts *gpu;
    rfi_gpu_plan *plan;
    overrides forced;
    sort_settings settings;
    int64_t tile_threads, tile_items;
} planner;

static void add_step(const planner *self, rfi_variant variant, int64_t blocks, int64_t threads,
                     int64_t shared_bytes) {
    rfi_add_step(self->plan, variant, blocks, (int32_t)threads, &self->settings,
                 sizeof self->settings)
        ->shared_bytes = (int32_t)shared_bytes;
}

static int64_t most_items(rfi_type type) {
    return rfi_size_of(type) == 8 ? merge_policy.wide_items : merge_policy.items;
}

/* Each thread has a cell, and each warp one more for a sentinel. See merge.cuh. */
static int64_t merge_bytes(rfi_type type, int64_t items, int64_t threads) {
    return (threads + threads / 32) * (items + 1) * (rfi_size_of(type) / 4 + 1) * 4;
}

static int64_t most_merge_threads(rfi_type type, int64_t items, const rfi_gpu_facts *gpu) {
    int64_t warps = (gpu->shared_bytes - RFI_STATIC_SHARED_BYTES) / merge_bytes(type, items, 32);
    return rfi_min(32 * warps, SORT_MOST_THREADS);
}

static void add_merge(const planner *self, int32_t form, int64_t blocks, int64_t threads) {
    rfi_type type = self->problem->type;
    int32_t items = (int32_t)self->settings.items;
    int32_t lanes = form == SORT_PLAIN ? (int32_t)rfi_min(1 << self->settings.team_bits, 32) : 0;
    add_step(self, (rfi_variant){&merge_kernel, {type, items, form, lanes}}, blocks, threads,
             merge_bytes(type, items, threads));
}

/* Three warps with half the items beat two of which the second is half empty. */
static int64_t items_for(rfi_type type, int64_t length) {
    int64_t most = most_items(type);
    if (rfi_divide_up(length, 32 * most / 2) == 3)
        return most / 2;
    return rfi_clamp(rfi_power_of_two_above(length) / merge_policy.sector_lanes,
                     merge_policy.least_items, most);
}

static rf_status plan_merge(planner *self) {
    const sort_problem *problem = self->problem;
    int64_t rows = problem->segments.rows.count, length = problem->segments.row_length;
    int64_t items = rfi_or_else(self->forced.items, items_for(problem->type, length));
    int64_t longest = items * most_merge_threads(problem->type, items, self->gpu);
    if (length > longest)
        return RFI_FAIL(RF_ERROR_VALUE,
                        "strategy merge needs a length of at most %" PRId64 ", got %" PRId64,
                        longest, length);
    int64_t needed = rfi_divide_up(length, items), team = rfi_power_of_two_above(needed);
    int64_t threads = team > 32 ? rfi_round_up(needed, 32) : merge_policy.warps_threads;
    self->settings.items = (uint32_t)items;
    self->settings.team_bits = (uint32_t)rfi_log2(team);
    add_merge(self, sort_is_plain(problem) ? SORT_PLAIN : SORT_GENERAL,
              rfi_divide_up(rows, rfi_max(threads / team, 1)), threads);
    return RF_OK;
}

/* Shared memory holds each warp's counters, and the tile. */
static int64_t radix_bytes(const planner *self) {
    int64_t element_bytes = self->problem->x.size + (self->problem->indices.size ? 4 : 0);
    return self->tile_threads * (SORT_RADIX * 4 / 32 + self->tile_items * element_bytes);
}

static void shape_tiles(planner *self) {
    const sort_problem *problem = self->problem;
    const rfi_gpu_facts *gpu = self->gpu;
    int64_t elements = sort_element_count(problem);
    bool is_one_block = elements >= radix_policy.many_elements &&
                        problem->segments.row_length >= radix_policy.long_length &&
                        gpu->shared_bytes >= radix_policy.roomy_bytes;
    int64_t threads = SORT_PASS_THREADS / (is_one_block ? 1 : 2);
    int64_t items = problem->x.size == 8 ? radix_policy.wide_items : radix_policy.items;
    if (elements < threads * items * gpu->multiprocessors)
        items = radix_policy.few_tiles_items;
    self->tile_threads = rfi_or_else(self->forced.tile_threads, threads);
    self->tile_items = rfi_or_else(self->forced.tile_items, items) / 4 * 4;
    while (rfi_blocks_in_shared_memory(gpu, radix_bytes(self)) == 0)
        self->tile_items -= 4;
    self->settings.tile = (uint32_t)(self->tile_threads * self->tile_items);
}

/* Tells whether an output's rows, taken together, fill a range of memory that starts at its data.
 */
static bool is_dense(const sort_problem *problem, const rfi_operand *output) {
    const rfi_rows *rows = &problem->segments.rows;
    int64_t last = (problem->segments.row_length - 1) * output->step;
    bool ascends = output->step >= 0;
    for (int32_t dim = 0; dim < rows->dims; dim++) {
        last += (rows->extent[dim] - 1) * output->row_stride[dim];
        ascends &= output->row_stride[dim] >= 0;
    }
    return ascends && last == (sort_element_count(problem) - 1) * output->size;
}

/* Chooses where the elements lie after every other pass. */
static uint32_t choose_second_list(const sort_problem *problem) {
    if (problem->k < problem->segments.row_length)
        return SORT_IN_WORKSPACE;
    bool are_dense = !problem->segments.windowed && is_dense(problem, &problem->values) &&
                     (!problem->indices.size || is_dense(problem, &problem->indices));
    return are_dense ? SORT_OVER_OUTPUTS : SORT_IN_OWN_ROW;
}

/* Keys of a byte take one pass, and so no list. */
static int64_t lists_bytes(const planner *self) {
    int64_t lists = self->settings.second_list == SORT_IN_WORKSPACE ? 2 : 1;
    return rfi_min(self->problem->x.size - 1, lists) * sort_list_bytes(self->problem);
}

/* Lays out the radix sort's tables for `segments` long segments, of which `inner_tiles` tiles are
 * not the last. The tables may take a tenth of a list with positions. Where that leaves no room for
 * the histograms of four digits, x is counted more often. */
static void add_radix_tables(planner *self, int64_t segments, int64_t inner_tiles) {
    const sort_problem *problem = self->problem;
    sort_settings *settings = &self->settings;
    int64_t size = problem->x.size, digits = rfi_min(size, 4), table_bytes = SORT_RADIX * 4LL;
    int64_t status_bytes = inner_tiles * table_bytes, tiles = segments + inner_tiles;
    int64_t long_bytes = segments * (int64_t)sizeof(sort_long_segment);
    int64_t room = sort_element_count(problem) * (size + 4) / 10 + (1 << 19);
    while (digits > 1 &&
           segments * digits * table_bytes + 2 * status_bytes + long_bytes + 4 * tiles > room)
        digits /= 2;
    settings->counted_digits = (uint32_t)digits;
    settings->most_long = (uint32_t)segments;
    settings->most_tiles = (uint32_t)tiles;
    settings->second_list = choose_second_list(problem);
    settings->status_bytes = status_bytes;

    rfi_gpu_plan *plan = self->plan;
    settings->histograms_offset = rfi_add_zeroed_workspace(plan, segments * digits * table_bytes);
    settings->status_offset = rfi_add_zeroed_workspace(plan, status_bytes);
    rfi_add_workspace(plan, size > 1 ? status_bytes : 0);
    if (problem->segments.windowed) {
        settings->long_offset = rfi_add_workspace(plan, long_bytes);
        settings->owners_offset = rfi_add_workspace(plan, 4 * tiles);
    }
}

static void add_radix_passes(planner *self) {
    const sort_problem *problem = self->problem;
    sort_settings *settings = &self->settings;
    int64_t threads = self->tile_threads, multiprocessors = self->gpu->multiprocessors;
    int64_t resident = rfi_min(rfi_blocks_in_shared_memory(self->gpu, radix_bytes(self)),
                               SORT_PASS_THREADS / threads);
    rfi_variant count = {&count_kernel, {problem->type, (int32_t)settings->counted_digits}};
    rfi_variant pass = {
        &radix_kernel,
        {problem->type, problem->indices.size > 0, (int32_t)threads, (int32_t)self->tile_items}};
    for (; settings->digit < (uint32_t)problem->x.size; settings->digit++) {
        if (settings->digit % settings->counted_digits == 0)
            add_step(self, count, rfi_min(settings->most_tiles, 2 * multiprocessors),
                     SORT_COUNT_THREADS, 4LL * SORT_RADIX * SORT_COUNT_COLUMNS);
        add_step(self, pass, rfi_min(settings->most_tiles, resident * multiprocessors), threads,
                 radix_bytes(self));
    }
}

/* A row's tiles are evened out, in whole warps. */
static rf_status plan_radix(planner *self) {
    const rfi_segments *segments = &self->problem->segments;
    sort_settings *settings = &self->settings;
    shape_tiles(self);
    int64_t rows = segments->rows.count,
            tiles = rfi_divide_up(segments->row_length, settings->tile);
    int64_t even_tile = rfi_divide_up(segments->row_length, tiles);
    settings->tile = (uint32_t)rfi_round_up(even_tile, 32 * self->tile_items);
    tiles = rfi_divide_up(segments->row_length, settings->tile);
    if (rows * tiles > INT32_MAX)
        return RFI_FAIL(RF_ERROR_VALUE, "strategy radix needs under 2^31 tiles, got %" PRId64,
                        rows * tiles);
    settings->row_tiles = (uint32_t)tiles;
    rfi_add_zeroed_workspace(self->plan, sizeof(sort_header));
    add_radix_tables(self, rows, rows * (tiles - 1));
    settings->lists_offset = rfi_add_workspace(self->plan, lists_bytes(self));
    add_radix_passes(self);
    return RF_OK;
}

/* Every table is sized for the worst valid offsets. */
static rf_status plan_ragged(planner *self) {
    const sort_problem *problem = self->problem;
    sort_settings *settings = &self->settings;
    int64_t count = problem->segments.rows.count, total = problem->segments.row_length;
    int64_t items = rfi_or_else(self->forced.items, most_items(problem->type));
    int64_t threads = rfi_or_else(self->forced.queue_threads, merge_policy.queue_threads);
    while (threads > most_merge_threads(problem->type, items, self->gpu))
        threads /= 2;
    settings->items = (uint32_t)items;
    settings->team_bits = (uint32_t)rfi_log2(threads);
    settings->queue_entries = total / items * 2;

    int64_t most_long = rfi_min(count, total / (threads * items + 1));
    rfi_add_zeroed_workspace(self->plan, sizeof(sort_header));
    if (most_long > 0) {
        shape_tiles(self);
        add_radix_tables(self, most_long, total / settings->tile);
    }
    settings->lists_offset = rfi_add_workspace(
        self->plan, rfi_max(8 * settings->queue_entries, most_long > 0 ? lists_bytes(self) : 0));
    if (count > 0)
        add_step(self, (rfi_variant){.kernel = &route_kernel},
                 rfi_divide_up(count, SORT_ROUTE_THREADS), SORT_ROUTE_THREADS, 0);
    int64_t resident =
        rfi_min(rfi_blocks_in_shared_memory(self->gpu, merge_bytes(problem->type, items, threads)),
                SORT_MOST_THREADS / threads);
    add_merge(self, SORT_QUEUED,
              rfi_min(rfi_divide_up(total + count, threads), resident * self->gpu->multiprocessors),
              threads);
    if (most_long > 0)
        add_radix_passes(self);
    return RF_OK;
}

static int32_t choose_strategy(const sort_problem *problem, const rfi_gpu_facts *gpu) {
    if (problem->segments.windowed)
        return RAGGED;
    int64_t items = most_items(problem->type);
    int64_t threads = most_merge_threads(problem->type, items, gpu);
    if (problem->segments.rows.count * merge_policy.few_rows_share < gpu->multiprocessors)
        threads = rfi_min(threads, merge_policy.few_rows_threads);
    if (problem->x.size == 1)
        threads = rfi_min(threads, merge_policy.one_pass_threads);
    return problem->segments.row_length <= items * threads ? MERGE : RADIX;
}

rf_status rfi_plan_sort(const void *untyped, const rfi_gpu_facts *gpu, const char *forced,
                        rfi_gpu_plan *plan) {
    const sort_problem *problem = untyped;
    planner self = {.problem = problem, .gpu = gpu, .plan = plan};
    int32_t strategy = choose_strategy(problem, gpu);
    RFI_TRY(rfi_read_strategy(forced, strategies, knobs, &strategy, &self.forced));
    if (sort_element_count(problem) == 0)
        return RF_OK;
    bool has_offsets = problem->segments.windowed;
    if ((strategy == RAGGED) != has_offsets)
        return RFI_FAIL(RF_ERROR_VALUE, "strategy %s needs %s", strategies[strategy],
                        has_offsets ? "whole rows, got offsets" : "offsets, got whole rows");
    plan->strategy = strategies[strategy];
    if (strategy == RAGGED)
        return plan_ragged(&self);
    return strategy == MERGE ? plan_merge(&self) : plan_radix(&self);
}
