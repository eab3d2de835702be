/* Attention in the lanes, for any types, strides and size. Each warp takes four of a block's rows.
 * Keys and values come 32 at a time, and pass through shared memory in slabs of features. A lane
 * scores one key, and then sums two features of each slab of the values. */
#include "cuda/device/vector.cuh"
#include "ops/attention/gpu/numbers.cuh"
#include "ops/attention/gpu/tile_scheduler.cuh"

enum {
    WARPS = GENERAL_THREADS / WARP_SIZE,
    MY_ROWS = GENERAL_ROWS / WARPS,
    MY_FEATURES = GENERAL_SLAB / WARP_SIZE,
    MOST_SLABS = ATTENTION_MOST_DIM / GENERAL_SLAB,
};

typedef struct worker {
    attention_spec spec;
    attention_call call;
    uint32_t warp;
    char *slab, *weights, *queries; /* the queries have whole slabs */
    share mine;
} worker;

typedef struct row_sums {
    key_range seen;
    uint64_t greatest, weight; /* of this lane's keys */
    uint64_t of[MOST_SLABS * MY_FEATURES];
} row_sums;

RFI_INLINE int32_t count_slabs(const worker *self) {
    return (self->call.problem->dim + GENERAL_SLAB - 1) / GENERAL_SLAB;
}

RFI_INLINE char *query_slab(const worker *self, int32_t row, int32_t slab) {
    return self->queries + (slab * GENERAL_ROWS + self->warp * MY_ROWS + row) * GENERAL_SLAB *
                               rfi_size_of(self->spec.work);
}

/* By a warp: one slab of each of `count` rows, whose addresses are in the lanes from `lane`. */
RFI_INLINE void widen_slab(const worker *self, rfi_type type, const char *address, int64_t step,
                           uint32_t lane, int32_t count, int32_t slab, char *to, int32_t stride) {
    const int32_t size = rfi_size_of(self->spec.work);
    uint32_t feature = lane_index_here();
    pack loaded[GENERAL_KEYS / WARPS * MY_FEATURES];
#pragma unroll
    for (int32_t i = 0; i < count * MY_FEATURES; i++) {
        rfi_line row = {(char *)__shfl_sync(ALL_LANES, (uintptr_t)address, lane + i / MY_FEATURES),
                        step};
        int32_t at = slab * GENERAL_SLAB + i % MY_FEATURES * WARP_SIZE + feature;
        loaded[i] = load_reals_if(row.first && at < self->call.problem->dim, type, 1, row, at);
    }
#pragma unroll
    for (int32_t i = 0; i < count * MY_FEATURES; i++)
        rfi_store_bits(
            size, to + i / MY_FEATURES * stride + (i % MY_FEATURES * WARP_SIZE + feature) * size,
            real_in(type, self->spec.work, &loaded[i], 0));
}

RFI_INLINE void load_queries(const worker *self) {
    rfi_line row = row_in(self->call, &self->call.problem->q, 0, &self->mine, lane_index());
    RFI_ROLLED
    for (int32_t slab = 0; slab < count_slabs(self); slab++)
        widen_slab(self, self->spec.q, row.first, row.step, self->warp * MY_ROWS, MY_ROWS, slab,
                   query_slab(self, 0, slab), GENERAL_SLAB * rfi_size_of(self->spec.work));
}

/* By the block, where lane i has the place of key i. */
RFI_INLINE void load_slab(const worker *self, rfi_type type, const attention_view *view,
                          key_place place, int32_t slab) {
    const int32_t count = GENERAL_KEYS / WARPS, stride = general_slab_stride(self->spec.work);
    __syncthreads();
    widen_slab(self, type, key_address(view, &self->mine, place), view->step, self->warp * count,
               count, slab, self->slab + self->warp * count * stride, stride);
    __syncthreads();
}

RFI_INLINE bool has_rows(const worker *self) {
    return self->warp * MY_ROWS < self->mine.rows;
}

RFI_INLINE void score_slab(const worker *self, int32_t slab, uint64_t *scores) {
    const rfi_type work = self->spec.work;
    const int32_t size = rfi_size_of(work);
    const vector *key = (const vector *)(self->slab + lane_index() * general_slab_stride(work));
    uint64_t sums[MY_ROWS] = {};
#pragma unroll 4
    for (int32_t at = 0; at < GENERAL_SLAB / per_vector(size); at++) {
        vector features = key[at];
#pragma unroll
        for (int32_t row = 0; row < MY_ROWS; row++) {
            vector query = ((const vector *)query_slab(self, row, slab))[at];
#pragma unroll
            for (int32_t i = 0; i < per_vector(size); i++)
                sums[row] = rfi_multiply_add(work, vector_element(size, &query, i),
                                             vector_element(size, &features, i), sums[row]);
        }
    }
#pragma unroll
    for (int32_t row = 0; row < MY_ROWS; row++)
        scores[row] = rfi_add(work, scores[row], sums[row]);
}

/* Returns the weight of this lane's key. */
RFI_INLINE uint64_t weigh_score(const worker *self, uint64_t score, bool is_seen, row_sums *sums) {
    const attention_problem *problem = self->call.problem;
    const rfi_type work = self->spec.work;
    score = rfi_multiply(work, score, real_of(work, problem->scale));
    if (problem->softcap != 0) {
        uint64_t cap = real_of(work, problem->softcap);
        score = rfi_multiply(work, cap, hyperbolic_tangent(work, mean_of(work, score, cap)));
    }
    score = is_seen ? score : rfi_types[work].lowest;
    uint64_t greatest =
        rfi_combine(RFI_OP_MAX, work, sums->greatest, greatest_over_lanes(work, score, WARP_SIZE));
    uint64_t shrink = weight_of(work, sums->greatest, greatest),
             weight = weight_of(work, score, greatest);
    sums->greatest = greatest;
    sums->weight = rfi_multiply_add(work, sums->weight, shrink, weight);
#pragma unroll
    for (int32_t i = 0; i < RFI_COUNT(sums->of); i++)
        sums->of[i] = rfi_multiply(work, sums->of[i], shrink);
    return weight;
}

RFI_INLINE char *weight_at(const worker *self, uint32_t key, int32_t row) {
    return self->weights +
           ((self->warp * GENERAL_KEYS + key) * MY_ROWS + row) * rfi_size_of(self->spec.work);
}

RFI_INLINE void add_slab(const worker *self, int32_t slab, row_sums *sums) {
    const rfi_type work = self->spec.work;
    const int32_t size = rfi_size_of(work);
    uint64_t added[MY_ROWS * MY_FEATURES] = {};
#pragma unroll 4
    for (int32_t key = 0; key < GENERAL_KEYS; key++) {
        const char *value = self->slab + key * general_slab_stride(work) + lane_index() * size;
#pragma unroll
        for (int32_t i = 0; i < RFI_COUNT(added); i++)
            added[i] = rfi_multiply_add(
                work, rfi_load_bits(size, weight_at(self, key, i / MY_FEATURES)),
                rfi_load_bits(size, value + i % MY_FEATURES * WARP_SIZE * size), added[i]);
    }
#pragma unroll
    for (int32_t i = 0; i < RFI_COUNT(added); i++) {
        uint64_t *sum = &sums[i / MY_FEATURES].of[slab * MY_FEATURES + i % MY_FEATURES];
        *sum = rfi_add(work, *sum, added[i]);
    }
}

RFI_INLINE void attend_to_keys(const worker *self, uint32_t key, row_sums *sums) {
    const attention_problem *problem = self->call.problem;
    key_place place = locate_key(self->call, &self->mine, self->mine.keys, key);
    uint64_t scores[MY_ROWS] = {};
    RFI_ROLLED
    for (int32_t slab = 0; slab < count_slabs(self); slab++) {
        load_slab(self, self->spec.k, &problem->k, place, slab);
        if (has_rows(self))
            score_slab(self, slab, scores);
    }
#pragma unroll
    for (int32_t row = 0; row < MY_ROWS && has_rows(self); row++) {
        bool is_seen = place.outer >= 0 && key - sums[row].seen.first < count_keys(sums[row].seen);
        rfi_store_bits(rfi_size_of(self->spec.work), weight_at(self, lane_index(), row),
                       weigh_score(self, scores[row], is_seen, &sums[row]));
    }
#pragma unroll
    for (int32_t slab = 0; slab < MOST_SLABS; slab++) {
        if (slab < count_slabs(self))
            load_slab(self, self->spec.v, &problem->v, place, slab);
        if (slab < count_slabs(self) && has_rows(self))
            add_slab(self, slab, sums);
    }
}

RFI_INLINE void finish_row(const worker *self, int32_t row, const row_sums *sums) {
    const attention_problem *problem = self->call.problem;
    const rfi_type work = self->spec.work;
    uint64_t total = sum_over_warp(work, sums->weight), terms[] = {sums->greatest, total};
    uint64_t factor = mean_of(work, real_of(work, problem->v_scale), total);
    slot_row to = results_of_row(self->call, work, &self->mine, row);
    bool is_part = self->mine.slot >= 0;
#pragma unroll
    for (int32_t i = 0; i < RFI_COUNT(sums->of); i++) {
        int32_t at = i * WARP_SIZE + lane_index();
        uint64_t result = total ? rfi_multiply(work, sums->of[i], factor) : 0;
        if (at < problem->dim && is_part)
            store_reals(work, work, 1, {to.out, rfi_size_of(work)}, at, &result);
        else if (at < problem->dim)
            store_reals(work, self->spec.q, 1, {to.out, problem->out.step}, at, &result);
    }
    if (lane_index() == 0 && is_part)
        store_reals(work, work, 2, {to.lse}, 0, terms);
    else if (lane_index() == 0 && to.lse)
        *(float *)to.lse = rfi_to_float(work, lse_of(work, sums->greatest, total));
}

RFI_INLINE void serve_share(const worker *self) {
    const share *mine = &self->mine;
    row_sums sums[MY_ROWS];
    load_queries(self);
#pragma unroll
    for (int32_t row = 0; row < MY_ROWS; row++)
        sums[row] = {keys_of_row(self->call, mine, self->warp * MY_ROWS + row),
                     rfi_types[self->spec.work].lowest};
    RFI_ROLLED
    for (uint32_t done = 0; done < count_keys(mine->keys); done += GENERAL_KEYS)
        attend_to_keys(self, mine->keys.first + done + lane_index(), sums);
#pragma unroll
    for (int32_t row = 0; row < MY_ROWS; row++)
        if (self->warp * MY_ROWS + row < mine->rows)
            finish_row(self, self->warp * MY_ROWS + row, &sums[row]);
}

#include "constants.h"

KERNEL(GENERAL_THREADS, SPEC_RESIDENT)
attention_general(PARAMETER attention_problem problem, PARAMETER attention_settings settings,
                  PARAMETER rfi_context context) {
    extern __shared__ __align__(16) char memory[];
    char *weights = memory + GENERAL_KEYS * general_slab_stride(SPEC_WORK);
    worker self = {{SPEC_Q, SPEC_K, SPEC_V, SPEC_WORK},
                   {&problem, &settings, &context},
                   warp_index(),
                   memory,
                   weights,
                   weights + GENERAL_ROWS * GENERAL_KEYS * rfi_size_of(SPEC_WORK)};
    wait_for_previous_kernel();
    let_next_kernel_start();
    walk place = start_walk(self.call);
    RFI_ROLLED
    for (uint32_t number = blockIdx.x; find_share(self.call, &place, number, &self.mine);
         number += gridDim.x)
        if (self.mine.rows > 0)
            serve_share(&self);
}
