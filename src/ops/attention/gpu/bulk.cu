/* Prefill on sm_90, in persistent blocks. One warpgroup feeds two pipelines, of queries and of keys
 * and values, and runs ahead into the next share. Two more each take 64 of a tile's rows by wgmma.
 * They take turns at the tensor cores, so that one's softmax hides behind the other's products, and
 * each weighs a tile's scores while the values of the tile before are being added. */
#include "ops/attention/gpu/bulk_producer.cuh"

typedef struct reader {
    uint32_t half; /* which warpgroup */
    softmax state;
    float scores[MOST_KEYS / 2], sums[ATTENTION_MOST_DIM / 2];
    uint4 weights[MOST_KEYS / 16];
} reader;

/* These two start the products with the ring's next stage, and return which that is. */
RFI_INLINE uint32_t start_scores(worker *self, reader *rows) {
    uint64_t queries = swizzled_matrix(shared_address(queries_from(self, rows->half * 64).first));
    uint64_t keys = swizzled_matrix(shared_address(keys_in(self, self->ring.stage, 0).first));
    uint32_t stage = self->ring.stage;
    fence_accumulators(self->keys, rows->scores);
    wgmma_fence();
#pragma unroll
    for (int32_t vector = 0; vector < self->spec.dim / 8; vector += 2) {
        int32_t column = vector / COLUMN_VECTORS * COLUMN_VECTORS, within = vector - column;
        multiply_in_warpgroup(self->spec.q, self->keys, queries + column * BULK_ROWS + within,
                              keys + column * self->keys + within, vector > 0, rows->scores);
    }
    wgmma_commit();
    next_stage(&self->ring);
    return stage;
}

RFI_INLINE uint32_t start_sums(worker *self, reader *rows) {
    uint64_t values =
        swizzled_columns(shared_address(keys_in(self, self->ring.stage, 0).first), self->keys);
    uint32_t stage = self->ring.stage;
    wait_until_filled(&self->ring);
    fence_accumulators(self->spec.dim, rows->sums);
    wgmma_fence();
#pragma unroll
    for (int32_t key = 0; key < self->keys; key += 16)
        multiply_fragments(self->spec.q, self->spec.dim, rows->weights[key / 16],
                           values + key * COLUMN_VECTORS, rows->sums);
    wgmma_commit();
    next_stage(&self->ring);
    return stage;
}

RFI_INLINE void weigh_tile(const worker *self, reader *rows, uint32_t stage, int32_t first_key) {
    fence_accumulators(self->keys, rows->scores);
    if (self->spec.is_capped)
        cap_scores(self->call.settings, self->keys, rows->scores);
    hide_scores(&rows->state, self->keys, first_key, self->mail->unread[stage], rows->scores);
    release_stage(&self->ring, stage);
    weigh_scores(self->call.settings, &rows->state, self->keys, rows->scores);
}

RFI_INLINE void finish_sums(const worker *self, reader *rows, uint32_t stage) {
    wgmma_wait(0);
    fence_accumulators(self->spec.dim, rows->sums);
    release_stage(&self->ring, stage);
}

RFI_INLINE void keep_weights(const worker *self, reader *rows) {
    fence_accumulators(self->keys, rows->scores);
#pragma unroll
    for (int32_t key = 0; key < self->keys; key += 16) {
        rows->weights[key / 16] = narrow_weights(self->spec.q, rows->scores + key / 2);
        fence_fragment(&rows->weights[key / 16]);
    }
}

RFI_INLINE void attend(worker *self, reader *rows, int32_t first_key, int32_t tiles) {
    wait_until_filled(&self->ring);
    uint32_t keys = start_scores(self, rows);
    wgmma_wait(0);
    weigh_tile(self, rows, keys, first_key);
    keep_weights(self, rows);
    RFI_ROLLED
    for (int32_t tile = 1; tile < tiles; tile++) {
        wait_until_filled(&self->ring);
        wait_for_other_warpgroup(TURN_BARRIERS + rows->half);
        keys = start_scores(self, rows);
        uint32_t values = start_sums(self, rows);
        signal_other_warpgroup(TURN_BARRIERS + (rows->half ^ 1));
        wgmma_wait(1);
        weigh_tile(self, rows, keys, first_key + tile * self->keys);
        finish_sums(self, rows, values);
        keep_weights(self, rows);
        shrink_sums(&rows->state, self->spec.dim, rows->sums);
    }
    finish_sums(self, rows, start_sums(self, rows));
}

/* By way of the warp's own queries in shared memory, so that eight lanes write 128 bytes. */
RFI_INLINE void store_results(const worker *self, const share *mine, int32_t first_row,
                              const float *results) {
    const attention_problem *problem = self->call.problem;
    uint32_t lane = lane_index_here();
    strip outlet = queries_from(self, first_row);
#pragma unroll
    for (int32_t at = 0; at < self->spec.dim; at += 16)
        store_blocks_at(blocks_in(outlet, lane, 0, at / 16),
                        narrow_weights(self->spec.q, results + at / 2), false);
    __syncwarp();
    write_rows(outlet, 16, row_in(self->call, &problem->out, 2, mine, first_row + lane % 16).first,
               2 * problem->dim);
}

RFI_INLINE void finish_rows(const worker *self, const share *mine, int32_t first_row,
                            reader *rows) {
    const attention_settings *settings = self->call.settings;
    float totals[2] = {total_weight(&rows->state, 0), total_weight(&rows->state, 1)};
    float factors[2] = {result_factor(settings, totals[0]), result_factor(settings, totals[1])};
#pragma unroll
    for (int32_t i = 0; i < self->spec.dim / 2; i++)
        rows->sums[i] =
            result_of(rows->sums[i], factors[row_of_element(i)], totals[row_of_element(i)]);
    if (mine->slot < 0)
        store_results(self, mine, first_row, rows->sums);
    if (mine->slot < 0 && !self->call.problem->lse.data)
        return;
#pragma unroll
    for (int32_t half = 0; half < 2; half++) {
        int32_t row = first_row + lane_index_here() / 4 + 8 * half;
        slot_row to = results_of_row(self->call, RFI_FLOAT32, mine, row);
        if (row < mine->rows && pair_in_row() == 0)
            store_lse(settings, mine, to.lse, rows->state.greatest[half], totals[half]);
        if (row >= mine->rows || mine->slot < 0)
            continue;
#pragma unroll
        for (int32_t at = 0; at < self->spec.dim; at += 8)
            if (at < self->call.problem->dim)
                ((float2 *)to.out)[at / 2 + pair_in_row()] = {rows->sums[at / 2 + 2 * half],
                                                              rows->sums[at / 2 + 2 * half + 1]};
    }
}

RFI_INLINE void read(worker *self, uint32_t half) {
    int32_t first_row = (self->warp - FEEDING_WARPS) * 16;
    if (half == 1)
        signal_other_warpgroup(TURN_BARRIERS);
    RFI_ROLLED
    for (;; next_stage(&self->queries)) {
        wait_until_filled(&self->queries);
        const share *mine = &self->mail->shares[self->queries.stage];
        if (__all_sync(ALL_LANES, mine->rows == 0))
            break;
        reader rows = {half, open_softmax(self->call, mine, first_row)};
        int32_t tiles = __shfl_sync(ALL_LANES, count_key_tiles(self, mine), 0);
        if (tiles > 0)
            attend(self, &rows, first_key_of(mine), tiles);
        finish_rows(self, mine, first_row, &rows);
        finish_reading(&self->queries);
    }
    if (half == 0)
        wait_for_other_warpgroup(TURN_BARRIERS);
}

#include "constants.h"

KERNEL(BULK_THREADS, 1)
attention_bulk(PARAMETER attention_problem problem, PARAMETER attention_settings settings,
               PARAMETER rfi_context context, PARAMETER rfi_encoded_maps maps) {
    extern __shared__ __align__(1024) char memory[]; /* as swizzled matrices must be */
    __shared__ mailbox mail;
    if (threadIdx.x < 2 && settings.box_rows)
        prefetch_map(&maps.of[threadIdx.x]);
    worker self = {{SPEC_Q, SPEC_KV, SPEC_DIM, SPEC_CAPPED},
                   bulk_keys(SPEC_DIM),

                   {&problem, &settings, &context},
                   warp_index(),
                   memory,
                   &mail,
                   open_pipeline(mail.query_barriers, bulk_query_stages(SPEC_DIM),
                                 FEEDING_WARPS * WARP_SIZE, READING_WARPS * WARP_SIZE, 1),
                   open_pipeline(mail.key_barriers, bulk_stages(SPEC_DIM),
                                 FEEDING_WARPS * WARP_SIZE, READING_WARPS, 1),
                   -1};
    wait_for_previous_kernel();
    let_next_kernel_start();
    if (self.warp < FEEDING_WARPS) {
        give_up_registers(SPEC_DIM <= 128);
        feed(&self, &maps);
    } else {
        take_up_registers(SPEC_DIM <= 128);
        read(&self, self.warp / 4 - 1);
    }
}
