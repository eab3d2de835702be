/* The plain format: each element of the weight is one float. */
#pragma once

#include "engines/gemm/cpu/tile.h"

/* Tells whether the dot products can load the weight's rows as they lie. */
static bool can_read_weights_in_place(gemm_spec spec, const gemm_group *group) {
    return group->b.step == rfi_size_of(spec.b) &&
           (spec.b == spec.work || (rfi_size_of(spec.b) == 2 && rfi_size_of(spec.work) == 4));
}

static void widen_plain(gemm_spec spec, const gemm_group *group, int64_t row, k_block block,
                        char *to) {
    widen_row(spec.b, gemm_row(spec.b, group->b, row, block.start), spec.work, block.count, to);
}
