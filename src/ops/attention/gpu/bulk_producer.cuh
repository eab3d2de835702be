/* The feeding warpgroup of bulk.cu. Each warp brings a quarter of a tile: by bulk copies if all its
 * keys may be read, and otherwise row by row, with zeros for the others, since 0 times an unused
 * NaN would be NaN. */
#pragma once

#include "ops/attention/gpu/bulk.cuh"

/* Hands over the rows that this warp copied itself, once only the last `running` batches are left.
 * That is put off until the next tile's copies are under way. */
RFI_INLINE void land_rows(worker *self, int32_t running) {
    const int32_t count = self->keys / FEEDING_WARPS;
    if (self->landing < 0)
        return;
    wait_for_copies(running);
    __syncwarp();
    if (is_fp8(self->spec))
        widen_rows(self->spec, keys_in(self, self->landing, self->warp * count), count);
    finish_filling(&self->ring, self->landing);
    self->landing = -1;
}

RFI_INLINE void start_queries(worker *self, const share *mine) {
    const attention_problem *problem = self->call.problem;
    land_rows(self, 0);
    wait_until_free(&self->queries);
    if (threadIdx.x == 0)
        self->mail->shares[self->queries.stage] = *mine;
    if (mine->rows > 0)
        copy_rows(
            queries_from(self, self->warp * WARP_SIZE), WARP_SIZE,
            row_in(self->call, &problem->q, 2, mine, self->warp * WARP_SIZE + lane_index_here())
                .first,
            2 * problem->dim);
    commit_copies();
}

RFI_INLINE void land_queries(worker *self) {
    wait_for_copies(0);
    finish_filling(&self->queries, self->queries.stage);
    next_stage(&self->queries);
}

RFI_INLINE void copy_boxes(const worker *self, const rfi_encoded_map *map, strip to,
                           int32_t kv_head, key_place place) {
    const int32_t count = self->keys / FEEDING_WARPS;
    __syncwarp();
    if (is_elected())
        start_filling_for_warp(&self->ring, count * to.columns * ATTENTION_COLUMN_BYTES);
    RFI_ROLLED
    for (int32_t row = 0; row < count; row += self->call.settings->box_rows) {
        int4 corner = {0, __shfl_sync(ALL_LANES, (int32_t)place.token, row), kv_head,
                       __shfl_sync(ALL_LANES, place.outer, row)};
        if (is_elected())
#pragma unroll
            for (int32_t column = 0; column < to.columns;
                 column++, corner.x += ATTENTION_COLUMN_BYTES / 2)
                tma_load_4d(to.first + (column * to.height + row) * ATTENTION_COLUMN_BYTES, map,
                            corner, filled_barrier(&self->ring));
    }
}

/* Of keys or of values. */
RFI_INLINE void feed_tile(worker *self, const attention_view *view, const rfi_encoded_map *map,
                          const share *mine, key_place place) {
    const int32_t count = self->keys / FEEDING_WARPS, dim = self->call.problem->dim;
    strip to = keys_in(self, self->ring.stage, self->warp * count);
    uint32_t unread = __ballot_sync(ALL_LANES, place.outer < 0);
    wait_until_free(&self->ring);
    if (lane_index() == 0)
        rfi_store_bits(count / 8, &self->mail->unread[self->ring.stage][self->warp * count / 16],
                       unread);
    if (is_fp8(self->spec) || unread || !self->call.settings->box_rows) {
        copy_rows(strip_of(to.first, self->spec.kv, self->keys, self->spec.dim, 0), count,
                  key_address(view, mine, place), dim * rfi_size_of(self->spec.kv));
        commit_copies();
        land_rows(self, 1);
        self->landing = self->ring.stage;
    } else {
        copy_boxes(self, map, to, mine->kv_head, place);
        land_rows(self, 0);
    }
    next_stage(&self->ring);
}

/* The first thread's result counts. As in warp_add_once, the address differs by lane on paper. */
RFI_INLINE uint32_t draw_ticket(const worker *self) {
    bool draws = self->call.settings->takes_tickets && threadIdx.x == 0;
    return draws ? atomicAdd((uint32_t *)self->call.context->workspace + lanes_before(), 1) : 0;
}

/* With short shares the readers wait for this warpgroup. So the queries travel while it asks for
 * the second tile, which takes a ring of three stages at least, and the next ticket, which it
 * returns, while it asks for the last. */
RFI_INLINE uint32_t feed_share(worker *self, const rfi_encoded_maps *maps, const share *mine) {
    const attention_problem *problem = self->call.problem;
    const int32_t count = self->keys / FEEDING_WARPS;
    int32_t tiles = mine->rows ? count_key_tiles(self, mine) : 0;
    uint32_t key = first_key_of(mine) + self->warp * count + lane_index_here() % count;
    key_place previous = {};
    uint32_t ticket = 0;
    RFI_ROLLED
    for (int32_t tile = 0; tile <= tiles; tile++, key += self->keys) {
        key_place place = {};
        if (tile == max(tiles - 1, 0))
            ticket = draw_ticket(self);
        if (tile < tiles) {
            place = locate_key(self->call, mine, mine->part, key);
            feed_tile(self, &problem->k, &maps->of[0], mine, place);
        }
        if (tile > 0)
            feed_tile(self, &problem->v, &maps->of[1], mine, previous);
        else
            start_queries(self, mine);
        if (tile == min(tiles, 1))
            land_queries(self);
        previous = place;
    }
    return ticket;
}

/* The next share that no block has taken. */
RFI_INLINE uint32_t next_number(const worker *self, uint32_t last, uint32_t ticket) {
    if (!self->call.settings->takes_tickets)
        return last + gridDim.x;
    sync_warpgroup(TICKET_BARRIER);
    if (threadIdx.x == 0)
        self->mail->ticket = gridDim.x + ticket;
    sync_warpgroup(TICKET_BARRIER);
    return __shfl_sync(ALL_LANES, self->mail->ticket, 0);
}

RFI_INLINE void feed(worker *self, const rfi_encoded_maps *maps) {
    walk place = start_walk(self->call);
    RFI_ROLLED
    for (uint32_t number = blockIdx.x, ticket;; number = next_number(self, number, ticket)) {
        share mine = {};
        bool is_found = find_share(self->call, &place, number, &mine);
        ticket = mine.rows > 0 || !is_found ? feed_share(self, maps, &mine) : draw_ticket(self);
        if (!is_found)
            return;
    }
}
