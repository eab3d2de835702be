/* This is the producer warpgroup of bulk.cu. Each warp loads a quarter of a key or value tile. It
 * uses TMA loads if all its keys may be read. Otherwise it copies row by row and fills the unread
 * rows with zeros, because a weight of 0 times an unused NaN would be NaN. It also copies rows for
 * fp8, and where the launch has no tensor maps. */
#pragma once

#include "ops/attention/gpu/bulk.cuh"

/* Waits until at most `running` batches of copies are in flight, and hands the pending stage to the
 * consumers. Callers put this off until the next tile's loads are under way. */
RFI_INLINE void finish_row_copies(bulk_block *self, int32_t running) {
    const int32_t count = self->keys / PRODUCER_WARPS;
    if (self->pending_stage < 0)
        return;
    cp_async_wait(running);
    __syncwarp();
    if (is_fp8(self->spec))
        widen_rows(self->spec, keys_in(self, self->pending_stage, self->warp * count), count);
    producer_commit(&self->ring, self->pending_stage);
    self->pending_stage = -1;
}

RFI_INLINE void start_queries(bulk_block *self, const work_item *item) {
    const attention_problem *problem = self->call.problem;
    finish_row_copies(self, 0);
    producer_acquire(&self->queries);
    if (threadIdx.x == 0)
        self->mail->items[self->queries.stage] = *item;
    if (item->rows > 0)
        copy_rows(
            queries_from(self, self->warp * WARP_SIZE), WARP_SIZE,
            row_in(self->call, &problem->q, 2, item, self->warp * WARP_SIZE + lane_index_here())
                .first,
            2 * problem->dim);
    cp_async_commit();
}

RFI_INLINE void finish_queries(bulk_block *self) {
    cp_async_wait(0);
    producer_commit(&self->queries, self->queries.stage);
    next_stage(&self->queries);
}

RFI_INLINE void start_tma_loads(const bulk_block *self, const rfi_encoded_tensor_map *map, strip to,
                                int32_t kv_head, key_place place) {
    const int32_t count = self->keys / PRODUCER_WARPS;
    __syncwarp();
    if (is_elected())
        producer_expect_bytes_for_warp(&self->ring, count * to.columns * ATTENTION_COLUMN_BYTES);
    RFI_ROLLED
    for (int32_t row = 0; row < count; row += self->call.settings->tma_box_rows) {
        int4 corner = {0, __shfl_sync(ALL_LANES, (int32_t)place.token, row), kv_head,
                       __shfl_sync(ALL_LANES, place.outer, row)};
        if (is_elected())
#pragma unroll
            for (int32_t column = 0; column < to.columns;
                 column++, corner.x += ATTENTION_COLUMN_BYTES / 2)
                tma_load_4d(to.first + (column * to.height + row) * ATTENTION_COLUMN_BYTES, map,
                            corner, full_barrier(&self->ring));
    }
}

/* Loads this warp's quarter of a key tile or a value tile into the ring's next stage. */
RFI_INLINE void load_kv_tile(bulk_block *self, const attention_view *view,
                             const rfi_encoded_tensor_map *map, const work_item *item,
                             key_place place) {
    const int32_t count = self->keys / PRODUCER_WARPS, dim = self->call.problem->dim;
    strip to = keys_in(self, self->ring.stage, self->warp * count);
    uint32_t unread = __ballot_sync(ALL_LANES, place.outer < 0);
    producer_acquire(&self->ring);
    if (lane_index() == 0)
        rfi_store_bits(count / 8, &self->mail->unread[self->ring.stage][self->warp * count / 16],
                       unread);
    if (is_fp8(self->spec) || unread || !self->call.settings->tma_box_rows) {
        copy_rows(strip_of(to.first, self->spec.kv, self->keys, self->spec.dim, 0), count,
                  key_address(view, item, place), dim * rfi_size_of(self->spec.kv));
        cp_async_commit();
        finish_row_copies(self, 1);
        self->pending_stage = self->ring.stage;
    } else {
        start_tma_loads(self, map, to, item->kv_head, place);
        finish_row_copies(self, 0);
    }
    next_stage(&self->ring);
}

/* Only thread 0's result counts. The address differs by lane on paper only, which stops the
 * compiler from wrapping the atomic in a scan. */
RFI_INLINE uint32_t advance_tile_counter(const bulk_block *self) {
    bool advances = self->call.settings->has_tile_counter && threadIdx.x == 0;
    return advances ? atomicAdd((uint32_t *)self->call.context->workspace + lanes_before(), 1) : 0;
}

/* Returns the result of advance_tile_counter.
 *
 * With short work items the consumers wait for the producer. So the queries travel while it asks
 * for the second key tile, which needs a ring of at least three stages, and it advances the tile
 * counter while it asks for the last. That is 5% faster at 1024 keys. */
RFI_INLINE uint32_t load_work_item(bulk_block *self, const rfi_encoded_tensor_maps *maps,
                                   const work_item *item) {
    const attention_problem *problem = self->call.problem;
    const int32_t count = self->keys / PRODUCER_WARPS;
    int32_t key_tiles = item->rows ? count_key_tiles(self, item) : 0;
    uint32_t key = first_key_of(item) + self->warp * count + lane_index_here() % count;
    key_place previous = {};
    uint32_t claimed = 0;
    RFI_ROLLED
    for (int32_t key_tile = 0; key_tile <= key_tiles; key_tile++, key += self->keys) {
        key_place place = {};
        if (key_tile == max(key_tiles - 1, 0))
            claimed = advance_tile_counter(self);
        if (key_tile < key_tiles) {
            place = locate_key(self->call, item, item->part, key);
            load_kv_tile(self, &problem->k, &maps->of[0], item, place);
        }
        if (key_tile > 0)
            load_kv_tile(self, &problem->v, &maps->of[1], item, previous);
        else
            start_queries(self, item);
        if (key_tile == min(key_tiles, 1))
            finish_queries(self);
        previous = place;
    }
    return claimed;
}

/* Returns the number of the next work item that no block has taken. The first barrier keeps thread
 * 0 from overwriting a number that another warp has yet to read. */
RFI_INLINE uint32_t next_number(const bulk_block *self, uint32_t last, uint32_t claimed) {
    if (!self->call.settings->has_tile_counter)
        return last + gridDim.x;
    sync_warpgroup(COUNTER_BARRIER);
    if (threadIdx.x == 0)
        self->mail->claimed = gridDim.x + claimed;
    sync_warpgroup(COUNTER_BARRIER);
    return __shfl_sync(ALL_LANES, self->mail->claimed, 0);
}

RFI_INLINE void produce(bulk_block *self, const rfi_encoded_tensor_maps *maps) {
    tile_scheduler scheduler = start_scheduler(self->call);
    RFI_ROLLED
    for (uint32_t number = blockIdx.x, claimed;; number = next_number(self, number, claimed)) {
        work_item item = {};
        bool is_found = find_work_item(self->call, &scheduler, number, &item);
        claimed = item.rows > 0 || !is_found ? load_work_item(self, maps, &item)
                                             : advance_tile_counter(self);
        if (!is_found)
            return;
    }
}
