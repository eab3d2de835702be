/* bulk.cuh's main loop for a weight of bytes or nibbles. Each warp decodes its rows of a unit into
 * registers, from which wgmma takes them, while the unit before is being multiplied. */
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

/* Computes C += A B^T over the K blocks from `first` up to `end`, for the tile's first `rows`, a
 * constant. A stage is released once its last wgmma has ended. */
RFI_INLINE void decoding_loop(bulk_block *self, const tile *part, int32_t rows, int32_t first,
                              int32_t end, float *accumulators) {
    const gemm_spec spec = self->spec;
    const int32_t units_in_span = scale_span(spec) / PACKED_UNIT;
    uint32_t row = (warp_index() - 4) * GEMM_FRAGMENT_COLUMNS + row_in_block(), previous = 0;
    uint32_t k = (uint32_t)part->group.k;
    lane_scale_rows scale_rows = open_scales(spec, self->problem, &part->group, warp_column(part),
                                             first * GEMM_BULK_BLOCK_K);
    lane_scales scales[K_BLOCK_UNITS];
#pragma unroll
    for (int32_t unit = 0; unit < K_BLOCK_UNITS; unit += units_in_span)
        scales[unit] =
            load_scales(spec, &scale_rows, first * GEMM_BULK_BLOCK_K + unit * PACKED_UNIT, k);
    unit_weights weights[K_BLOCK_UNITS];
    fence_accumulators(rows, accumulators);
    RFI_ROLLED
    for (int32_t k_block = first; k_block < end; k_block++) {
        const char *stage = current_stage(self);
        uint64_t a = matrix_descriptor(shared_address(stage) + weight_tile_bytes(self));
        lane_scales next[K_BLOCK_UNITS];
#pragma unroll
        for (int32_t unit = 0; unit < K_BLOCK_UNITS; unit += units_in_span)
            next[unit] = load_scales(spec, &scale_rows,
                                     (k_block + 1) * GEMM_BULK_BLOCK_K + unit * PACKED_UNIT, k);
        consumer_wait(&self->place);
        if (spec.form == GEMM_TO_EXPERTS)
            fence_async_proxy();
#pragma unroll
        for (int32_t unit = 0; unit < K_BLOCK_UNITS; unit++) {
            weights[unit] = load_unit(spec, find_unit(spec, stage, row, unit),
                                      find_unit(spec, stage, row + 8, unit),
                                      scales[unit - unit % units_in_span]);
            fence_fragment(&weights[unit].steps[0]);
            fence_fragment(&weights[unit].steps[1]);
            wgmma_fence();
#pragma unroll
            for (int32_t step = 0; step < 2; step++)
                wgmma_with_fragment(spec.a, rows, weights[unit].steps[step],
                                    a + 4 * unit + 2 * step, accumulators);
            wgmma_commit();
            wgmma_wait(1); /* The other unit's registers are then free. */
            if (unit == 0 && k_block > first)
                consumer_release(&self->place, previous);
        }
#pragma unroll
        for (int32_t unit = 0; unit < K_BLOCK_UNITS; unit += units_in_span)
            scales[unit] = next[unit];
        previous = self->place.stage;
        next_stage(&self->place);
    }
    wgmma_wait(0);
    fence_accumulators(rows, accumulators);
    if (end > first)
        consumer_release(&self->place, previous);
}
