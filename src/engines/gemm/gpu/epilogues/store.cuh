/* The store epilogue adds the bias, rounds once, and writes each result from the lane that has it.
 */
#pragma once

#include "engines/gemm/gpu/fragment.cuh"

RFI_INLINE void store_fragment(gemm_spec spec, const gemm_group *group, const epilogue *to,
                               int64_t row, const fragment *from) {
#pragma unroll
    for (int32_t i = 0; i < 4; i++) {
        int64_t mine = row + 2 * pair_in_row() + i % 2,
                column = to->column + row_in_block() + i / 2 * 8;
        if (mine < group->rows && to->exists[i / 2])
            rfi_store_bits(rfi_size_of(spec.out),
                           gemm_row(spec.out, group->out, mine, column).first,
                           rfi_cast(spec.work, spec.out, with_bias(spec, to, from, i)));
    }
}
