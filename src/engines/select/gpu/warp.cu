/* This kernel serves many rows of up to some thousand elements, with k up to several hundred. A
 * warp stages a row in shared memory and has it to itself, so it waits at no barrier.
 *
 * One pass over the row gives a bound that k elements surely reach, and a second lists those that
 * do. The few survivors are then selected and sorted in registers. A longer row is taken a chunk at
 * a time, under a bound that rises.
 *
 * Where rows are neighbouring columns in memory, the block's warps stage and write each other's, so
 * that their accesses are coalesced. */
#include "engines/select/gpu/ring.cuh"
#include "engines/select/gpu/warp_list.cuh"

/* A thread helps to stage and write one row, as one of its 32 members. */
typedef struct mover {
    warp_row row;
    uint32_t member;
} mover;

/* This orders the work of a row's movers and that of its warp. */
RFI_INLINE void sync_with_movers(shape of) {
    if (of.form == TOPK_COLUMNS)
        __syncthreads();
    else
        __syncwarp();
}

/* Where shared memory holds few warps, they all load and then all select. So each asks L2 for the
 * row that will take its place. */
RFI_INLINE void prefetch_later_row(shape of, const warp_row *row) {
    const topk_problem *problem = row->problem;
    int32_t size = rfi_size_of(of.type);
    int64_t later = row->segment.row + row->rows_ahead;
    if (row->rows_ahead == 0 || later >= problem->segments.rows.count)
        return;
    span elements =
        span_of(size, rfi_plain_line(size, &problem->x, later).first, size, row->segment.length);
    prefetch_vectors(size, &elements, 0, elements.end);
}

/* An odd number of turns spreads the lanes' runs over the banks. */
RFI_INLINE void stage_chunk(shape of, uint32_t first, uint32_t most_turns, warp_row *row,
                            mover *helping) {
    uint32_t turns = (row->indices.end - first + turn_length(of) - 1) / turn_length(of) | 1;
    row->first = helping->row.first = first;
    row->turns = helping->row.turns =
        of.extent == TOPK_ONE_WORD ? of.vectors : min(turns, most_turns);
    if (first > 0)
        sync_with_movers(of);
    if (row->has_vectors)
        stage_turns(rfi_size_of(of.type), &row->indices, chunk_turns(of, row),
                    worst_bits(of.type, row->problem));
    else
        stage_elements(of, &helping->row, helping->member);
    let_next_kernel_start();
    if (of.form == TOPK_PLAIN && of.extent == TOPK_ONE_CHUNK)
        prefetch_later_row(of, row);
    sync_with_movers(of);
}

/* A later chunk first tries the bound that the earlier ones left. Only ties, or data that is
 * ordered or periodic, leave too many survivors under a chunk's own bound. */
RFI_INLINE void list_chunk(shape of, const warp_row *row, uint64_t *bound, survivors *list) {
    bool wide = is_wide(of.type), is_later = row->first > 0;
    uint32_t wanted = row->segment.wanted;
    if (is_later && try_to_list(of, row, *bound, list))
        return;
    if (is_later && agreed(list->count > wanted))
        *list = keep_best(of, row, of.slots, *list, wanted);
    if (is_later && list->count == wanted) /* A later element must beat the last result so far. */
        *bound = greater_key(wide, *bound, min(list->least, rfi_all_bits(of.type) - 1) + 1);
    if (row->segment.length > of.slots * WARP_SIZE)
        *bound = greater_key(wide, *bound, bound_from_groups(of, row, wanted));
    list->least = is_later ? list->least : *bound;
    if (!try_to_list(of, row, *bound, list))
        list_with_cuts(of, row, *bound, list);
}

RFI_INLINE survivors find_survivors(shape of, uint32_t most_turns, warp_row *row, mover *helping) {
    uint32_t first = 0;
    uint64_t bound = 0;
    survivors list = {};
    RFI_ROLLED
    do {
        stage_chunk(of, first, most_turns, row, helping);
        if (row->segment.wanted > 0)
            list_chunk(of, row, &bound, &list);
        first += most_turns * turn_length(of);
    } while (of.extent == TOPK_MANY_CHUNKS && first < row->indices.end);
    return list;
}

/* Leaves the results at the front of the list, in the problem's order, and returns their number.
 * The list is seldom over three quarters full. */
RFI_INLINE uint32_t order_results(shape of, const warp_row *row, survivors list) {
    uint32_t wanted = row->segment.wanted, usual = of.slots * 3 / 4;
    if ((of.slots == 1 || (of.slots == 2 && agreed(list.count <= WARP_SIZE))) &&
        row->problem->order != TOPK_BY_INDEX) {
        sort_by_counting(of, row, list.count);
        return min(list.count, wanted);
    }
    if (of.slots > 4 && agreed(list.count > wanted && list.count <= usual * WARP_SIZE))
        list = keep_best(of, row, usual, list, wanted);
    else if (agreed(list.count > wanted))
        list = keep_best(of, row, of.slots, list, wanted);
    if (of.sorted > 0)
        sort_by_network(of, row, list.count);
    return list.count;
}

RFI_INLINE void write_results(shape of, const mover *helping, uint32_t count) {
    const warp_row *row = &helping->row;
    const topk_problem *problem = row->problem;
    int32_t size = rfi_size_of(of.type);
    topk_output output = topk_open_output(size, of.form == TOPK_PLAIN, problem, &row->segment);
    bool is_reversed = row->is_backwards && problem->order == TOPK_BY_INDEX;
#pragma unroll 4
    for (uint32_t slot = helping->member; slot < count; slot += WARP_SIZE) {
        uint32_t index = listed_index(of, row, is_reversed ? count - 1 - slot : slot);
        topk_write_slot(size, &output, slot, bits_at(of, row, index),
                        topk_index_at(&output, position_at(row, index)));
        if (of.slots == 1)
            break;
    }
    topk_write_padding(size, problem, &output, count + helping->member, problem->k, WARP_SIZE);
}

RFI_INLINE void select_row(shape of, const topk_problem *problem,
                           const topk_warp_settings *settings, const rfi_context *context,
                           int64_t number, char *shared) {
    warp_row row =
        open_row(of, problem, context, number, lane_index() == 0, shared, settings->turns);
    if (of.form == TOPK_GENERAL && row.segment.length > settings->routing.longest_kept) {
        if (lane_index() == 0)
            queue_segment(problem, &settings->routing, context, &row.segment);
        return;
    }
    mover helping = {row, lane_index()};
    row.rows_ahead = settings->rows_ahead;
    uint32_t count = order_results(of, &row, find_survivors(of, settings->turns, &row, &helping));
    __syncwarp();
    write_results(of, &helping, count);
}

/* The whole block calls this. Warps past the last row repeat it, and write nothing. */
RFI_INLINE void select_columns(shape of, const topk_problem *problem,
                               const topk_warp_settings *settings, const rfi_context *context,
                               char *shared) {
    __shared__ uint32_t counts[WARP_SIZE];
    uint32_t own = warp_index(), helped = threadIdx.x & (warp_count() - 1);
    int64_t first = block_number() * warp_count(), last = problem->segments.rows.count - 1;
    warp_row row = open_row(of, problem, context, rfi_min(first + own, last), lane_index() == 0,
                            shared + own * settings->warp_bytes, settings->turns);
    mover helping = {open_row(of, problem, context, rfi_min(first + helped, last), false,
                              shared + helped * settings->warp_bytes, settings->turns),
                     threadIdx.x >> (__ffs(warp_count()) - 1)};
    uint32_t count = order_results(of, &row, find_survivors(of, settings->turns, &row, &helping));
    if (lane_index() == 0)
        counts[own] = count;
    __syncthreads();
    if (first + helped <= last)
        write_results(of, &helping, counts[helped]);
}

#include "constants.h"

/* A short list leaves room for many warps, as long as the compiler spares the registers. */
static const int32_t MOST_THREADS = TOPK_WARP_MOST_THREADS(SPEC_TYPE, SPEC_FORM);
static const int32_t RESIDENT_THREADS = TOPK_IS_WIDE(SPEC_TYPE) || SPEC_SLOTS > 4 ? MOST_THREADS
                                        : SPEC_FORM == TOPK_COLUMNS               ? 768
                                                                                  : 1024;

KERNEL(MOST_THREADS, RESIDENT_THREADS / MOST_THREADS)
topk_warp(PARAMETER topk_problem problem, PARAMETER topk_warp_settings settings,
          PARAMETER rfi_context context) {
    extern __shared__ __align__(16) char shared[];
    const shape of = {SPEC_TYPE, SPEC_FORM, SPEC_EXTENT, SPEC_VECTORS, SPEC_SLOTS, SPEC_SORTED};
    uint32_t warp = warp_index();
    int64_t number = block_number() * warp_count() + warp;
    if (is_small_launch())
        start_early(&problem, &settings, sizeof settings);
    if (SPEC_FORM != TOPK_PLAIN || number >= problem.segments.rows.count)
        wait_for_previous_kernel(); /* A plain row waits when it is staged. */
    if (SPEC_FORM == TOPK_COLUMNS)
        select_columns(of, &problem, &settings, &context, shared);
    else if (number < problem.segments.rows.count)
        select_row(of, &problem, &settings, &context, number, shared + warp * settings.warp_bytes);
}
