/* The cosines and sines that a block's teams share. The heads of a token all turn alike, so each is
 * worked out once, in shared memory. */
#pragma once

#include "cuda/device/reals.h"
#include "ops/heads/params.h"

/* sincosf would need a stack for large angles. Instead whole turns are taken off in float64. */
RFI_INLINE void store_cosine_and_sine(rfi_type work, float angle, char *entry) {
    const double per_pi = 0x1.45f306dc9c883p-2, rest_of_it = -0x1.6b01ec5417056p-56;
    double whole = 2 * rint(angle * (per_pi / 2));
    double half_turns = fma((double)angle, rest_of_it, fma((double)angle, per_pi, -whole));
    if (work == RFI_FLOAT32) {
        float2 narrow;
        sincospif((float)half_turns, &narrow.y, &narrow.x);
        *(float2 *)entry = narrow;
    } else {
        double2 wide;
        sincospi(half_turns, &wide.y, &wide.x);
        *(double2 *)entry = wide;
    }
}

/* For a few tokens, the pairs that a team's lanes take in one turn. Neighbouring entries belong to
 * neighbouring lanes, so that reading them is free of bank conflicts. */
typedef struct angle_table {
    char *entries;
    int64_t first_token;
    uint32_t tokens, lane_bits;
} angle_table;

/* By the block, with no barrier. */
RFI_INLINE void fill_angles(rfi_type work, int32_t vector, const heads_problem *problem,
                            angle_table table, uint32_t turn) {
    uint32_t lanes = 1u << table.lane_bits;
    RFI_ROLLED
    for (uint32_t i = threadIdx.x; i < table.tokens * vector * lanes; i += blockDim.x) {
        uint32_t line = i >> table.lane_bits;
        uint32_t pair = (turn * lanes + (i & (lanes - 1))) * vector + line % vector;
        if (pair < problem->pairs) {
            float position = token_number(&problem->positions, table.first_token + line / vector);
            store_cosine_and_sine(work, position * inverse_frequency(problem, pair),
                                  table.entries + i * 2 * rfi_size_of(work));
        }
    }
}

/* `line` is the token's number in the table times the vector, plus the pair's in the lane. */
RFI_INLINE void turn_by_table(rfi_type work, angle_table table, uint32_t line, uint32_t lane,
                              uint64_t *first, uint64_t *second) {
    uint32_t index = (line << table.lane_bits) + lane;
    if (work == RFI_FLOAT32) {
        uint2 narrow = ((const uint2 *)table.entries)[index];
        turn_pair(work, narrow.x, narrow.y, first, second);
    } else {
        ulonglong2 wide = ((const ulonglong2 *)table.entries)[index];
        turn_pair(work, wide.x, wide.y, first, second);
    }
}
