/* The fast form of the store and residual epilogues, for a warpgroup with 16-bit results. It
 * transposes them through shared memory with stmatrix, so that eight lanes write 128 bytes of a
 * row. */
#pragma once

#include "cuda/device/reals.cuh"
#include "cuda/device/wgmma.cuh"
#include "engines/gemm/gpu/epilogues/residual.cuh"
#include "engines/gemm/gpu/tile_scheduler.cuh"

enum { RESULT_BYTES = 2 * GEMM_BULK_COLUMNS };

RFI_INLINE uint32_t result_pair(gemm_spec spec, const epilogue *to, const float *accumulators,
                                int32_t half) {
    fragment held = fragment_of(accumulators);
    return narrow_pair(spec.out, rfi_as_float(with_bias(spec, to, &held, 2 * half)),
                       rfi_as_float(with_bias(spec, to, &held, 2 * half + 1)));
}

RFI_INLINE bool can_store_rows(gemm_spec spec, const gemm_group *group) {
    bool adds =
        spec.epilogue == GEMM_EPILOGUE_RESIDUAL && gemm_is_aligned(spec.out, group->residual);
    return (spec.epilogue == GEMM_EPILOGUE_STORE || adds) && rfi_size_of(spec.out) == 2 &&
           gemm_is_aligned(spec.out, group->out) && group->columns % 8 == 0;
}

RFI_INLINE pack plus_residuals(gemm_spec spec, const pack *rounded, const pack *residual) {
    uint64_t sums[8];
#pragma unroll
    for (int32_t i = 0; i < 8; i++)
        sums[i] = plus_residual(spec, element_in_words(2, rounded->words, i),
                                element_in_words(2, residual->words, i));
    return pack_reals(spec.work, spec.out, 8, sums);
}

/* A consumer warpgroup stores its columns of a tile. */
RFI_INLINE void store_rows(gemm_spec spec, const tile *part, int32_t tile_rows, uint32_t consumer,
                           const epilogue *to, const float *accumulators, char *scratch) {
    const int32_t at_once = gemm_bulk_scratch_rows(tile_rows);
    char *transposed = scratch + consumer * at_once * RESULT_BYTES;
    uint32_t block = lane_index() / 8, vector = threadIdx.x % 8, row = threadIdx.x % WARPGROUP / 8;
    char *put =
        transposed + swizzled_offset(block / 2 * 8 + vector, warp_index() % 4 * 2 + block % 2);
    int64_t column = part->column + consumer * GEMM_BULK_COLUMNS + 8 * vector;
    const bool adds = spec.epilogue == GEMM_EPILOGUE_RESIDUAL;
    int32_t stale = adds ? (int32_t)(to->fresh_row - part->row) : 0;
    int32_t rows = column < part->group.columns && (!adds || column >= to->fresh_column)
                       ? (int32_t)rfi_min(part->group.rows - part->row, tile_rows)
                       : 0;
    const bool scatters = spec.form == GEMM_FROM_EXPERTS;
    char *out =
        pinned(gemm_row(spec.out, part->group.out, scatters ? 0 : part->row + row, column).first);
#pragma unroll
    for (int32_t first = 0; first < tile_rows; first += at_once) {
        /* Scattered rows' places are asked for now, so that they arrive during the transposition.
         */
        int32_t places[GEMM_BULK_MOST_ROWS / 32];
#pragma unroll
        for (int32_t i = 0; scatters && i < rfi_min(at_once, tile_rows - first); i += 16)
            places[i / 16] = first + i + (int32_t)row < rows
                                 ? part->group.out_rows[part->row + first + i + row]
                                 : 0;
        sync_warpgroup(consumer + 1);
#pragma unroll
        for (int32_t i = 0; i < rfi_min(at_once, tile_rows - first); i += 16) {
            const float *two = accumulators + (first + i) / 2;
            stmatrix(put + i * RESULT_BYTES,
                     {result_pair(spec, to, two, 0), result_pair(spec, to, two, 1),
                      result_pair(spec, to, two + 4, 0), result_pair(spec, to, two + 4, 1)},
                     true);
        }
        /* The residual takes the registers that those accumulators have left. */
        pack residuals[GEMM_BULK_MOST_ROWS / 32];
#pragma unroll
        for (int32_t i = 0; adds && i < rfi_min(at_once, tile_rows - first); i += 16)
            residuals[i / 16] = load_reals_if(
                first + i + (int32_t)row < rows && first + i + (int32_t)row >= stale, spec.out, 8,
                gemm_row(spec.out, part->group.residual, part->row + first + i + row, column), 0);
        sync_warpgroup(consumer + 1);
#pragma unroll
        for (int32_t i = 0; i < rfi_min(at_once, tile_rows - first); i += 16) {
            uint4 words =
                *(const uint4 *)(transposed + swizzled_offset(row, vector) + i * RESULT_BYTES);
            pack results = {{words.x, words.y, words.z, words.w}};
            if (adds)
                results = plus_residuals(spec, &results, &residuals[i / 16]);
            store_vector_if(
                first + i + (int32_t)row < rows && first + i + (int32_t)row >= stale,
                out + (scatters ? places[i / 16] : first + i) * part->group.out.row_stride,
                {results.words[0], results.words[1], results.words[2], results.words[3]});
        }
    }
}
