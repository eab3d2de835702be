/* How `stream` and `bulk` take a weight of bytes or nibbles from shared memory to the tensor cores:
 * a unit of a warp's 16 rows at a time, of which a lane reads two. */
#pragma once

#include "cuda/device/vector.cuh"
#include "engines/gemm/gpu/formats/weights.cuh"

/* These are for a lane's upper and lower row. */
typedef struct lane_scale_rows {
    scale_row of[2];
} lane_scale_rows;

typedef struct lane_scales {
    block_scale of[2];
} lane_scales;

/* Returns how many columns one load of scales serves. It is never more than a row's padding, since
 * codes that were not copied must meet the scale 0. */
RFI_INLINE int32_t scale_span(gemm_spec spec) {
    return spec.packed.block_shift == 5 ? PACKED_UNIT : PACKED_SPAN;
}

/* `column` is the warp's first. This also asks L2 for the first of the scales from `start` on. */
RFI_INLINE lane_scale_rows open_scales(gemm_spec spec, const gemm_problem *problem,
                                       const gemm_group *group, int64_t column, uint32_t start) {
    lane_scale_rows rows;
    uint32_t block = start >> spec.packed.block_shift;
    block += pair_in_row() * LINE_BYTES / 2 / rfi_size_of(spec.packed.scale);
#pragma unroll
    for (int32_t half = 0; half < 2; half++) {
        rows.of[half] = scales_of_column(spec, problem, group, column + row_in_block() + 8 * half);
        if (spec.packed.format && block < problem->scales.across)
            prefetch_line(rows.of[half].scales + (uint64_t)block * rfi_size_of(spec.packed.scale));
        if (spec.packed.has_zeros && block < problem->scales.across)
            prefetch_line((const char *)rows.of[half].zeros + block / 2);
    }
    return rows;
}

RFI_INLINE lane_scales load_scales(gemm_spec spec, const lane_scale_rows *rows, uint32_t at,
                                   uint32_t end) {
    return {{load_scale(spec, rows->of[0], at, end), load_scale(spec, rows->of[1], at, end)}};
}

/* A unit of a row lies in two vectors, or for int4 in the first alone. */
typedef struct staged_unit {
    const char *vectors[2];
} staged_unit;

/* These are the tall operands of a unit's two steps. */
typedef struct unit_weights {
    uint4 steps[2];
} unit_weights;

RFI_INLINE unit_weights load_unit(gemm_spec spec, staged_unit upper, staged_unit lower,
                                  lane_scales scales) {
    const int32_t size = 2 * rfi_size_of(held_type(spec));
    uint32_t blocks[8];
#pragma unroll
    for (int32_t i = 0; i < 8; i++) {
        uint32_t column = i / 2 * 8, offset = held_offset(spec, column);
        const char *vector = (i % 2 ? lower : upper).vectors[offset / VECTOR_BYTES];
        pack pair = {
            {(uint32_t)rfi_load_bits(size, vector + offset % VECTOR_BYTES + size * pair_in_row())}};
        blocks[i] = weight_pair(spec, &pair, 0, column, scales.of[i % 2]);
    }
    return {{{blocks[0], blocks[1], blocks[2], blocks[3]},
             {blocks[4], blocks[5], blocks[6], blocks[7]}}};
}
