/* bulk.cuh's main loop for a weight of bytes or nibbles. Each warp decodes its rows of a unit into
 * registers, from which wgmma takes them, while the unit before is being multiplied. With few rows
 * of a, wgmma would mostly wait, so each warp uses mma.sync, which gives the same bits. */
#pragma once

#include "engines/gemm/gpu/bulk.cuh"
#include "engines/gemm/gpu/formats/units.cuh"

enum { K_BLOCK_UNITS = GEMM_BULK_BLOCK_K / PACKED_UNIT };

/* TMA swizzles a box of narrower rows as it does one of 128 bytes, with fewer bits. */
RFI_INLINE staged_unit find_unit(gemm_spec spec, const char *stage, uint32_t row, int32_t unit) {
    const uint32_t row_bytes = gemm_weight_bytes(spec, GEMM_BULK_BLOCK_K);
    uint32_t first = row * row_bytes + gemm_weight_bytes(spec, unit * PACKED_UNIT);
    uint32_t swizzle = row * row_bytes / 128 % (row_bytes / VECTOR_BYTES) * VECTOR_BYTES;
    return {{stage + (first ^ swizzle), stage + (first + VECTOR_BYTES ^ swizzle)}};
}

RFI_INLINE unit_weights decode_unit(const bulk_block *self, int32_t unit,
                                    const lane_scales *scales) {
    const gemm_spec spec = self->spec;
    uint32_t row = (warp_index() - 4) * GEMM_FRAGMENT_COLUMNS + row_in_block();
    const char *stage = current_stage(self);
    return load_unit(spec, find_unit(spec, stage, row, unit), find_unit(spec, stage, row + 8, unit),
                     scales[unit * PACKED_UNIT / scale_span(spec)]);
}

RFI_INLINE void multiply_by_warps(bulk_block *self, int32_t rows, const lane_scales *scales,
                                  float *accumulators) {
    const char *a = current_stage(self) + weight_tile_bytes(self);
#pragma unroll
    for (int32_t unit = 0; unit < K_BLOCK_UNITS; unit++) {
        unit_weights weights = decode_unit(self, unit, scales);
        uint32_t own = swizzled_offset(lane_index() % 8, 4 * unit + lane_index() / 8);
#pragma unroll
        for (int32_t down = 0; down < rows; down += GEMM_FRAGMENT_ROWS)
            multiply_unit(self->spec.a, weights, a + own + down * ROW_BYTES,
                          accumulators + down / 2);
    }
    consumer_release(&self->place, self->place.stage);
}

/* The stage before, if there is one, is released once its last wgmma has ended. */
RFI_INLINE void multiply_by_warpgroup(bulk_block *self, int32_t rows, const lane_scales *scales,
                                      int32_t previous, float *accumulators) {
    uint64_t a = matrix_descriptor(shared_address(current_stage(self)) + weight_tile_bytes(self));
    if (self->spec.form == GEMM_TO_EXPERTS)
        fence_async_proxy();
#pragma unroll
    for (int32_t unit = 0; unit < K_BLOCK_UNITS; unit++) {
        unit_weights weights = decode_unit(self, unit, scales);
        fence_fragment(&weights.steps[0]);
        fence_fragment(&weights.steps[1]);
        wgmma_fence();
#pragma unroll
        for (int32_t step = 0; step < 2; step++)
            wgmma_with_fragment(self->spec.a, rows, weights.steps[step], a + 4 * unit + 2 * step,
                                accumulators);
        wgmma_commit();
        wgmma_wait(1); /* The other unit's registers are then free. */
        if (unit == 0 && previous >= 0)
            consumer_release(&self->place, previous);
    }
}

RFI_INLINE void load_k_block_scales(gemm_spec spec, const lane_scale_rows *rows, uint32_t k_block,
                                    uint32_t k, lane_scales *scales) {
#pragma unroll
    for (int32_t at = 0; at < GEMM_BULK_BLOCK_K; at += scale_span(spec))
        scales[at / scale_span(spec)] =
            load_scales(spec, rows, k_block * GEMM_BULK_BLOCK_K + at, k);
}

/* Computes C += A B^T over the K blocks from `first` up to `end`, for the tile's first `rows`, a
 * constant. The scales are loaded a K block ahead. */
RFI_INLINE void decoding_loop(bulk_block *self, const tile *part, int32_t rows, int32_t first,
                              int32_t end, float *accumulators) {
    const gemm_spec spec = self->spec;
    const bool by_warps = rows <= GEMM_BULK_WARP_ROWS;
    uint32_t k = (uint32_t)part->group.k;
    lane_scale_rows scale_rows = open_scales(spec, self->problem, &part->group, warp_column(part),
                                             first * GEMM_BULK_BLOCK_K);
    lane_scales next[K_BLOCK_UNITS] = {};
    load_k_block_scales(spec, &scale_rows, first, k, next);
    int32_t previous = -1;
    fence_accumulators(rows, accumulators);
    RFI_ROLLED
    for (int32_t k_block = first; k_block < end; k_block++) {
        lane_scales scales[K_BLOCK_UNITS] = {next[0], next[1]};
        load_k_block_scales(spec, &scale_rows, k_block + 1, k, next);
        consumer_wait(&self->place);
        if (by_warps)
            multiply_by_warps(self, rows, scales, accumulators);
        else
            multiply_by_warpgroup(self, rows, scales, previous, accumulators);
        previous = self->place.stage;
        next_stage(&self->place);
    }
    if (by_warps)
        return;
    wgmma_wait(0);
    fence_accumulators(rows, accumulators);
    if (previous >= 0)
        consumer_release(&self->place, previous);
}
