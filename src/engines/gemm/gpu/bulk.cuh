/* The main loop for plain matrices on sm_90. A producer warp fills a pipeline with TMA
 * loads, running ahead into the next tile, and up to three consumer warpgroups each multiply 64 of
 * the tile's columns by all its rows with wgmma. The blocks of a cluster take tiles side by side,
 * and each multicasts a part of their rows of a.
 *
 * A box may overhang its group, into a's next rows. Those reach only accumulators that are dropped.
 */
#pragma once

#include "cuda/device/pipeline.cuh"
#include "cuda/device/vector.cuh"
#include "cuda/device/wgmma.cuh"
#include "engines/gemm/gpu/fragment.cuh"
#include "engines/gemm/gpu/tile_scheduler.cuh"

enum { ROW_BYTES = 2 * GEMM_BULK_LAYER_K };

/* Each thread has its own copy of this. The producer and the consumers step theirs alike. */
typedef struct bulk_block {
    gemm_spec spec;
    int32_t rows, columns, blocks; /* constants: of a tile, and in a cluster */
    int32_t steps;                 /* a constant: a layer's wgmma, fewer if K is short */
    bool folds;                    /* a constant: a work item has several chunks */
    const gemm_problem *problem;
    const gemm_settings *settings;
    const rfi_context *context;
    char *scratch, *stages;
    pipeline place;
    tile_scheduler scheduler;
    int64_t next_item;
    tile_run run; /* A filter has this instead. */
} bulk_block;

/* A work item is a tile, with all its K blocks or with one chunk's. */
typedef struct work_item {
    tile part;
    int64_t fresh_row, fresh_column; /* The results before these are another tile's too. */
    int32_t split, first_k_block, end_k_block;
} work_item;

RFI_INLINE int32_t split_k_of(const bulk_block *self) {
    bool may_split = self->spec.form == GEMM_BATCH && self->spec.epilogue != GEMM_EPILOGUE_FILTER;
    return may_split && !self->folds ? self->settings->split_k : 1;
}

RFI_INLINE int32_t layers_of(const bulk_block *self) {
    return gemm_bulk_layers(self->spec, self->rows);
}

RFI_INLINE int32_t chunk_blocks(const bulk_block *self) {
    return (int32_t)(self->settings->order.chunk_k / (layers_of(self) * GEMM_BULK_LAYER_K));
}

RFI_INLINE bool next_tile(bulk_block *self, tile *part, int32_t *split) {
    int64_t number = self->next_item;
    self->next_item += gridDim.x / self->blocks;
    tile_shape shape = {self->rows, self->blocks * self->columns, GEMM_TAKES_TMA};
    *split = 0;
    if (self->spec.epilogue == GEMM_EPILOGUE_FILTER)
        return next_in_run(self->problem, self->settings, shape, &self->run, part);
    if (self->spec.form == GEMM_BATCH)
        return place_in_bands(self->problem, &self->settings->bands, shape, split_k_of(self),
                              (uint32_t)number, part, split);
    return find_tile(self->spec, self->problem, shape, number, &self->scheduler, part,
                     self->context);
}

RFI_INLINE bool next_work_item(bulk_block *self, work_item *item) {
    int32_t split_k = split_k_of(self);
    tile *part = &item->part;
    if (!next_tile(self, part, &item->split))
        return false;
    part->column += blockIdx.x % self->blocks * self->columns;
    /* TMA is several times slower over rows that do not exist. So a last tile moves back over its
     * neighbour, and both get the same bits there. */
    item->fresh_row = part->row, item->fresh_column = part->column;
    if (self->spec.form == GEMM_BATCH && split_k == 1) {
        part->row = rfi_clamp(part->group.rows - self->rows, 0, part->row);
        part->column = rfi_clamp(part->group.columns - self->columns, 0, part->column);
    }
    uint32_t k_blocks = (uint32_t)rfi_divide_up(part->group.k, layers_of(self) * ROW_BYTES /
                                                                   rfi_size_of(self->spec.a));
    item->first_k_block = item->split * chunk_blocks(self);
    item->end_k_block =
        item->split + 1 < split_k ? item->first_k_block + chunk_blocks(self) : k_blocks;
    return true;
}

/* A stage holds a K block of b's rows, and then of a's. */
RFI_INLINE char *current_stage(const bulk_block *self) {
    return self->stages +
           self->place.stage * gemm_bulk_stage_bytes(self->spec, self->rows, self->columns);
}

RFI_INLINE uint32_t weight_tile_bytes(const bulk_block *self) {
    return self->columns * gemm_bulk_weight_bytes(self->spec, self->rows);
}

/* Returns where a stage has one layer of a's rows. */
RFI_INLINE uint32_t rows_offset(const bulk_block *self, int32_t layer) {
    return weight_tile_bytes(self) + layer * self->rows * ROW_BYTES;
}

/* A listed group has its own tensor maps, which a block makes in its next slot of the workspace. */
RFI_INLINE const rfi_encoded_tensor_maps *make_tensor_maps(const bulk_block *self,
                                                           const rfi_encoded_tensor_maps *models,
                                                           const gemm_group *group, uint32_t slot) {
    __shared__ rfi_encoded_tensor_map draft;
    char *workspace = self->context->workspace;
    rfi_encoded_tensor_maps *maps =
        (rfi_encoded_tensor_maps *)(workspace +
                                    -(uintptr_t)workspace % alignof(rfi_encoded_tensor_maps));
    maps += blockIdx.x * GEMM_BULK_MAP_SLOTS + slot % GEMM_BULK_MAP_SLOTS;
    edit_tensor_map(&models->of[GEMM_A], group->a.first, group->rows, group->k, group->a.row_stride,
                    &draft, &maps->of[GEMM_A]);
    edit_tensor_map(&models->of[GEMM_B], group->b.first, group->columns, group->k,
                    group->b.row_stride, &draft, &maps->of[GEMM_B]);
    return maps;
}

/* One thread calls this. A gated weight's tensor map has its runs in the order of the columns. */
RFI_INLINE void load_weights(const bulk_block *self, const rfi_encoded_tensor_maps *maps,
                             const tile *part, int32_t k_block, uint64_t *full) {
    const gemm_spec spec = self->spec;
    int32_t at = k_block * (gemm_bulk_weight_bytes(spec, self->rows) / 2),
            column = (int32_t)part->column, matrix = 0;
    if (spec.form == GEMM_OFFSETS || gemm_has_experts(spec))
        matrix = (int32_t)part->group_number - (spec.form == GEMM_OFFSETS);
    if (spec.epilogue == GEMM_EPILOGUE_GATE)
        tma_load_4d(current_stage(self), &maps->of[GEMM_B],
                    {at, 0, 0, matrix * self->settings->runs_apart + column / (2 * GEMM_GATE_RUN)},
                    full);
    else
        tma_load(current_stage(self), &maps->of[GEMM_B], {at, column, matrix}, full, 1);
}

/* The producer asks L2 for a tile's residual, while the consumers work through its last stages. */
RFI_INLINE void prefetch_residual(const bulk_block *self, const tile *part) {
    const int32_t per_line = LINE_BYTES / rfi_size_of(self->spec.out),
                  across = rfi_divide_up(self->columns, per_line);
    RFI_ROLLED
    for (uint32_t line = lane_index_here(); line < self->rows * across; line += WARP_SIZE) {
        int64_t row = part->row + line / across, column = part->column + line % across * per_line;
        if (row < part->group.rows && column < part->group.columns)
            prefetch_line(gemm_row(self->spec.out, part->group.residual, row, column).first);
    }
}

RFI_INLINE void produce(bulk_block *self, const rfi_encoded_tensor_maps *given) {
    const rfi_encoded_tensor_maps *maps = given;
    uint32_t slot = 0;
    uint32_t skipped = blockIdx.x % self->blocks * (self->rows / self->blocks);
    for (work_item item; next_work_item(self, &item);) {
        const tile *part = &item.part;
        if (self->spec.form == GEMM_LISTS && part->group.k > 0)
            maps = make_tensor_maps(self, given, &part->group, slot++);
        int32_t row = (int32_t)(part->group.first_row + part->row) + skipped;
        RFI_ROLLED
        for (int32_t k_block = item.first_k_block; k_block < item.end_k_block; k_block++) {
            producer_acquire(&self->place);
            if (lane_index() == 0) {
                char *stage = current_stage(self);
                int32_t at = k_block * layers_of(self) * GEMM_BULK_LAYER_K;
                uint64_t *full = producer_expect_bytes(
                    &self->place, gemm_bulk_stage_bytes(self->spec, self->rows, self->columns));
                load_weights(self, maps, part, k_block, full);
#pragma unroll
                for (int32_t layer = 0; layer < layers_of(self); layer++)
                    tma_load(stage + rows_offset(self, layer) + skipped * ROW_BYTES,
                             &maps->of[GEMM_A], {at + layer * GEMM_BULK_LAYER_K, row, 0}, full,
                             self->blocks);
            }
            __syncwarp();
            next_stage(&self->place);
        }
        if (self->spec.epilogue == GEMM_EPILOGUE_RESIDUAL && split_k_of(self) == 1)
            prefetch_residual(self, part);
    }
    producer_tail(&self->place);
}

/* Computes C += A B^T over `k_blocks` stages, or unless it `adds`, C = A B^T over at least one, for
 * the tile's first `rows`, a constant. A stage is released once the wgmma of the next have been
 * started. */
RFI_INLINE void main_loop(bulk_block *self, uint32_t consumer, int32_t rows, int32_t k_blocks,
                          bool adds, float *accumulators) {
    uint32_t previous = 0;
    __builtin_assume(adds || k_blocks > 0);
    fence_accumulators(rows, accumulators);
    RFI_ROLLED
    for (int32_t k_block = 0; k_block < k_blocks; k_block++) {
        uint32_t stage = shared_address(current_stage(self));
        uint64_t b = matrix_descriptor(stage + consumer * GEMM_BULK_COLUMNS * ROW_BYTES);
        uint64_t a = matrix_descriptor(stage + weight_tile_bytes(self));
        consumer_wait(&self->place);
        if (self->spec.form == GEMM_TO_EXPERTS)
            fence_async_proxy(); /* cp.async, unlike TMA, writes as ordinary stores do. */
        wgmma_fence();
#pragma unroll
        for (int32_t vector = 0; vector < 2 * self->steps; vector += 2) {
            bool has_sums = adds || k_block > 0 || vector > 0;
            if (rfi_size_of(self->spec.a) == 2)
                wgmma(self->spec.a, rows, b + vector, a + vector, has_sums, accumulators);
            else
                wgmma_192(self->spec.b, self->spec.a, b + vector, a + vector, has_sums,
                          accumulators);
        }
        wgmma_commit();
        wgmma_wait(1);
        if (k_block > 0)
            consumer_release_after_wgmma(&self->place, previous);
        previous = self->place.stage;
        next_stage(&self->place);
    }
    wgmma_wait(0);
    fence_accumulators(rows, accumulators);
    if (k_blocks > 0)
        consumer_release_after_wgmma(&self->place, previous);
}

/* Returns the first of a consumer warp's columns. */
RFI_INLINE int64_t warp_column(const tile *part) {
    return part->column + (warp_index() - 4) * GEMM_FRAGMENT_COLUMNS;
}

/* The producer asks L2 for the start of its first weights, which keeps memory busy until the
 * previous kernel has ended. */
RFI_INLINE void prefetch_weights(bulk_block self, const rfi_encoded_tensor_maps *maps) {
    work_item item;
    if (!self.settings->prefetched_k_blocks || !next_work_item(&self, &item) || lane_index() > 0)
        return;
    int32_t words = gemm_bulk_weight_bytes(self.spec, self.rows) / 2,
            column = (int32_t)item.part.column,
            end = min(item.first_k_block + self.settings->prefetched_k_blocks, item.end_k_block);
    RFI_ROLLED
    for (int32_t at = item.first_k_block * words; at < end * words; at += words) {
        if (self.spec.epilogue == GEMM_EPILOGUE_GATE)
            tma_prefetch_4d(&maps->of[GEMM_B], {at, 0, 0, column / (2 * GEMM_GATE_RUN)});
        else
            tma_prefetch_3d(&maps->of[GEMM_B], {at, column, 0});
    }
}

/* Every thread calls this first. `memory` holds the epilogue's scratch, and then the stages, each
 * of which so many warps release. */
RFI_INLINE void open_block(bulk_block *self, const rfi_encoded_tensor_maps *maps, char *memory,
                           int32_t scratch_bytes, int32_t warps) {
    __shared__ stage_barriers barriers[GEMM_BULK_MOST_STAGES];
    if (threadIdx.x == 0) {
        prefetch_tensor_map(&maps->of[GEMM_A]);
        prefetch_tensor_map(&maps->of[GEMM_B]);
    }
    self->scratch = memory;
    self->stages = memory + scratch_bytes;
    self->next_item = blockIdx.x / self->blocks;
    if (self->spec.epilogue == GEMM_EPILOGUE_FILTER)
        self->run = open_run(self->settings, blockIdx.x / self->blocks, gridDim.x / self->blocks);
    uint32_t producers = self->spec.form == GEMM_TO_EXPERTS ? 1 + WARPGROUP : 1;
    self->place = open_pipeline(barriers, self->settings->stages, producers, warps, self->blocks);
    if (self->spec.form == GEMM_BATCH && self->spec.epilogue != GEMM_EPILOGUE_FILTER &&
        warp_index() == 0)
        prefetch_weights(*self, maps);
    wait_for_previous_kernel();
    let_next_kernel_start();
}
