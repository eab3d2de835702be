/* The end of warps.cu: the warps, and then a cluster's blocks, join the sums that they have for the
 * same rows. Each warp leaves its rows in shared memory, and a thread takes four features of one.
 */
#pragma once

#include "ops/attention/gpu/softmax.cuh"

typedef struct outlet {
    tile_spec spec;
    int32_t row_warps; /* a constant */
    attention_call call;
    const share *mine;
    float *memory;
} outlet;

typedef struct four_sums {
    float4 sums;
    float greatest, total;
} four_sums;

/* After a row's sums come its greatest score and total weight, first a warp's and then the block's.
 */
enum { OF_WARP = 0, OF_BLOCK = 2 };

RFI_INLINE float *outlet_row(const outlet *to, uint32_t row) {
    return to->memory + row * warps_outlet_stride(to->spec.dim);
}

RFI_INLINE void publish_sums(const outlet *to, uint32_t warp, const softmax *state,
                             const float *sums) {
    uint32_t lane = lane_index_here(), pair = lane % 4;
#pragma unroll
    for (int32_t half = 0; half < 2; half++) {
        float *row = outlet_row(to, warp * WARPS_ROWS + lane / 4 + 8 * half);
        float total = total_weight(state, half);
        if (warp % to->row_warps * WARPS_ROWS + lane / 4 + 8 * half >= to->mine->rows)
            continue;
        if (pair == 0)
            *(float2 *)(row + to->spec.dim + OF_WARP) = {state->greatest[half], total};
#pragma unroll
        for (int32_t at = 0; at < to->spec.dim; at += 16) {
            const float *two = sums + at / 2 + 2 * half;
            if (is_fp8(to->spec)) {
                *(float4 *)(row + at + 4 * pair) = {two[0], two[4], two[1], two[5]};
            } else {
                *(float2 *)(row + at + 2 * pair) = {two[0], two[1]};
                *(float2 *)(row + at + 2 * pair + 8) = {two[4], two[5]};
            }
        }
    }
}

/* Of the first `count`. The others, up to the constant `most`, repeat one of those. */
RFI_INLINE four_sums join_sums(const outlet *to, int32_t most, int32_t count,
                               const four_sums *parts) {
    four_sums all = {{}, parts[0].greatest};
#pragma unroll
    for (int32_t i = 1; i < most; i++)
        all.greatest = fmaxf(all.greatest, parts[i].greatest);
#pragma unroll
    for (int32_t i = 0; i < most; i++) {
        float4 sums = i < count ? parts[i].sums : float4{};
        float weight = rough_exp2((parts[i].greatest - origin_of(all.greatest)) *
                                  (to->call.settings->scale * LOG2_E));
        all.total = fmaf(weight, i < count ? parts[i].total : 0, all.total);
        all.sums = {fmaf(weight, sums.x, all.sums.x), fmaf(weight, sums.y, all.sums.y),
                    fmaf(weight, sums.z, all.sums.z), fmaf(weight, sums.w, all.sums.w)};
    }
    return all;
}

RFI_INLINE four_sums join_warps(const outlet *to, uint32_t row, uint32_t at) {
    four_sums parts[WARPS_COUNT];
#pragma unroll
    for (int32_t i = 0; i < WARPS_COUNT / to->row_warps; i++) {
        const float *sums = outlet_row(to, row + i * to->row_warps * WARPS_ROWS);
        float2 weight = *(const float2 *)(sums + to->spec.dim + OF_WARP);
        parts[i] = {*(const float4 *)(sums + at), weight.x, weight.y};
    }
    return join_sums(to, WARPS_COUNT / to->row_warps, WARPS_COUNT, parts);
}

RFI_INLINE four_sums join_blocks(const outlet *to, uint32_t row, uint32_t at) {
    four_sums parts[WARPS_MOST_CLUSTER];
#pragma unroll
    for (uint32_t i = 0; i < WARPS_MOST_CLUSTER; i++) {
        uint32_t block = min(i, cluster_size() - 1);
        float4 weights = floats_in_block(block, outlet_row(to, row) + to->spec.dim);
        parts[i] = {floats_in_block(block, outlet_row(to, row) + at), weights.z, weights.w};
    }
    return join_sums(to, WARPS_MOST_CLUSTER, cluster_size(), parts);
}

RFI_INLINE void leave_for_cluster(const outlet *to, uint32_t row, uint32_t at, four_sums all) {
    *(float4 *)(outlet_row(to, row) + at) = all.sums;
    if (at == 0)
        *(float2 *)(outlet_row(to, row) + to->spec.dim + OF_BLOCK) = {all.greatest, all.total};
}

RFI_INLINE void store_features(const outlet *to, uint32_t row, uint32_t at, four_sums all) {
    float factor = result_factor(to->call.settings, all.total);
    float4 results = {
        result_of(all.sums.x, factor, all.total), result_of(all.sums.y, factor, all.total),
        result_of(all.sums.z, factor, all.total), result_of(all.sums.w, factor, all.total)};
    slot_row place = results_of_row(to->call, RFI_FLOAT32, to->mine, row);
    if (to->mine->slot >= 0)
        *(float4 *)(place.out + 4 * at) = results;
    else
        *(uint2 *)(place.out + 2 * at) = {narrow_pair(to->spec.q, results.x, results.y),
                                          narrow_pair(to->spec.q, results.z, results.w)};
    if (at == 0 && place.lse)
        store_lse(to->call.settings, to->mine, place.lse, all.greatest, all.total);
}

/* The shared memory is free again on return. */
RFI_INLINE void finish_share(const outlet *to, uint32_t thread, bool in_cluster) {
    const uint32_t across = to->spec.dim / 4, rows_at_once = WARPS_COUNT * WARP_SIZE / across;
    uint32_t at = thread % across * 4, rows = at < to->call.problem->dim ? to->mine->rows : 0;
    RFI_ROLLED
    for (uint32_t row = thread / across; row < rows; row += rows_at_once) {
        if (in_cluster)
            leave_for_cluster(to, row, at, join_warps(to, row, at));
        else
            store_features(to, row, at, join_warps(to, row, at));
    }
    if (!in_cluster)
        return __syncthreads();
    cluster_sync();
    RFI_ROLLED
    for (uint32_t row = thread / across * cluster_size() + cluster_rank(); row < rows;
         row += rows_at_once * cluster_size())
        store_features(to, row, at, join_blocks(to, row, at));
    cluster_sync(); /* a block must outlive the others' reads of its sums */
}
