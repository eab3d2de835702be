/* Plans the selection's kernels in which a thread or a warp takes a row. */
#include "engines/select/geometry.h"
#include "engines/select/planner.h"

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
static const rfi_kernel lane_kernel = {
    .name = "topk_lane",
    .source = RFI_EMBEDDED("engines/select/gpu/lane.cu"),
    .constants = {"SPEC_TYPE", "SPEC_ITEMS", "SPEC_FORM"},
    .faults = &select_faults,
};
static const rfi_kernel warp_kernel = {
    .name = "topk_warp",
    .source = RFI_EMBEDDED("engines/select/gpu/warp.cu"),
    .constants = {"SPEC_TYPE", "SPEC_FORM", "SPEC_EXTENT", "SPEC_VECTORS", "SPEC_SLOTS",
                  "SPEC_SORTED"},
    .faults = &select_faults,
};

enum { VECTOR_BYTES = 16, SECTOR_BYTES = 32, BANK_ROW_BYTES = 128 };

/* Even a very short row gets eight lanes, so that each access fills a sector. */
void rfi_topk_plan_copy(const topk_planner *self, bool only_pads) {
    int64_t k = self->problem->k;
    int64_t slots =
        rfi_power_of_two_above(rfi_min(k, (int64_t)TOPK_COPY_THREADS * TOPK_COPY_SLOTS));
    int64_t lanes = rfi_max(slots / TOPK_COPY_SLOTS, rfi_min(slots, 8));
    topk_copy_settings settings = {(uint32_t)rfi_log2(lanes),
                                   rfi_divide_up(k, lanes * TOPK_COPY_SLOTS), only_pads};
    rfi_add_step(self->plan, (rfi_variant){&copy_kernel, {self->problem->x.size, self->is_plain}},
                 rfi_divide_up(self->rows * settings.pieces, TOPK_COPY_THREADS / lanes),
                 TOPK_COPY_THREADS, &settings, sizeof settings);
}

void rfi_topk_plan_pairs(const topk_planner *self) {
    int64_t lanes = rfi_max(self->longest, 1);
    int64_t rows = rfi_min(TOPK_PAIRS_THREADS / lanes, self->rows / self->gpu->multiprocessors);
    topk_pairs_settings settings = {(uint32_t)lanes, (uint32_t)rfi_max(rows, 1)};
    int64_t threads = rfi_round_up(settings.rows * lanes, 32);
    rfi_add_step(self->plan, (rfi_variant){&pairs_kernel, {self->problem->type, self->is_plain}},
                 rfi_divide_up(self->rows, settings.rows), (int32_t)threads, &settings,
                 sizeof settings)
        ->shared_bytes = (int32_t)topk_rank_bytes(self, threads);
}

static const struct {
    int32_t staged_row_bytes, block_bytes;
    int32_t busy_threads, busy_blocks, least_stripe;
} lane_policy = {
    .staged_row_bytes = 1 << 10, /* Longer rows would leave too few warps in shared memory. */
    .block_bytes = 24 << 10,     /* Small blocks fill shared memory better. */

    /* Columns are split until each multiprocessor has this many threads, or half for a k above 2,
     * and go into narrower groups until it has this many blocks. */
    .busy_threads = 2048,
    .busy_blocks = 2,
    .least_stripe = 48, /* A member has at least this many elements, to outweigh its merges. */
};

bool rfi_topk_lanes_can_stage(const topk_planner *self) {
    const topk_problem *problem = self->problem;
    int64_t row_bytes = self->longest * self->element_bytes;
    return self->is_plain && row_bytes <= lane_policy.staged_row_bytes &&
           (uintptr_t)problem->x.data % VECTOR_BYTES == 0 &&
           problem->x.row_stride[0] == row_bytes &&
           problem->values.row_stride[0] == problem->k * problem->values.size &&
           problem->indices.row_stride[0] == problem->k * problem->indices.size;
}

static topk_lane_settings staged_lanes(const topk_planner *self) {
    int64_t k = self->problem->k, row_bytes = self->longest * self->element_bytes;
    bool has_gaps =
        row_bytes > 0 && row_bytes / VECTOR_BYTES % 2 == 0 && row_bytes % VECTOR_BYTES == 0;
    int64_t pitch = row_bytes + (has_gaps ? VECTOR_BYTES : 0);
    return (topk_lane_settings){
        .warp_bytes = (uint32_t)(32 * (pitch + k * (int64_t)sizeof(uint16_t))),
        .row_bytes = (uint32_t)pitch,
        .gaps_per_vector =
            has_gaps ? (uint32_t)rfi_divide_up((int64_t)VECTOR_BYTES << 32, row_bytes) : 0,
        .rows_per_result = (uint32_t)rfi_divide_up(1 << 16, k),
    };
}

static int32_t lane_items(const topk_planner *self) {
    return (int32_t)rfi_power_of_two_above(self->problem->k);
}

/* A few neighbours are split further, so that a warp reads whole lines. */
static topk_lane_settings split_lanes(const topk_planner *self) {
    int64_t neighbours = topk_neighbouring_rows(self), columns = rfi_min(neighbours, 32);
    int64_t processors = self->gpu->multiprocessors;
    while (columns / 2 * self->element_bytes >= SECTOR_BYTES &&
           self->rows / columns < lane_policy.busy_blocks * processors)
        columns /= 2;
    int64_t threads = lane_policy.busy_threads / (self->problem->k > 2 ? 2 : 1) * processors;
    int64_t wanted = rfi_max(rfi_divide_up(threads, self->rows), 32 / columns);
    int64_t most = rfi_min(TOPK_SPLIT_MOST_THREADS(self->problem->type) / columns,
                           self->longest / lane_policy.least_stripe);
    bool can_split = neighbours > 1 && self->problem->k <= TOPK_SPLIT_MAX_K;
    uint32_t bits = 0;
    while (can_split && 1 << bits < wanted && 2 << bits <= most)
        bits++;
    return (topk_lane_settings){.groups =
                                    (uint32_t)rfi_max(TOPK_LANE_THREADS / (columns << bits), 1),
                                .columns = (uint32_t)columns,
                                .member_bits = bits};
}

int64_t rfi_topk_lane_threads(const topk_planner *self) {
    return self->rows << split_lanes(self).member_bits;
}

static void add_lanes(const topk_planner *self, int32_t form, topk_lane_settings settings,
                      int64_t rows, int64_t threads, int64_t shared_bytes) {
    rfi_variant variant = {&lane_kernel, {self->problem->type, lane_items(self), form}};
    rfi_add_step(self->plan, variant, rfi_divide_up(self->rows, rows), (int32_t)threads, &settings,
                 sizeof settings)
        ->shared_bytes = (int32_t)shared_bytes;
}

void rfi_topk_plan_lanes(const topk_planner *self) {
    topk_lane_settings split = split_lanes(self);
    if (rfi_topk_lanes_can_stage(self)) {
        topk_lane_settings staged = staged_lanes(self);
        int64_t warps = TOPK_LANE_THREADS / 32;
        while (warps > 1 && warps * staged.warp_bytes > lane_policy.block_bytes)
            warps /= 2;
        add_lanes(self, TOPK_STAGED, staged, 32 * warps, 32 * warps, warps * staged.warp_bytes);
    } else if (split.member_bits > 0) {
        int64_t rows = (int64_t)split.groups * split.columns;
        int64_t threads = rfi_round_up(rows << split.member_bits, 32);
        add_lanes(self, TOPK_SPLIT, split, rows, threads,
                  threads * lane_items(self) * (self->element_bytes / 4 + 1) * 4);
    } else {
        add_lanes(self, TOPK_ALONE, split, TOPK_LANE_THREADS, TOPK_LANE_THREADS, 0);
    }
}

static const struct {
    int32_t most_chunk_bytes, least_chunk_bytes, chunk_bytes_per_result, block_bytes,
        column_run_bytes;
    int32_t roomy_length, roomy_k, most_cut_k;
} warp_policy = {
    /* Rows are cut into equal chunks of at most this size. */
    .most_chunk_bytes = 17 << 10,
    .most_cut_k = 128, /* A greater k makes a cut so costly that chunks are twice that size. */
    /* Columns and ragged rows gain more from many resident warps, but each chunk costs a cut. */
    .least_chunk_bytes = 4608,
    .chunk_bytes_per_result = 272,
    .block_bytes = 12 << 10, /* Small blocks fill shared memory better. */
    .column_run_bytes = 32,  /* A block takes enough columns to read whole sectors. */
    /* A short list overflows in one row of some dozens. From this length that is slow enough for a
     * k up to this to get a longer one. */
    .roomy_length = 2048,
    .roomy_k = 64,
};

int64_t rfi_topk_row_vectors(const topk_planner *self, int64_t length) {
    const rfi_segments *segments = &self->problem->segments;
    const rfi_operand *x = &self->problem->x;
    bool is_aligned = !segments->offsets.size && !segments->starts.size &&
                      rfi_offsets_of(&segments->rows, x) % VECTOR_BYTES == 0;
    int64_t lead = is_aligned || x->step != x->size ? 0 : VECTOR_BYTES - x->size;
    return rfi_max(rfi_divide_up(length * x->size + lead, VECTOR_BYTES), 1);
}

/* Returns how many of a lane's `turns` vectors go to a word of hits, to need the fewest words. */
static int64_t word_vectors(const topk_planner *self, int64_t turns) {
    int64_t most = rfi_min(2 * self->element_bytes, 8);
    return rfi_divide_up(turns, rfi_divide_up(turns, most));
}

void rfi_topk_plan_warps(const topk_planner *self, topk_routing routing) {
    const topk_problem *problem = self->problem;
    int64_t k = problem->most_wanted, longest = rfi_min(self->longest, routing.longest_kept);
    bool has_columns = topk_neighbouring_rows(self) > 1 && !problem->segments.windowed &&
                       routing.longest_kept == UINT32_MAX;
    int64_t vectors = rfi_topk_row_vectors(self, longest),
            most_bytes = warp_policy.most_chunk_bytes;
    if (has_columns || problem->segments.offsets.size)
        most_bytes = rfi_clamp(k * warp_policy.chunk_bytes_per_result,
                               warp_policy.least_chunk_bytes, most_bytes);
    if (k > warp_policy.most_cut_k)
        most_bytes = 2 * (int64_t)warp_policy.most_chunk_bytes;
    most_bytes = rfi_or_else(self->forced.chunk_bytes, most_bytes);
    int64_t chunk = rfi_divide_up(vectors, rfi_divide_up(vectors, most_bytes / VECTOR_BYTES));

    /* Runs of an even number of vectors, above two, would crowd the lanes into few banks. */
    int64_t turns = rfi_divide_up(chunk, 32);
    turns |= turns > 2;
    int64_t per_word = word_vectors(self, turns);
    int32_t extent = turns * 32 < vectors ? TOPK_MANY_CHUNKS
                     : turns == per_word  ? TOPK_ONE_WORD
                                          : TOPK_ONE_CHUNK;
    bool is_roomy = longest >= warp_policy.roomy_length && k <= warp_policy.roomy_k;
    int64_t listed = rfi_min((extent == TOPK_MANY_CHUNKS ? 4 : is_roomy ? 3 : 2) * k, longest);
    int64_t slots =
        rfi_power_of_two_above(rfi_divide_up(rfi_min(listed, TOPK_WARP_MOST_LISTED), 32));
    bool sorts = problem->order == TOPK_BY_VALUE && slots > 1;
    topk_warp_shape of = {
        .type = problem->type,
        .form = has_columns                              ? TOPK_COLUMNS
                : self->is_plain && !problem->later_wins ? TOPK_PLAIN
                                                         : TOPK_GENERAL,
        .extent = extent,
        .vectors = (int32_t)per_word,
        .slots = (int32_t)slots,
        .sorted = sorts ? (int32_t)rfi_min(rfi_power_of_two_above(rfi_divide_up(k, 32)), slots) : 0,
    };
    /* The place of the last word, which needs none, is the room that its vectors may overhang. */
    int64_t words = extent == TOPK_ONE_WORD ? 0 : rfi_divide_up(turns, per_word);
    int64_t bytes =
        topk_warp_list_bytes(of) + 32 * (turns * VECTOR_BYTES + words * (int64_t)sizeof(uint32_t));
    int64_t warps = rfi_min(warp_policy.block_bytes / bytes,
                            rfi_divide_up(self->rows, RFI_SMALL_LAUNCH_BLOCKS));
    warps = rfi_clamp(warps, 1, 8);
    if (has_columns) {
        /* The columns then start in different banks. */
        bytes = rfi_round_up(bytes, BANK_ROW_BYTES) + VECTOR_BYTES;
        warps = rfi_power_of_two_above(rfi_min(topk_neighbouring_rows(self),
                                               warp_policy.column_run_bytes / self->element_bytes));
    }
    warps = rfi_min(rfi_or_else(self->forced.threads, 32 * warps),
                    TOPK_WARP_MOST_THREADS(of.type, of.form)) /
            32;
    while (warps > 1 && rfi_blocks_in_shared_memory(self->gpu, warps * bytes) < 1)
        warps /= 2;

    int64_t half_wave = self->gpu->shared_bytes / bytes * self->gpu->multiprocessors / 2;
    topk_warp_settings settings = {routing, (uint32_t)turns, (uint32_t)bytes,
                                   bytes > warp_policy.block_bytes ? (uint32_t)half_wave : 0};
    rfi_variant variant = {&warp_kernel,
                           {of.type, of.form, of.extent, of.vectors, of.slots, of.sorted}};
    rfi_add_step(self->plan, variant, rfi_divide_up(self->rows, warps), (int32_t)(32 * warps),
                 &settings, sizeof settings)
        ->shared_bytes = (int32_t)(warps * bytes);
}
