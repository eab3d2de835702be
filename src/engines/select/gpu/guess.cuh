/* Guessing, from a sample, a rank key that a few more than the wanted elements reach. A guess
 * decides only how much work is left, never the answer.
 *
 * The sample is dealt to groups, and each group keeps only its best. A group's draws lie far apart
 * and neighbours go to different groups, so sorted or smooth rows give as good a guess as noise. */
#pragma once

#include "engines/select/gpu/buckets.cuh"
#include "engines/select/gpu/filter.cuh"

/* This is 2^32 over the golden ratio. Its multiples never fall in step with a period in the
 * data. */
static const uint32_t GOLDEN_STEP = 0x9e3779b9;

/* A thread draws one element from each of `draws` stretches of the row. 2^run_bits neighbouring
 * threads draw one run of elements, and the runs are spread evenly over each stretch. */
typedef struct draw_pattern {
    uint32_t draws, run_bits;
    uint32_t stretch; /* A stretch has this many runs. */
    uint32_t phase;   /* The first draw lies this far into its stretch, as a fraction of 2^32. */
} draw_pattern;

/* Returns the pattern of `block`, one of the `blocks` that draw a sample together. */
RFI_INLINE draw_pattern plan_draws(uint32_t length, uint32_t draws, uint32_t run_bits,
                                   uint32_t block, uint32_t blocks) {
    uint32_t run = (threadIdx.x >> run_bits) * blocks + block;
    uint32_t spacing = (UINT32_MAX >> 31 - __clz(blockDim.x >> run_bits)) / blocks;
    draw_pattern pattern = {draws, run_bits, (length >> run_bits) / draws,
                            run * spacing + __umulhi(run * GOLDEN_STEP, spacing)};
    return pattern;
}

RFI_INLINE uint32_t position_drawn(draw_pattern pattern, uint32_t draw) {
    uint32_t within = __umulhi(pattern.phase + draw * GOLDEN_STEP, pattern.stretch);
    return (draw * pattern.stretch + within) << pattern.run_bits |
           (threadIdx.x & ~(UINT32_MAX << pattern.run_bits));
}

/* Loads a batch before it uses any, and keeps no positions meanwhile, which would spill. */
RFI_INLINE rank best_of_draws(rfi_type type, const ranked_row *row, draw_pattern pattern) {
    enum { MOST_IN_FLIGHT = 8 };
    bool wide = is_wide(type), later_wins = row->ties.offset == 1;
    uint32_t batch_size = wide ? MOST_IN_FLIGHT / 2 : MOST_IN_FLIGHT;
    const span *elements = &row->elements;
    const char *first = elements->origin + elements->begin * rfi_size_of(type);
    rank best = NO_RANK; /* Until the end, its tie-break is the draw's number, counted from 1. */
    RFI_ROLLED
    for (uint32_t batch = 0; batch < pattern.draws; batch += batch_size) {
        uint64_t bits[MOST_IN_FLIGHT];
#pragma unroll
        for (uint32_t i = 0; i < batch_size && batch + i < pattern.draws; i++)
            bits[i] = rfi_load_bits(rfi_size_of(type),
                                    first + position_drawn(pattern, batch + i) * elements->step);
#pragma unroll
        for (uint32_t i = 0; i < batch_size && batch + i < pattern.draws; i++) {
            uint32_t draw = batch + i, order = later_wins ? draw + 1 : pattern.draws - draw;
            /* is_present tests the mask too, but without this first test the kernel can spill. */
            if (!row->mask || is_present(row, position_drawn(pattern, draw)))
                best = better_rank(wide, best,
                                   make_rank(wide, quick_key(type, bits[i], row->flip), order));
        }
    }
    uint32_t draw = later_wins ? tie_of(best) - 1 : pattern.draws - tie_of(best);
    uint32_t tie = tie_at(row->ties, position_drawn(pattern, draw));
    return tie_of(best) > 0 ? make_rank(wide, key_of(wide, best), tie) : NO_RANK;
}

/* Almost surely, the number of sample groups that reach the last rank key wanted lies between
 * these two. */
typedef struct group_counts {
    uint32_t fewest, most;
} group_counts;

RFI_INLINE group_counts expect_groups(uint32_t groups, uint32_t draws_per_group, uint32_t wanted,
                                      uint32_t length, int32_t deviations) {
    float missed = exp2f(draws_per_group * __log2f(1 - __fdividef(wanted, length)));
    float mean = groups * (1 - missed), variance = mean * missed + 1e-6f;
    float margin = deviations * variance * rsqrtf(variance) + RFI_GUESS_EXTRA;
    group_counts counts = {(uint32_t)fmaxf(mean - margin, 0),
                           min((uint32_t)(mean + margin), wanted)};
    return counts;
}

/* Finds, a counting barrier at a time, the greatest word up to `most` that `needed` threads reach.
 * It stops as soon as few more do, and then sets `*close`. The probes begin two steps below `most`,
 * and go twice as far each time until they bisect. */
RFI_INLINE uint32_t bisect_word(uint32_t mine, uint32_t most, uint32_t step, uint32_t needed,
                                bool *close) {
    uint32_t found = 0, slack = needed / RFI_GUESS_SLACK + 1;
    RFI_ROLLED
    while (found < most && !*close) {
        step = min(2 * step, (most - found) / 2);
        uint32_t probe = most - step;
        int32_t spare = __syncthreads_count(mine >= probe) - needed;
        found = spare >= 0 ? probe : found;
        most = spare >= 0 ? most : probe - 1;
        *close = (uint32_t)spare <= slack;
    }
    return found;
}

/* The whole block calls this, which has one barrier. It takes a range for each warp, which is free
 * again after the next. */
RFI_INLINE rank best_of_threads(bool wide, rank mine, rank_range *scratch) {
    rank best = warp_fold_rank(wide, RFI_OP_MAX, mine);
    if (lane_index() == 0)
        scratch[threadIdx.x / WARP_SIZE].best = best;
    __syncthreads();
    return warp_fold_rank(wide, RFI_OP_MAX, scratch[lane_index() & (warp_count() - 1)].best);
}

/* Returns a rank key that `needed` of the block's threads reach, and few more, or NO_RANK if
 * there are not so many. `best` is the best of theirs, and a float is sought first within two
 * binades of it. A lower word matters only to the threads that tie in the higher ones. */
RFI_INLINE rank bisect_threads(rfi_type type, rank mine, rank best, uint32_t needed) {
    bool wide = is_wide(type), close = false;
    uint32_t most = best >> (wide ? 64 : 32), step = INT32_MAX;
    if (rfi_is_float(type))
        step = 1u << (rfi_types[type].fraction_bits - (wide ? 32 : 0));
    rank found = NO_RANK;
#pragma unroll
    for (int32_t shift = wide ? 64 : 32; shift >= 0;
         shift -= 32, most = UINT32_MAX, step = INT32_MAX) {
        rank above = outranks(wide, found, mine) ? 0 : trimmed(wide, mine - found) >> shift;
        uint32_t word = above > UINT32_MAX ? UINT32_MAX : (uint32_t)above;
        found |= (rank)bisect_word(word, most, step, needed, &close) << shift;
    }
    return trimmed(wide, found);
}

/* Returns how many draws each of `threads` makes, to take at least one element in `stride`. It is 0
 * if the row is too short to sample, or all of it is wanted. */
RFI_INLINE uint32_t count_draws(uint32_t length, uint32_t wanted, uint32_t threads,
                                uint32_t stride) {
    return length < 2 * threads || wanted == length ? 0 : (length - 1) / (threads * stride) + 1;
}

/* The whole block calls this. It returns a range that almost surely holds the last rank key
 * wanted. */
RFI_INLINE rank_range estimate_window(rfi_type type, const ranked_row *row, uint32_t wanted,
                                      uint32_t stride, uint32_t run_bits, rank_range *scratch) {
    /* The candidates for so few results seldom need a histogram, and so a close best. */
    enum { FEW_RESULTS = 2048 };
    uint32_t length = row_length(row), draws = count_draws(length, wanted, blockDim.x, stride);
    rank_range window = {NO_RANK, top_rank(type)};
    if (draws == 0)
        return window;
    rank mine = best_of_draws(type, row, plan_draws(length, draws, run_bits, 0, 1));
    group_counts expected = expect_groups(blockDim.x, draws, wanted, length, RFI_SIEVE_DEVIATIONS);
    rank best = best_of_threads(is_wide(type), mine, scratch);
    if (expected.most <= blockDim.x)
        window.worst = bisect_threads(type, mine, best, expected.most);
    if (expected.fewest > 0 && wanted > FEW_RESULTS)
        window.best = better_rank(is_wide(type), window.worst,
                                  bisect_threads(type, mine, best, expected.fewest));
    return window;
}
