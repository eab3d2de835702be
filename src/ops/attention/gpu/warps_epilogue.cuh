/* The epilogue of warps.cu joins the accumulators that several warps, and then a cluster's blocks,
 * hold for the same rows. Each warp leaves its rows in shared memory, and a thread then takes four
 * features of one row. */
#pragma once

#include "ops/attention/gpu/softmax.cuh"

typedef struct epilogue {
    tile_spec spec;
    int32_t row_warps; /* It is a constant. */
    attention_call call;
    const work_item *item;
    float *memory;
} epilogue;

typedef struct partial_result {
    float4 accumulators;
    float row_max, total;
} partial_result;

/* A row's accumulators are followed by two pairs of a row maximum and a total weight, first the
 * warp's and then the block's. */
enum { OF_WARP = 0, OF_BLOCK = 2 };

RFI_INLINE float *staged_row(const epilogue *self, uint32_t row) {
    return self->memory + row * warps_epilogue_stride(self->spec.dim);
}

RFI_INLINE void stage_accumulators(const epilogue *self, uint32_t warp,
                                   const online_softmax *softmax, const float *accumulators) {
    uint32_t lane = lane_index_here(), pair = lane % 4;
#pragma unroll
    for (int32_t half = 0; half < 2; half++) {
        float *row = staged_row(self, warp * WARPS_ROWS + lane / 4 + 8 * half);
        float total = total_weight(softmax, half);
        if (warp % self->row_warps * WARPS_ROWS + lane / 4 + 8 * half >= self->item->rows)
            continue;
        if (pair == 0)
            *(float2 *)(row + self->spec.dim + OF_WARP) = {softmax->row_max[half], total};
#pragma unroll
        for (int32_t at = 0; at < self->spec.dim; at += 16) {
            const float *two = accumulators + at / 2 + 2 * half;
            if (is_fp8(self->spec)) {
                *(float4 *)(row + at + 4 * pair) = {two[0], two[4], two[1], two[5]};
            } else {
                *(float2 *)(row + at + 2 * pair) = {two[0], two[1]};
                *(float2 *)(row + at + 2 * pair + 8) = {two[4], two[5]};
            }
        }
    }
}

/* Joins the first `count` parts. The others, up to the constant `most`, must repeat one of
 * those. */
RFI_INLINE partial_result join_partials(const epilogue *self, int32_t most, int32_t count,
                                        const partial_result *parts) {
    partial_result all = {{}, parts[0].row_max};
#pragma unroll
    for (int32_t i = 1; i < most; i++)
        all.row_max = fmaxf(all.row_max, parts[i].row_max);
#pragma unroll
    for (int32_t i = 0; i < most; i++) {
        float4 accumulators = i < count ? parts[i].accumulators : float4{};
        float weight = rfi_rough_exp2((parts[i].row_max - origin_of(all.row_max)) *
                                      (self->call.settings->scale * LOG2_E));
        all.total = fmaf(weight, i < count ? parts[i].total : 0, all.total);
        all.accumulators = {fmaf(weight, accumulators.x, all.accumulators.x),
                            fmaf(weight, accumulators.y, all.accumulators.y),
                            fmaf(weight, accumulators.z, all.accumulators.z),
                            fmaf(weight, accumulators.w, all.accumulators.w)};
    }
    return all;
}

RFI_INLINE partial_result join_warps(const epilogue *self, uint32_t row, uint32_t at) {
    partial_result parts[WARPS_COUNT];
#pragma unroll
    for (int32_t i = 0; i < WARPS_COUNT / self->row_warps; i++) {
        const float *accumulators = staged_row(self, row + i * self->row_warps * WARPS_ROWS);
        float2 weight = *(const float2 *)(accumulators + self->spec.dim + OF_WARP);
        parts[i] = {*(const float4 *)(accumulators + at), weight.x, weight.y};
    }
    return join_partials(self, WARPS_COUNT / self->row_warps, WARPS_COUNT, parts);
}

RFI_INLINE partial_result join_blocks(const epilogue *self, uint32_t row, uint32_t at) {
    partial_result parts[WARPS_MOST_CLUSTER];
#pragma unroll
    for (uint32_t i = 0; i < WARPS_MOST_CLUSTER; i++) {
        uint32_t block = min(i, cluster_size() - 1);
        float4 weights = floats_in_block(block, staged_row(self, row) + self->spec.dim);
        parts[i] = {floats_in_block(block, staged_row(self, row) + at), weights.z, weights.w};
    }
    return join_partials(self, WARPS_MOST_CLUSTER, cluster_size(), parts);
}

RFI_INLINE void leave_for_cluster(const epilogue *self, uint32_t row, uint32_t at,
                                  partial_result all) {
    *(float4 *)(staged_row(self, row) + at) = all.accumulators;
    if (at == 0)
        *(float2 *)(staged_row(self, row) + self->spec.dim + OF_BLOCK) = {all.row_max, all.total};
}

RFI_INLINE void store_features(const epilogue *self, uint32_t row, uint32_t at,
                               partial_result all) {
    float factor = result_factor(self->call.settings, all.total);
    float4 results = {result_of(all.accumulators.x, factor, all.total),
                      result_of(all.accumulators.y, factor, all.total),
                      result_of(all.accumulators.z, factor, all.total),
                      result_of(all.accumulators.w, factor, all.total)};
    slot_row place = results_of_row(self->call, RFI_FLOAT32, self->item, row);
    if (self->item->slot >= 0)
        *(float4 *)(place.out + 4 * at) = results;
    else
        *(uint2 *)(place.out + 2 * at) = {narrow_pair(self->spec.q, results.x, results.y),
                                          narrow_pair(self->spec.q, results.z, results.w)};
    if (at == 0 && place.lse)
        store_lse(self->call.settings, self->item, place.lse, all.row_max, all.total);
}

/* The shared memory is free again on return. */
RFI_INLINE void run_epilogue(const epilogue *self, uint32_t thread, bool in_cluster) {
    const uint32_t across = self->spec.dim / 4, rows_at_once = WARPS_COUNT * WARP_SIZE / across;
    uint32_t at = thread % across * 4, rows = at < self->call.problem->dim ? self->item->rows : 0;
    RFI_ROLLED
    for (uint32_t row = thread / across; row < rows; row += rows_at_once) {
        if (in_cluster)
            leave_for_cluster(self, row, at, join_warps(self, row, at));
        else
            store_features(self, row, at, join_warps(self, row, at));
    }
    if (!in_cluster)
        return __syncthreads();
    cluster_sync();
    RFI_ROLLED
    for (uint32_t row = thread / across * cluster_size() + cluster_rank(); row < rows;
         row += rows_at_once * cluster_size())
        store_features(self, row, at, join_blocks(self, row, at));
    cluster_sync(); /* A block must outlive the other blocks' reads of its shared memory. */
}
