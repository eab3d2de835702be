/* Guessing, from a sample, a rank that a few more than the wanted elements reach. A guess decides
 * only how much work is left, never the answer.
 *
 * The sample is dealt to groups, and each group keeps only its best. A group's draws lie far apart
 * and neighbours go to different groups, so sorted or smooth rows give as good a guess as noise. */
#pragma once

#include "cuda/device/filter.h"

/* 2^32 over the golden ratio. Its multiples never fall in step with a period in the data. */
static const uint32_t GOLDEN_STEP = 0x9e3779b9;

/* The best of `draws` elements, one from each of as many stretches of the row. RFI_SAMPLE_RUN
 * neighbouring threads share a `run`, one of `runs` that are spread evenly over a stretch. */
RFI_INLINE rank best_of_draws(rfi_type type, const ranked_row *row, uint32_t draws, uint32_t run,
                              uint32_t runs) {
    enum { BATCH = 8 };
    const span *elements = &row->elements;
    const char *first = elements->origin + elements->begin * rfi_size_of(type);
    uint32_t stretch = row_length(row) / RFI_SAMPLE_RUN / draws, share = UINT32_MAX / runs;
    uint32_t phase = run * share + __umulhi(run * GOLDEN_STEP, share);
    rank best = NO_RANK;
    RFI_ROLLED
    for (uint32_t batch = 0; batch < draws; batch += BATCH) {
        uint32_t positions[BATCH];
        uint64_t bits[BATCH];
#pragma unroll
        for (uint32_t i = 0; i < BATCH && batch + i < draws; i++, phase += GOLDEN_STEP) {
            positions[i] = ((batch + i) * stretch + __umulhi(phase, stretch)) * RFI_SAMPLE_RUN +
                           threadIdx.x % RFI_SAMPLE_RUN;
            bits[i] = rfi_load_bits(rfi_size_of(type), first + positions[i] * elements->step);
        }
#pragma unroll
        for (uint32_t i = 0; i < BATCH && batch + i < draws; i++)
            if (is_present(row, positions[i]))
                best = better_rank(is_wide(type), best,
                                   rank_element(type, row, bits[i], positions[i]));
    }
    return best;
}

/* How many groups must reach a rank for `wanted` elements of the row to reach it almost surely. */
RFI_INLINE uint32_t groups_needed(uint32_t groups, float draws_per_group, uint32_t wanted,
                                  uint32_t length) {
    float missed = exp2f(draws_per_group * __log2f(1 - __fdividef(wanted, length)));
    float mean = groups * (1 - missed), variance = mean * missed + 1e-6f;
    return (uint32_t)(mean + RFI_GUESS_DEVIATIONS * variance * rsqrtf(variance)) + RFI_GUESS_EXTRA;
}

/* A rank that `needed` of the block's threads reach, and few more; NO_RANK if there are not so many.
 * It is built a bit at a time, each bit for one counting barrier. */
RFI_INLINE rank bisect_threads(rfi_type type, rank mine, uint32_t needed) {
    bool wide = is_wide(type);
    rank found = NO_RANK;
    RFI_ROLLED
    for (rank bit = make_rank(wide, rfi_sign_bit(type), 0); bit; bit = trimmed(wide, bit) >> 1) {
        uint32_t reached = __syncthreads_count(!outranks(wide, found | bit, mine));
        if (reached < needed)
            continue;
        found |= bit;
        if (reached <= needed + needed / 16)
            break;
    }
    return trimmed(wide, found);
}
