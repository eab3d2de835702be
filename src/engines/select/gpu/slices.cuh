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
/* Each of these has an mbarrier, and a bit of `parities`. */
enum { BOUNDS_ARRIVED, COUNTS_ARRIVED, RANKS_ARRIVED };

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
    RFI_ROLLED
    for (uint32_t i = self->group.blocks * SLICES + threadIdx.x;
         i < topk_count_rows(self->group.blocks) * SLICES; i += blockDim.x)
        counts_of_blocks(self)[i] = 0;
}

RFI_INLINE void wait_for_blocks(team_block *self, int32_t arrival, uint32_t bytes) {
    receive(&slice_tables(self)->barriers[arrival], self->parities >> arrival & 1, bytes);
    self->parities ^= 1 << arrival;
}

typedef struct slicing {
    rank worst;
    float scale;
    uint64_t least_key; /* Lesser keys have the last slice to themselves. */
} slicing;

/* Rounding down keeps the order. */
RFI_INLINE float as_real(bool wide, rank value) {
    if (!wide)
        return __ull2float_rz((uint64_t)value);
    return __fmaf_rz(__ull2float_rz(key_of(true, value)), 0x1p32F, __uint2float_rz(tie_of(value)));
}

/* `stretch` times the range above its worst is cut into slices. Half of a float's keys lie close to
 * zero, so a range across zero is cut only in its top binades, and the rest share a slice. Ties
 * with the range's worst key, such as a masked row's infinities, then get the last one. */
RFI_INLINE slicing slice_range(rfi_type type, rank_range range, float stretch) {
    enum { BINADES = 6 };
    bool wide = is_wide(type);
    rank zero = make_rank(wide, rfi_sign_bit(type), 0);
    rank depth = make_rank(wide, (uint64_t)BINADES << rfi_types[type].fraction_bits, 0);
    uint64_t least_key = 0;
    if (rfi_is_float(type) && !outranks(wide, range.worst, zero + UINT32_MAX) &&
        outranks(wide, range.best, zero + depth)) {
        least_key = key_of(wide, range.worst) + 1;
        range.worst = trimmed(wide, range.best - depth);
    }
    rank spread = better_rank(wide, range.best, range.worst) - range.worst;
    return {range.worst, __fdividef(SLICES - 2, stretch * as_real(wide, spread) + 1), least_key};
}

/* Slice 0 stays empty, and slice 1 holds the best. What is out of range goes to the nearest. */
RFI_INLINE uint32_t slice_of(bool wide, slicing slices, rank value) {
    float height =
        as_real(wide, better_rank(wide, value, slices.worst) - slices.worst) * slices.scale;
    return SLICES - 1 - reaches(wide, key_of(wide, value), slices.least_key) -
           min(__float2uint_rz(height), SLICES - 3);
}

/* A barrier must follow this. */
RFI_INLINE void clear_slices(const team_block *self) {
    RFI_ROLLED
    for (uint32_t slice = threadIdx.x; slice < SLICES; slice += blockDim.x)
        slice_tables(self)->counts[slice] = 0;
}

RFI_INLINE void count_in_slice(bool wide, const team_block *self, slicing slices, rank value) {
    atomicAdd(&slice_tables(self)->counts[slice_of(wide, slices, value)], 1);
}

/* A whole warp calls this. It packs the running totals of this lane's slices in pairs. */
RFI_INLINE void total_slices(const uint32_t *counts, bool has_overflowed, uint32_t *pairs) {
    const vector *mine = (const vector *)counts + lane_index() * SLICES_PER_LANE / 4;
    vector halves[] = {mine[0], mine[1]};
    uint32_t ends[SLICES_PER_LANE], sum = 0;
#pragma unroll
    for (int32_t i = 0; i < SLICES_PER_LANE; i++)
        ends[i] = sum += halves[i / 4].words[i % 4];
    uint32_t before = warp_scan(sum);
#pragma unroll
    for (int32_t i = 0; i < SLICES_PER_LANE / 2; i++)
        pairs[i] = (ends[2 * i + 1] << 16 | ends[2 * i]) + before * 0x10001;
#pragma unroll
    for (int32_t i = 0; i < SLICES_PER_LANE / 2 && has_overflowed; i++)
        pairs[i] = i == 0 && lane_index() == 0 ? TOO_MANY << 16 : TOO_MANY * 0x10001;
}

/* Sends this block's counts to every block, and waits for all of theirs. */
RFI_INLINE void exchange_counts(team_block *self) {
    enum { SENDING_WARPS = 4 }; /* That is one for each scheduler. */
    topk_slice_tables *tables = slice_tables(self);
    const team *group = &self->group;
    uint32_t warp = warp_index();
    __syncthreads();
    uint16_t *mine = counts_of_blocks(self) + group->block * SLICES;
    if (warp < SENDING_WARPS) {
        uint32_t pairs[SLICES_PER_LANE / 2];
        total_slices(tables->counts, self->state->tally.listed > self->settings->capacity, pairs);
        fence_before_sending(); /* What comes back will overwrite the ring's slots. */
#pragma unroll
        for (uint32_t turn = 0; turn < TOPK_MOST_BLOCKS / SENDING_WARPS; turn++) {
            uint32_t block = turn * SENDING_WARPS + warp;
            if (block < group->blocks)
                send_vector(block, mine + lane_index() * SLICES_PER_LANE, pairs,
                            &tables->barriers[COUNTS_ARRIVED]);
        }
    }
    wait_for_blocks(self, COUNTS_ARRIVED, group->blocks * SLICES * sizeof(uint16_t));
}

/* A block owns the slices that begin within its 2^bits places. Ordering by index needs all the
 * results in one block. */
RFI_INLINE uint32_t owner_bits(const team_block *self, uint32_t wanted) {
    uint32_t owner_bits =
        self->problem->order == TOPK_BY_INDEX ? 0 : 31 - __clz(self->group.blocks);
    return 32 - __clz((wanted - 1) >> owner_bits);
}

/* A slice has places [begin, end) in the sorted order, and this block's survivors those from
 * `place`. */
typedef struct slice_places {
    uint32_t begin, end, place;
} slice_places;

RFI_INLINE slice_places add_up_slice(const team_block *self, uint32_t slice) {
    const uint16_t *ends = counts_of_blocks(self) + slice;
    uint32_t rows = topk_count_rows(self->group.blocks);
    slice_places sums = {};
#pragma unroll
    for (uint32_t other = 0;
         other < TOPK_MOST_BLOCKS && (other % TOPK_COUNT_ROWS || other == 0 || other < rows);
         other++) {
        uint32_t begin = (ends - 1)[other * SLICES], end = ends[other * SLICES];
        sums.begin += begin, sums.end += end;
        sums.place += other < self->group.block ? end : begin;
    }
    return sums;
}

/* The whole team's survivors. */
typedef struct survivors {
    /* This goes on past a list's capacity. A cluster counts only up to the last slice wanted. */
    uint32_t count;
    slicing slices;  /* Only a cluster has these two. */
    bool is_crowded; /* A slice of this block's is too large to compare all its pairs. */
} survivors;

/* Once the block has counted its survivors by slice, this finds where each slice begins, where
 * those survivors go in it, and which places the block owns. It ends with a barrier. */
RFI_INLINE survivors place_slices(team_block *self, slicing slices, uint32_t wanted) {
    enum { MOST_PAIRS = 48 << 10 }; /* More comparisons than this take longer than best.cuh. */
    topk_slice_tables *tables = slice_tables(self);
    uint32_t bits = owner_bits(self, wanted), block = self->group.block;
    uint32_t own_begin = pinned_word(min(block << bits, wanted));
    uint32_t own_end = pinned_word(min((block + 1) << bits, wanted));
    bool is_crowded = false, sorts = self->problem->order == TOPK_BY_VALUE;
    if (threadIdx.x == 0)
        tables->edges[1] = tables->owned_begin = 0;
    exchange_counts(self);
    RFI_ROLLED
    for (uint32_t slice = threadIdx.x + 1; slice < SLICES; slice += blockDim.x) {
        slice_places at = add_up_slice(self, slice);
        tables->edges[slice + 1] = at.end, tables->places[slice] = at.place;
        /* There may be fewer survivors than are wanted, so the last slice reaches to any place. */
        uint32_t reach = slice == SLICES - 1 ? UINT32_MAX : at.end, size = at.end - at.begin;
        if (at.begin < own_begin && own_begin <= reach)
            tables->owned_begin = at.end;
        if (at.begin < own_end && own_end <= reach)
            tables->owned_end = at.end, tables->last_begin = at.end > wanted ? at.begin : at.end;
        if (at.begin < wanted && wanted <= reach)
            tables->wanted_end = at.end;
        if (at.begin >= own_begin && at.begin < own_end && (sorts || at.end > wanted))
            is_crowded |= size * max(size, sorts ? 1u << bits : 0) > MOST_PAIRS;
    }
    is_crowded = __syncthreads_or(is_crowded);
    return {tables->wanted_end, slices, is_crowded};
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
}

/* Writes the results among places [begin, end). As many lanes as can be spared share the count of
 * the better ones in a rank key's slice. */
RFI_INLINE void write_by_counting(rfi_type type, const team_block *self, tie_rule ties,
                                  slicing slices, uint32_t begin, uint32_t end, uint32_t wanted) {
    enum { MOST_LANE_BITS = 3 };
    const uint32_t *edges = slice_tables(self)->edges;
    bool wide = is_wide(type);
    rank_list ranks = own_memory(type, self).spare;
    topk_output output = own_output(type, self);
    uint32_t bits =
        min(max(__clz((end - begin - 1) | 1) - __clz(blockDim.x - 1), 0), MOST_LANE_BITS);
    uint32_t lanes = 1u << bits, member = threadIdx.x & (lanes - 1);
    RFI_ROLLED
    for (uint32_t first = begin + (warp_index() * WARP_SIZE >> bits); first < end;
         first += blockDim.x >> bits) {
        uint32_t at = first + (lane_index() >> bits), better = 0;
        rank mine = load_rank(wide, ranks, min(at, end - 1));
        uint32_t slice = slice_of(wide, slices, mine), place = edges[slice];
        RFI_ROLLED
        for (uint32_t i = place + member, last = edges[slice + 1]; i < last;) {
#pragma unroll
            for (uint32_t step = 0; step < 4; step++, i += lanes)
                better = count_if_better(wide, better,
                                         i < last ? load_rank(wide, ranks, i) : NO_RANK, mine);
        }
#pragma unroll
        for (uint32_t bit = 0; bit < MOST_LANE_BITS && bit < bits; bit++)
            better += __shfl_xor_sync(ALL_LANES, better, 1 << bit);
        if (member == 0 && at < end && place + better < wanted)
            write_result(type, self->problem, &output, place + better,
                         result_by_value(wide, ties, mine));
    }
}

RFI_INLINE void write_slices(rfi_type type, team_block *self, tie_rule ties, slicing slices,
                             bool is_crowded, uint32_t wanted) {
    const topk_slice_tables *tables = slice_tables(self);
    bool wide = is_wide(type);
    exchange_ranks(type, self, slices, wanted);
    select_memory own = own_memory(type, self);
    topk_output output = own_output(type, self);
    uint32_t begin = tables->owned_begin, end = tables->owned_end;
    /* In any order, only the last slice that is wanted needs its rank keys compared. */
    uint32_t compared =
        self->problem->order == TOPK_ANY_ORDER ? max(begin, tables->last_begin) : begin;
    RFI_ROLLED
    for (uint32_t i = begin + blockDim.x - 1 - threadIdx.x; i < compared; i += blockDim.x)
        write_result(type, self->problem, &output, i,
                     result_by_value(wide, ties, load_rank(wide, own.spare, i)));
    if (!is_crowded && self->problem->order != TOPK_BY_INDEX)
        return write_by_counting(type, self, ties, slices, compared, end, wanted);

    __syncthreads(); /* The list that was sent now serves as the spare one. */
    select_memory received = {list_from(own.spare, compared), own.ranks, own.buckets, own.scratch};
    write_best_of(type, self, ties, received, end - compared,
                  max(min(end, wanted), compared) - compared, compared);
}
