/* The plain format: each element of the weight is one float. */
#pragma once

#include "engines/gemm/cpu/tile.h"

/* Tells whether the dot products can load the weight's rows as they lie. */
static bool can_read_weights_in_place(gemm_spec spec, const gemm_group *group) {
    return group->b.step == rfi_size_of(spec.b) &&
           (spec.b == spec.work || (rfi_size_of(spec.b) == 2 && rfi_size_of(spec.work) == 4));
}

/* Returns `count` elements of a row of the weight: widened into `to`, or if that is NULL, in place.
 */
static const char *read_weights(gemm_spec spec, const gemm_group *group, int64_t row, int64_t start,
                                int32_t count, char *to) {
    rfi_line weights = gemm_row(spec.b, group->b, row, start);
    return to ? widen_row(spec.b, weights, spec.work, count, to) : weights.first;
}
