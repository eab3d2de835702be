/* Shapes the launches of a columns problem. docs/kernels/fold.md describes them. */
#include <math.h>
#include <stdlib.h>

#include "engines/fold/columns/columns.h"

static const rfi_kernel columns_kernel = {
    .name = "fold_columns",
    .source = RFI_EMBEDDED("engines/fold/columns/columns.cu"),
    .constants = {"SPEC_PURPOSE", "SPEC_OP", "SPEC_IN", "SPEC_WORK", "SPEC_OUT", "SPEC_WINNERS",
                  "SPEC_WEIGHTS", "SPEC_READ", "SPEC_TILED", "SPEC_HEAVY_ROWS", "SPEC_VECTOR",
                  "SPEC_PACKS"},
    .faults = &graph_faults,
};
static const rfi_kernel total_kernel = {
    .name = "fold_total",
    .source = RFI_EMBEDDED("engines/fold/columns/total.cu"),
    .constants = {"SPEC_OUT"},
    .faults = &graph_faults,
};

static const char *const strategies[] = {"whole", "tiled", NULL};

#define KNOB(member, ...) {#member, offsetof(fold_overrides, member), __VA_ARGS__}
const rfi_knob rfi_fold_knobs[] = {
    KNOB(lanes, 1, 1024, true),
    KNOB(team, 1, COLUMNS_MAX_THREADS, true),
    KNOB(threads, 32, 256, true),
    KNOB(parts, 2, 1 << 20, false),
    KNOB(tile, 2, 1 << 20, true),
    KNOB(fanout, 2, 1024, true),
    KNOB(packs, 1, 4, true),
    KNOB(heavy, 1, 1 << 20, false),
    {0},
};

/* Edges are counted for each group of lanes, since a team's groups work side by side. */
static const struct {
    int32_t threads, busy_threads, group_edges, sparse_edges, gather_lanes, narrow_width;
    int32_t heavy_edges, sparse_heavy_edges, many_waves, row_threads;
    int32_t likely_trips, star_trips;
    int32_t least_tile, least_tile_edges, most_tile_edges, tiles, few_tiles;
    int32_t whole_edges, idle_edges, least_dense_edges, most_dense_edges, wide_bytes, join_lanes;
    int32_t least_rounds, most_rounds;
    struct {
        int32_t reads, cached_bytes, least_bytes;
    } slicings[2];
} policy = {
    /* A block of teams no larger than a warp has this many threads. The GPU starts a block about
     * every 1.2 ns, so a block must take several very short rows. */
    .threads = 128,
    .busy_threads = 1024, /* With fewer threads for each multiprocessor, teams grow. */
    .group_edges = 8,     /* If a mean row has more edges, its team grows to fill a warp. */
    .sparse_edges = 2,    /* If it has fewer than this, finding the row is most of the work. */
    .gather_lanes = 4,    /* A group has a lane to look up each of the edges in flight. */
    .narrow_width = 64,   /* Only wider rows can save a warp by more columns in a lane. */

    /* A block lasts as long as its longest row, so all its threads fold a row with more edges
     * than this together. */
    .heavy_edges = 40,
    .sparse_heavy_edges = 12, /* The limit is lower where the other rows are over at once. */
    /* If this many waves of warps each have a row, no row is set aside, and blocks are small
     * instead. Setting rows aside there gains at most 3% forward, and costs a training step a
     * tenth. */
    .many_waves = 16,
    .row_threads = 64,

    /* The planner cannot see a row's length. It tiles a graph whose longest row would likely take
     * more trips to memory than this, */
    .likely_trips = 32,
    /* or whose edges would take more than this, if one row had them all. A graph under both limits
     * saves the tiles' launch, and at worst takes as long as cuSPARSE, about 14 us. */
    .star_trips = 40,
    .least_tile = 128,
    .least_tile_edges = 16,
    .most_tile_edges = 256,
    .tiles = 32768,   /* Tiles grow until there are this few. */
    .few_tiles = 128, /* More tiles than this are joined into supertiles first. */

    /* These apply without row_ptr, where every row is known to be long. */
    .whole_edges = 4096,     /* A busy GPU leaves this many edges untiled. */
    .idle_edges = 8,         /* An idle GPU narrows its slices for more edges than this. */
    .least_dense_edges = 16, /* A tile has between these two numbers of edges. */
    .most_dense_edges = 128,
    .wide_bytes = 1024, /* L2 reads ahead along rows of this length. */
    .join_lanes = 8,    /* The last launch has narrow groups, so that many join the tiles. */
    /* Two or three long blocks for each multiprocessor beat many short ones, if all get as many. */
    .least_rounds = 2,
    .most_rounds = 3,

    /* Where each source is read many times, x is cut into slices that stay in L2. With fewer
     * reads only wider slices pay, which mostly stay, and not if each slice must read the edges'
     * weights by head again. */
    .slicings = {{.reads = 8, .cached_bytes = 48 << 20, .least_bytes = 256},
                 {.reads = 64, .cached_bytes = 32 << 20, .least_bytes = 128}},
};

typedef struct planner {
    const columns_problem *problem;
    const fold_overrides *forced;
    rfi_gpu_plan *plan;
    int64_t busy_threads;
    int32_t vector, packs;
    bool is_tiled;
    int64_t lanes, slices, strips;
    int64_t groups;      /* in a row's team */
    int64_t heavy_edges; /* columns_settings explains this. */
} planner;

static int64_t columns_per_lane(const planner *self) {
    return (int64_t)self->vector * self->packs;
}

static bool looks_up(const columns_problem *problem) {
    return problem->graph.col_idx.size || problem->weights.planes.size;
}

/* Returns the most neighbouring columns that every matrix can move in one access. */
static int32_t choose_vector(const columns_problem *problem) {
    int32_t vector = (int32_t)rfi_min(16 / rfi_size_of(problem->spec.in), 8);
    while (problem->width % vector != 0 || problem->head_width % vector != 0)
        vector /= 2;
    vector = rfi_fit_matrix(vector, &problem->planes, &problem->x);
    vector = rfi_fit_matrix(vector, &problem->planes, &problem->indices);
    vector = rfi_fit_matrix(vector, &problem->planes, &problem->winners);
    return problem->purpose == COLUMNS_TOTAL_BITS
               ? vector
               : rfi_fit_matrix(vector, &problem->planes, &problem->out);
}

/* Returns whether a graph's mean row has under `edges` edges. */
static bool has_rows_under(const fold_graph *graph, int64_t edges) {
    return graph->row_ptr.size && graph->edges / graph->destinations < edges;
}

/* Returns how many packs of `vector` columns a lane holds: up to 8 columns or 16 bytes, if a
 * group has so many. Twice that of 64-bit elements saves short rows a warp if they are wide, and
 * halves the instructions for rows that have hardly any edges. */
static int32_t choose_packs(const columns_problem *problem, int32_t vector) {
    bool is_short =
        has_rows_under(&problem->graph, problem->width > policy.narrow_width ? policy.group_edges
                                                                             : policy.sparse_edges);
    int64_t columns = rfi_clamp(16 / rfi_size_of(problem->spec.in), is_short ? 4 : 2, 8);
    int32_t packs = (int32_t)rfi_clamp(columns / vector, 1, 4);
    while (packs > 1 && looks_up(problem) &&
           policy.gather_lanes * vector * packs / 2 >= problem->width)
        packs /= 2;
    return packs;
}

static int32_t choose_read(const planner *self) {
    const columns_problem *problem = self->problem;
    int64_t size = problem->x.planes.size;
    if (looks_up(problem))
        return problem->head_width ? COLUMNS_LOOKS_UP_HEADS : COLUMNS_LOOKS_UP;
    bool is_wide = self->vector * size == 16 && problem->width * size >= policy.wide_bytes;
    return is_wide && self->is_tiled && !problem->graph.row_ptr.size ? COLUMNS_READS_AHEAD
                                                                     : COLUMNS_IN_SEQUENCE;
}

static rfi_variant choose_variant(const planner *self) {
    const columns_problem *problem = self->problem;
    const fold_spec *spec = &problem->spec;
    int32_t winners = spec->indexed ? 4 : problem->winners.planes.size;
    return (rfi_variant){&columns_kernel,
                         {problem->purpose, spec->op, spec->in, spec->work, spec->out, winners,
                          problem->weight_type, choose_read(self), self->is_tiled,
                          self->heavy_edges > 0, self->vector, self->packs}};
}

static int64_t choose_lanes(const planner *self) {
    const columns_problem *problem = self->problem;
    const fold_graph *graph = &problem->graph;
    int64_t lanes = rfi_power_of_two_above(rfi_divide_up(problem->width, columns_per_lane(self)));
    int64_t lane_bytes = columns_per_lane(self) * problem->x.planes.size;
    int64_t reads = graph->edges / rfi_max(graph->sources, graph->destinations);
    for (int32_t i = problem->head_width > 0; graph->col_idx.size && i < RFI_COUNT(policy.slicings);
         i++) {
        int64_t cached = policy.slicings[i].cached_bytes / rfi_max(graph->sources, 1);
        while (reads >= policy.slicings[i].reads && cached >= policy.slicings[i].least_bytes &&
               lanes * lane_bytes > cached)
            lanes /= 2;
    }
    return looks_up(problem) ? rfi_max(lanes, policy.gather_lanes) : lanes;
}

static void set_lanes(planner *self, int64_t lanes) {
    const columns_problem *problem = self->problem;
    self->lanes = rfi_min(lanes, 32);
    self->slices = rfi_max(rfi_divide_up(problem->width, self->lanes * columns_per_lane(self)), 1);
    self->strips = self->slices * problem->planes.count;
}

/* Returns how many groups of lanes work on a unit of about `edges` edges or partials. */
static int64_t choose_groups(const planner *self, int64_t units, int64_t edges) {
    if (self->forced->team)
        return rfi_max(self->forced->team / self->lanes, 1);
    int64_t most = COLUMNS_MAX_THREADS / self->lanes, in_a_warp = 32 / self->lanes;
    int64_t groups = rfi_min(rfi_power_of_two_above(edges / policy.group_edges + 1) / 2, in_a_warp);
    groups = rfi_max(groups, 1);
    while (groups < most && groups * 2 * 2 <= edges &&
           (units * self->strips * self->lanes * groups < self->busy_threads ||
            edges > groups * policy.most_tile_edges))
        groups *= 2;
    return groups;
}

/* The estimate takes the degrees to follow a power law. */
static double likely_longest_row(const fold_graph *graph) {
    double rows = (double)graph->destinations;
    return (double)graph->edges / fmin(rows, 3 * cbrt(rows));
}

/* A graph that leaves the GPU idle ends with its longest row, so its teams grow to suit that. */
static int64_t choose_row_groups(const planner *self) {
    const fold_graph *graph = &self->problem->graph;
    int64_t groups = choose_groups(self, graph->destinations, graph->edges / graph->destinations);
    while (graph->row_ptr.size && !self->forced->team && self->lanes * groups < 32 &&
           graph->destinations * self->strips <= self->busy_threads / (4 * self->lanes * groups) &&
           likely_longest_row(graph) > (double)(policy.gather_lanes * groups))
        groups *= 2;
    return groups;
}

static int64_t choose_heavy_edges(const planner *self, int64_t groups) {
    const fold_graph *graph = &self->problem->graph;
    int64_t team = self->lanes * groups;
    int64_t usual =
        has_rows_under(graph, policy.sparse_edges) ? policy.sparse_heavy_edges : policy.heavy_edges;
    int64_t least = rfi_or_else(self->forced->heavy, usual) * groups;
    if (!graph->row_ptr.size || team > 32 || graph->edges <= least)
        return 0;
    bool has_a_warp_a_row =
        team == 32 && graph->edges / graph->destinations >= policy.group_edges &&
        graph->destinations * self->strips >= policy.many_waves * self->busy_threads / team;
    return has_a_warp_a_row && !self->forced->heavy ? 0 : least;
}

static int64_t choose_threads(const planner *self, int64_t team) {
    bool has_own_row = team == 32 && self->problem->graph.row_ptr.size && !self->heavy_edges;
    int64_t threads = has_own_row ? policy.row_threads : policy.threads;
    return team > 32 ? team : rfi_or_else(self->forced->threads, threads);
}

/* Returns how many groups fold a long row. */
static int64_t heavy_groups(const planner *self) {
    int64_t groups = self->groups;
    return self->heavy_edges ? choose_threads(self, self->lanes * groups) / self->lanes : groups;
}

static void add_launch(const planner *self, columns_settings settings, int64_t units,
                       int64_t groups) {
    const fold_spec *spec = &self->problem->spec;
    int64_t team = self->lanes * groups, threads = choose_threads(self, team);
    settings.lane_bits = (int8_t)rfi_log2(self->lanes);
    settings.team_bits = (int8_t)rfi_log2(team);
    settings.units = units;
    settings.slices = self->slices;
    rfi_step *step = rfi_add_step(self->plan, choose_variant(self),
                                  rfi_divide_up(units * self->strips, threads / team),
                                  (int32_t)threads, &settings, sizeof settings);
    if (team > 32 || settings.heavy_edges)
        step->shared_bytes = (int32_t)(threads / 32 * self->lanes * columns_per_lane(self) *
                                       (rfi_size_of(spec->work) + 4 * spec->indexed));
}

static int64_t choose_dense_tile(const planner *self) {
    int64_t edges = self->problem->graph.edges, groups = COLUMNS_MAX_THREADS / self->lanes;
    int64_t busy_edges = (int64_t)((double)edges * (double)(self->strips * self->lanes) /
                                   (double)self->busy_threads);
    int64_t each = rfi_clamp(rfi_power_of_two_above(busy_edges / 2 + 1), policy.least_dense_edges,
                             policy.most_dense_edges);
    int64_t multiprocessors = self->busy_threads / policy.busy_threads;
    for (int64_t longer = 2 * each; longer <= policy.most_tile_edges; longer *= 2) {
        int64_t blocks = rfi_divide_up(edges, longer * groups) * self->strips;
        int64_t rounds = rfi_divide_up(blocks, multiprocessors);
        if (rounds >= policy.least_rounds && rounds <= policy.most_rounds &&
            20 * blocks >= 19 * rounds * multiprocessors)
            return longer * groups;
    }
    return each * groups;
}

static int64_t choose_tile(const planner *self, int64_t groups) {
    const fold_graph *graph = &self->problem->graph;
    if (!graph->row_ptr.size)
        return choose_dense_tile(self);
    int64_t tile = rfi_power_of_two_above(graph->edges / policy.tiles * self->strips);
    return rfi_max(rfi_min(tile, groups * policy.most_tile_edges),
                   rfi_max(groups * policy.least_tile_edges, policy.least_tile));
}

/* Teams shrink towards one wave of them. A graph's tile needs only a warp, which searches, since
 * most find nothing to fold. */
static int64_t choose_tile_groups(const planner *self, int32_t level, int64_t units) {
    bool searches = self->problem->graph.row_ptr.size;
    int64_t team = COLUMNS_MAX_THREADS;
    while (level == FOLD_TILES && team > (searches ? 32 : policy.threads) &&
           units * self->strips * team > (1 + searches) * self->busy_threads)
        team /= 2;
    return rfi_max(rfi_or_else(self->forced->team, team), 32) / self->lanes;
}

/* Returns the settings for the last launch. */
static columns_settings add_tile_launches(const planner *self, columns_settings settings,
                                          int64_t groups) {
    const columns_problem *problem = self->problem;
    bool is_dense = !problem->graph.row_ptr.size;
    int64_t edges = problem->graph.edges, most_groups = COLUMNS_MAX_THREADS / self->lanes;
    int64_t tile = rfi_or_else(self->forced->tile, choose_tile(self, groups));
    fold_tiling tiling = rfi_plan_tiling(self->plan, edges, tile, self->forced->fanout,
                                         policy.few_tiles * (is_dense ? most_groups : groups));
    int64_t partials = rfi_slot_count(&tiling, edges) * problem->planes.count * problem->width;
    settings.values_offset =
        rfi_add_workspace(self->plan, partials * rfi_size_of(problem->spec.work));
    settings.winners_offset = rfi_add_workspace(self->plan, partials * 4 * problem->spec.indexed);
    for (int32_t level = FOLD_TILES; level <= tiling.top; level++) {
        settings.tiling = rfi_tiling_for(tiling, level);
        int64_t units = units_before(&tiling, level, edges);
        add_launch(self, settings, units, choose_tile_groups(self, level, units));
    }
    settings.tiling = tiling;
    return settings;
}

/* A row's edges are looked up a group's worth at a time, and then gathered a few at a time. */
static double trips_for(const planner *self, double edges, int64_t groups) {
    return edges / (double)groups * (1.0 / policy.gather_lanes + 1.0 / (double)self->lanes);
}

static bool wants_tiles(const planner *self) {
    const fold_graph *graph = &self->problem->graph;
    int64_t groups = heavy_groups(self);
    if (graph->row_ptr.size)
        return trips_for(self, likely_longest_row(graph), groups) > policy.likely_trips ||
               trips_for(self, (double)graph->edges, groups) > policy.star_trips;
    bool is_busy = self->strips * self->lanes * groups >= 4 * self->busy_threads;
    return graph->edges > groups * (is_busy ? policy.whole_edges : 4 * policy.least_dense_edges);
}

/* Narrower slices make more blocks, and more groups in each. */
static void spread_dense_rows(planner *self) {
    int64_t edges = self->problem->graph.edges;
    while (self->lanes * self->packs > 2 && edges > self->groups * policy.idle_edges &&
           2 * self->strips * COLUMNS_MAX_THREADS <= self->busy_threads) {
        int64_t lanes = self->packs > 1 ? self->lanes : self->lanes / 2;
        self->packs = (self->packs + 1) / 2;
        set_lanes(self, lanes);
        self->groups = choose_groups(self, 1, edges);
    }
}

/* A plane of one slice needs no totals. Up to COLUMNS_TOTAL_SLOTS slices each have their own. */
static int64_t add_totals(const planner *self) {
    int64_t planes = self->problem->planes.count;
    if (self->problem->purpose != COLUMNS_TOTAL_BITS || self->slices == 1)
        return 0;
    if (self->slices <= COLUMNS_TOTAL_SLOTS)
        return rfi_add_workspace(self->plan, planes * self->slices * 8);
    return rfi_add_zeroed_workspace(self->plan, planes * COLUMNS_TOTAL_SLOTS * 8);
}

static void shape_teams(planner *self) {
    set_lanes(self, rfi_or_else(self->forced->lanes, choose_lanes(self)));
    self->groups = choose_row_groups(self);
    self->heavy_edges = choose_heavy_edges(self, self->groups);
}

/* On an idle GPU, narrow slices and large blocks put many more threads on a long row, at no cost to
 * the short ones. This takes that shape if it saves the tiles. */
static void spread_graph_rows(planner *self) {
    static const fold_overrides widest = {.lanes = 4, .team = 32, .threads = COLUMNS_MAX_BLOCK};
    planner spread = *self;
    spread.forced = &widest;
    shape_teams(&spread);
    bool is_idle =
        self->problem->graph.destinations <= self->busy_threads / widest.team / spread.strips;
    if (is_idle && wants_tiles(self) && !wants_tiles(&spread))
        *self = spread;
}

int32_t rfi_add_columns(const columns_problem *problem, const rfi_gpu_facts *gpu, int32_t strategy,
                        const fold_overrides *forced, rfi_gpu_plan *plan) {
    const fold_graph *graph = &problem->graph;
    planner self = {problem, forced, plan,
                    .busy_threads = policy.busy_threads * gpu->multiprocessors};
    self.vector = choose_vector(problem);
    self.packs =
        (int32_t)rfi_min(choose_packs(problem, self.vector), rfi_or_else(forced->packs, 4));
    shape_teams(&self);
    bool is_free = !forced->tile && !forced->lanes && !forced->team && !forced->threads;
    if (strategy == COLUMNS_UNFORCED && graph->row_ptr.size && is_free)
        spread_graph_rows(&self);
    if (strategy == COLUMNS_UNFORCED)
        strategy = forced->tile || wants_tiles(&self) ? COLUMNS_TILED : COLUMNS_WHOLE;
    if (strategy == COLUMNS_WHOLE && !graph->row_ptr.size && !forced->lanes)
        spread_dense_rows(&self);

    columns_settings settings = {.totals_offset = add_totals(&self)};
    self.is_tiled =
        (strategy == COLUMNS_TILED && graph->edges > 0) || graph->edges > FOLD_LONGEST_RUN;
    if (self.is_tiled)
        settings = add_tile_launches(&self, settings, heavy_groups(&self));
    if (self.is_tiled && !graph->row_ptr.size && problem->purpose != COLUMNS_TOTAL_BITS) {
        set_lanes(&self, rfi_min(self.lanes, policy.join_lanes));
        self.groups = choose_groups(&self, 1, settings.tiling.tiles);
    }
    settings.heavy_edges = (int32_t)self.heavy_edges;
    add_launch(&self, settings, graph->destinations, self.groups);
    if (problem->purpose == COLUMNS_TOTAL_BITS && self.slices > 1) {
        settings.slices = self.slices;
        rfi_add_step(plan, (rfi_variant){&total_kernel, {problem->spec.out}},
                     rfi_divide_up(problem->planes.count, COLUMNS_TOTAL_WARPS),
                     32 * COLUMNS_TOTAL_WARPS, &settings, sizeof settings);
    }
    return strategy;
}

rf_status rfi_plan_columns(const void *untyped, const rfi_gpu_facts *gpu, const char *text,
                           rfi_gpu_plan *plan) {
    const columns_problem *problem = untyped;
    fold_overrides forced = {0};
    int32_t strategy = COLUMNS_UNFORCED;
    RFI_TRY(rfi_read_strategy(text, strategies, rfi_fold_knobs, &strategy, &forced));
    if (problem->graph.destinations > 0 && problem->planes.count > 0 &&
        (problem->width > 0 || problem->purpose == COLUMNS_TOTAL_BITS))
        plan->strategy = strategies[rfi_add_columns(problem, gpu, strategy, &forced, plan)];
    return RF_OK;
}
