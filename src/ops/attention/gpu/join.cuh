/* These functions join the parts of one row of attention by their log-sum-exps. Each lane of a
 * group holds a pack of features. The group reads a batch of parts at a time, and adds them in
 * order. */
#pragma once

#include "ops/attention/gpu/numbers.cuh"
#include "ops/attention/schedule.h"

/* A kernel makes every member a compile-time constant. */
typedef struct join_spec {
    merge_spec types;
    int32_t vector, batch, lanes;
    bool has_totals; /* Each lse comes as a row maximum and a total weight, as in a slot. */
} join_spec;

typedef struct row_parts {
    rfi_line outs;  /* These are the features of part 0. */
    int64_t stride; /* This many bytes lead to the next part's features. */
    rfi_line lses;
    int64_t count;
} row_parts;

typedef struct joined {
    uint64_t row_max, total, accumulators[MOST_REALS];
} joined;

RFI_INLINE void join_batch(join_spec spec, row_parts parts, int64_t at, bool has_features,
                           joined *row) {
    const rfi_type work = spec.types.work;
    int32_t count = (int32_t)rfi_min(parts.count, spec.batch), own_part = lane_index() % spec.batch;
    uint32_t leader = lane_index() & -spec.lanes;
    pack outs[JOIN_BATCH];
#pragma unroll
    for (int32_t i = 0; i < spec.batch; i++, parts.outs.first += parts.stride)
        outs[i] =
            load_reals_if(has_features && i < count, spec.types.outs, spec.vector, parts.outs, at);
    pack given = load_reals_if(own_part < count, spec.types.lses, 1 + spec.has_totals,
                               rfi_line_from(parts.lses, own_part), 0);
    uint64_t lse =
        own_part < count ? real_in(spec.types.lses, work, &given, 0) : rfi_types[work].lowest;
    uint32_t present = __ballot_sync(ALL_LANES, lse != rfi_types[work].lowest) >> leader;
    uint64_t row_max =
        rfi_combine(RFI_OP_MAX, work, row->row_max, max_over_lanes(work, lse, spec.batch));
    uint64_t rescale = weight_of(work, row->row_max, row_max),
             weights = weight_of(work, lse, row_max);
    if (spec.has_totals)
        weights = rfi_multiply(work, weights, real_in(work, work, &given, 1));
    row->row_max = row_max;
    row->total = rfi_multiply(work, row->total, rescale);
#pragma unroll
    for (int32_t j = 0; j < spec.vector; j++)
        row->accumulators[j] = rfi_multiply(work, row->accumulators[j], rescale);
#pragma unroll
    for (int32_t i = 0; i < spec.batch; i++) {
        uint64_t weight = from_lane(work == RFI_FLOAT64, weights, leader + i);
        row->total = rfi_add(work, row->total, weight);
#pragma unroll
        for (int32_t j = 0; j < spec.vector; j++)
            if (present >> i & 1)
                row->accumulators[j] =
                    rfi_multiply_add(work, weight, real_in(spec.types.outs, work, &outs[i], j),
                                     row->accumulators[j]);
    }
}

/* A whole warp calls this. Each group of `spec.lanes` lanes joins the features of its own `run`.
 * `lse` may be NULL. */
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
        row.accumulators[j] = mean_of(work, row.accumulators[j], row.total);
    if (at < dim)
        store_reals(work, spec.types.out, spec.vector, out, at, row.accumulators);
    if (at == 0 && lse)
        *(float *)lse = rfi_to_float(work, lse_of(work, row.row_max, row.total));
}
