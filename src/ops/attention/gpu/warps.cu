/* Attention by mma.sync: decoding, short queries, and all prefill on chips without wgmma. A block's
 * four warps copy tiles of 64 keys and values into a ring, so that several are always in flight.
 * Each warp has 16 rows. Where there are fewer than 64, the warps share out a tile's keys instead,
 * and join their results at the end. So do the blocks of a cluster, which each take a part.
 *
 * fp8 stays as it is in shared memory. A register then holds four features where the tensor cores
 * expect two, so the features of q and of the results are permuted to match. */
#include "ops/attention/gpu/warps_epilogue.cuh"

enum { COPIED_KEYS = WARPS_KEYS / WARPS_COUNT }; /* by each warp */

typedef struct worker {
    tile_spec spec;
    int32_t row_warps, keys; /* constants: warps that differ in their rows, and each one's keys */
    attention_call call;
    uint32_t warp;
    char *memory;
    uint16_t (*unread)[WARPS_COUNT];
    share mine;
} worker;

RFI_INLINE int32_t first_row(const worker *self) {
    return self->warp % self->row_warps * WARPS_ROWS;
}

RFI_INLINE strip queries_of(const worker *self) {
    return strip_of(self->memory, self->spec.q, self->row_warps * WARPS_ROWS, self->spec.dim,
                    first_row(self));
}

/* `side` is 0 for the keys, and 1 for the values. */
RFI_INLINE strip keys_in(const worker *self, uint32_t stage, int32_t side, uint32_t key) {
    const tile_spec spec = self->spec;
    char *ring = self->memory + tile_bytes(spec.q, self->row_warps * WARPS_ROWS, spec.dim);
    return strip_of(ring + (2 * stage + side) * tile_bytes(spec.kv, WARPS_KEYS, spec.dim), spec.kv,
                    WARPS_KEYS, spec.dim, key);
}

RFI_INLINE void copy_queries(const worker *self) {
    const attention_problem *problem = self->call.problem;
    int32_t row = first_row(self) + lane_index_here() % WARPS_ROWS;
    if (self->warp < self->row_warps)
        copy_rows(queries_of(self), WARPS_ROWS,
                  row_in(self->call, &problem->q, 2, &self->mine, row).first, 2 * problem->dim);
}

RFI_INLINE key_place locate_in_tile(const worker *self, uint32_t tile) {
    uint32_t key = tile * WARPS_KEYS + self->warp * COPIED_KEYS + lane_index_here() % COPIED_KEYS;
    return locate_key(self->call, &self->mine, self->mine.keys, self->mine.keys.first + key);
}

RFI_INLINE void copy_keys(const worker *self, uint32_t stage, key_place place) {
    const attention_problem *problem = self->call.problem;
    uint32_t unread = __ballot_sync(ALL_LANES, place.outer < 0), key = self->warp * COPIED_KEYS;
    uint32_t row_bytes = problem->dim * rfi_size_of(self->spec.kv);
    if (lane_index() == 0)
        self->unread[stage][self->warp] = (uint16_t)unread;
    copy_rows(keys_in(self, stage, 0, key), COPIED_KEYS,
              key_address(&problem->k, &self->mine, place), row_bytes);
    copy_rows(keys_in(self, stage, 1, key), COPIED_KEYS,
              key_address(&problem->v, &self->mine, place), row_bytes);
}

/* Features 16 * step onwards, in the order that the keys' registers have. */
RFI_INLINE uint4 load_queries(const worker *self, int32_t step) {
    strip queries = queries_of(self);
    if (!is_fp8(self->spec))
        return load_blocks_at(blocks_in(queries, lane_index(), 0, step), false);
    char *four = vector_in(queries, row_in_block(), step / 4, step % 4 * 2 + pair_in_row() / 2) +
                 pair_in_row() % 2 * 8;
    uint2 upper = *(const uint2 *)four, lower = *(const uint2 *)(four + 8 * ATTENTION_COLUMN_BYTES);
    return {upper.x, lower.x, upper.y, lower.y};
}

RFI_INLINE void score_keys(const worker *self, strip keys, float *scores) {
    const tile_spec spec = self->spec;
#pragma unroll
    for (int32_t pair = 0; pair < spec.dim * rfi_size_of(spec.kv) / 32; pair++) {
        uint4 queries = load_queries(self, is_fp8(self->spec) ? 2 * pair : pair), next = queries;
        if (is_fp8(self->spec))
            next = load_queries(self, 2 * pair + 1);
#pragma unroll
        for (int32_t key = 0; key < self->keys; key += 16) {
            uint4 blocks = load_blocks_at(blocks_in(keys, lane_index(), key, pair), false);
            float *two = scores + key / 2;
            if (is_fp8(self->spec)) {
                multiply_in_warp(spec.q, queries, widen_four(self->spec, blocks.x), two);
                multiply_in_warp(spec.q, queries, widen_four(self->spec, blocks.y), two + 4);
                multiply_in_warp(spec.q, next, widen_four(self->spec, blocks.z), two);
                multiply_in_warp(spec.q, next, widen_four(self->spec, blocks.w), two + 4);
            } else {
                multiply_in_warp(spec.q, queries, {blocks.x, blocks.z}, two);
                multiply_in_warp(spec.q, queries, {blocks.y, blocks.w}, two + 4);
            }
        }
    }
}

/* One vector of 16 values. With fp8 the even features go to one fragment, and the odd to the next.
 */
RFI_INLINE void add_vector(const worker *self, uint4 weights, uint2 values, float *sums) {
    if (!is_fp8(self->spec))
        return multiply_in_warp(self->spec.q, weights, values, sums);
    uint2 upper = widen_four(self->spec, __byte_perm(values.x, 0, 0x3120));
    uint2 lower = widen_four(self->spec, __byte_perm(values.y, 0, 0x3120));
    multiply_in_warp(self->spec.q, weights, {upper.x, lower.x}, sums);
    multiply_in_warp(self->spec.q, weights, {upper.y, lower.y}, sums + 4);
}

RFI_INLINE void add_values(const worker *self, strip values, const float *scores, float *sums) {
    const int32_t features = per_vector(rfi_size_of(self->spec.kv));
#pragma unroll
    for (int32_t key = 0; key < self->keys; key += 16) {
        uint4 weights = narrow_weights(self->spec.q, scores + key / 2);
#pragma unroll
        for (int32_t at = 0; at < self->spec.dim; at += 2 * features) {
            uint4 blocks =
                load_blocks_at(blocks_in(values, lane_index(), key, at / features / 2), true);
            add_vector(self, weights, {blocks.x, blocks.y}, sums + at / 2);
            add_vector(self, weights, {blocks.z, blocks.w}, sums + (at + features) / 2);
        }
    }
}

RFI_INLINE void attend_to_tile(const worker *self, uint32_t tile, uint32_t stage, softmax *state,
                               float *sums) {
    uint32_t key = self->warp / self->row_warps * self->keys;
    if (tile * WARPS_KEYS + key >= count_keys(self->mine.keys))
        return;
    float scores[WARPS_KEYS / 2] = {};
    score_keys(self, keys_in(self, stage, 0, key), scores);
    if (self->spec.is_capped)
        cap_scores(self->call.settings, self->keys, scores);
    hide_scores(state, self->keys, self->mine.keys.first + tile * WARPS_KEYS + key,
                &self->unread[stage][key / COPIED_KEYS], scores);
    weigh_scores(self->call.settings, state, self->keys, scores);
    shrink_sums(state, self->spec.dim, sums);
    add_values(self, keys_in(self, stage, 1, key), scores, sums);
}

/* Each turn starts one tile's copies, and works on the oldest in the ring. */
RFI_INLINE void attend(const worker *self, softmax *state, float *sums) {
    int32_t tiles = (count_keys(self->mine.keys) + WARPS_KEYS - 1) / WARPS_KEYS;
    int32_t ahead = self->call.settings->stages - 1;
    uint32_t stage = 0;
    key_place place = {};
    RFI_ROLLED
    for (int32_t turn = -1; turn < tiles + ahead; turn++) {
        if (turn >= 0 && turn < tiles)
            copy_keys(self, stage, place);
        commit_copies();
        if (turn + 1 < tiles)
            place = locate_in_tile(self, turn + 1);
        stage = turn < 0 || stage == ahead ? 0 : stage + 1;
        if (turn < ahead)
            continue;
        wait_for_copies(ahead);
        __syncthreads();
        attend_to_tile(self, turn - ahead, stage, state, sums);
        __syncthreads();
    }
    wait_for_copies(0);
    __syncthreads();
}

RFI_INLINE void serve_share(const worker *self, bool in_cluster) {
    __shared__ share kept; /* for the end, out of the registers */
    if (threadIdx.x == 0)
        kept = self->mine;
    copy_queries(self);
    softmax state = open_softmax(self->call, &self->mine, first_row(self));
    float sums[ATTENTION_MOST_DIM / 2] = {};
    attend(self, &state, sums);
    outlet to = {self->spec, self->row_warps, self->call, &kept, (float *)self->memory};
    publish_sums(&to, self->warp, &state, sums);
    __syncthreads();
    finish_share(&to, self->warp * WARP_SIZE + lane_index_here(), in_cluster);
}

#include "constants.h"

KERNEL(WARPS_COUNT *WARP_SIZE, SPEC_RESIDENT)
attention_warps(PARAMETER attention_problem problem, PARAMETER attention_settings settings,
                PARAMETER rfi_context context) {
    extern __shared__ __align__(128) char memory[];
    __shared__ __align__(8) uint16_t unread[WARPS_MOST_STAGES][WARPS_COUNT];
    worker self = {{SPEC_Q, SPEC_KV, SPEC_DIM, SPEC_CAPPED},
                   SPEC_ROWS / WARPS_ROWS,
                   SPEC_ROWS / WARPS_ROWS * COPIED_KEYS,
                   {&problem, &settings, &context},
                   warp_index(),
                   memory,
                   unread};
    if (SPEC_TAKES == TAKES_A_PART)
        place_cluster(self.call, &self.mine);
    prefetch_parameter(&problem, sizeof problem);
    prefetch_parameter(&settings, sizeof settings);
    wait_for_previous_kernel();
    let_next_kernel_start();
    if (SPEC_TAKES == TAKES_A_PART) {
        divide_among_cluster(self.call, &self.mine);
        return serve_share(&self, true);
    }
    walk place = start_walk(self.call);
    RFI_ROLLED
    for (uint32_t number = blockIdx.x; find_share(self.call, &place, number, &self.mine);
         number += gridDim.x) {
        if (self.mine.rows > 0)
            serve_share(&self, false);
        if (SPEC_TAKES == TAKES_ONE_SHARE)
            break;
    }
}
