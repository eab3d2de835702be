/* The store epilogue's fast form, for a warpgroup with 16-bit results. It transposes them through
 * shared memory with stmatrix, so that eight lanes write 128 bytes of a row. */
#pragma once

#include "cuda/device/wgmma.cuh"
#include "engines/gemm/gpu/fragment.cuh"
#include "engines/gemm/gpu/tile_scheduler.cuh"

enum {
    WARPGROUP = 4 * WARP_SIZE,
    HALF_COLUMNS = GEMM_BULK_COLUMNS / 2,
    HALF_BYTES = 2 * HALF_COLUMNS,
    SCRATCH_ROWS = GEMM_BULK_EPILOGUE_BYTES / 2 / HALF_BYTES, /* for each warpgroup */
};

RFI_INLINE uint32_t result_pair(gemm_spec spec, const epilogue *to, const float *accumulators,
                                int32_t half) {
    fragment held = fragment_of(accumulators);
    return narrow_pair(spec.out, rfi_as_float(with_bias(spec, to, &held, 2 * half)),
                       rfi_as_float(with_bias(spec, to, &held, 2 * half + 1)));
}

RFI_INLINE bool can_store_rows(gemm_spec spec, const gemm_group *group) {
    return spec.epilogue == GEMM_EPILOGUE_STORE && rfi_size_of(spec.out) == 2 &&
           gemm_is_aligned(spec.out, group->out) && group->columns % 8 == 0;
}

/* Warpgroup `half` stores its half of a tile's columns. `scratch` is GEMM_BULK_EPILOGUE_BYTES of
 * shared memory. */
RFI_INLINE void store_rows(gemm_spec spec, const tile *part, int32_t tile_rows, uint32_t half,
                           const epilogue *to, const float *accumulators, char *scratch) {
    const int32_t at_once = (int32_t)rfi_min(tile_rows, SCRATCH_ROWS);
    char *transposed = scratch + half * SCRATCH_ROWS * HALF_BYTES;
    uint32_t block = lane_index() / 8, vector = threadIdx.x % 8, row = threadIdx.x % WARPGROUP / 8;
    char *put =
        transposed + swizzled_offset(block / 2 * 8 + vector, warp_index() % 4 * 2 + block % 2);
    int64_t column = part->column + half * HALF_COLUMNS + 8 * vector;
    int32_t rows = column < part->group.columns
                       ? (int32_t)rfi_min(part->group.rows - part->row, tile_rows)
                       : 0;
    char *out = gemm_row(spec.out, part->group.out, part->row + row, column).first;
#pragma unroll
    for (int32_t first = 0; first < tile_rows; first += at_once) {
        sync_warpgroup(half + 1);
#pragma unroll
        for (int32_t i = 0; i < at_once; i += 16) {
            const float *two = accumulators + (first + i) / 2;
            stmatrix(put + i * HALF_BYTES,
                     {result_pair(spec, to, two, 0), result_pair(spec, to, two, 1),
                      result_pair(spec, to, two + 4, 0), result_pair(spec, to, two + 4, 1)},
                     true);
        }
        sync_warpgroup(half + 1);
#pragma unroll
        for (int32_t i = 0; i < at_once; i += 16) {
            uint4 results =
                *(const uint4 *)(transposed + swizzled_offset(row, vector) + i * HALF_BYTES);
            if (first + i + (int32_t)row < rows)
                *(uint4 *)(out + (first + i) * part->group.out.row_stride) = results;
        }
    }
}
