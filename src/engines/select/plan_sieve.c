/* Plans the selection's launches before and after its teams: the sieve, and the merges. */
#include <math.h>

#include "engines/select/geometry.h"
#include "engines/select/planner.h"

static const rfi_kernel guess_kernel = {
    .name = "topk_guess",
    .source = RFI_EMBEDDED("engines/select/gpu/guess.cu"),
    .constants = {"SPEC_TYPE"},
    .faults = &select_faults,
};
static const rfi_kernel sieve_kernel = {
    .name = "topk_sift",
    .source = RFI_EMBEDDED("engines/select/gpu/sieve.cu"),
    .constants = {"SPEC_TYPE"},
    .faults = &select_faults,
};
static const rfi_kernel merge_kernel = {
    .name = "topk_merge",
    .source = RFI_EMBEDDED("engines/select/gpu/merge.cu"),
    .constants = {"SPEC_TYPE", "SPEC_SORTS"},
    .faults = &select_faults,
};
static const rfi_kernel columns_kernel = {
    .name = "topk_write_columns",
    .source = RFI_EMBEDDED("engines/select/gpu/write_columns.cu"),
    .constants = {"SPEC_TYPE"},
    .faults = &select_faults,
};

static const struct {
    int32_t all_samples, fewest_samples, most_samples, max_stride, draws, run;
    int32_t fewest_groups, results_per_group, busy_groups, one_wave_tiles, waves, column_results;
    double least_deviations, safe_deviations;
} policy = {
    /* Each sample costs a sector, so many rows get fewer each. */
    .all_samples = 1 << 19,
    .fewest_samples = 512,
    .most_samples = 2048,
    .max_stride = 1024,
    .draws = 4, /* A thread takes about this many samples. */
    .run = 4,   /* This many neighbours in a contiguous row are sampled together. */
    .fewest_groups = 128,
    .results_per_group = 2, /* More groups guess a large k more closely, */
    .busy_groups = 256,     /* but more than this cost too much when the rows fill the GPU. */
    /* The sieve has one wave of blocks if each then takes at most this many tiles. Otherwise it has
     * several, so that a last one that is partly empty matters little. */
    .one_wave_tiles = 7,
    .waves = 6,
    .column_results = 1 << 17, /* From this many results, it pays to coalesce their writes. */
    /* A row whose list overflows is read again, and slowly if it is strided. So the list has room
     * for this many standard deviations, and for the second number if the workspace allows. */
    .least_deviations = 3.5,
    .safe_deviations = 7,
};

static int64_t add_ranks(const topk_planner *self, int64_t row_capacity) {
    return rfi_add_workspace(self->plan, topk_rank_bytes(self, self->rows * row_capacity));
}

topk_lists rfi_topk_add_lists(const topk_planner *self, int64_t row_capacity) {
    int64_t counts = rfi_add_workspace(self->plan, self->rows * (int64_t)sizeof(uint32_t));
    return (topk_lists){counts, add_ranks(self, row_capacity), row_capacity};
}

static bool should_write_columns(const topk_planner *self) {
    const topk_problem *problem = self->problem;
    return topk_neighbouring_rows(self) > 1 && problem->values.step != problem->values.size &&
           self->rows * problem->most_wanted >= policy.column_results;
}

typedef struct guessing {
    int64_t groups, stride;
    bool writes_columns;
} guessing;

/* The workspace may take a tenth of the input and four times the output. Ordering the results may
 * need one list of k, and the candidates' own for the other. */
static int64_t room_for_candidates(const topk_planner *self, guessing sample) {
    const topk_problem *problem = self->problem;
    int64_t k = problem->most_wanted;
    int64_t bytes = self->typical * self->element_bytes / 10 +
                    4 * k * (self->element_bytes + problem->indices.size) - TOPK_WINDOW_BYTES -
                    2 * (int64_t)sizeof(uint32_t);
    bool may_spill = problem->order != TOPK_ANY_ORDER || sample.writes_columns;
    return bytes / topk_rank_bytes(self, 1) - (may_spill ? k : 0);
}

static int64_t most_candidates(const topk_planner *self, guessing sample, double deviations) {
    double most = rfi_most_survivors(self->problem->most_wanted, sample.stride, sample.groups,
                                     RFI_SIEVE_DEVIATIONS, deviations);
    return rfi_max((int64_t)fmin(most, (double)self->longest), 1);
}

static bool candidates_fit(const topk_planner *self, guessing sample) {
    return most_candidates(self, sample, policy.least_deviations) <=
           room_for_candidates(self, sample);
}

/* Returns the sparsest sample, up to this one, whose candidates fit, or else the densest. */
static guessing make_denser(const topk_planner *self, guessing sample) {
    int64_t densest = rfi_densest_stride(self->problem->most_wanted, sample.groups);
    sample.stride = rfi_max(sample.stride, densest);
    while (sample.stride > densest && !candidates_fit(self, sample))
        sample.stride = rfi_max(sample.stride * 3 / 4, densest);
    return sample;
}

/* A narrow type leaves little room. Its guess may then need more groups, and its results may have
 * to go without being coalesced. */
static guessing plan_guess(const topk_planner *self) {
    int64_t samples =
        rfi_clamp(policy.all_samples / self->rows, policy.fewest_samples, policy.most_samples);
    int64_t stride = rfi_clamp(rfi_divide_up(self->longest, samples), 1, policy.max_stride);
    int64_t groups = rfi_max(self->problem->most_wanted / policy.results_per_group,
                             self->longest / stride / policy.draws);
    bool is_busy = self->rows > self->gpu->multiprocessors;
    groups = rfi_clamp(rfi_power_of_two_above(groups), policy.fewest_groups,
                       is_busy ? policy.busy_groups : TOPK_GUESS_MOST_THREADS);
    guessing sample = {groups, rfi_or_else(self->forced.stride, stride),
                       should_write_columns(self)};
    while (!candidates_fit(self, make_denser(self, sample)) &&
           sample.groups < rfi_min(TOPK_GUESS_MOST_THREADS, self->longest / policy.draws))
        sample.groups *= 2;
    sample.writes_columns &= candidates_fit(self, make_denser(self, sample));
    return make_denser(self, sample);
}

bool rfi_topk_sieve_fits(const topk_planner *self) {
    return self->rows <= INT32_MAX && !self->problem->segments.offsets.size &&
           candidates_fit(self, plan_guess(self));
}

/* A tile of the sieve, or of the writes, has this many rows. */
static int64_t tile_rows(const topk_planner *self) {
    return rfi_min(topk_neighbouring_rows(self), TOPK_SIEVE_MOST_ROWS);
}

/* Returns how many of a row's tiles a block takes. The hits of `most` are likely to fit. */
static int64_t block_tiles(const topk_planner *self, int64_t groups, int64_t row_tiles,
                           int64_t most) {
    int64_t wave = (int64_t)TOPK_SIEVE_BLOCKS * self->gpu->multiprocessors;
    int64_t tiles = rfi_divide_up(row_tiles, rfi_max(wave / groups, 1));
    if (tiles > rfi_min(policy.one_wave_tiles, most))
        tiles = rfi_divide_up(groups * row_tiles, policy.waves * wave);
    return rfi_max(rfi_min(tiles, most), 1);
}

static void add_sifting(const topk_planner *self, int64_t candidates) {
    rfi_type type = self->problem->type;
    int64_t rows = tile_rows(self), members = TOPK_SIEVE_THREADS / rows;
    int64_t groups = rfi_divide_up(self->rows, rows), length = members * topk_sieve_items(type);
    int64_t row_tiles = rfi_max(rfi_divide_up(self->longest, length), 1);
    int64_t room = (TOPK_SIEVE_WAITING / rows - 1) | 1; /* The rows start in different banks. */
    int64_t tiles = block_tiles(self, groups, row_tiles, room * row_tiles / candidates);
    topk_sieve_settings settings = {.sieve = self->sieve,
                                    .rows = (uint32_t)rows,
                                    .members = (uint32_t)members,
                                    .row_groups = (uint32_t)groups,
                                    .tiles = (uint32_t)tiles,
                                    .room = (uint32_t)room};
    rfi_add_step(self->plan, (rfi_variant){&sieve_kernel, {type}},
                 groups * rfi_divide_up(row_tiles, tiles), TOPK_SIEVE_THREADS, &settings,
                 sizeof settings)
        ->shared_bytes = (int32_t)topk_rank_bytes(self, TOPK_SIEVE_WAITING);
}

rf_status rfi_topk_plan_sieve(topk_planner *self) {
    guessing sample = plan_guess(self);
    self->sieve.windows_offset = rfi_add_workspace(self->plan, self->rows * TOPK_WINDOW_BYTES);
    int64_t likely = most_candidates(self, sample, policy.least_deviations);
    int64_t safe = most_candidates(self, sample, policy.safe_deviations);
    self->sieve.candidates =
        rfi_topk_add_lists(self, rfi_clamp(room_for_candidates(self, sample), likely, safe));
    self->candidates = most_candidates(self, sample, 0);
    self->writes_columns = sample.writes_columns;
    topk_guess_settings guess = {self->sieve, (uint32_t)sample.stride,
                                 tile_rows(self) > 1 ? 0 : (uint32_t)rfi_log2(policy.run)};
    rfi_add_step(self->plan, (rfi_variant){&guess_kernel, {self->problem->type}}, self->rows,
                 (int32_t)sample.groups, &guess, sizeof guess);
    add_sifting(self, likely);
    return rfi_topk_plan_teams(self, rfi_topk_choose_team(self));
}

/* The first launch sorts in shared memory, with two lists and buckets. */
static int64_t sorting_bytes(const topk_planner *self, int64_t threads) {
    return rfi_bucket_bytes(2 * (uint32_t)threads) +
           2 * topk_rank_bytes(self, threads * TOPK_MERGE_RUN);
}

/* The launches take turns reading one list and writing the other. This returns where the results
 * end up, unless the last launch writes them. */
static topk_lists plan_merges(const topk_planner *self) {
    int64_t length = self->spill.row_capacity, threads = TOPK_MERGE_THREADS;
    while (rfi_blocks_in_shared_memory(self->gpu, sorting_bytes(self, threads)) == 0)
        threads /= 2;
    int64_t chunk = threads * TOPK_MERGE_RUN, other = self->sieve.candidates.ranks_offset;
    if ((length > chunk || self->writes_columns) && self->sieve.candidates.row_capacity < length)
        other = add_ranks(self, length);
    topk_merge_settings settings = {.from = self->spill, .chunk = (uint32_t)chunk};
    for (int64_t sorted = chunk; settings.run_length < length; sorted *= 2) {
        bool sorts = sorted == chunk, writes = sorted >= length && !self->writes_columns;
        settings.to_offset = writes ? -1 : other;
        settings.chunks = rfi_divide_up(writes ? self->problem->k : length, chunk);
        rfi_add_step(self->plan, (rfi_variant){&merge_kernel, {self->problem->type, sorts}},
                     self->rows * settings.chunks, (int32_t)(sorts ? 2 * threads : threads),
                     &settings, sizeof settings)
            ->shared_bytes =
            (int32_t)(sorts ? sorting_bytes(self, threads) : topk_rank_bytes(self, chunk));
        other = settings.from.ranks_offset;
        settings.from.ranks_offset = settings.to_offset;
        settings.run_length = sorted;
    }
    return settings.from;
}

void rfi_topk_plan_spill(const topk_planner *self) {
    topk_lists results = self->needs_merges ? plan_merges(self) : self->spill;
    if (!self->writes_columns)
        return;
    int64_t rows = tile_rows(self);
    topk_columns_settings settings = {results, rfi_divide_up(self->rows, rows), (uint32_t)rows,
                                      (uint32_t)(TOPK_COLUMNS_THREADS / rows)};
    int64_t stretches =
        rfi_divide_up(self->problem->k, (int64_t)settings.members * TOPK_COLUMNS_SLOTS);
    rfi_add_step(self->plan, (rfi_variant){&columns_kernel, {self->problem->type}},
                 settings.row_groups * stretches, TOPK_COLUMNS_THREADS, &settings, sizeof settings);
}
