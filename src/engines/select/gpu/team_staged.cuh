/* How a cluster of team.cu lists the survivors of a row that its shared memory holds whole.
 *
 * It needs no sample. Every warp finds a key that a few of its lanes reach, and the least of those
 * keys is the guess. The planner sets those `bounding_lanes` so that k elements almost surely reach
 * it, or to 0 if all are to survive. The warps take turns of the row one after another, so that
 * ordered data still spreads its best over many of them. */
#pragma once

#include "engines/select/gpu/slices.cuh"
#include "engines/select/gpu/staged.cuh"

typedef struct key_range {
    uint64_t worst, best;
} key_range;

RFI_INLINE key_range warp_key_range(bool wide, const uint64_t *pair) {
    return {warp_fold_key(wide, RFI_OP_MIN, pair[0]), warp_fold_key(wide, RFI_OP_MAX, pair[1])};
}

/* Takes each warp's range, and returns one that covers the whole cluster's. */
RFI_INLINE key_range exchange_ranges(bool wide, team_block *self, key_range mine) {
    topk_slice_tables *tables = slice_tables(self);
    const team *group = &self->group;
    key_range *of_warps = (key_range *)self->state->scratch.warp_ranges;
    if (lane_index() == 0)
        of_warps[threadIdx.x / WARP_SIZE] = mine;
    __syncthreads();
    if (warp_index() == 0) {
        key_range all = warp_key_range(wide, &of_warps[lane_index() & (warp_count() - 1)].worst);
        uint32_t words[] = {(uint32_t)all.worst, (uint32_t)(all.worst >> 32), (uint32_t)all.best,
                            (uint32_t)(all.best >> 32)};
        if (lane_index() < group->blocks)
            send_vector(lane_index(), tables->bounds[group->block], words,
                        &tables->barriers[BOUNDS_ARRIVED]);
    }
    wait_for_blocks(self, BOUNDS_ARRIVED, group->blocks * sizeof(key_range));
    return warp_key_range(wide, tables->bounds[min(lane_index(), group->blocks - 1)]);
}

/* Lists this thread's elements that reach the bound, and counts them by slice. */
RFI_INLINE void list_staged(rfi_type type, const team_block *self, const ranked_row *row,
                            turns mine, uint64_t bound, slicing slices) {
    const uint32_t size = rfi_size_of(type), per = per_vector(size);
    lane_vectors vectors = {mine.shared + lane_index(), mine.count, mine.shared_stride};
    uint32_t hits =
        is_float_bound(type, bound, row->flip)
            ? compare_floats(type, vectors, row->flip, floats_of_key(type, bound, row->flip))
            : compare_keys(type, vectors, row->flip, bound);
    RFI_ROLLED
    while (hits) {
        uint32_t bit = take_hit(&hits), turn = bit / per;
        uint32_t element = (mine.first + turn * mine.stride + lane_index()) * per + bit % per;
        if (!in_span(&row->elements, element))
            continue;
        const char *address =
            (const char *)(vectors.first + turn * vectors.stride) + bit % per * size;
        rank found =
            rank_element(type, row, rfi_load_bits(size, address), element - row->elements.begin);
        /* The assembler would gather the lanes' plain additions, which is slower. */
        uint32_t slot = atomicInc(&self->state->tally.listed, INT32_MAX);
        if (slot < self->settings->capacity)
            store_rank(is_wide(type), own_memory(type, self).ranks, slot, found);
        count_in_slice(is_wide(type), self, slices, found);
    }
}

/* Each thread stages `vectors` of the row in the ring's slots. */
RFI_INLINE survivors stage_and_list(rfi_type type, int32_t vectors, team_block *self,
                                    const ranked_row *row, uint32_t wanted) {
    const team *group = &self->group;
    bool wide = is_wide(type);
    uint32_t warps = group->blocks * warp_count(), lanes = self->settings->bounding_lanes;
    turns mine = {(vector *)own_memory(type, self).spare.leading +
                      warp_index() * vectors * WARP_SIZE,
                  WARP_SIZE, pinned_word((warp_index() * group->blocks + group->block) * WARP_SIZE),
                  warps * WARP_SIZE, (uint32_t)vectors};
    clear_slices(self);
    stage_turns(rfi_size_of(type), &row->elements, mine, worst_bits(type, self->problem));
    let_next_kernel_start();

    uint64_t best = 0;
    fold_groups(type, self->problem, mine, {1, vectors}, &best);
    key_range range = {lanes > 0 ? reached_by_lanes(wide, best, lanes) : 0,
                       warp_fold_key(wide, RFI_OP_MAX, best)};
    range = exchange_ranges(wide, self, range);
    slicing slices = slice_range(
        type, {make_rank(wide, range.worst, 0), make_rank(wide, range.best, UINT32_MAX)}, 1);
    list_staged(type, self, row, mine, range.worst, slices);
    return place_slices(self, slices, wanted);
}
