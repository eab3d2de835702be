/* A warp totals one part of a row: its weights, and how many of its tokens outrank the given one.
 * Both are integers, so the parts do not affect the result. They take turns with batches of
 * vectors, from the row's end, which top-k has left in L2. */
#include "cuda/device/kernel.cuh"
#include "cuda/device/vector.cuh"
#include "engines/select/gpu/rank.cuh"
#include "ops/sample/gpu/limbs.cuh"
#include "ops/sample/logprobs.h"

typedef struct row_facts {
    span logits;
    exp_scale scale;
    /* The given token is this element of the span. An earlier one outranks it by reaching its key.
     */
    uint32_t element;
    uint64_t key;
} row_facts;

typedef struct batch_totals {
    uint2 weight;
    uint32_t better;
} batch_totals;

RFI_INLINE void take_logit(rfi_type type, const row_facts *row, uint64_t bits, bool is_earlier,
                           batch_totals *totals) {
    const rfi_type work = rfi_work_type_of(type);
    uint2 limbs = limbs_of_weight(exponentiate(work, row->scale, rfi_cast(type, work, bits)));
    totals->weight = make_uint2(totals->weight.x + limbs.x, totals->weight.y + limbs.y);
    uint64_t key = quick_key(type, bits, 0);
    totals->better +=
        is_earlier ? reaches(is_wide(type), key, row->key) : !reaches(is_wide(type), row->key, key);
}

RFI_INLINE uint32_t batch_length(rfi_type type) {
    return LOGPROBS_VECTORS * WARP_SIZE * per_vector(rfi_size_of(type));
}

/* The batch lies whole in a contiguous row, and all on one side of the given token. */
RFI_INLINE batch_totals take_vectors(rfi_type type, const row_facts *row, uint32_t first,
                                     bool is_earlier) {
    const int32_t size = rfi_size_of(type);
    const vector *from = (const vector *)(row->logits.origin + first * size) + lane_index();
    vector loaded[LOGPROBS_VECTORS];
#pragma unroll
    for (int32_t v = 0; v < LOGPROBS_VECTORS; v++)
        loaded[v] = from[v * WARP_SIZE];
    batch_totals totals = {};
#pragma unroll
    for (int32_t v = 0; v < LOGPROBS_VECTORS; v++)
#pragma unroll
        for (uint32_t i = 0; i < per_vector(size); i++)
            take_logit(type, row, vector_element(size, &loaded[v], i), is_earlier, &totals);
    return totals;
}

RFI_INLINE batch_totals take_elements(rfi_type type, const row_facts *row, uint32_t first) {
    enum { IN_FLIGHT = 8 };
    const span *logits = &row->logits;
    uint32_t end = min(first + batch_length(type), logits->end);
    batch_totals totals = {};
    RFI_ROLLED
    for (uint32_t at = max(first, logits->begin) + lane_index(); at < end;
         at += IN_FLIGHT * WARP_SIZE) {
        uint64_t bits[IN_FLIGHT];
#pragma unroll
        for (uint32_t i = 0; i < IN_FLIGHT; i++)
            bits[i] =
                rfi_load_bits(rfi_size_of(type),
                              logits->origin + min(at + i * WARP_SIZE, end - 1) * logits->step);
#pragma unroll
        for (uint32_t i = 0; i < IN_FLIGHT; i++)
            if (at + i * WARP_SIZE < end)
                take_logit(type, row, bits[i], at + i * WARP_SIZE < row->element, &totals);
    }
    return totals;
}

RFI_INLINE row_facts open_row(rfi_type type, const logprobs_problem *problem, int64_t number) {
    const int32_t size = rfi_size_of(type);
    rfi_line line = logprobs_line(problem, &problem->best.x, number);
    rfi_fault reported_later;
    int32_t token = given_token(problem, number, &reported_later);
    row_facts row = {span_of(size, line.first, line.step, problem->best.segments.row_length),
                     make_exp_scale(rfi_work_type_of(type), best_logit(type, problem, number), 1)};
    if (token >= 0) {
        row.element = row.logits.begin + token;
        row.key = quick_key(type, rfi_load_bits(size, rfi_at(line, token)), 0);
    }
    return row;
}

#include "constants.h"

KERNEL(LOGPROBS_THREADS, SPEC_TYPE == RFI_FLOAT64 || RFI_ARCH < 80 ? 6 : 10)
logprobs_totals(PARAMETER logprobs_problem problem, PARAMETER logprobs_settings settings,
                PARAMETER rfi_context context) {
    const uint32_t length = batch_length(SPEC_TYPE);
    int64_t warp = block_number() * warp_count() + warp_index(), number = warp;
    int32_t part = divmod(&number, settings.parts);
    wait_for_previous_kernel();
    let_next_kernel_start();
    if (number >= problem.best.segments.rows.count)
        return;
    row_facts row = open_row(SPEC_TYPE, &problem, number);
    row_totals totals = {};
    RFI_ROLLED
    for (int32_t batch = (row.logits.end + length - 1) / length - 1 - part; batch >= 0;
         batch -= settings.parts) {
        uint32_t first = batch * length;
        bool is_usual = is_solid(rfi_size_of(SPEC_TYPE), &row.logits, first, length) &&
                        row.element - first >= length;
        batch_totals own = !is_usual             ? take_elements(SPEC_TYPE, &row, first)
                           : first < row.element ? take_vectors(SPEC_TYPE, &row, first, true)
                                                 : take_vectors(SPEC_TYPE, &row, first, false);
        totals.weight += sum_of_pair(own.weight), totals.better += own.better;
    }
    totals = {warp_sum_wide(totals.weight), warp_fold(RFI_OP_SUM, totals.better)};
    if (lane_index() == 0)
        ((row_totals *)(context.workspace + settings.totals_offset))[warp] = totals;
}
