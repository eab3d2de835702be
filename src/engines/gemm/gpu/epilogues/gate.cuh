/* The gate epilogue stores silu(gate) * up. A fragment has 8 columns of the gate and then the same
 * 8 of up, so a lane holds both halves of each of its results. */
#pragma once

#include "engines/gemm/gpu/epilogues/store.cuh"
#include "engines/map/params.h"

/* The tensor cores idle meanwhile, so float32 takes a third of silu_of's instructions. The clamp
 * keeps -inf from meeting a zero. */
RFI_INLINE uint64_t gated(gemm_spec spec, const epilogue *to, const fragment *from, int32_t row) {
    uint64_t gate = with_bias(spec, to, from, row), up = with_bias(spec, to, from, 2 + row);
    if (spec.work == RFI_FLOAT64)
        return map_element(MAP_SILU_MUL, spec.work, gate, up);
    float x = rfi_as_float(gate) < -200 ? -200 : rfi_as_float(gate);
    return rfi_float_bits(x * rfi_rough_inverse(1 + rfi_rough_exp2(x * -0x1.715476p0F)) *
                          rfi_as_float(up));
}

RFI_INLINE void gate_fragment(gemm_spec spec, const epilogue *to, int32_t down,
                              const fragment *from) {
    int64_t column = to->column / 2 + row_in_block();
#pragma unroll
    for (int32_t i = 0; i < 2; i++) {
        int64_t row = to->row + down + 2 * pair_in_row() + i;
        if (row < to->group->rows && column < to->group->gates)
            rfi_store_bits(rfi_size_of(spec.out), gemm_out_row(spec, to->group, row, column).first,
                           rfi_cast(spec.work, spec.out, gated(spec, to, from, i)));
    }
}
