/* This kernel computes attention by mma.sync, for decoding, short queries, and all prefill on chips
 * without wgmma. A block's four warps copy tiles of keys and of values into a ring, so that several
 * are always in flight. With 64 rows each warp takes 16. With fewer, all four are one team: each
 * computes S = Q K^T and P for a quarter of a tile's keys, and then O += P V for a quarter of the
 * features. So no sum is divided among warps, and a row has the same bits as in bulk.cu.
 *
 * fp8 stays as it is in shared memory. A register then holds four features where the tensor cores
 * expect two, so the features of q and of the results are permuted to match. */
#include "ops/attention/gpu/hidden.cuh"
#include "ops/attention/gpu/warps_epilogue.cuh"

enum { MOST_OWN_KEYS = ATTENTION_MOST_KEYS / 2 };

typedef struct warps_block {
    tile_spec spec;
    int32_t rows, stages;     /* These and the next are constants. */
    bool has_spare_registers; /* They may keep what follows from the lane's index. */
    attention_call call;
    uint32_t warp;
    char *memory;
    uint16_t (*unread)[ATTENTION_MOST_KEYS / 16];
    work_item item;
} warps_block;

RFI_INLINE int32_t team_size(const warps_block *self) {
    return self->rows == WARPS_COUNT * BAND_ROWS ? 1 : WARPS_COUNT;
}

RFI_INLINE uint32_t member_index(const warps_block *self) {
    return self->warp % team_size(self);
}

/* A team has this many bands, from its own number on. */
RFI_INLINE int32_t count_bands(const warps_block *self) {
    return self->rows / BAND_ROWS * team_size(self) / WARPS_COUNT;
}

RFI_INLINE uint32_t own_band(const warps_block *self, int32_t band) {
    return self->warp / team_size(self) + band;
}

RFI_INLINE int32_t own_keys(const warps_block *self) {
    return self->spec.keys / team_size(self);
}

RFI_INLINE int32_t own_features(const warps_block *self) {
    return self->spec.dim / team_size(self);
}

/* The sums of two bands of the widest heads take half of all the registers. */
RFI_INLINE bool is_short_of_registers(const warps_block *self) {
    return count_bands(self) > 1 && self->spec.dim == ATTENTION_MOST_DIM;
}

/* Shared memory holds the query tile, the ring, and what the warps pass each other. */
RFI_INLINE strip queries_of(const warps_block *self, uint32_t band) {
    return strip_of(self->memory, self->spec.q, self->rows, self->spec.dim, band * BAND_ROWS);
}

RFI_INLINE strip keys_in(const warps_block *self, uint32_t stage, uint32_t key) {
    const tile_spec spec = self->spec;
    char *ring = self->memory + tile_bytes(spec.q, self->rows, spec.dim);
    return strip_of(ring + stage * tile_bytes(spec.kv, spec.keys, spec.dim), spec.kv, spec.keys,
                    spec.dim, key);
}

/* Each band has one of these. It ends with its tile's last weights. */
typedef struct exchange {
    float2 maxes[WARPS_COUNT][8], sums[WARPS_COUNT][WARP_SIZE];
    uint4 weights[ATTENTION_MOST_KEYS / 16][WARP_SIZE];
} exchange;

RFI_INLINE exchange *exchange_of(const warps_block *self, int32_t band) {
    return (exchange *)(keys_in(self, self->stages, 0).first +
                        own_band(self, band) * warps_exchange_bytes(BAND_ROWS, self->spec.keys));
}

RFI_INLINE void copy_queries(const warps_block *self) {
    const attention_problem *problem = self->call.problem;
    int32_t row = self->warp * BAND_ROWS + lane_index_here() % BAND_ROWS;
    if (self->warp < self->rows / BAND_ROWS)
        copy_rows(queries_of(self, self->warp), BAND_ROWS,
                  row_in(self->call, &problem->q, 2, &self->item, row).first, 2 * problem->dim);
}

RFI_INLINE uint32_t first_key_in(const warps_block *self, uint32_t key_tile) {
    return first_key_of(&self->item, self->spec.keys) + key_tile * self->spec.keys;
}

/* The ring's stages hold K0, V0, K1, V1 and so on. This starts to copy the warp's quarter of one of
 * those, and leaves their places for the values that follow. `side` is a constant, 0 for K and 1
 * for V. */
RFI_INLINE void copy_quarter(const warps_block *self, int32_t side, uint32_t key_tile,
                             key_place *place) {
    const attention_problem *problem = self->call.problem;
    const attention_view *view = side ? &problem->v : &problem->k;
    const int32_t count = self->spec.keys / WARPS_COUNT;
    uint32_t stage = (2 * key_tile + side) % self->stages;
    if (side == 0)
        *place =
            locate_key(self->call, &self->item, self->item.keys,
                       first_key_in(self, key_tile) + self->warp * count + lane_index() % count);
    uint32_t unread = __ballot_sync(ALL_LANES, place->outer < 0);
    if (side == 0 && lane_index() == 0)
        rfi_store_bits(count / 8, &self->unread[stage][self->warp * count / 16], unread);

    copy_keys(problem, view, self->spec.kv, keys_in(self, stage, self->warp * count), count,
              key_address(view, self->item.kv_head, *place), unread == 0,
              self->has_spare_registers ? lane_index() : lane_index_here());
    if (side == 0 && key_tile == 0)
        copy_queries(self);
}

/* Returns 16 features of a band's queries from 16 * step on, in the order that the keys' registers
 * have. */
RFI_INLINE uint4 load_queries(const warps_block *self, uint32_t lane, int32_t band, int32_t step) {
    strip queries = queries_of(self, own_band(self, band));
    if (!is_fp8(self->spec))
        return ldmatrix(blocks_in(queries, lane, 0, step), false);
    char *four = vector_in(queries, row_in_block(), step / 4, step % 4 * 2 + pair_in_row() / 2) +
                 pair_in_row() % 2 * 8;
    uint2 upper = *(const uint2 *)four, lower = *(const uint2 *)(four + 8 * ATTENTION_COLUMN_BYTES);
    return {upper.x, lower.x, upper.y, lower.y};
}

/* `blocks` has two vectors of 8 keys and then of 8 more, and the queries are those of the same
 * features. */
RFI_INLINE void multiply_qk_blocks(tile_spec spec, const uint4 *queries, uint4 blocks,
                                   float *scores) {
    if (is_fp8(spec)) {
        mma(spec.q, queries[0], widen_four(spec, blocks.x), scores);
        mma(spec.q, queries[0], widen_four(spec, blocks.z), scores + 4);
        mma(spec.q, queries[1], widen_four(spec, blocks.y), scores);
        mma(spec.q, queries[1], widen_four(spec, blocks.w), scores + 4);
    } else {
        mma(spec.q, queries[0], {blocks.x, blocks.y}, scores);
        mma(spec.q, queries[0], {blocks.z, blocks.w}, scores + 4);
    }
}

RFI_INLINE void multiply_qk(const warps_block *self, strip keys,
                            float (*scores)[MOST_OWN_KEYS / 2]) {
    const int32_t steps = is_fp8(self->spec) ? 2 : 1;
    uint32_t lane = is_short_of_registers(self) ? lane_index_here() : lane_index();
    uint32_t across_first = lane % 8 + lane / 16 * 8 + lane / 8 % 2 * 16;
#pragma unroll
    for (int32_t pair = 0; pair < self->spec.dim / 16 / steps; pair++) {
        uint4 blocks[MOST_OWN_KEYS / 16], queries[2];
#pragma unroll
        for (int32_t key = 0; key < own_keys(self); key += 16)
            blocks[key / 16] = ldmatrix(blocks_in(keys, across_first, key, pair), false);
#pragma unroll
        for (int32_t band = 0; band < count_bands(self); band++) {
#pragma unroll
            for (int32_t i = 0; i < steps; i++)
                queries[i] = load_queries(self, lane, band, steps * pair + i);
#pragma unroll
            for (int32_t key = 0; key < own_keys(self); key += 16)
                multiply_qk_blocks(self->spec, queries, blocks[key / 16], scores[band] + key / 2);
        }
    }
}

/* Turns one band's S into P, and leaves that for its team. */
RFI_INLINE void share_weights(const warps_block *self, exchange *shared, online_softmax *softmax,
                              float *scores) {
    float2 greatest = shared->maxes[0][row_in_block()];
#pragma unroll
    for (int32_t warp = 1; warp < team_size(self); warp++) {
        float2 theirs = shared->maxes[warp][row_in_block()];
        greatest = {fmaxf(greatest.x, theirs.x), fmaxf(greatest.y, theirs.y)};
    }
    update_row_max(self->call.settings, softmax, greatest);
    exponentiate_scores(self->spec.q, self->call.settings, softmax, own_keys(self), scores);
    shared->sums[member_index(self)][lane_index()] = sum_weights(own_keys(self), scores);
#pragma unroll
    for (int32_t key = 0; key < own_keys(self); key += 16)
        shared->weights[(member_index(self) * own_keys(self) + key) / 16][lane_index()] =
            narrow_weights(self->spec.q, scores + key / 2);
}

/* Computes P for this warp's keys. The barrier passes the row maxima, and frees the stage. */
RFI_INLINE void score_keys(const warps_block *self, uint32_t key_tile, uint32_t stage,
                           band_state *bands) {
    float scores[MOST_BANDS][MOST_OWN_KEYS / 2] = {};
    uint32_t skipped = member_index(self) * own_keys(self);
    const uint16_t *unread = &self->unread[stage][skipped / 16];
    int32_t first_key = first_key_in(self, key_tile) + skipped;
    bool is_masked = needs_mask(&self->item, own_keys(self), first_key, unread);
    multiply_qk(self, keys_in(self, stage, skipped), scores);
#pragma unroll
    for (int32_t band = 0; band < count_bands(self); band++) {
        if (self->spec.is_capped)
            cap_scores(self->call.settings, own_keys(self), scores[band]);
        if (is_masked)
            mask_scores(self->call, &self->item, own_band(self, band) * BAND_ROWS, own_keys(self),
                        first_key, unread, scores[band]);
        float2 greatest = greatest_scores(own_keys(self), scores[band]);
        if (pair_in_row() == 0)
            exchange_of(self, band)->maxes[member_index(self)][row_in_block()] = greatest;
    }
    __syncthreads();
#pragma unroll
    for (int32_t band = 0; band < count_bands(self); band++)
        share_weights(self, exchange_of(self, band), &bands[band].softmax, scores[band]);
}

/* Adds P V for one 16-byte vector of each of 16 values. With fp8 the even features go to one
 * fragment, and the odd ones to the next. */
RFI_INLINE void accumulate_pv_vector(tile_spec spec, uint4 weights, uint2 values,
                                     float *accumulators) {
    if (!is_fp8(spec))
        return mma(spec.q, weights, values, accumulators);
    uint2 upper = widen_four(spec, __byte_perm(values.x, 0, 0x3120));
    uint2 lower = widen_four(spec, __byte_perm(values.y, 0, 0x3120));
    mma(spec.q, weights, {upper.x, lower.x}, accumulators);
    mma(spec.q, weights, {upper.y, lower.y}, accumulators + 4);
}

/* Adds P V for 32 keys. */
RFI_INLINE void accumulate_pv_from(const warps_block *self, strip values, int32_t key,
                                   band_state *bands) {
    const int32_t features = per_vector(rfi_size_of(self->spec.kv)),
                  vectors = own_features(self) / features;
    uint4 weights[MOST_BANDS][2];
#pragma unroll
    for (int32_t i = 0; i < 2 * count_bands(self); i++)
        weights[i / 2][i % 2] = exchange_of(self, i / 2)->weights[key / 16 + i % 2][lane_index()];
#pragma unroll
    for (uint32_t i = 0, vector = member_index(self) * vectors; i < vectors; i++, vector++) {
        char *first =
            vector_in(values, lane_index(), vector / COLUMN_VECTORS, vector % COLUMN_VECTORS);
        uint4 blocks = ldmatrix(first + key * ATTENTION_COLUMN_BYTES, true);
#pragma unroll
        for (int32_t band = 0; band < count_bands(self); band++) {
            float *accumulators = bands[band].accumulators + i * features / 2;
            accumulate_pv_vector(self->spec, weights[band][0], {blocks.x, blocks.y}, accumulators);
            accumulate_pv_vector(self->spec, weights[band][1], {blocks.z, blocks.w}, accumulators);
        }
    }
}

RFI_INLINE void accumulate_pv(const warps_block *self, strip values, band_state *bands) {
    if (is_short_of_registers(self)) { /* Unrolled, it would hold the loads of later keys too. */
        RFI_ROLLED
        for (int32_t key = 0; key < self->spec.keys; key += 32)
            accumulate_pv_from(self, values, key, bands);
        return;
    }
#pragma unroll
    for (int32_t key = 0; key < self->spec.keys; key += 32)
        accumulate_pv_from(self, values, key, bands);
}

/* The first barrier passes P and all warps' copies of the values, and the second frees both. */
RFI_INLINE void add_values(const warps_block *self, uint32_t stage, band_state *bands) {
    __syncthreads();
#pragma unroll
    for (int32_t band = 0; band < count_bands(self); band++) {
        float2 sums[WARPS_COUNT];
#pragma unroll
        for (int32_t warp = 0; warp < team_size(self); warp++)
            sums[warp] = exchange_of(self, band)->sums[warp][lane_index()];
        add_weights(&bands[band].softmax, add_in_tree(team_size(self), sums));
        rescale_accumulators(&bands[band].softmax, own_features(self), bands[band].accumulators);
    }
    accumulate_pv(self, keys_in(self, stage, 0), bands);
    __syncthreads();
}

RFI_INLINE void fold_part(const warps_block *self, band_state *bands) {
#pragma unroll
    for (int32_t number = 0; number < count_bands(self); number++) {
        band_state *band = &bands[number];
        rescaling by[2];
#pragma unroll
        for (int32_t row = 0; row < 2; row++)
            by[row] = fold_weights(RFI_FLOAT32, self->call.settings, &band->folded[row],
                                   end_part(&band->softmax, row));
#pragma unroll
        for (int32_t i = 0; i < own_features(self) / 2; i++) {
            band->totals[i] =
                fold_float(by[row_of_element(i)], band->totals[i], band->accumulators[i]);
            band->accumulators[i] = 0;
        }
    }
}

/* Refills the stage that held this `side` of the key tile, which may lie before the first. */
RFI_INLINE void refill(const warps_block *self, int32_t side, int32_t key_tile, int32_t key_tiles,
                       key_place *place) {
    key_tile += (side + self->stages) / 2;
    if (key_tile >= 0 && key_tile < key_tiles)
        copy_quarter(self, (side + self->stages) % 2, key_tile, place);
    cp_async_commit();
}

/* The first turns only fill the ring. A block waits for little but its own instructions, so what
 * follows from the stages and the sides is left to the compiler. */
RFI_INLINE void attend(const warps_block *self, band_state *bands) {
    const attention_order *order = &self->call.settings->order;
    int32_t key_tiles = count_key_tiles(&self->item, self->spec.keys);
    uint32_t key = first_key_of(&self->item, self->spec.keys),
             part_end = end_of_part_at(order, key);
    key_place place = {};
    RFI_ROLLED
    for (int32_t key_tile = -(self->stages + 1) / 2; key_tile < key_tiles; key_tile++) {
        if (key_tile >= 0) {
            cp_async_wait(self->stages - 1);
            /* A warp of a team scores the keys that it copied, but needs others' queries. */
            key_tile == 0 || team_size(self) == 1 ? __syncthreads() : __syncwarp();
            /* Any sooner, the next kernel's prefetches would delay this one's first loads. */
            let_next_kernel_start();
            score_keys(self, key_tile, 2u * key_tile % self->stages, bands);
        }
        refill(self, 0, key_tile, key_tiles, &place);
        if (key_tile >= 0) {
            cp_async_wait(self->stages - 1);
            add_values(self, (2u * key_tile + 1) % self->stages, bands);
            key += self->spec.keys;
        }
        refill(self, 1, key_tile, key_tiles, &place);
        if (key == part_end || key_tile == key_tiles - 1) {
            fold_part(self, bands);
            part_end += part_size_at(order, key);
        }
    }
    __syncthreads();
}

RFI_INLINE void run_queries(warps_block *self, bool in_cluster) {
    /* This copy spares the main loop the registers of what only the epilogue needs. */
    __shared__ work_item kept;
    if (threadIdx.x == 0)
        kept = self->item;
    band_state bands[MOST_BANDS];
#pragma unroll
    for (int32_t band = 0; band < count_bands(self); band++) {
        bands[band] = {open_softmax()};
        bands[band].folded[0] = bands[band].folded[1] = no_weights(RFI_FLOAT32);
    }
    attend(self, bands);
    self->item = kept;
    epilogue staged = {self->spec, self->call, &self->item, (float *)self->memory};
#pragma unroll
    for (int32_t band = 0; band < count_bands(self); band++)
        stage_totals(&staged, own_band(self, band), member_index(self) * own_features(self),
                     own_features(self), &bands[band]);
    run_epilogue(&staged, self->warp * WARP_SIZE + lane_index_here(), in_cluster);
}

/* The blocks of a cluster run each query together, so all of them look at all the hidden values. */
RFI_INLINE void run_work_item(warps_block *self, bool in_cluster) {
    separate_queries_if_needed(self->spec, self->call, &self->item,
                               in_cluster ? key_range{0, INT32_MAX} : self->item.split);
    RFI_ROLLED
    do
        run_queries(self, in_cluster);
    while (take_next_query(self->call, &self->item));
}

#include "constants.h"

KERNEL(WARPS_COUNT *WARP_SIZE, SPEC_RESIDENT)
attention_warps(PARAMETER attention_problem problem, PARAMETER attention_settings settings,
                PARAMETER rfi_context context) {
    extern __shared__ __align__(128) char memory[];
    __shared__ __align__(4) uint16_t unread[SPEC_STAGES][ATTENTION_MOST_KEYS / 16];
    warps_block self = {{SPEC_Q, SPEC_KV, SPEC_DIM, SPEC_KEYS, SPEC_CAPPED},
                        SPEC_ROWS,
                        SPEC_STAGES,
                        SPEC_ROWS == BAND_ROWS && SPEC_RESIDENT <= 2,
                        {&problem, &settings, &context},
                        warp_index(),
                        pinned_shared(memory),
                        unread};
    if (SPEC_IN_CLUSTER)
        place_cluster(self.call, &self.item);
    prefetch_parameter(&problem, sizeof problem);
    prefetch_parameter(&settings, sizeof settings);
    wait_for_previous_kernel();
    if (SPEC_IN_CLUSTER) {
        split_among_cluster(self.call, &self.item);
        return run_work_item(&self, true);
    }
    tile_scheduler scheduler = start_scheduler(self.call);
    RFI_ROLLED
    for (uint32_t number = blockIdx.x; find_work_item(self.call, &scheduler, number, &self.item);
         number += gridDim.x)
        if (self.item.rows > 0)
            run_work_item(&self, false);
}
