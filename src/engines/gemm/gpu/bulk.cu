/* bulk.cuh's main loops for 16-bit rows of a, with the epilogues that store or rank their results,
 * and with chunks or split-K. */
#include "engines/gemm/gpu/bulk_decode.cuh"
#include "engines/gemm/gpu/bulk_gather.cuh"
#include "engines/gemm/gpu/epilogue.cuh"
#include "engines/gemm/gpu/epilogues/argmax_rows.cuh"
#include "engines/gemm/gpu/epilogues/gate_rows.cuh"
#include "engines/gemm/gpu/split_k.cuh"

RFI_INLINE void finish_work_item(const bulk_block *self, const work_item *item, uint32_t consumer,
                                 const float *accumulators) {
    const gemm_spec spec = self->spec;
    const tile *part = &item->part;
    const gemm_group *group = &part->group;
    int64_t column = warp_column(part);
    if (split_k_of(self) > 1) {
#pragma unroll
        for (int32_t row = 0; row < self->rows; row += GEMM_FRAGMENT_ROWS, accumulators += 4)
            if (part->row + row < group->rows && column < group->columns)
                *split_k_slot(group, self->settings, part->row + row, column, item->split,
                              self->context) = {accumulators[0], accumulators[1], accumulators[2],
                                                accumulators[3]};
        return;
    }
    epilogue to =
        begin_epilogue(spec, self->problem, self->context, group, part->row, self->rows, column);
    to.fresh_row = item->fresh_row, to.fresh_column = item->fresh_column;
    if (spec.epilogue == GEMM_EPILOGUE_ARGMAX)
        return argmax_of_rows(spec, &to, self->rows, accumulators);
    if (can_gate_rows(spec, group))
        return gate_rows(spec, part, self->rows, consumer, &to, accumulators, self->scratch);
    if (can_store_rows(spec, group))
        return store_rows(spec, part, self->rows, consumer, &to, accumulators, self->scratch);
    int32_t rows = (int32_t)rfi_min(group->rows - part->row, self->rows);
#pragma unroll
    for (int32_t down = 0; down < self->rows; down += GEMM_FRAGMENT_ROWS)
        if (down < rows)
            run_epilogue(spec, &to, down, fragment_of(accumulators + down / 2));
}

/* Zeroing them takes time in which the tensor cores idle. A lone group's plain product is spared
 * it, since it always has a first wgmma that can overwrite them. */
RFI_INLINE bool starts_from_zeros(gemm_spec spec) {
    return spec.form != GEMM_BATCH || gemm_decodes(spec);
}

RFI_INLINE void zero_if(bool is_needed, int32_t rows, float *accumulators) {
#pragma unroll
    for (int32_t i = 0; is_needed && i < rows / 2; i++)
        accumulators[i] = 0;
}

/* Sums the K blocks from `first` up to `end`, for the tile's first `rows`, a constant. */
RFI_INLINE void multiply(bulk_block *self, uint32_t consumer, const tile *part, int32_t rows,
                         int32_t first, int32_t end, float *accumulators) {
    if (gemm_decodes(self->spec))
        decoding_loop(self, part, rows, first, end, accumulators);
    else
        main_loop(self, consumer, rows, end - first, starts_from_zeros(self->spec), accumulators);
}

/* While one warpgroup adds a chunk to its totals, the other keeps the tensor cores busy. */
RFI_INLINE void add_chunks(bulk_block *self, uint32_t consumer, const work_item *item,
                           float *totals) {
    RFI_ROLLED
    for (int32_t first = 0; first < item->end_k_block; first += chunk_blocks(self)) {
        float accumulators[GEMM_BULK_MOST_ROWS / 2];
        zero_if(starts_from_zeros(self->spec), self->rows, accumulators);
        multiply(self, consumer, &item->part, self->rows, first,
                 min(first + chunk_blocks(self), item->end_k_block), accumulators);
#pragma unroll
        for (int32_t i = 0; i < self->rows / 2; i++)
            totals[i] += accumulators[i];
    }
}

/* An expert's last tile is seldom full, so it multiplies only the rows that it has, rounded up. */
RFI_INLINE void multiply_own_rows(bulk_block *self, uint32_t consumer, const work_item *item,
                                  float *accumulators) {
    enum { STEP = 32 };
    int32_t k_blocks =
        (int32_t)rfi_divide_up(self->problem->whole.k, layers_of(self) * GEMM_BULK_LAYER_K);
    int32_t needed = (int32_t)rfi_min(item->part.group.rows - item->part.row, self->rows);
#pragma unroll
    for (int32_t fewer = 0; fewer < self->rows; fewer += STEP)
        if (agreed(needed > fewer && needed <= fewer + STEP))
            multiply(self, consumer, &item->part, rfi_min(fewer + STEP, self->rows), 0, k_blocks,
                     accumulators);
}

RFI_INLINE void consume(bulk_block *self, uint32_t consumer) {
    for (work_item item; next_work_item(self, &item);) {
        float accumulators[GEMM_BULK_MOST_ROWS / 2];
        zero_if(starts_from_zeros(self->spec) || self->folds, self->rows, accumulators);
        if (self->folds)
            add_chunks(self, consumer, &item, accumulators);
        else if (gemm_has_experts(self->spec))
            multiply_own_rows(self, consumer, &item, accumulators);
        else
            multiply(self, consumer, &item.part, self->rows, item.first_k_block, item.end_k_block,
                     accumulators);
        finish_work_item(self, &item, consumer, accumulators);
        __syncwarp(); /* This lets the assembler keep the loops' state in uniform registers. */
    }
}

#include "constants.h"

static const int32_t CONSUMERS = SPEC_COLUMNS / GEMM_BULK_COLUMNS;

KERNEL((1 + CONSUMERS) * WARPGROUP, 1)
gemm_bulk(PARAMETER gemm_job job, PARAMETER gemm_settings settings, PARAMETER rfi_context context,
          PARAMETER rfi_encoded_tensor_maps maps) {
    extern __shared__ __align__(1024) char memory[]; /* Swizzled matrices need this alignment. */
    bulk_block self = {GEMM_SPEC,       SPEC_ROWS,    SPEC_COLUMNS, SPEC_CLUSTER, GEMM_BULK_STEPS,
                       SPEC_FOLDS != 0, &job.problem, &settings,    &context};
    open_block(&self, &maps, memory, 2 * SPEC_COLUMNS * gemm_bulk_scratch_rows(SPEC_ROWS),
               4 * CONSUMERS);
    const int32_t registers = CONSUMERS == 3 ? 152 : SPEC_FOLDS ? 232 : 216;
    if (warp_index() < 4) {
        if (CONSUMERS > 1)
            GIVE_UP_REGISTERS(CONSUMERS == 3 ? 56 : 504 - 2 * registers);
        if (SPEC_FORM == GEMM_TO_EXPERTS)
            produce_by_gathering(&self, &maps);
        else if (warp_index() == 0)
            produce(&self, &maps);
    } else {
        if (CONSUMERS > 1)
            TAKE_UP_REGISTERS(registers);
        consume(&self, warp_index() / 4 - 1);
    }
}
