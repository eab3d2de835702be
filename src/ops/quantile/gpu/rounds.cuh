/* A team narrows each target's range of keys, a round at a time, until one key is left.
 *
 * In a round the distinct ranges share the buckets, and the team counts the keys in them. A target
 * then moves to its bucket, less whatever lies beyond the extremes that were seen, so ties and
 * narrow data take few rounds. Every block of the team draws the same conclusion from the same
 * tally, and keeps its own copy of the targets. */
#pragma once

#include "ops/quantile/gpu/passes.cuh"

RFI_INLINE uint32_t tally_words(const team_block *self) {
    return quantile_tally_words(bucket_count(self), self->problem->count);
}

RFI_INLINE void clear_tally(const team_block *self, uint32_t *tally, uint32_t first,
                            uint32_t stride) {
    RFI_ROLLED
    for (uint32_t i = first; i < tally_words(self) / 4; i += stride)
        ((uint4 *)tally)[i] = make_uint4(0, 0, 0, 0);
}

/* The tallies for each team's first round come first, and start as zeros. */
RFI_INLINE uint32_t *common_tally(const team_block *self, const team *group, uint32_t round) {
    uint32_t number = round % QUANTILE_TALLIES * group->count + group->index;
    return (uint32_t *)(self->context->workspace + self->settings->tallies_offset) +
           number * tally_words(self);
}

/* Replaces the block's tally with the team's. One team barrier is enough, since the tally that is
 * cleared for the next round was last read before the previous barrier. */
RFI_INLINE void merge_in_grid(const team_block *self) {
    team group = self->state->group;
    group.kind = RFI_TEAM_GRID; /* as a constant */
    uint32_t round = self->state->rounds;
    uint32_t *own = tally_of(self), *common = common_tally(self, &group, round);
    clear_tally(self, common_tally(self, &group, round + 1), group.block * blockDim.x + threadIdx.x,
                group.blocks * blockDim.x);
#pragma unroll 2
    for (uint32_t i = threadIdx.x; i < tally_words(self); i += blockDim.x) {
        if (own[i] > 0 && i < bucket_count(self) + QUANTILE_TOTALS)
            atomicAdd(&common[i], own[i]);
        else if (own[i] > 0)
            atomicMax(&common[i], own[i]);
    }
    team_sync(&group);
#pragma unroll 2
    for (uint32_t i = threadIdx.x; i < tally_words(self) / 4; i += blockDim.x)
        ((uint4 *)own)[i] = ((const uint4 *)common)[i];
    if (threadIdx.x == 0)
        self->state->group.awaited = group.awaited, self->state->rounds = round + 1;
    __syncthreads();
}

/* Does the same by reading the other blocks' tallies. */
RFI_INLINE void merge_in_cluster(const team_block *self) {
    team group = self->state->group;
    group.kind = RFI_TEAM_CLUSTER;
    uint4 *own = (uint4 *)tally_of(self), merged[QUANTILE_CLUSTER_VECTORS] = {};
    team_sync(&group);
#pragma unroll
    for (uint32_t v = 0, i = threadIdx.x; v < QUANTILE_CLUSTER_VECTORS; v++, i += blockDim.x) {
        bool are_counts = 4 * i < bucket_count(self) + QUANTILE_TOTALS;
#pragma unroll 2
        for (uint32_t block = 0; block < group.blocks && 4 * i < tally_words(self); block++) {
            uint4 a = merged[v], b = *(const uint4 *)in_member(&group, block, &own[i]);
            merged[v] =
                are_counts ? make_uint4(a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w)
                           : make_uint4(max(a.x, b.x), max(a.y, b.y), max(a.z, b.z), max(a.w, b.w));
        }
    }
    team_sync(&group);
#pragma unroll
    for (uint32_t v = 0, i = threadIdx.x; v < QUANTILE_CLUSTER_VECTORS; v++, i += blockDim.x)
        if (4 * i < tally_words(self))
            own[i] = merged[v];
    __syncthreads();
}

/* Ends the counting. Each bucket then holds the team's count of the keys up to its end. */
RFI_INLINE void finish_tally(const team_block *self) {
    __syncthreads();
    if (RFI_ARCH >= 90 && self->settings->is_cluster)
        merge_in_cluster(self);
    else if (self->state->group.blocks > 1)
        merge_in_grid(self);
    uint32_t vectors = max(bucket_count(self) / 4 >> 31 - __clz(blockDim.x), 1), sum = 0;
    uint4 *mine = (uint4 *)tally_of(self) + threadIdx.x * vectors;
    vectors = threadIdx.x < bucket_count(self) / 4 ? vectors : 0;
    RFI_ROLLED
    for (uint32_t v = 0; v < vectors; v++)
        sum += mine[v].x + mine[v].y + mine[v].z + mine[v].w;
    sum = block_scan(sum, self->state->scratch).before;
    RFI_ROLLED
    for (uint32_t v = 0; v < vectors; v++) {
        uint4 ends = mine[v];
        ends.x += sum, ends.y += ends.x, ends.z += ends.y, ends.w += ends.z;
        mine[v] = ends, sum = ends.w;
    }
    __syncthreads();
}

RFI_INLINE uint32_t counted_keys(const team_block *self) {
    return tally_of(self)[bucket_count(self) - 1];
}

RFI_INLINE void narrow_target(const team_block *self, quantile_target *target) {
    quantile_range range = ranges_of(self)[target->range];
    uint32_t buckets = 1u << self->state->range_bits, bucket = 0;
    const uint32_t *ends = tally_of(self) + target->range * buckets;
    uint32_t begin = target->range > 0 ? ends[-1] : 0, place = begin + target->rank;
    RFI_ROLLED
    for (uint32_t step = buckets / 2; step > 0; step /= 2) {
        uint32_t end = ends[bucket + step - 1];
        if (end <= place)
            bucket += step, begin = end;
    }
    const uint32_t *seen = extremes_of(self, target->range);
    uint64_t first = bucket << range.shift, last = first + (1u << range.shift) - 1;
    first += first > range.hole_first ? range.hole_last - range.hole_first : 0;
    last += last >= range.hole_first ? range.hole_last - range.hole_first : 0;
    first = max(first, (uint64_t)~seen[1]), last = min(last, (uint64_t)seen[0]);
    target->least = range.least + (first << range.coarseness);
    target->most =
        range.least + min(((last + 1) << range.coarseness) - 1, range.most - range.least);
    target->count = ends[bucket] - begin;
    target->rank = place - begin;
}

/* The first warp calls this after finish_tally. It narrows the targets, which ascend, and lists the
 * next round's ranges. A range of at most `tolerance` keys needs no further round. */
RFI_INLINE void narrow_targets(const team_block *self, uint32_t count, uint32_t tolerance) {
    quantile_target *targets = targets_of(self);
    RFI_ROLLED
    for (uint32_t i = lane_index(); i < count; i += WARP_SIZE)
        if (targets[i].range >= 0)
            narrow_target(self, &targets[i]);
    __syncwarp();

    uint32_t ranges = 0;
    RFI_ROLLED
    for (uint32_t i = lane_index(); i < count + lane_index(); i += WARP_SIZE) {
        quantile_target *target = &targets[min(i, count - 1)];
        bool is_open = i < count && target->least < target->most && target->count > tolerance;
        bool is_new = is_open && (i == 0 || target[-1].least != target->least ||
                                  target[-1].most != target->most);
        uint32_t new_ones = __ballot_sync(ALL_LANES, is_new);
        int32_t range = ranges + __popc(new_ones & lanes_before()) + is_new - 1;
        if (i < count)
            target->range = is_open ? range : -1;
        if (is_new)
            ranges_of(self)[range] = {target->least, target->most};
        ranges += __popc(new_ones);
    }
    __syncwarp();

    uint32_t range_bits = self->settings->bucket_bits - (32 - __clz(max(ranges, 1) - 1));
    RFI_ROLLED
    for (uint32_t i = lane_index(); i < ranges; i += WARP_SIZE) {
        key_bounds keys = {ranges_of(self)[i].least, ranges_of(self)[i].most};
        ranges_of(self)[i] = make_range(self->size, keys, {keys.least, keys.least}, range_bits);
    }
    if (lane_index() == 0)
        self->state->ranges = ranges, self->state->range_bits = range_bits;
}

/* This describes the one range of a round that comes before the targets are known. */
typedef struct first_range {
    key_bounds keys, hole;
    bool counts_ties;
} first_range;

RFI_INLINE first_range all_keys(const team_block *self) {
    return {{0, self->problem->order.top}};
}

RFI_INLINE void open_first_round(const team_block *self, first_range range) {
    block_state *state = self->state;
    __syncthreads(); /* All threads have read the last round's state. */
    clear_tally(self, tally_of(self), threadIdx.x, blockDim.x);
    if (threadIdx.x == 0) {
        state->ranges = 1, state->range_bits = self->settings->bucket_bits;
        state->guess = make_range(self->size, range.keys, range.hole, state->range_bits);
        state->counts_ties = range.counts_ties;
        ranges_of(self)[0] = state->guess;
    }
    __syncthreads();
}

/* Runs the rounds after the first, whose targets have been narrowed before a barrier. `reads_row`
 * is a constant, which is false if every warp's list is complete. */
RFI_INLINE void run_rounds(team_block *self, bool reads_row, warp_list list, uint32_t count,
                           uint32_t tolerance) {
    RFI_ROLLED
    while (self->state->ranges > 0) {
        clear_tally(self, tally_of(self), threadIdx.x, blockDim.x);
        if (__syncthreads_or(!list.is_complete) && reads_row)
            mark_ranges(self);
        extremes seen = {};
        if (list.is_complete || !reads_row)
            sift_list(self, &list, 0, &seen);
        else
            list = recount_row(self, &seen);
        report_last_extremes(self, seen);
        finish_tally(self);
        if (threadIdx.x < WARP_SIZE)
            narrow_targets(self, count, tolerance);
        __syncthreads();
    }
}
