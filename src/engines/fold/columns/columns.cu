/* A team folds one slice of the columns for one unit. A unit is a destination, or in the earlier
 * launches a tile or a supertile (see tiling.h). The accumulators stay in registers from the
 * first edge to the store, so x is read once for each edge and nothing else of that size moves.
 *
 * A small change here can make the assembler take more registers, or issue a gather's loads one
 * by one, which costs up to a third of the speed. Time the sparse and the large graphs after
 * any. */
#include "engines/fold/columns/gather.cuh"
#include "engines/fold/columns/heavy.cuh"

/* A whole warp calls this. Its teams each have their own window, but go through the stretches
 * together. */
RFI_INLINE void fold_stretches(columns_form form, const lane_job *job, rfi_window window,
                               partial *accumulators) {
    const fold_graph *graph = &job->problem->graph;
    const fold_tiling *tiling = &job->settings->tiling;
    int32_t top = tiling->top;
    if (graph->row_ptr.size)
        top = usable_top(tiling, job->context, window, graph->edges,
                         min(job->lanes * job->groups, WARP_SIZE));
    int64_t at = window.start, end = window.start + window.length;
    RFI_ROLLED
    while (__any_sync(ALL_LANES, at < end)) {
        stretch next = next_stretch(tiling, top, at, end, graph->edges);
        if (next.level != FOLD_ELEMENTS)
            fold_slots(form, job, next, at - window.start, accumulators);
        fold_elements(form, job, at, next.level == FOLD_ELEMENTS ? next.end - at : 0,
                      at - window.start, accumulators);
        at = next.end;
    }
}

/* A team larger than a warp is the whole block. Each warp's first group leaves its accumulators
 * in shared memory, and the team's first group joins them in order. */
RFI_INLINE void join_warps(columns_form form, const lane_job *job, partial *accumulators) {
    extern __shared__ uint64_t shared[];
    int32_t size = rfi_size_of(form.spec.work);
    uint32_t holders = blockDim.x / WARP_SIZE * job->lanes;
    char *values = (char *)shared;
    uint32_t *winners = (uint32_t *)(values + item_count(form) * holders * size);
    uint32_t mine = threadIdx.x / WARP_SIZE * job->lanes + job->lane;
#pragma unroll
    for (int32_t item = 0; item < item_count(form); item++) {
        if (lane_index() < job->lanes)
            rfi_store_bits(size, values + (item * holders + mine) * size, accumulators[item].value);
        if (lane_index() < job->lanes && form.spec.indexed)
            winners[item * holders + mine] = accumulators[item].tag;
    }
    __syncthreads();
    RFI_ROLLED
    for (uint32_t other = mine + job->lanes; job->group == 0 && other < holders;
         other += job->lanes)
#pragma unroll
        for (int32_t item = 0; item < item_count(form); item++) {
            partial theirs = {rfi_load_bits(size, values + (item * holders + other) * size),
                              form.spec.indexed ? winners[item * holders + other] : 0};
            accumulators[item] = join_partials(form.spec, accumulators[item], theirs);
        }
}

/* Leaves the team's accumulators with its first group. */
RFI_INLINE void join_groups(columns_form form, const lane_job *job, partial *accumulators) {
    uint32_t team = job->lanes * job->groups;
    RFI_ROLLED
    for (uint32_t distance = job->lanes; distance < min(team, WARP_SIZE); distance *= 2)
#pragma unroll
        for (int32_t item = 0; item < item_count(form); item++)
            accumulators[item] = join_with_lane(form.spec, accumulators[item], distance);
    if (team > WARP_SIZE)
        join_warps(form, job, accumulators);
}

RFI_INLINE void store_slot(columns_form form, const lane_job *job, const partial *accumulators) {
    const columns_settings *settings = job->settings;
    int32_t size = rfi_size_of(form.spec.work), level = settings->tiling.target;
    uint64_t values[MAX_ITEMS], winners[MAX_ITEMS];
#pragma unroll
    for (int32_t item = 0; item < item_count(form); item++)
        values[item] = accumulators[item].value, winners[item] = accumulators[item].tag;
    store_row(form, job, size, view_of_slots(job, settings->values_offset, size, level), job->unit,
              values);
    if (form.spec.indexed)
        store_row(form, job, 4, view_of_slots(job, settings->winners_offset, 4, level), job->unit,
                  winners);
}

RFI_INLINE uint32_t bits_set(columns_form form, partial total) {
    uint64_t word = total.value & rfi_all_bits(form.spec.in);
    return rfi_size_of(form.spec.in) == 8 ? __popcll(word) : __popc((uint32_t)word);
}

/* A max or min that is still the identity credits the first edge, which may have been skipped
 * for its bad source. This returns how many edges were skipped before the first good one. */
RFI_INLINE int64_t edges_skipped_first(columns_form form, const lane_job *job, rfi_window window,
                                       const partial *accumulators) {
    const fold_graph *graph = &job->problem->graph;
    bool is_unbeaten = false;
#pragma unroll
    for (int32_t item = 0; item < item_count(form); item++)
        is_unbeaten |= accumulators[item].value == rfi_identity(form.spec.op, form.spec.work);
    int64_t skipped = 0;
    RFI_ROLLED
    while (is_unbeaten && skipped < window.length &&
           !in_range(source_of(graph, window.start + skipped), graph->sources))
        skipped++;
    return skipped;
}

RFI_INLINE void store_results(columns_form form, const lane_job *job, rfi_window window,
                              const partial *accumulators) {
    const columns_problem *problem = job->problem;
    int32_t size = rfi_size_of(form.spec.out);
    bool may_skip = form.read == COLUMNS_LOOKS_UP && form.spec.indexed;
    int64_t skipped = may_skip ? edges_skipped_first(form, job, window, accumulators) : 0;
    int64_t count = window.length - skipped;
    uint64_t results[MAX_ITEMS], winners[MAX_ITEMS];
#pragma unroll
    for (int32_t item = 0; item < item_count(form); item++) {
        results[item] =
            form.purpose == COLUMNS_COUNT_BITS
                ? rfi_cast(RFI_INT32, form.spec.out, bits_set(form, accumulators[item]))
                : fold_result(form.spec, &problem->epilogue, accumulators[item].value, count);
        uint32_t position = max((uint32_t)accumulators[item].tag, (uint32_t)skipped);
        winners[item] =
            count ? winner_index(form.purpose, &problem->graph, window.start, position) : -1;
    }
    if (!form.spec.indexed || problem->out.planes.size)
        store_row(form, job, size, view_of(form, job, &problem->out, size), job->unit, results);
    if (form.spec.indexed && problem->indices.planes.size == 4)
        store_row(form, job, 4, view_of(form, job, &problem->indices, 4), job->unit, winners);
    else if (form.spec.indexed)
        store_row(form, job, 8, view_of(form, job, &problem->indices, 8), job->unit, winners);
}

/* A whole warp calls this. Integer sums have no order to keep, so where there are more slices
 * than slots, the slices add to them atomically. */
RFI_INLINE void store_slice_total(columns_form form, const lane_job *job,
                                  const partial *accumulators) {
    const columns_problem *problem = job->problem;
    uint32_t count = 0;
#pragma unroll
    for (int32_t item = 0; item < item_count(form); item++)
        count += item / form.vector < job->packs ? bits_set(form, accumulators[item]) : 0;
    RFI_ROLLED
    for (uint32_t distance = 1; distance < job->lanes; distance *= 2)
        count += __shfl_xor_sync(ALL_LANES, count, distance);
    if (!job->exists || job->group != 0 || job->lane != 0)
        return;
    int64_t slices = job->settings->slices;
    uint64_t *slot = plane_totals(job->settings, job->context->workspace, job->plane) +
                     job->slice % COLUMNS_TOTAL_SLOTS;
    if (slices == 1)
        rfi_store_bits(rfi_size_of(form.spec.out),
                       matrix_at(&problem->planes, &problem->out, job->plane, 0, 0),
                       rfi_cast(RFI_INT32, form.spec.out, count));
    else if (slices <= COLUMNS_TOTAL_SLOTS)
        *slot = count;
    else
        atomicAdd(slot, count);
}

/* Returns false for a tile or supertile that is not to be folded. The whole team gets the same
 * answer. */
RFI_INLINE bool find_window(columns_form form, const lane_job *job, rfi_window *window) {
    const fold_graph *graph = &job->problem->graph;
    const fold_tiling *tiling = &job->settings->tiling;
    bool is_elected = job->column == 0 && job->plane == 0 && job->group == 0;
    if (form.tiled && tiling->target != FOLD_ELEMENTS) {
        *window = unit_window(tiling, job->unit, graph->edges);
        return job->exists && (!graph->row_ptr.size ||
                               claim_unit(tiling, job->context, graph->row_ptr, graph->destinations,
                                          job->unit, graph->edges, is_elected));
    }
    if (!job->exists)
        return true;
    rfi_fault fault = {};
    *window = find_edges(form.spec.indexed, graph, row_ptr_rule(form.purpose), job->unit, &fault);
    if (fault.rule != RFI_FAULT_NONE && is_elected)
        report_fault(job->context, fault);
    return true;
}

RFI_INLINE void fold_unit(columns_form form, const lane_job *job, rfi_window window) {
    partial accumulators[MAX_ITEMS];
#pragma unroll
    for (int32_t item = 0; item < item_count(form); item++)
        accumulators[item] = start_partial(form.spec);
    if (form.tiled)
        fold_stretches(form, job, window, accumulators);
    else
        fold_elements(form, job, window.start, window.length, 0, accumulators);
    join_groups(form, job, accumulators);

    bool is_last = !form.tiled || job->settings->tiling.target == FOLD_ELEMENTS;
    if (is_last && form.purpose == COLUMNS_TOTAL_BITS)
        store_slice_total(form, job, accumulators);
    else if (is_last && job->group == 0)
        store_results(form, job, window, accumulators);
    else if (job->group == 0)
        store_slot(form, job, accumulators);
}

/* A row that was not set aside is shorter than a tile, so it need not look for folded tiles. */
RFI_INLINE void fold_light_row(columns_form form, const lane_job *job, rfi_window window) {
    form.tiled = false;
    fold_unit(form, job, window);
}

#include "constants.h"

KERNEL(COLUMNS_MAX_BLOCK, 1)
fold_columns(PARAMETER columns_problem problem, PARAMETER columns_settings settings,
             PARAMETER rfi_context context) {
    const bool is_gradient = SPEC_PURPOSE == COLUMNS_GRADIENT;
    const columns_form form = {
        SPEC_PURPOSE,
        {SPEC_OP, SPEC_IN, SPEC_WORK, SPEC_OUT, SPEC_WINNERS != 0 && !is_gradient, false},
        is_gradient ? SPEC_WINNERS : 0,
        SPEC_WEIGHTS,
        SPEC_READ == COLUMNS_LOOKS_UP_HEADS ? COLUMNS_LOOKS_UP : SPEC_READ,
        SPEC_READ == COLUMNS_LOOKS_UP_HEADS,
        SPEC_TILED != 0,
        SPEC_HEAVY_ROWS != 0,
        SPEC_VECTOR,
        SPEC_PACKS};
    __shared__ heavy_rows heavy;
    lane_job job = find_job(form, &problem, &settings, &context, threadIdx.x, settings.team_bits);
    hurry_next_kernel();
    if (is_small_launch())
        prefetch_parameter(&problem, sizeof problem);
    wait_for_previous_kernel();
    let_next_kernel_start();
    rfi_window window = {};
    if (!find_window(form, &job, &window))
        return;

    bool has_heavy = form.defers_heavy_rows && set_heavy_rows_aside(&job, &window, &heavy);
    uint32_t searched = 0;
    if (form.defers_heavy_rows && form.tiled && settings.heavy_edges) {
        fold_light_row(form, &job, window);
        if (!has_heavy || !take_heavy_row(form, &heavy, &searched, &job, &window))
            return;
    }
    RFI_ROLLED
    do
        fold_unit(form, &job, window);
    while (has_heavy && take_heavy_row(form, &heavy, &searched, &job, &window));
}
