/* This kernel computes attention by mma.sync, for decoding, short queries, and all prefill on chips
 * without wgmma. A block's four warps copy tiles of 64 keys and values into a ring, so that several
 * are always in flight. Each warp owns 16 query rows, for which it computes S = Q K^T, the online
 * softmax and O += P V. Where the query tile has fewer than 64 rows, the warps divide each key tile
 * instead, and the epilogue joins their results. It also joins the blocks of a cluster, which each
 * take one part of the keys.
 *
 * fp8 stays as it is in shared memory. A register then holds four features where the tensor cores
 * expect two, so the features of q and of the results are permuted to match. */
#include "ops/attention/gpu/warps_epilogue.cuh"

/* Each warp copies this many keys of a tile. */
enum { COPIED_KEYS = WARPS_KEYS / WARPS_COUNT };

typedef struct warps_block {
    tile_spec spec;
    /* Both are constants: `row_warps` warps own different rows, and each warp multiplies `keys`
     * keys of a tile. */
    int32_t row_warps, keys;
    attention_call call;
    uint32_t warp;
    char *memory;
    uint16_t (*unread)[WARPS_COUNT];
    work_item item;
} warps_block;

RFI_INLINE int32_t first_row(const warps_block *self) {
    return self->warp % self->row_warps * WARPS_ROWS;
}

RFI_INLINE strip queries_of(const warps_block *self) {
    return strip_of(self->memory, self->spec.q, self->row_warps * WARPS_ROWS, self->spec.dim,
                    first_row(self));
}

/* `side` is 0 for the keys, and 1 for the values. */
RFI_INLINE strip keys_in(const warps_block *self, uint32_t stage, int32_t side, uint32_t key) {
    const tile_spec spec = self->spec;
    char *ring = self->memory + tile_bytes(spec.q, self->row_warps * WARPS_ROWS, spec.dim);
    return strip_of(ring + (2 * stage + side) * tile_bytes(spec.kv, WARPS_KEYS, spec.dim), spec.kv,
                    WARPS_KEYS, spec.dim, key);
}

RFI_INLINE void copy_queries(const warps_block *self) {
    const attention_problem *problem = self->call.problem;
    int32_t row = first_row(self) + lane_index_here() % WARPS_ROWS;
    if (self->warp < self->row_warps)
        copy_rows(queries_of(self), WARPS_ROWS,
                  row_in(self->call, &problem->q, 2, &self->item, row).first, 2 * problem->dim);
}

RFI_INLINE key_place locate_in_key_tile(const warps_block *self, uint32_t key_tile) {
    uint32_t key =
        key_tile * WARPS_KEYS + self->warp * COPIED_KEYS + lane_index_here() % COPIED_KEYS;
    return locate_key(self->call, &self->item, self->item.keys, self->item.keys.first + key);
}

RFI_INLINE void copy_keys(const warps_block *self, uint32_t stage, key_place place) {
    const attention_problem *problem = self->call.problem;
    uint32_t unread = __ballot_sync(ALL_LANES, place.outer < 0), key = self->warp * COPIED_KEYS;
    uint32_t row_bytes = problem->dim * rfi_size_of(self->spec.kv);
    if (lane_index() == 0)
        self->unread[stage][self->warp] = (uint16_t)unread;
    copy_rows(keys_in(self, stage, 0, key), COPIED_KEYS,
              key_address(&problem->k, &self->item, place), row_bytes);
    copy_rows(keys_in(self, stage, 1, key), COPIED_KEYS,
              key_address(&problem->v, &self->item, place), row_bytes);
}

/* Returns 16 features of the queries from 16 * step on, in the order that the keys' registers
 * have. */
RFI_INLINE uint4 load_queries(const warps_block *self, int32_t step) {
    strip queries = queries_of(self);
    if (!is_fp8(self->spec))
        return ldmatrix(blocks_in(queries, lane_index(), 0, step), false);
    char *four = vector_in(queries, row_in_block(), step / 4, step % 4 * 2 + pair_in_row() / 2) +
                 pair_in_row() % 2 * 8;
    uint2 upper = *(const uint2 *)four, lower = *(const uint2 *)(four + 8 * ATTENTION_COLUMN_BYTES);
    return {upper.x, lower.x, upper.y, lower.y};
}

RFI_INLINE void multiply_qk(const warps_block *self, strip keys, float *scores) {
    const tile_spec spec = self->spec;
#pragma unroll
    for (int32_t pair = 0; pair < spec.dim * rfi_size_of(spec.kv) / 32; pair++) {
        uint4 queries = load_queries(self, is_fp8(self->spec) ? 2 * pair : pair), next = queries;
        if (is_fp8(self->spec))
            next = load_queries(self, 2 * pair + 1);
#pragma unroll
        for (int32_t key = 0; key < self->keys; key += 16) {
            uint4 blocks = ldmatrix(blocks_in(keys, lane_index(), key, pair), false);
            float *two = scores + key / 2;
            if (is_fp8(self->spec)) {
                mma(spec.q, queries, widen_four(self->spec, blocks.x), two);
                mma(spec.q, queries, widen_four(self->spec, blocks.y), two + 4);
                mma(spec.q, next, widen_four(self->spec, blocks.z), two);
                mma(spec.q, next, widen_four(self->spec, blocks.w), two + 4);
            } else {
                mma(spec.q, queries, {blocks.x, blocks.z}, two);
                mma(spec.q, queries, {blocks.y, blocks.w}, two + 4);
            }
        }
    }
}

/* Adds P V for one 16-byte vector of each of 16 values. With fp8 the even features go to one
 * fragment, and the odd ones to the next. */
RFI_INLINE void accumulate_pv_vector(const warps_block *self, uint4 weights, uint2 values,
                                     float *accumulators) {
    if (!is_fp8(self->spec))
        return mma(self->spec.q, weights, values, accumulators);
    uint2 upper = widen_four(self->spec, __byte_perm(values.x, 0, 0x3120));
    uint2 lower = widen_four(self->spec, __byte_perm(values.y, 0, 0x3120));
    mma(self->spec.q, weights, {upper.x, lower.x}, accumulators);
    mma(self->spec.q, weights, {upper.y, lower.y}, accumulators + 4);
}

RFI_INLINE void accumulate_pv(const warps_block *self, strip values, const float *scores,
                              float *accumulators) {
    const int32_t features = per_vector(rfi_size_of(self->spec.kv));
#pragma unroll
    for (int32_t key = 0; key < self->keys; key += 16) {
        uint4 weights = narrow_weights(self->spec.q, scores + key / 2);
#pragma unroll
        for (int32_t at = 0; at < self->spec.dim; at += 2 * features) {
            uint4 blocks = ldmatrix(blocks_in(values, lane_index(), key, at / features / 2), true);
            accumulate_pv_vector(self, weights, {blocks.x, blocks.y}, accumulators + at / 2);
            accumulate_pv_vector(self, weights, {blocks.z, blocks.w},
                                 accumulators + (at + features) / 2);
        }
    }
}

RFI_INLINE void attend_to_key_tile(const warps_block *self, uint32_t key_tile, uint32_t stage,
                                   online_softmax *softmax, float *accumulators) {
    uint32_t key = self->warp / self->row_warps * self->keys;
    if (key_tile * WARPS_KEYS + key >= count_keys(self->item.keys))
        return;
    float scores[WARPS_KEYS / 2] = {};
    multiply_qk(self, keys_in(self, stage, 0, key), scores);
    if (self->spec.is_capped)
        cap_scores(self->call.settings, self->keys, scores);
    mask_scores(softmax, self->keys, self->item.keys.first + key_tile * WARPS_KEYS + key,
                &self->unread[stage][key / COPIED_KEYS], scores);
    exponentiate_scores(self->call.settings, softmax, self->keys, scores);
    rescale_accumulators(softmax, self->spec.dim, accumulators);
    accumulate_pv(self, keys_in(self, stage, 1, key), scores, accumulators);
}

/* Each turn starts the copies of one key tile, and works on the oldest tile in the ring. The first
 * barrier makes all warps' copies visible, and the second frees the stage for the next turn. */
RFI_INLINE void attend(const warps_block *self, online_softmax *softmax, float *accumulators) {
    int32_t key_tiles = (count_keys(self->item.keys) + WARPS_KEYS - 1) / WARPS_KEYS;
    int32_t ahead = self->call.settings->stages - 1;
    uint32_t stage = 0;
    key_place place = {};
    RFI_ROLLED
    for (int32_t turn = -1; turn < key_tiles + ahead; turn++) {
        if (turn >= 0 && turn < key_tiles)
            copy_keys(self, stage, place);
        cp_async_commit();
        if (turn + 1 < key_tiles)
            place = locate_in_key_tile(self, turn + 1);
        stage = turn < 0 || stage == ahead ? 0 : stage + 1;
        if (turn < ahead)
            continue;
        cp_async_wait(ahead);
        __syncthreads();
        attend_to_key_tile(self, turn - ahead, stage, softmax, accumulators);
        __syncthreads();
    }
    cp_async_wait(0);
    __syncthreads();
}

RFI_INLINE void run_work_item(const warps_block *self, bool in_cluster) {
    /* The epilogue reads this copy, so the main loop need not keep the item in registers. */
    __shared__ work_item kept;
    if (threadIdx.x == 0)
        kept = self->item;
    copy_queries(self);
    online_softmax softmax = open_softmax(self->call, &self->item, first_row(self));
    float accumulators[ATTENTION_MOST_DIM / 2] = {};
    attend(self, &softmax, accumulators);
    epilogue staged = {self->spec, self->row_warps, self->call, &kept, (float *)self->memory};
    stage_accumulators(&staged, self->warp, &softmax, accumulators);
    __syncthreads();
    run_epilogue(&staged, self->warp * WARP_SIZE + lane_index_here(), in_cluster);
}

#include "constants.h"

KERNEL(WARPS_COUNT *WARP_SIZE, SPEC_RESIDENT)
attention_warps(PARAMETER attention_problem problem, PARAMETER attention_settings settings,
                PARAMETER rfi_context context) {
    extern __shared__ __align__(128) char memory[];
    __shared__ __align__(8) uint16_t unread[WARPS_MOST_STAGES][WARPS_COUNT];
    warps_block self = {{SPEC_Q, SPEC_KV, SPEC_DIM, SPEC_CAPPED},
                        SPEC_ROWS / WARPS_ROWS,
                        SPEC_ROWS / WARPS_ROWS * COPIED_KEYS,
                        {&problem, &settings, &context},
                        warp_index(),
                        memory,
                        unread};
    if (SPEC_TAKES == TAKES_A_PART)
        place_cluster(self.call, &self.item);
    prefetch_parameter(&problem, sizeof problem);
    prefetch_parameter(&settings, sizeof settings);
    wait_for_previous_kernel();
    let_next_kernel_start();
    if (SPEC_TAKES == TAKES_A_PART) {
        divide_among_cluster(self.call, &self.item);
        return run_work_item(&self, true);
    }
    tile_scheduler scheduler = start_scheduler(self.call);
    RFI_ROLLED
    for (uint32_t number = blockIdx.x; find_work_item(self.call, &scheduler, number, &self.item);
         number += gridDim.x) {
        if (self.item.rows > 0)
            run_work_item(&self, false);
        if (SPEC_TAKES == TAKES_ONE_ITEM)
            break;
    }
}
