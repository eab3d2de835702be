/* Arithmetic on tiles of float32 or float64. */
#include "cpu/lanes.h"
#include "cpu/tiles.h"

RFI_INLINE lanes add_squares(rfi_type work, lanes sum, lanes values) {
    return work == RFI_FLOAT32 ? (lanes){.f32 = sum.f32 + values.f32 * values.f32}
                               : (lanes){.f64 = sum.f64 + values.f64 * values.f64};
}

/* In several chains, which hide the addition's latency and block the sum. */
RFI_INLINE double sum_squares_as(rfi_type work, const char *tile, int32_t count) {
    enum { CHAINS = 4 };
    int32_t per = simd_lanes(rfi_size_of(work));
    lanes zeros = lanes_splat(work, 0), sums[CHAINS] = {zeros, zeros, zeros, zeros};
    for (; count >= CHAINS * per; count -= CHAINS * per)
        for (int32_t chain = 0; chain < CHAINS; chain++, tile += sizeof(simd))
            sums[chain] = add_squares(work, sums[chain], lanes_load(tile));
    for (; count >= per; count -= per, tile += sizeof(simd))
        sums[0] = add_squares(work, sums[0], lanes_load(tile));
    if (count)
        sums[1] = add_squares(work, sums[1], lanes_load_first(work, tile, count, zeros));
    for (int32_t chain = 1; chain < CHAINS; chain++)
        sums[0] = lanes_combine(RFI_OP_SUM, work, sums[0], sums[chain]);
    return rfi_to_double(work, lanes_first(work, lanes_fold(RFI_OP_SUM, work, sums[0])));
}

double rfi_sum_squares(rfi_type work, const char *tile, int32_t count) {
    return work == RFI_FLOAT32 ? sum_squares_as(RFI_FLOAT32, tile, count)
                               : sum_squares_as(RFI_FLOAT64, tile, count);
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

void rfi_add_tiles(rfi_type work, const char *a, const char *b, char *sums, int32_t count) {
    if (work == RFI_FLOAT32)
        combine_as(true, RFI_FLOAT32, a, 0, b, sums, count);
    else
        combine_as(true, RFI_FLOAT64, a, 0, b, sums, count);
}

void rfi_weigh_tile(rfi_type work, const char *tile, uint64_t factor, const char *weights,
                    char *out, int32_t count) {
    if (!weights)
        rfi_scale_tile(work, tile, factor, out, count);
    else if (work == RFI_FLOAT32)
        combine_as(false, RFI_FLOAT32, tile, factor, weights, out, count);
    else
        combine_as(false, RFI_FLOAT64, tile, factor, weights, out, count);
}
