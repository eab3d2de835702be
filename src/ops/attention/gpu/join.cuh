/* Joining the parts of one row of attention by their log-sum-exps. A team of lanes has a pack of
 * features in each lane, and adds the parts in order, reading a batch of them at a time. */
#pragma once

#include "ops/attention/gpu/numbers.cuh"
#include "ops/attention/shares.h"

/* A kernel makes all of it constant. */
typedef struct join_spec {
    merge_spec types;
    int32_t vector, batch, lanes;
    bool has_totals; /* each lse is in two terms, as in a slot */
} join_spec;

typedef struct row_parts {
    rfi_line outs;  /* the first part's features */
    int64_t stride; /* to the next part's */
    rfi_line lses;
    int64_t count;
} row_parts;

typedef struct joined {
    uint64_t greatest, total, sums[MOST_REALS];
} joined;

RFI_INLINE void join_batch(join_spec spec, row_parts parts, int64_t at, bool has_features,
                           joined *row) {
    const rfi_type work = spec.types.work;
    int32_t count = (int32_t)rfi_min(parts.count, spec.batch), mine = lane_index() % spec.batch;
    uint32_t leader = lane_index() & -spec.lanes;
    pack outs[JOIN_BATCH];
#pragma unroll
    for (int32_t i = 0; i < spec.batch; i++, parts.outs.first += parts.stride)
        outs[i] =
            load_reals_if(has_features && i < count, spec.types.outs, spec.vector, parts.outs, at);
    pack given = load_reals_if(mine < count, spec.types.lses, 1 + spec.has_totals,
                               rfi_line_from(parts.lses, mine), 0);
    uint64_t lse =
        mine < count ? real_in(spec.types.lses, work, &given, 0) : rfi_types[work].lowest;
    uint32_t present = __ballot_sync(ALL_LANES, lse != rfi_types[work].lowest) >> leader;
    uint64_t greatest =
        rfi_combine(RFI_OP_MAX, work, row->greatest, greatest_over_lanes(work, lse, spec.batch));
    uint64_t shrink = weight_of(work, row->greatest, greatest),
             weights = weight_of(work, lse, greatest);
    if (spec.has_totals)
        weights = rfi_multiply(work, weights, real_in(work, work, &given, 1));
    row->greatest = greatest;
    row->total = rfi_multiply(work, row->total, shrink);
#pragma unroll
    for (int32_t j = 0; j < spec.vector; j++)
        row->sums[j] = rfi_multiply(work, row->sums[j], shrink);
#pragma unroll
    for (int32_t i = 0; i < spec.batch; i++) {
        uint64_t weight = from_lane(work == RFI_FLOAT64, weights, leader + i);
        row->total = rfi_add(work, row->total, weight);
#pragma unroll
        for (int32_t j = 0; j < spec.vector; j++)
            if (present >> i & 1)
                row->sums[j] = rfi_multiply_add(
                    work, weight, real_in(spec.types.outs, work, &outs[i], j), row->sums[j]);
    }
}

/* By a whole warp, each team for the features from `run` times its own. `lse` may be NULL. */
RFI_INLINE void join_row(join_spec spec, row_parts parts, int64_t dim, int64_t run, rfi_line out,
                         char *lse) {
    const rfi_type work = spec.types.work;
    int64_t at = (run * spec.lanes + lane_index() % spec.lanes) * spec.vector;
    joined row = {rfi_types[work].lowest};
    RFI_ROLLED
    for (; parts.count > 0; parts.count -= spec.batch) {
        join_batch(spec, parts, at, at < dim, &row);
        parts.outs.first += spec.batch * parts.stride;
        parts.lses.first += spec.batch * parts.lses.step;
    }
#pragma unroll
    for (int32_t j = 0; j < spec.vector; j++)
        row.sums[j] = mean_of(work, row.sums[j], row.total);
    if (at < dim)
        store_reals(work, spec.types.out, spec.vector, out, at, row.sums);
    if (at == 0 && lse)
        *(float *)lse = rfi_to_float(work, lse_of(work, row.greatest, row.total));
}
