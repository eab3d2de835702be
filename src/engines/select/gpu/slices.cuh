/* How a cluster finishes a row with all of its blocks, and with no cluster barrier.
 *
 * Each block has listed its own survivors. The range above the threshold is cut into slices, and
 * the blocks send each other their counts, so that all know where each slice lies in the sorted
 * order. Each block then owns a run of slices, receives their rank keys, and writes those results.
 * A rank key is compared only with the others of its slice. */
#pragma once

#include "cuda/device/st_async.cuh"
#include "engines/select/gpu/team_block.cuh"

enum { SLICES = TOPK_SLICES, SLICES_PER_LANE = SLICES / WARP_SIZE };
enum { COUNTS_ARRIVED, RANKS_ARRIVED }; /* Each has an mbarrier, and a bit of `parities`. */

/* A block whose list has overflowed gives this as its number of survivors. */
static const uint32_t TOO_MANY = 0xffff;

RFI_INLINE topk_slice_tables *slice_tables(const team_block *self) {
    return (topk_slice_tables *)(self->shared + self->settings->slices_offset);
}

/* Row b says how many survivors block b has up to the end of each slice. */
RFI_INLINE uint16_t *counts_of_blocks(const team_block *self) {
    return (uint16_t *)(slice_tables(self) + 1);
}

/* A team barrier must follow this. */
RFI_INLINE void prepare_slices(const team_block *self) {
    if (threadIdx.x <= RANKS_ARRIVED)
        mbarrier_init(&slice_tables(self)->barriers[threadIdx.x], 1);
}

RFI_INLINE void wait_for_blocks(team_block *self, int32_t arrival, uint32_t bytes) {
    receive(&slice_tables(self)->barriers[arrival], self->parities >> arrival & 1, bytes);
    self->parities ^= 1 << arrival;
}

typedef struct slicing {
    rank worst;
    float scale;
} slicing;

/* Rounding down keeps the order. */
RFI_INLINE float as_real(bool wide, rank value) {
    if (!wide)
        return __ull2float_rz((uint64_t)value);
    return __fmaf_rz(__ull2float_rz(key_of(true, value)), 0x1p32F, __uint2float_rz(tie_of(value)));
}

/* The best of the sample marks the middle of the slices. Few elements lie as far above it as it
 * does above the threshold. */
RFI_INLINE slicing slice_above(bool wide, const team_block *self, rank threshold) {
    const rank_range *of_warps = self->state->scratch.warp_ranges;
    rank best = warp_fold_rank(wide, RFI_OP_MAX, of_warps[lane_index() & (warp_count() - 1)].best);
    rank spread = better_rank(wide, best, threshold) - threshold;
    return {threshold, __fdividef(SLICES / 2, as_real(wide, spread) + 1)};
}

/* Slice 0 holds the best. */
RFI_INLINE uint32_t slice_of(bool wide, slicing slices, rank value) {
    float height = as_real(wide, value - slices.worst) * slices.scale;
    return SLICES - 1 - min(__float2uint_rz(height), SLICES - 1);
}

/* A whole warp calls this. It packs the running totals of this lane's slices in pairs. */
RFI_INLINE void total_slices(const uint32_t *counts, bool has_overflowed, uint32_t *pairs) {
    uint32_t ends[SLICES_PER_LANE], sum = 0;
#pragma unroll
    for (int32_t i = 0; i < SLICES_PER_LANE; i++)
        ends[i] = sum += counts[lane_index() * SLICES_PER_LANE + i];
    uint32_t before = warp_scan(sum);
#pragma unroll
    for (int32_t i = 0; i < SLICES_PER_LANE / 2; i++)
        pairs[i] = has_overflowed ? TOO_MANY * 0x10001
                                  : (ends[2 * i + 1] << 16 | ends[2 * i]) + before * 0x10001;
}

/* Counts this block's survivors by slice, and waits for all the other blocks' counts. */
RFI_INLINE void exchange_counts(rfi_type type, team_block *self, slicing slices) {
    topk_slice_tables *tables = slice_tables(self);
    const team *group = &self->group;
    bool wide = is_wide(type);
    uint32_t listed = self->state->tally.listed, pairs[SLICES_PER_LANE / 2];
    bool has_overflowed = listed > self->settings->capacity;
    rank_list own = own_memory(type, self).ranks;
#pragma unroll 2
    for (uint32_t i = threadIdx.x; i < listed && !has_overflowed; i += blockDim.x)
        atomicAdd(&tables->counts[slice_of(wide, slices, load_rank(wide, own, i))], 1);
    __syncthreads();
    STAMP(5);

    if (warp_index() < group->blocks) {
        total_slices(tables->counts, has_overflowed, pairs);
        fence_before_sending(); /* What comes back will overwrite the ring's slots. */
        uint16_t *mine = counts_of_blocks(self) + group->block * SLICES;
        RFI_ROLLED
        for (uint32_t block = warp_index(); block < group->blocks; block += warp_count())
            send_vector(block, mine + lane_index() * SLICES_PER_LANE, pairs,
                        &tables->barriers[COUNTS_ARRIVED]);
    }
    wait_for_blocks(self, COUNTS_ARRIVED, group->blocks * SLICES * sizeof(uint16_t));
    STAMP(6);
}

/* A block owns the slices that begin within its 2^bits places. Ordering by index needs all the
 * results in one block. */
RFI_INLINE uint32_t owner_bits(const team_block *self, uint32_t wanted) {
    uint32_t owner_bits =
        self->problem->order == TOPK_BY_INDEX ? 0 : 31 - __clz(self->group.blocks);
    return 32 - __clz((wanted - 1) >> owner_bits);
}

/* Finds where each slice begins, where this block's survivors go in it, and which places this block
 * owns. This ends with a barrier. It returns whether any of those slices is too crowded to compare
 * all its pairs. */
RFI_INLINE bool place_slices(const team_block *self, uint32_t wanted) {
    enum { MOST_PAIRS = 48 << 10 };
    topk_slice_tables *tables = slice_tables(self);
    uint32_t bits = owner_bits(self, wanted), block = self->group.block;
    uint32_t own_begin = min(block << bits, wanted), own_end = min((block + 1) << bits, wanted);
    bool is_crowded = false, sorts = self->problem->order == TOPK_BY_VALUE;
    RFI_ROLLED
    for (uint32_t slice = threadIdx.x; slice < SLICES; slice += blockDim.x) {
        const uint16_t *ends = counts_of_blocks(self) + slice;
        uint32_t begin = 0, end = 0, place = 0;
#pragma unroll 4
        for (uint32_t other = 0; other < self->group.blocks; other++, ends += SLICES) {
            uint32_t before = slice > 0 ? ends[-1] : 0;
            begin += before, end += ends[0], place += other < block ? ends[0] : before;
        }
        tables->edges[slice + 1] = end, tables->places[slice] = place;
        if (slice == 0)
            tables->edges[0] = 0;
        /* There may be fewer survivors than are wanted, so the last slice reaches to any place. */
        uint32_t reach = slice == SLICES - 1 ? UINT32_MAX : end;
        if (own_begin == 0 ? slice == 0 : begin < own_begin && own_begin <= reach)
            tables->owned_begin = own_begin == 0 ? 0 : end;
        if (begin < own_end && own_end <= reach)
            tables->owned_end = end, tables->last_begin = end > wanted ? begin : end;
        if (begin >= own_begin && begin < own_end && (sorts || end > wanted))
            is_crowded |= (end - begin) * max(end - begin, sorts ? 1u << bits : 0) > MOST_PAIRS;
    }
    return __syncthreads_or(is_crowded);
}

/* Sends each survivor of a slice that is wanted to the same place in its owner's spare list, and
 * waits for this block's. */
RFI_INLINE void exchange_ranks(rfi_type type, team_block *self, slicing slices, uint32_t wanted) {
    topk_slice_tables *tables = slice_tables(self);
    bool wide = is_wide(type);
    select_memory own = own_memory(type, self);
    uint32_t bits = owner_bits(self, wanted), listed = self->state->tally.listed;
    uint64_t *barrier = &tables->barriers[RANKS_ARRIVED];
    RFI_ROLLED
    for (uint32_t i = threadIdx.x; i < listed; i += blockDim.x) {
        rank mine = load_rank(wide, own.ranks, i);
        uint32_t slice = slice_of(wide, slices, mine), begin = tables->edges[slice];
        if (begin >= wanted)
            continue;
        rank_list to = list_from(own.spare, atomicAdd(&tables->places[slice], 1));
        send_two_words(begin >> bits, to.leading, wide ? key_of(true, mine) : mine, barrier);
        if (wide)
            send_word(begin >> bits, to.ties, tie_of(mine), barrier);
    }
    wait_for_blocks(self, RANKS_ARRIVED,
                    (tables->owned_end - tables->owned_begin) * rfi_rank_bytes(type));
    STAMP(8);
}

/* Writes the results among places [begin, end). A few lanes share the count of the better ones in a
 * rank key's slice. */
RFI_INLINE void write_by_counting(rfi_type type, const team_block *self, tie_rule ties,
                                  slicing slices, uint32_t begin, uint32_t end, uint32_t wanted) {
    enum { LANES = 4 };
    const uint32_t *edges = slice_tables(self)->edges;
    bool wide = is_wide(type);
    rank_list ranks = own_memory(type, self).spare;
    RFI_ROLLED
    for (uint32_t first = begin; first + warp_index() * (WARP_SIZE / LANES) < end;
         first += blockDim.x / LANES) {
        uint32_t at = first + threadIdx.x / LANES, better = 0;
        rank mine = load_rank(wide, ranks, min(at, end - 1));
        uint32_t slice = slice_of(wide, slices, mine), place = edges[slice];
#pragma unroll 4
        for (uint32_t i = place + threadIdx.x % LANES; i < edges[slice + 1]; i += LANES)
            better = count_if_better(wide, better, load_rank(wide, ranks, i), mine);
#pragma unroll
        for (uint32_t distance = 1; distance < LANES; distance *= 2)
            better += __shfl_xor_sync(ALL_LANES, better, distance);
        if (threadIdx.x % LANES == 0 && at < end && place + better < wanted)
            write_result(type, self->problem, &self->state->output, place + better,
                         result_by_value(wide, ties, mine));
    }
}

RFI_INLINE void write_slices(rfi_type type, team_block *self, tie_rule ties, slicing slices,
                             bool is_crowded, uint32_t wanted) {
    const topk_slice_tables *tables = slice_tables(self);
    bool wide = is_wide(type);
    exchange_ranks(type, self, slices, wanted);
    select_memory own = own_memory(type, self);
    uint32_t begin = tables->owned_begin, end = tables->owned_end;
    /* In any order, only the last slice that is wanted needs its rank keys compared. */
    uint32_t compared =
        self->problem->order == TOPK_ANY_ORDER ? max(begin, tables->last_begin) : begin;
    RFI_ROLLED
    for (uint32_t i = begin + blockDim.x - 1 - threadIdx.x; i < compared; i += blockDim.x)
        write_result(type, self->problem, &self->state->output, i,
                     result_by_value(wide, ties, load_rank(wide, own.spare, i)));
    if (!is_crowded && self->problem->order != TOPK_BY_INDEX)
        return write_by_counting(type, self, ties, slices, compared, end, wanted);

    __syncthreads(); /* The list that was sent now serves as the spare one. */
    select_memory received = {list_from(own.spare, compared), own.ranks, own.buckets, own.scratch};
    write_best_of(type, self, ties, received, end - compared,
                  max(min(end, wanted), compared) - compared, compared);
}
