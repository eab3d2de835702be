/* This kernel does prefill on sm_90, in persistent blocks. A producer warpgroup fills two
 * pipelines, one of query tiles and one of key and value tiles, and runs ahead into the next work
 * item. Two consumer warpgroups each own 64 rows of the query tile. For each key tile they compute
 * S = Q K^T by wgmma, turn S into the weights P by an online softmax, and add O += P V.
 *
 * The consumers take turns at the tensor cores (ping-pong), so that one's softmax hides behind the
 * other's products. Each also runs the softmax of one key tile while P V of the tile before it is
 * in flight. */
#include "ops/attention/gpu/bulk_producer.cuh"

typedef struct consumer_state {
    uint32_t warpgroup; /* It is 0 or 1, among the consumers. */
    online_softmax softmax;
    float scores[MOST_KEYS / 2], accumulators[ATTENTION_MOST_DIM / 2]; /* These are S and O. */
    /* This is P, as wgmma's left operand. */
    uint4 weights[MOST_KEYS / 16];
} consumer_state;

/* Starts S = Q K^T on the ring's next stage, which must be filled, and returns that stage. */
RFI_INLINE uint32_t start_qk(bulk_block *self, consumer_state *consumer) {
    uint64_t queries =
        matrix_descriptor(shared_address(queries_from(self, consumer->warpgroup * 64).first));
    uint64_t keys = matrix_descriptor(shared_address(keys_in(self, self->ring.stage, 0).first));
    uint32_t stage = self->ring.stage;
    fence_accumulators(self->keys, consumer->scores);
    wgmma_fence();
#pragma unroll
    for (int32_t vector = 0; vector < self->spec.dim / 8; vector += 2) {
        int32_t column = vector / COLUMN_VECTORS * COLUMN_VECTORS, within = vector - column;
        wgmma(self->spec.q, self->keys, queries + column * BULK_ROWS + within,
              keys + column * self->keys + within, vector > 0, consumer->scores);
    }
    wgmma_commit();
    next_stage(&self->ring);
    return stage;
}

/* Waits for the ring's next stage, starts O += P V on it, and returns that stage. */
RFI_INLINE uint32_t start_pv(bulk_block *self, consumer_state *consumer) {
    uint64_t values =
        transposed_descriptor(shared_address(keys_in(self, self->ring.stage, 0).first), self->keys);
    uint32_t stage = self->ring.stage;
    consumer_wait(&self->ring);
    fence_accumulators(self->spec.dim, consumer->accumulators);
    wgmma_fence();
#pragma unroll
    for (int32_t key = 0; key < self->keys; key += 16)
        wgmma_from_registers(self->spec.q, self->spec.dim, consumer->weights[key / 16],
                             values + key * COLUMN_VECTORS, consumer->accumulators);
    wgmma_commit();
    next_stage(&self->ring);
    return stage;
}

/* Turns S into P in place. The stage is released after the mask, which reads its `unread` bits. */
RFI_INLINE void update_softmax(const bulk_block *self, consumer_state *consumer, uint32_t stage,
                               int32_t first_key) {
    fence_accumulators(self->keys, consumer->scores);
    if (self->spec.is_capped)
        cap_scores(self->call.settings, self->keys, consumer->scores);
    mask_scores(&consumer->softmax, self->keys, first_key, self->mail->unread[stage],
                consumer->scores);
    consumer_release(&self->ring, stage);
    exponentiate_scores(self->call.settings, &consumer->softmax, self->keys, consumer->scores);
}

RFI_INLINE void finish_pv(const bulk_block *self, consumer_state *consumer, uint32_t stage) {
    wgmma_wait(0);
    fence_accumulators(self->spec.dim, consumer->accumulators);
    consumer_release(&self->ring, stage);
}

RFI_INLINE void pack_weights(const bulk_block *self, consumer_state *consumer) {
    fence_accumulators(self->keys, consumer->scores);
#pragma unroll
    for (int32_t key = 0; key < self->keys; key += 16) {
        consumer->weights[key / 16] = narrow_weights(self->spec.q, consumer->scores + key / 2);
        fence_fragment(&consumer->weights[key / 16]);
    }
}

/* Each turn of the loop starts S for one key tile and O += P V for the tile before. O is rescaled
 * only after that sum has finished, because its P was measured from the earlier row maximum. */
RFI_INLINE void attend(bulk_block *self, consumer_state *consumer, int32_t first_key,
                       int32_t key_tiles) {
    consumer_wait(&self->ring);
    uint32_t key_stage = start_qk(self, consumer);
    wgmma_wait(0);
    update_softmax(self, consumer, key_stage, first_key);
    pack_weights(self, consumer);
    RFI_ROLLED
    for (int32_t key_tile = 1; key_tile < key_tiles; key_tile++) {
        consumer_wait(&self->ring);
        wait_for_other_warpgroup(TURN_BARRIERS + consumer->warpgroup);
        key_stage = start_qk(self, consumer);
        uint32_t value_stage = start_pv(self, consumer);
        signal_other_warpgroup(TURN_BARRIERS + (consumer->warpgroup ^ 1));
        wgmma_wait(1);
        update_softmax(self, consumer, key_stage, first_key + key_tile * self->keys);
        finish_pv(self, consumer, value_stage);
        pack_weights(self, consumer);
        rescale_accumulators(&consumer->softmax, self->spec.dim, consumer->accumulators);
    }
    finish_pv(self, consumer, start_pv(self, consumer));
}

/* The results pass through the shared memory of the warp's own queries, so that eight lanes write
 * 128 consecutive bytes. */
RFI_INLINE void store_results(const bulk_block *self, const work_item *item, int32_t first_row,
                              const float *results) {
    const attention_problem *problem = self->call.problem;
    uint32_t lane = lane_index_here();
    strip staging = queries_from(self, first_row);
#pragma unroll
    for (int32_t at = 0; at < self->spec.dim; at += 16)
        stmatrix(blocks_in(staging, lane, 0, at / 16),
                 narrow_weights(self->spec.q, results + at / 2), false);
    __syncwarp();
    write_rows(staging, 16, row_in(self->call, &problem->out, 2, item, first_row + lane % 16).first,
               2 * problem->dim);
}

/* Divides O by each row's total weight, and writes it to the outputs or to the item's slot. */
RFI_INLINE void run_epilogue(const bulk_block *self, const work_item *item, int32_t first_row,
                             consumer_state *consumer) {
    const attention_settings *settings = self->call.settings;
    float totals[2] = {total_weight(&consumer->softmax, 0), total_weight(&consumer->softmax, 1)};
    float factors[2] = {result_factor(settings, totals[0]), result_factor(settings, totals[1])};
#pragma unroll
    for (int32_t i = 0; i < self->spec.dim / 2; i++)
        consumer->accumulators[i] = result_of(consumer->accumulators[i], factors[row_of_element(i)],
                                              totals[row_of_element(i)]);
    if (item->slot < 0)
        store_results(self, item, first_row, consumer->accumulators);
    if (item->slot < 0 && !self->call.problem->lse.data)
        return;
#pragma unroll
    for (int32_t half = 0; half < 2; half++) {
        int32_t row = first_row + lane_index_here() / 4 + 8 * half;
        slot_row to = results_of_row(self->call, RFI_FLOAT32, item, row);
        if (row < item->rows && pair_in_row() == 0)
            store_lse(settings, item, to.lse, consumer->softmax.row_max[half], totals[half]);
        if (row >= item->rows || item->slot < 0)
            continue;
#pragma unroll
        for (int32_t at = 0; at < self->spec.dim; at += 8)
            if (at < self->call.problem->dim)
                ((float2 *)to.out)[at / 2 + pair_in_row()] = {
                    consumer->accumulators[at / 2 + 2 * half],
                    consumer->accumulators[at / 2 + 2 * half + 1]};
    }
}

/* The second warpgroup's first signal gives the first its turn, and the first's last wait takes up
 * the signal that is left over. */
RFI_INLINE void consume(bulk_block *self, uint32_t warpgroup) {
    int32_t first_row = (self->warp - PRODUCER_WARPS) * 16;
    if (warpgroup == 1)
        signal_other_warpgroup(TURN_BARRIERS);
    RFI_ROLLED
    for (;; next_stage(&self->queries)) {
        consumer_wait(&self->queries);
        const work_item *item = &self->mail->items[self->queries.stage];
        if (__all_sync(ALL_LANES, item->rows == 0))
            break;
        consumer_state consumer = {warpgroup, open_softmax(self->call, item, first_row)};
        int32_t key_tiles = __shfl_sync(ALL_LANES, count_key_tiles(self, item), 0);
        if (key_tiles > 0)
            attend(self, &consumer, first_key_of(item), key_tiles);
        run_epilogue(self, item, first_row, &consumer);
        consumer_release_by_thread(&self->queries);
    }
    if (warpgroup == 0)
        wait_for_other_warpgroup(TURN_BARRIERS);
}

#include "constants.h"

KERNEL(BULK_THREADS, 1)
attention_bulk(PARAMETER attention_problem problem, PARAMETER attention_settings settings,
               PARAMETER rfi_context context, PARAMETER rfi_encoded_tensor_maps maps) {
    /* Swizzled matrices need this alignment. */
    extern __shared__ __align__(1024) char memory[];
    __shared__ mailbox mail;
    if (threadIdx.x < 2 && settings.tma_box_rows)
        prefetch_tensor_map(&maps.of[threadIdx.x]);
    bulk_block self = {{SPEC_Q, SPEC_KV, SPEC_DIM, SPEC_CAPPED},
                       bulk_keys(SPEC_DIM),
                       {&problem, &settings, &context},
                       warp_index(),
                       memory,
                       &mail,
                       open_pipeline(mail.query_barriers, bulk_query_stages(SPEC_DIM),
                                     PRODUCER_WARPS * WARP_SIZE, CONSUMER_WARPS * WARP_SIZE, 1),
                       open_pipeline(mail.key_barriers, bulk_stages(SPEC_DIM),
                                     PRODUCER_WARPS * WARP_SIZE, CONSUMER_WARPS, 1),
                       -1};
    wait_for_previous_kernel();
    let_next_kernel_start();
    if (self.warp < PRODUCER_WARPS) {
        give_up_registers(SPEC_DIM <= 128);
        produce(&self, &maps);
    } else {
        take_up_registers(SPEC_DIM <= 128);
        consume(&self, self.warp / 4 - 1);
    }
}
