/* The survey is the first pass over a row whose top_k is off or large. It finds the greatest logit,
 * which the weights need, and counts the logits into a histogram. From that it guesses a narrow
 * window of ranks around each cut. The guesses decide only how much work is left, never the answer.
 *
 * The buckets hold counts, because one atomic increment is much cheaper than adding a weight in
 * limbs. */
#pragma once

#include "core/real.h"
#include "ops/sample/gpu/logits.cuh"

#define GREATEST_FLOAT 0x1.fffffep127F

/* The histogram spans this multiple of the sample's range. */
#define SAMPLE_STRETCH 1.25F

/* A window reaches this many bucket widths past the centres of its end buckets. That is a little
 * over half, for the rounding of their edges. */
#define WINDOW_REACH 0.51F

enum {
    /* A window among ties reaches the list's capacity over this to each side of the expected
     * cut. */
    TIE_REACH_DIVISOR = 8,
    /* The last bucket's tokens beyond the list's capacity over this are taken to be masked. */
    UNMASKED_DIVISOR = 32,
    /* top_p's window allows for a relative error of a bucket's width over this, because the
     * buckets' errors mostly cancel. */
    WIDTH_ERROR_DIVISOR = 8,
};

/* The buckets are equally wide in the logit, so each has nearly one weight. Buckets that were even
 * in the logit's bits would mostly be wasted around zero. The first is centred on `top` and also
 * takes all above. The last is centred `extent` lower, and also takes all below. */
typedef struct bucket_scale {
    float top, extent;
} bucket_scale;

RFI_INLINE uint32_t last_bucket(void) {
    return RFI_BUCKETS_PER_THREAD * blockDim.x - 1;
}

RFI_INLINE float logit_at_bucket(bucket_scale scale, float bucket) {
    return scale.top - bucket * __fdividef(scale.extent, last_bucket());
}

RFI_INLINE float fold_floats(rfi_op op, float value, uint32_t *scratch) {
    uint32_t key = rfi_narrow_key(RFI_FLOAT32, rfi_float_bits(value), 0);
    return rfi_as_float(rfi_key_bits(RFI_FLOAT32, block_fold(op, key, scratch), 0));
}

/* Returns this thread's greatest and least finite logit in the sample. */
RFI_INLINE float2 draw_extremes(rfi_type type, const sample_block *self, const ranked_row *row) {
    float top = -GREATEST_FLOAT, bottom = GREATEST_FLOAT;
    RFI_ROLLED
    for (uint32_t first = 0; first < self->settings->draws; first += DRAWS_IN_FLIGHT) {
        drawn_logits drawn = draw_logits(type, self, row, first);
#pragma unroll
        for (uint32_t i = 0; i < DRAWS_IN_FLIGHT; i++) {
            float logit = rfi_to_float(type, drawn.bits[i]);
            if (fabsf(logit) <= GREATEST_FLOAT)
                top = fmaxf(top, logit), bottom = fminf(bottom, logit);
        }
    }
    return make_float2(top, bottom);
}

/* The scale spans the sample and a little more, but no logits that are too low to have any weight.
 * The function has barriers. */
RFI_INLINE bucket_scale choose_scale(const sample_block *self, float2 extremes) {
    float top = fold_floats(RFI_OP_MAX, extremes.x, self->state->scratch.scan.narrow[0]);
    float bottom = fold_floats(RFI_OP_MIN, extremes.y, self->state->scratch.scan.narrow[1]);
    float weightless = WEIGHTLESS_HALVINGS / (float)LOG2_E * self->state->rule.temperature;
    bucket_scale scale = {
        top, fminf(fmaxf(fminf(SAMPLE_STRETCH * (top - bottom), weightless), 1e-30F), 1e37F)};
    return scale;
}

RFI_INLINE float halvings_per_logit(const sample_block *self) {
    return __fdividef(LOG2_E, self->state->rule.temperature);
}

/* Finishes a pass that has been started. Without `counts`, a constant, it only finds the best
 * logit. */
RFI_INLINE row_summary count_logits(rfi_type type, bool counts, sample_block *self,
                                    const ranked_row *row, bucket_scale scale) {
    rfi_type work = rfi_work_type_of(type);
    int32_t size = rfi_size_of(type);
    float per_extent = __fdividef(1, scale.extent), rate = -halvings_per_logit(self), mass = 0;
    uint64_t best = rfi_types[work].lowest;
    for (; has_tile(self, row); end_tile(self, row)) {
        tile at = next_logits(type, self, row);
        pad_tile(type, row, at);
#pragma unroll 2
        for (uint32_t v = 0; v < vectors_per_lane(type); v++) {
            vector mine = lane_vector(at, v);
#pragma unroll
            for (uint32_t i = 0; i < per_vector(size); i++) {
                uint64_t logit = widened(type, vector_element(size, &mine, i));
                best = rfi_select(RFI_OP_MAX, work, best, logit);
                if (!counts)
                    continue;
                float below = scale.top - rfi_to_float(work, logit);
                mass += rfi_rough_exp2(below * rate);
                /* A subnormal's bits count its steps, so the product needs no conversion. */
                float bucket = saturate(below * per_extent) * rfi_as_float(last_bucket());
                atomicAdd((uint32_t *)self->shared + rfi_float_bits(bucket), 1);
            }
        }
    }
    row_summary summary = {rfi_key(work, best, 0), mass};
    return summary;
}

/* Every lane gets the same bits. */
RFI_INLINE row_summary warp_summary(bool wide, row_summary mine) {
    mine.best_key = warp_fold_key(wide, RFI_OP_MAX, mine.best_key);
#pragma unroll
    for (int32_t distance = WARP_SIZE / 2; distance > 0; distance /= 2)
        mine.mass += __shfl_xor_sync(ALL_LANES, mine.mass, distance);
    return mine;
}

RFI_INLINE row_summary join_summaries(bool wide, const row_summary *summaries, uint32_t count) {
    row_summary nothing = {};
    return warp_summary(wide, lane_index() < count ? summaries[lane_index()] : nothing);
}

/* Joins the summaries of all the team's threads, and has a team barrier. */
RFI_INLINE row_summary team_summary(bool wide, sample_block *self, row_summary mine) {
    block_state *state = self->state;
    mine = warp_summary(wide, mine);
    if (lane_index() == 0)
        state->scratch.warp_summaries[threadIdx.x / WARP_SIZE] = mine;
    __syncthreads();
    mine = join_summaries(wide, state->scratch.warp_summaries, warp_count());
    if (self->group.kind == RFI_TEAM_CLUSTER && threadIdx.x < self->group.blocks)
        *(row_summary *)in_block(threadIdx.x, &state->block_summaries[self->group.block]) = mine;
    team_sync(&self->group);
    if (self->group.kind == RFI_TEAM_BLOCK)
        return mine;
    return join_summaries(wide, state->block_summaries, self->group.blocks);
}

/* Each block adds up one range of the buckets, writes the sums to all blocks, and arrives at a team
 * barrier. */
RFI_INLINE void join_histograms(sample_block *self) {
    uint32_t blocks = self->group.blocks, per_block = (blockDim.x + blocks - 1) / blocks;
    uint32_t index = self->group.block * per_block + threadIdx.x;
    if (threadIdx.x < per_block && index < blockDim.x) {
        uint4 *counts = (uint4 *)self->shared + index, sums = {};
#pragma unroll 8
        for (uint32_t block = 0; block < blocks; block++) {
            uint4 part = *(uint4 *)in_block(block, counts);
            sums = make_uint4(sums.x + part.x, sums.y + part.y, sums.z + part.z, sums.w + part.w);
        }
        RFI_ROLLED
        for (uint32_t block = 0; block < blocks; block++)
            *(uint4 *)in_block(block, counts) = sums;
    }
    team_arrive(&self->group);
}

/* This describes the joined histogram, which gives each bucket a rough weight. The two open-ended
 * buckets have no typical weight: the last gets none, and the first gets what the others leave of
 * the row's mass. */
typedef struct histogram {
    bucket_scale scale;
    float best, first_weight;
} histogram;

RFI_INLINE uint32_t count_in(const sample_block *self, uint32_t bucket) {
    return ((const uint32_t *)self->shared)[bucket];
}

RFI_INLINE float rough_weight(const sample_block *self, histogram counted, uint32_t bucket) {
    float below = counted.best - logit_at_bucket(counted.scale, bucket);
    return saturate(rfi_rough_exp2(-below * halvings_per_logit(self))) * BEST_WEIGHT;
}

RFI_INLINE uint64_t weight_in(const sample_block *self, histogram counted, uint32_t bucket) {
    float each = bucket < last_bucket() ? rough_weight(self, counted, bucket) : 0;
    return (uint64_t)(bucket > 0 ? each * count_in(self, bucket) : counted.first_weight);
}

/* Sets the weights of the first bucket and of the whole row, and returns this thread's buckets. The
 * function has barriers. */
RFI_INLINE bucket_run total_buckets(const sample_block *self, histogram *counted, float mass,
                                    uint64_t *whole) {
    bucket_run mine = {RFI_BUCKETS_PER_THREAD * threadIdx.x};
#pragma unroll
    for (uint32_t i = 0; i < RFI_BUCKETS_PER_THREAD; i++) {
        mine.count += count_in(self, mine.number + i);
        mine.weight += weight_in(self, *counted, mine.number + i);
    }
    mine.above = block_scan(mine.count, self->state->scratch.scan.narrow[0]).before;
    wide_scan others = block_scan_wide(mine.weight, self->state->scratch.scan.wide);
    mass *= rfi_rough_exp2((counted->scale.top - counted->best) * halvings_per_logit(self));
    counted->first_weight = fminf(fmaxf(mass * BEST_WEIGHT - (float)others.total, BEST_WEIGHT),
                                  max(count_in(self, 0), 1) * BEST_WEIGHT);
    uint64_t first = (uint64_t)counted->first_weight;
    mine.weight_above = others.before + (threadIdx.x > 0 ? first : 0);
    mine.weight += threadIdx.x > 0 ? 0 : first;
    *whole = others.total + first;
    return mine;
}

/* Returns whether the running count, or the running weight, reaches `needed` within the run. */
RFI_INLINE bool holds(bool by_weight, bucket_run run, uint64_t needed) {
    return by_weight ? needed - 1 - run.weight_above < run.weight
                     : (uint32_t)needed - 1 - run.above < run.count;
}

/* Narrows a thread's run, which must hold `needed`, to the one bucket that does. */
RFI_INLINE bucket_run find_bucket(bool by_weight, const sample_block *self, histogram counted,
                                  bucket_run run, uint64_t needed) {
    RFI_ROLLED
    for (;; run.number++, run.above += run.count, run.weight_above += run.weight) {
        run.count = count_in(self, run.number);
        run.weight = weight_in(self, counted, run.number);
        if (holds(by_weight, run, needed))
            return run;
    }
}

RFI_INLINE void open_window_at(rfi_type type, const sample_block *self, bucket_scale scale,
                               bucket_run first, cut_guess *guess) {
    uint32_t edge = rfi_float_bits(logit_at_bucket(scale, first.number - WINDOW_REACH));
    guess->window.best = first.number > 0 ? rank_bound(type, RFI_FLOAT32, edge, true)
                                          : best_rank(type, self->state->next.best);
    guess->above = first.above;
}

RFI_INLINE void close_window_at(rfi_type type, bucket_scale scale, bucket_run last,
                                cut_guess *guess) {
    uint32_t edge = rfi_float_bits(logit_at_bucket(scale, last.number + WINDOW_REACH));
    guess->window.worst =
        last.number < last_bucket() ? rank_bound(type, RFI_FLOAT32, edge, false) : NO_RANK;
    guess->reached = last.above + last.count;
}

/* Expects the cut after this `fraction` of a bucket. A bucket too full for the list most likely
 * holds a single value, spread over the row, so that its tokens rank by position. The window is
 * then a range of positions, which lets a row full of ties finish in two passes too. */
RFI_INLINE void expect_cut(rfi_type type, const sample_block *self, const ranked_row *row,
                           bucket_scale scale, bucket_run cut, float fraction, cut_guess *guess) {
    uint32_t wanted = cut.above + (uint32_t)ceilf(fraction * cut.count);
    guess->wanted = max(min(wanted, self->state->rule.top_k), 1);
    uint32_t logit = rfi_float_bits(logit_at_bucket(scale, cut.number)), last = row_length(row) - 1;
    rank key = rank_bound(type, RFI_FLOAT32, logit, false);
    float reach = __fdividef(self->settings->capacity / TIE_REACH_DIVISOR, cut.count);
    guess->among_ties = {key | tie_at(row->ties, ceilf(saturate(fraction + reach) * last)),
                         key | tie_at(row->ties, saturate(fraction - reach) * last)};
}

/* Returns roughly the weight that top_k leaves, and has a barrier. */
RFI_INLINE uint64_t guess_top_k(rfi_type type, const sample_block *self, const ranked_row *row,
                                histogram counted, bucket_run mine) {
    block_state *state = self->state;
    cut_guess *guess = &state->guesses[CUT_TOP_K];
    uint32_t k = state->rule.top_k;
    if (holds(false, mine, k)) {
        bucket_run cut = find_bucket(false, self, counted, mine, k);
        open_window_at(type, self, counted.scale, cut, guess);
        close_window_at(type, counted.scale, cut, guess);
        float fraction = __fdividef(k - cut.above, cut.count);
        expect_cut(type, self, row, counted.scale, cut, fraction, guess);
        guess->wanted = k;
        state->pool = cut.weight_above + (uint64_t)(fraction * cut.weight);
    }
    __syncthreads();
    return state->pool;
}

/* A bucket's weight may be off by half its width, but those errors mostly cancel. The last bucket's
 * weight is unknown, but if it holds many tokens they are likely to be masked ones. One thread
 * usually holds all the landmarks, so it hands each to a warp of its own. The function has a
 * barrier. */
RFI_INLINE void guess_top_p(rfi_type type, const sample_block *self, const ranked_row *row,
                            histogram counted, bucket_run mine, uint64_t pool, uint64_t whole) {
    const sample_rule *rule = &self->state->rule;
    cut_guess *guess = &self->state->guesses[CUT_TOP_P];
    int64_t likely = rfi_min(nucleus_weight(rule->top_p, pool), whole);
    float width = __fdividef(counted.scale.extent, last_bucket()) * halvings_per_logit(self);
    float unknown =
        min(count_in(self, last_bucket()), self->settings->capacity / UNMASKED_DIVISOR) *
        rough_weight(self, counted, last_bucket());
    int64_t margin =
        (int64_t)(saturate(width / WIDTH_ERROR_DIVISOR + 1e-5F) * (float)(whole - likely) +
                  unknown);
    bucket_run *runs = self->state->scratch.scan.landmarks;
    uint64_t needed = 0;
#pragma unroll
    for (int32_t landmark = 0; landmark < LANDMARKS; landmark++) {
        uint64_t weight = rfi_clamp(likely + (landmark - LIKELY_CUT) * margin, 1, whole);
        if (holds(true, mine, weight))
            runs[landmark] = mine;
        needed = threadIdx.x == landmark * WARP_SIZE ? weight : needed;
    }
    __syncthreads();
    if (!needed)
        return;
    uint32_t landmark = threadIdx.x / WARP_SIZE;
    bucket_run cut = find_bucket(true, self, counted, runs[landmark], needed);
    if (landmark == WINDOW_TOP)
        open_window_at(type, self, counted.scale, cut, guess);
    else if (landmark == WINDOW_BOTTOM)
        close_window_at(type, counted.scale, cut, guess);
    else
        expect_cut(type, self, row, counted.scale, cut,
                   __fdividef(needed - cut.weight_above, cut.weight), guess);
}

/* The whole team calls this. It takes a pass, and has a team barrier. */
RFI_INLINE uint64_t find_best_logit(rfi_type type, sample_block *self, ranked_row row) {
    begin_pass(self, &row);
    row_summary summary =
        team_summary(is_wide(type), self, count_logits(type, false, self, &row, {0, 1}));
    return rfi_key_bits(rfi_work_type_of(type), summary.best_key, 0);
}

/* The whole team calls this. It leaves the next state and the guesses in every block, starts the
 * next pass if there is one, and ends with a barrier. */
RFI_INLINE void survey_row(rfi_type type, sample_block *self, ranked_row row) {
    block_state *state = self->state;
    rfi_type work = rfi_work_type_of(type);
    bool has_top_k = state->rule.top_k < row_length(&row), has_top_p = state->rule.top_p < 1;
    bool has_cuts = has_top_k || has_top_p;
    ((uint4 *)self->shared)[threadIdx.x] = make_uint4(0, 0, 0, 0);
    float2 extremes = {};
    /* The sample comes before the pass, because its loads would queue behind the pass's tiles. */
    if (has_cuts)
        extremes = draw_extremes(type, self, &row);
    begin_pass(self, &row);
    bucket_scale scale = has_cuts ? choose_scale(self, extremes) : bucket_scale{0, 1};
    __syncthreads(); /* The scratch is free again after this barrier. */
    row_summary summary = has_cuts ? count_logits(type, true, self, &row, scale)
                                   : count_logits(type, false, self, &row, scale);
    summary = team_summary(is_wide(type), self, summary);

    uint64_t best = rfi_key_bits(work, summary.best_key, 0);
    int32_t step = has_top_k ? CUT_TOP_K : has_top_p ? CUT_TOP_P : KEEP_ALL;
    if (threadIdx.x == 0)
        state->next = {can_draw(work, best) ? step : FINISHED, 0, best, true};
    bool guesses = has_cuts && can_draw(work, best);
    bool joins = guesses && self->group.kind == RFI_TEAM_CLUSTER;
    if (joins)
        join_histograms(self);
    if (can_draw(work, best))
        begin_pass(self, &row);
    if (joins)
        team_wait(&self->group);
    if (guesses) {
        histogram counted = {scale, rfi_to_float(work, best), 0};
        uint64_t whole;
        bucket_run mine = total_buckets(self, &counted, summary.mass, &whole);
        uint64_t pool = has_top_k ? guess_top_k(type, self, &row, counted, mine) : whole;
        if (has_top_p)
            guess_top_p(type, self, &row, counted, mine, pool, whole);
    }
    __syncthreads();
}
