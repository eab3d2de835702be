/* The gate epilogue's fast form, for a warpgroup with 16-bit results. As in store_rows.cuh they
 * pass through shared memory, where a row has a vector from each warp. */
#pragma once

#include "engines/gemm/gpu/epilogues/gate.cuh"
#include "engines/gemm/gpu/epilogues/store_rows.cuh"

RFI_INLINE bool can_gate_rows(gemm_spec spec, const gemm_group *group) {
    return spec.epilogue == GEMM_EPILOGUE_GATE && rfi_size_of(spec.out) == 2 &&
           gemm_is_aligned(spec.out, group->out);
}

/* The XOR spreads eight rows' vectors over the banks. */
RFI_INLINE uint32_t gated_offset(uint32_t row, uint32_t vector) {
    return row * RESULT_BYTES / 2 + (vector ^ row / 2 % 4) * 16;
}

RFI_INLINE uint32_t gated_pair(gemm_spec spec, const epilogue *to, const float *accumulators) {
    fragment held = fragment_of(accumulators);
    return narrow_pair(spec.out, rfi_as_float(gated(spec, to, &held, 0)),
                       rfi_as_float(gated(spec, to, &held, 1)));
}

/* The gates are a multiple of 8, as TMA needs too. */
RFI_INLINE void gate_rows(gemm_spec spec, const tile *part, int32_t tile_rows, uint32_t consumer,
                          const epilogue *to, const float *accumulators, char *scratch) {
    char *transposed = scratch + consumer * gemm_bulk_scratch_rows(tile_rows) * RESULT_BYTES;
    int32_t rows = (int32_t)rfi_min(part->group.rows - part->row, tile_rows);
    sync_warpgroup(consumer + 1);
#pragma unroll
    for (int32_t first = 0; first < tile_rows && first < rows; first += 32) {
        uint32_t pairs[4] = {};
#pragma unroll
        for (int32_t i = 0; i < 4 && first + 8 * i < tile_rows; i++)
            pairs[i] = gated_pair(spec, to, accumulators + first / 2 + 4 * i);
        stmatrix(transposed + gated_offset(first + lane_index(), warp_index() % 4),
                 {pairs[0], pairs[1], pairs[2], pairs[3]}, true);
    }
    sync_warpgroup(consumer + 1);
    uint32_t vector = threadIdx.x % 4;
    int64_t column = (part->column + consumer * GEMM_BULK_COLUMNS) / 2 + 8 * vector;
    int32_t row = threadIdx.x % WARPGROUP / 4;
    /* The gate's results are never scattered. */
    char *out = pinned(gemm_row(spec.out, part->group.out, part->row + row, column).first);
#pragma unroll
    for (int32_t first = 0; first < tile_rows; first += 32)
        store_vector_if(first + row < rows && column < part->group.gates,
                        out + first * part->group.out.row_stride,
                        *(const uint4 *)(transposed + gated_offset(first + row, vector)));
}
