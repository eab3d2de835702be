/* Thresholds among keys that a warp holds in registers, and warp.cu's bound on a row's results.
 *
 * The row is dealt to groups, twice as many as the results. If k of the groups' maxima reach a key,
 * so do at least k elements, and on average under 1.4 k. */
#pragma once

#include "engines/select/gpu/warp_chunk.cuh"

enum { MOST_SLOTS = TOPK_WARP_MOST_LISTED / WARP_SIZE };

/* The PTX is one predicated add, where the compiler would add and then select. */
RFI_INLINE uint32_t count_if_reached(bool wide, uint32_t count, uint64_t key, uint64_t bound) {
    if (wide)
        return count + (key >= bound);
    asm("{ .reg .pred reached; setp.ge.u32 reached, %1, %2; @reached add.u32 %0, %0, 1; }"
        : "+r"(count)
        : "r"((uint32_t)key), "r"((uint32_t)bound));
    return count;
}

RFI_INLINE uint32_t count_reaching(shape of, const uint64_t *keys, int32_t count, uint64_t bound) {
    uint32_t counts[4] = {}, chains = count < 8 ? 1 : count < 16 ? 2 : 4;
#pragma unroll
    for (int32_t i = 0; i < count; i++)
        counts[i % chains] = count_if_reached(is_wide(of.type), counts[i % chains], keys[i], bound);
    return warp_fold(RFI_OP_SUM, counts[0] + counts[1] + counts[2] + counts[3]);
}

RFI_INLINE uint64_t greatest_key(shape of, const uint64_t *keys, int32_t count) {
    uint64_t greatest = keys[0];
#pragma unroll
    for (int32_t i = 1; i < count; i++)
        greatest = greater_key(is_wide(of.type), greatest, keys[i]);
    return warp_fold_key(is_wide(of.type), RFI_OP_MAX, greatest);
}

/* `reached` keys are at least `key`, and `exceeded` are above it. */
typedef struct threshold {
    uint64_t key;
    uint32_t reached, exceeded;
} threshold;

RFI_INLINE uint64_t as_key(bool wide, uint64_t value) {
    return wide ? value : (uint32_t)value;
}

/* Raises a threshold by bisection, until `wanted` to `tolerated` keys reach it or the rest are
 * ties. Only then is `exceeded` exact. Most of a float's keys lie near zero, so the probes begin
 * two binades below the greatest, and go twice as far each time. */
RFI_INLINE threshold raise_threshold(shape of, const uint64_t *keys, int32_t items, threshold found,
                                     uint32_t wanted, uint32_t tolerated) {
    bool wide = is_wide(of.type);
    uint64_t most = greatest_key(of, keys, items), step = rfi_all_bits(of.type) / 2;
    if (rfi_is_float(of.type))
        step = 1ull << rfi_types[of.type].fraction_bits;
    RFI_ROLLED
    while (agreed(found.reached > tolerated && !reaches(wide, found.key, most))) {
        step = wide ? min(2 * step, (most - found.key) / 2)
                    : min(2 * (uint32_t)step, (uint32_t)(most - found.key) / 2);
        uint64_t probe = as_key(wide, most - step);
        uint32_t count = count_reaching(of, keys, items, probe);
        bool is_reached = count >= wanted;
        found = {is_reached ? probe : found.key, is_reached ? count : found.reached,
                 is_reached ? found.exceeded : count};
        most = is_reached ? most : as_key(wide, probe - 1);
    }
    return found;
}

/* Returns a key that `wanted` of the chunk's groups reach, and few more, or 0. */
RFI_INLINE uint64_t bound_from_groups(shape of, const warp_row *row, uint32_t wanted) {
    enum { SLACK = 8, LEAST_BATCH = 4 }; /* The search stops within one part in SLACK. */
    int32_t batch = max(of.slots / (int32_t)per_vector(rfi_size_of(of.type)), LEAST_BATCH);
    uint64_t maxima[MOST_SLOTS] = {};
    fold_groups(of.type, row->problem, chunk_turns(of, row),
                {of.slots, of.extent == TOPK_ONE_WORD ? of.vectors : batch}, maxima);
    if (of.slots == 1)
        return reached_by_lanes(is_wide(of.type), maxima[0], wanted);
    return raise_threshold(of, maxima, of.slots, {0, UINT32_MAX}, wanted, wanted + wanted / SLACK)
        .key;
}
