/* How every matrix kernel ends. The tensor cores' tall operand is b, so that a few rows of a waste
 * little of them: a fragment of mma.cuh is 16 columns of the result by 8 rows. */
#pragma once

#include "cuda/device/block.cuh"
#include "cuda/device/mma.cuh"
#include "engines/fold/rows/runs.cuh"
#include "engines/gemm/groups.h"

/* A lane's part of it. Sum i is in column row_in_block() + i / 2 * 8, and row
 * 2 * pair_in_row() + i % 2. */
typedef struct fragment {
    uint64_t sums[4];
} fragment;

RFI_INLINE fragment fragment_of(const float *sums) {
    return {{rfi_float_bits(sums[0]), rfi_float_bits(sums[1]), rfi_float_bits(sums[2]),
             rfi_float_bits(sums[3])}};
}

/* For the fragments from one column on, what a lane needs of its two columns. */
typedef struct outlet {
    int64_t column;
    bool exists[2];
    uint64_t bias[2];
} outlet;

RFI_INLINE outlet open_outlet(gemm_spec spec, const gemm_problem *problem, const gemm_group *group,
                              int64_t column) {
    outlet opened = {column};
#pragma unroll
    for (int32_t half = 0; half < 2; half++) {
        int64_t mine = column + row_in_block() + 8 * half;
        opened.exists[half] = mine < group->columns;
        if (spec.bias >= 0 && opened.exists[half])
            opened.bias[half] =
                rfi_cast(spec.bias, spec.work,
                         rfi_load_bits(rfi_size_of(spec.bias), rfi_at(problem->bias, mine)));
    }
    return opened;
}

RFI_INLINE uint64_t biased_sum(gemm_spec spec, const outlet *to, const fragment *from, int32_t i) {
    return spec.bias < 0 ? from->sums[i] : rfi_add(spec.work, from->sums[i], to->bias[i / 2]);
}

RFI_INLINE void store_fragment(gemm_spec spec, const gemm_group *group, const outlet *to,
                               int64_t row, const fragment *from) {
#pragma unroll
    for (int32_t i = 0; i < 4; i++) {
        int64_t mine = row + 2 * pair_in_row() + i % 2,
                column = to->column + row_in_block() + i / 2 * 8;
        if (mine < group->rows && to->exists[i / 2])
            rfi_store_bits(rfi_size_of(spec.out),
                           gemm_row(spec.out, group->out, mine, column).first,
                           rfi_cast(spec.work, spec.out, biased_sum(spec, to, from, i)));
    }
}

/* Leaves each row's winner where the reductions' join looks for it. Columns past the end come
 * last, so as -inf they lose even a tie. */
RFI_INLINE void rank_fragment(gemm_spec spec, const gemm_group *group, const outlet *to,
                              int64_t row, const fragment *from, partial *winners) {
    const fold_spec ranking = gemm_ranking_spec(spec);
    int64_t across = rfi_divide_up(group->columns, GEMM_FRAGMENT_COLUMNS);
#pragma unroll
    for (int32_t i = 0; i < 2; i++) {
        uint64_t none = rfi_identity(RFI_OP_MAX, spec.work);
        partial best = extend_partial(
            ranking, partial_of(to->exists[0] ? from->sums[i] : none, row_in_block()),
            partial_of(to->exists[1] ? from->sums[i + 2] : none, row_in_block() + 8));
#pragma unroll
        for (uint32_t distance = 4; distance < WARP_SIZE; distance *= 2)
            best = join_with_lane(ranking, best, distance);
        int64_t mine = row + 2 * pair_in_row() + i;
        if (row_in_block() == 0 && mine < group->rows && to->exists[0])
            store_partial(ranking,
                          winners + (group->first_row + mine) * across +
                              (uint64_t)to->column / GEMM_FRAGMENT_COLUMNS,
                          best);
    }
}

/* By a warp. The fragment may lie partly or wholly outside the group. */
RFI_INLINE void finish_fragment(gemm_spec spec, const gemm_problem *problem,
                                const gemm_group *group, const outlet *to, int64_t row,
                                fragment sums) {
    if (gemm_ranks(spec))
        rank_fragment(spec, group, to, row, &sums, problem->winners);
    else
        store_fragment(spec, group, to, row, &sums);
}

/* Where a lane leaves its float32 sums over one split of the depth. */
RFI_INLINE float4 *split_sums(const gemm_group *group, const gemm_settings *settings, int64_t row,
                              int64_t column, int32_t split, const rfi_context *context) {
    int64_t number =
        (uint64_t)row / GEMM_FRAGMENT_ROWS * rfi_divide_up(group->columns, GEMM_FRAGMENT_COLUMNS) +
        (uint64_t)column / GEMM_FRAGMENT_COLUMNS;
    return (float4 *)(context->workspace + settings->sums_offset) +
           (number * settings->splits + split) * WARP_SIZE + lane_index();
}

#define GEMM_SPEC {SPEC_FORM, SPEC_A, SPEC_B, SPEC_BIAS, SPEC_WORK, SPEC_OUT}
