/* These loops do arithmetic on chunks of float32 or float64. */
#include "cpu/chunks.h"
#include "cpu/lanes.h"

RFI_INLINE lanes add_squares(rfi_type work, lanes sum, lanes values) {
    return work == RFI_FLOAT32 ? (lanes){.f32 = sum.f32 + values.f32 * values.f32}
                               : (lanes){.f64 = sum.f64 + values.f64 * values.f64};
}

/* Several independent accumulators hide the addition's latency, and make the sum a blocked one. */
RFI_INLINE double sum_squares_as(rfi_type work, const char *chunk, int32_t count) {
    enum { ACCUMULATORS = 4 };
    int32_t per = simd_lanes(rfi_size_of(work));
    lanes zeros = lanes_splat(work, 0), accumulators[ACCUMULATORS] = {zeros, zeros, zeros, zeros};
    for (; count >= ACCUMULATORS * per; count -= ACCUMULATORS * per)
        for (int32_t i = 0; i < ACCUMULATORS; i++, chunk += sizeof(simd))
            accumulators[i] = add_squares(work, accumulators[i], lanes_load(chunk));
    for (; count >= per; count -= per, chunk += sizeof(simd))
        accumulators[0] = add_squares(work, accumulators[0], lanes_load(chunk));
    if (count)
        accumulators[1] =
            add_squares(work, accumulators[1], lanes_load_first(work, chunk, count, zeros));
    for (int32_t i = 1; i < ACCUMULATORS; i++)
        accumulators[0] = lanes_combine(RFI_OP_SUM, work, accumulators[0], accumulators[i]);
    return rfi_to_double(work, lanes_first(work, lanes_fold(RFI_OP_SUM, work, accumulators[0])));
}

double rfi_sum_squares(rfi_type work, const char *chunk, int32_t count) {
    return work == RFI_FLOAT32 ? sum_squares_as(RFI_FLOAT32, chunk, count)
                               : sum_squares_as(RFI_FLOAT64, chunk, count);
}

RFI_INLINE void combine_as(bool adds, rfi_type work, const char *a, uint64_t factor, const char *b,
                           char *out, int32_t count) {
    int32_t size = rfi_size_of(work);
    RFI_INDEPENDENT
    for (int64_t i = 0; i < count; i++) {
        uint64_t left = rfi_load_bits(size, a + i * size),
                 right = rfi_load_bits(size, b + i * size);
        rfi_store_bits(size, out + i * size,
                       adds ? rfi_combine(RFI_OP_SUM, work, left, right)
                            : rfi_multiply(work, rfi_multiply(work, left, factor), right));
    }
}

void rfi_add_chunks(rfi_type work, const char *a, const char *b, char *sums, int32_t count) {
    if (work == RFI_FLOAT32)
        combine_as(true, RFI_FLOAT32, a, 0, b, sums, count);
    else
        combine_as(true, RFI_FLOAT64, a, 0, b, sums, count);
}

void rfi_apply_weights(rfi_type work, const char *chunk, uint64_t factor, const char *weights,
                       char *out, int32_t count) {
    if (!weights)
        rfi_scale_chunk(work, chunk, factor, out, count);
    else if (work == RFI_FLOAT32)
        combine_as(false, RFI_FLOAT32, chunk, factor, weights, out, count);
    else
        combine_as(false, RFI_FLOAT64, chunk, factor, weights, out, count);
}
