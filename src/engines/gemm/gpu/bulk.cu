/* 16-bit matrices on sm_90. One warp feeds a pipeline with bulk copies, running ahead into the next
 * tile, and two warpgroups each multiply 64 of the tile's columns by all its rows. The blocks of a
 * cluster take tiles side by side, and each copies a part of their rows of a to all of them.
 *
 * A box may overhang its group, into a's next rows. Those reach only sums that are not stored. */
#include "cuda/device/pipeline.cuh"
#include "cuda/device/wgmma.cuh"
#include "engines/gemm/gpu/tile_scheduler.cuh"

enum {
    WARPGROUP = 4 * WARP_SIZE,
    READING_WARPS = 8,
    ROW_BYTES = 2 * GEMM_BULK_DEPTH,
    MY_COLUMNS = GEMM_BULK_COLUMNS / 2,
    OUTLET_ROWS = GEMM_BULK_OUTLET_BYTES / 2 / ROW_BYTES, /* for each warpgroup */
};

typedef struct worker {
    gemm_spec spec;
    int32_t rows, blocks; /* constants: of a tile, and in a cluster */
    const gemm_problem *problem;
    const gemm_settings *settings;
    const rfi_context *context;
    char *outlets, *stages;
    pipeline place;
    tile_walk walk;
    int64_t number;
} worker;

typedef struct assignment {
    tile part;
    int32_t split, first_slice, end_slice;
} assignment;

RFI_INLINE int32_t count_splits(const worker *self) {
    return self->spec.form == GEMM_BATCH ? self->settings->splits : 1;
}

RFI_INLINE bool take_assignment(worker *self, assignment *mine) {
    int64_t number = self->number;
    self->number += gridDim.x / self->blocks;
    int32_t splits = count_splits(self);
    mine->split = (int32_t)divmod(&number, splits);
    tile_shape shape = {self->rows, self->blocks * GEMM_BULK_COLUMNS, GEMM_TAKES_MAPPED};
    if (!find_tile(self->spec, self->problem, shape, number, &self->walk, &mine->part,
                   self->context))
        return false;
    mine->part.column += blockIdx.x % self->blocks * GEMM_BULK_COLUMNS;
    uint32_t slices = (uint32_t)rfi_divide_up(mine->part.group.depth, GEMM_BULK_DEPTH);
    mine->first_slice = slices * mine->split / splits;
    mine->end_slice = slices * (mine->split + 1) / splits;
    return true;
}

/* b's rows, and then a's. */
RFI_INLINE char *current_stage(const worker *self) {
    return self->stages + self->place.stage * gemm_bulk_stage_bytes(self->rows);
}

/* A listed group has its own maps, which a block makes in its next slot of the workspace. */
RFI_INLINE const rfi_encoded_maps *map_group(const worker *self, const rfi_encoded_maps *models,
                                             const gemm_group *group, uint32_t turn) {
    __shared__ rfi_encoded_map draft;
    char *workspace = self->context->workspace;
    rfi_encoded_maps *maps =
        (rfi_encoded_maps *)(workspace + -(uintptr_t)workspace % alignof(rfi_encoded_maps));
    maps += blockIdx.x * GEMM_BULK_MAP_SLOTS + turn % GEMM_BULK_MAP_SLOTS;
    remap(&models->of[GEMM_A], group->a.first, group->rows, group->depth, group->a.row_stride,
          &draft, &maps->of[GEMM_A]);
    remap(&models->of[GEMM_B], group->b.first, group->columns, group->depth, group->b.row_stride,
          &draft, &maps->of[GEMM_B]);
    return maps;
}

RFI_INLINE void feed(worker *self, const rfi_encoded_maps *given) {
    const rfi_encoded_maps *maps = given;
    uint32_t turn = 0;
    uint32_t skipped = blockIdx.x % self->blocks * (self->rows / self->blocks);
    for (assignment mine; take_assignment(self, &mine);) {
        const tile *part = &mine.part;
        if (self->spec.form == GEMM_LISTS && part->group.depth > 0)
            maps = map_group(self, given, &part->group, turn++);
        int32_t row = (int32_t)(part->group.first_row + part->row) + skipped;
        int32_t matrix = self->spec.form == GEMM_OFFSETS ? (int32_t)part->group_number - 1 : 0;
        RFI_ROLLED
        for (int32_t slice = mine.first_slice; slice < mine.end_slice; slice++) {
            wait_until_free(&self->place);
            if (lane_index() == 0) {
                char *stage = current_stage(self);
                int32_t at = slice * GEMM_BULK_DEPTH;
                uint64_t *filled = start_filling(&self->place, gemm_bulk_stage_bytes(self->rows));
                tma_load(stage, &maps->of[GEMM_B], {at, (int32_t)part->column, matrix}, filled, 1);
                tma_load(stage + (GEMM_BULK_COLUMNS + skipped) * ROW_BYTES, &maps->of[GEMM_A],
                         {at, row, 0}, filled, self->blocks);
            }
            __syncwarp();
            next_stage(&self->place);
        }
    }
    close_pipeline(&self->place);
}

/* A stage is released once the products of the next have been started. */
RFI_INLINE void sum_slices(worker *self, uint32_t half, int32_t slices, float *sums) {
    uint32_t previous = 0;
    fence_accumulators(self->rows, sums);
    RFI_ROLLED
    for (int32_t slice = 0; slice < slices; slice++) {
        uint32_t stage = shared_address(current_stage(self));
        uint64_t b = swizzled_matrix(stage + half * MY_COLUMNS * ROW_BYTES);
        uint64_t a = swizzled_matrix(stage + GEMM_BULK_COLUMNS * ROW_BYTES);
        wait_until_filled(&self->place);
        wgmma_fence();
#pragma unroll
        for (int32_t vector = 0; vector < ROW_BYTES / VECTOR_BYTES; vector += 2)
            multiply_in_warpgroup(self->spec.a, self->rows, b + vector, a + vector, true, sums);
        wgmma_commit();
        wgmma_wait(1);
        if (slice > 0)
            release_stage(&self->place, previous);
        previous = self->place.stage;
        next_stage(&self->place);
    }
    wgmma_wait(0);
    fence_accumulators(self->rows, sums);
    if (slices > 0)
        release_stage(&self->place, previous);
}

RFI_INLINE uint32_t result_pair(gemm_spec spec, const outlet *to, const float *sums, int32_t half) {
    fragment held = fragment_of(sums);
    return narrow_pair(spec.out, rfi_as_float(biased_sum(spec, to, &held, 2 * half)),
                       rfi_as_float(biased_sum(spec, to, &held, 2 * half + 1)));
}

/* Turns 16-bit results round in shared memory, so that eight lanes write 128 bytes of a row. */
RFI_INLINE void store_as_rows(const worker *self, const tile *part, uint32_t half, const outlet *to,
                              const float *sums) {
    const gemm_spec spec = self->spec;
    const int32_t at_once = (int32_t)rfi_min(self->rows, OUTLET_ROWS);
    char *turned = self->outlets + half * OUTLET_ROWS * ROW_BYTES;
    uint32_t block = lane_index() / 8, vector = threadIdx.x % 8, row = threadIdx.x % WARPGROUP / 8;
    char *put = turned + swizzled_offset(block / 2 * 8 + vector, warp_index() % 4 * 2 + block % 2);
    int64_t column = part->column + half * MY_COLUMNS + 8 * vector;
    int32_t rows = column < part->group.columns
                       ? (int32_t)rfi_min(part->group.rows - part->row, self->rows)
                       : 0;
    char *out = gemm_row(spec.out, part->group.out, part->row + row, column).first;
#pragma unroll
    for (int32_t first = 0; first < self->rows; first += at_once) {
        sync_warpgroup(half + 1);
#pragma unroll
        for (int32_t i = 0; i < at_once; i += 16) {
            const float *two = sums + (first + i) / 2;
            store_blocks_at(put + i * ROW_BYTES,
                            {result_pair(spec, to, two, 0), result_pair(spec, to, two, 1),
                             result_pair(spec, to, two + 4, 0), result_pair(spec, to, two + 4, 1)},
                            true);
        }
        sync_warpgroup(half + 1);
#pragma unroll
        for (int32_t i = 0; i < at_once; i += 16) {
            uint4 results = *(const uint4 *)(turned + swizzled_offset(row, vector) + i * ROW_BYTES);
            if (first + i + (int32_t)row < rows)
                *(uint4 *)(out + (first + i) * part->group.out.row_stride) = results;
        }
    }
}

RFI_INLINE void finish_tile(const worker *self, const assignment *mine, uint32_t half,
                            const float *sums) {
    const gemm_spec spec = self->spec;
    const tile *part = &mine->part;
    const gemm_group *group = &part->group;
    int64_t column = part->column + (warp_index() - 4) * GEMM_FRAGMENT_COLUMNS;
    if (count_splits(self) > 1) {
#pragma unroll
        for (int32_t row = 0; row < self->rows; row += GEMM_FRAGMENT_ROWS, sums += 4)
            if (part->row + row < group->rows && column < group->columns)
                *split_sums(group, self->settings, part->row + row, column, mine->split,
                            self->context) = {sums[0], sums[1], sums[2], sums[3]};
        return;
    }
    outlet to = open_outlet(spec, self->problem, group, column);
    if (!gemm_ranks(spec) && rfi_size_of(spec.out) == 2 && gemm_is_aligned(spec.out, group->out) &&
        group->columns % 8 == 0)
        return store_as_rows(self, part, half, &to, sums);
#pragma unroll
    for (int32_t row = 0; row < self->rows; row += GEMM_FRAGMENT_ROWS, sums += 4)
        if (part->row + row < group->rows)
            finish_fragment(spec, self->problem, group, &to, part->row + row, fragment_of(sums));
}

RFI_INLINE void multiply(worker *self, uint32_t half) {
    for (assignment mine; take_assignment(self, &mine);) {
        float sums[128] = {};
        sum_slices(self, half, mine.end_slice - mine.first_slice, sums);
        finish_tile(self, &mine, half, sums);
    }
}

#include "constants.h"

KERNEL(GEMM_BULK_THREADS, 1)
gemm_bulk(PARAMETER gemm_job job, PARAMETER gemm_settings settings, PARAMETER rfi_context context,
          PARAMETER rfi_encoded_maps maps) {
    extern __shared__ __align__(1024) char memory[]; /* as swizzled matrices must be */
    __shared__ stage_barriers barriers[GEMM_BULK_MOST_STAGES];
    if (threadIdx.x == 0) {
        prefetch_map(&maps.of[GEMM_A]);
        prefetch_map(&maps.of[GEMM_B]);
    }
    worker self = {GEMM_SPEC,
                   SPEC_ROWS,
                   SPEC_CLUSTER,
                   &job.problem,
                   &settings,
                   &context,
                   memory,
                   memory + GEMM_BULK_OUTLET_BYTES,
                   open_pipeline(barriers, settings.stages, 1, READING_WARPS, SPEC_CLUSTER),
                   {},
                   blockIdx.x / SPEC_CLUSTER};
    wait_for_previous_kernel();
    let_next_kernel_start();
    if (warp_index() < 4) {
        give_up_registers(false);
        if (warp_index() == 0)
            feed(&self, &maps);
    } else {
        take_up_registers(false);
        multiply(&self, warp_index() / 4 - 1);
    }
}
