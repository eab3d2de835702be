/* The plain format: each element of the weight is one float. The main loops that pass the weight
 * through registers read it with these. */
#pragma once

#include "cuda/device/mma.cuh"
#include "engines/gemm/params.h"

/* Returns elements 2 * index and the next as an operand of the tensor cores, in a's type. */
RFI_INLINE uint32_t weight_pair(gemm_spec spec, const pack *weights, int32_t index) {
    return pair_as(spec.b, spec.a, weights, index);
}

/* Returns one element in the working type. */
RFI_INLINE uint64_t weight_real(gemm_spec spec, const pack *weights, int32_t index) {
    return real_in(spec.b, spec.work, weights, index);
}
