/* A block keeps a table of cosines and sines in shared memory. All heads of a token rotate by the
 * same angles, so each angle is computed once. */
#pragma once

#include "cuda/device/kernel.cuh"
#include "cuda/device/reals.cuh"
#include "engines/heads/params.h"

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

/* For a few tokens, the table holds the pairs that a team's lanes take in one pass. Each lane's
 * entries lie together, followed by a gap, so that reading them is free of bank conflicts. */
typedef struct angle_table {
    char *entries;
    int64_t first_token;
    uint32_t tokens, lane_bits;
} angle_table;

RFI_INLINE angle_table make_table(const heads_problem *problem, const heads_settings *settings,
                                  char *entries) {
    uint32_t teams = blockDim.x >> settings->lane_bits;
    angle_table table = {entries, block_number() * teams, 0, settings->lane_bits};
    int64_t per_token = settings->teams_before[HEADS_MOST_PARTS];
    int64_t last = divmod(&table.first_token, per_token) + teams - 1;
    divmod(&last, per_token);
    table.tokens = rfi_clamp(problem->tokens - table.first_token, 0, last + 1);
    return table;
}

/* `holder` counts the lanes of the table's tokens. */
RFI_INLINE char *angle_entry(rfi_type work, int32_t vector, angle_table table, uint32_t holder,
                             uint32_t index) {
    return table.entries + holder * lane_angle_bytes(work, vector) + index * 2 * rfi_size_of(work);
}

/* The whole block calls this. It has no barrier of its own. */
RFI_INLINE void fill_angles(rfi_type work, int32_t vector, const heads_problem *problem,
                            angle_table table, uint32_t pass) {
    uint32_t span = vector << table.lane_bits;
    RFI_ROLLED
    for (uint32_t i = threadIdx.x; i < table.tokens * span; i += blockDim.x) {
        uint32_t pair = pass * span + (i & (span - 1)), holder = i / vector;
        if (pair < problem->pairs) {
            float frequency = inverse_frequency(problem, pair);
            float position =
                token_number(&problem->positions, table.first_token + (holder >> table.lane_bits));
            store_cosine_and_sine(work, position * frequency,
                                  angle_entry(work, vector, table, holder, i % vector));
        }
    }
}

RFI_INLINE void rotate_by_table(rfi_type work, int32_t vector, angle_table table, int64_t token,
                                uint32_t lane, int32_t index, uint64_t *first, uint64_t *second) {
    uint32_t holder = ((uint32_t)(token - table.first_token) << table.lane_bits) + lane;
    const char *entry = angle_entry(work, vector, table, holder, index);
    if (work == RFI_FLOAT32)
        rotate_pair(work, ((const uint2 *)entry)->x, ((const uint2 *)entry)->y, first, second);
    else
        rotate_pair(work, ((const ulonglong2 *)entry)->x, ((const ulonglong2 *)entry)->y, first,
                    second);
}
