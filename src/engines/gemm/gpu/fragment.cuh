/* The accumulators, in the form in which every main loop hands them to an epilogue. The tensor
 * cores' tall operand is b, so that a few rows of a waste little of them: a fragment of mma.cuh is
 * 16 columns of the result by 8 rows. */
#pragma once

#include "cuda/device/block.cuh"
#include "cuda/device/mma.cuh"
#include "engines/gemm/groups.h"

/* This is a lane's part of a fragment. Accumulator i is in column row_in_block() + i / 2 * 8, and
 * in row 2 * pair_in_row() + i % 2. */
typedef struct fragment {
    uint64_t accumulators[4];
} fragment;

RFI_INLINE fragment fragment_of(const float *four) {
    return {{rfi_float_bits(four[0]), rfi_float_bits(four[1]), rfi_float_bits(four[2]),
             rfi_float_bits(four[3])}};
}

/* An epilogue keeps this of a lane's two columns, for all the fragments down them. */
typedef struct epilogue {
    int64_t column; /* the fragments' first */
    bool exists[2];
    uint64_t bias[2];
} epilogue;

RFI_INLINE epilogue begin_epilogue(gemm_spec spec, const gemm_problem *problem,
                                   const gemm_group *group, int64_t column) {
    epilogue begun = {column};
#pragma unroll
    for (int32_t half = 0; half < 2; half++) {
        int64_t mine = column + row_in_block() + 8 * half;
        begun.exists[half] = mine < group->columns;
        if (spec.bias >= 0 && begun.exists[half])
            begun.bias[half] =
                rfi_cast(spec.bias, spec.work,
                         rfi_load_bits(rfi_size_of(spec.bias), rfi_at(problem->bias, mine)));
    }
    return begun;
}

RFI_INLINE uint64_t with_bias(gemm_spec spec, const epilogue *to, const fragment *from, int32_t i) {
    uint64_t accumulator = from->accumulators[i];
    return spec.bias < 0 ? accumulator : rfi_add(spec.work, accumulator, to->bias[i / 2]);
}

#define GEMM_SPEC {SPEC_FORM, SPEC_EPILOGUE, SPEC_A, SPEC_B, SPEC_BIAS, SPEC_WORK, SPEC_OUT}
