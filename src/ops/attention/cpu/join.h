/* Joining a row's results over disjoint sets of keys, and writing the row. */
#pragma once

#include "cpu/tiles.h"
#include "ops/attention/cpu/reals.h"
#include "ops/attention/params.h"

/* The keys' weights add up to total * e^peak. The two stay apart, since beside a huge peak the
 * logarithm of the total would be lost. A total of 0 means no keys. */
typedef struct mass {
    double peak, total;
} mass;

/* One row's parts. Each holds the sum of its values, weighted by e^(score - peak). */
typedef struct row_parts {
    int64_t count;
    rfi_type type, peak_type;
    rfi_line sums; /* the first part's */
    int64_t sums_stride;
    rfi_line peaks, totals; /* the second are float64, and all 1 if absent */
} row_parts;

enum { JOINED_VECTORS = ATTENTION_MOST_DIM * sizeof(double) / sizeof(simd) };

static int32_t vectors_for(rfi_type work, int32_t count) {
    return (count * rfi_size_of(work) + (int32_t)sizeof(simd) - 1) / (int32_t)sizeof(simd);
}

static double real_at(rfi_type type, const char *address) {
    return rfi_to_double(type, rfi_load_bits(rfi_size_of(type), address));
}

RFI_INLINE void add_weighted(rfi_type work, const char *restrict part, double weight,
                             char *restrict sums, int32_t count) {
    int32_t size = rfi_size_of(work);
    for (int64_t i = 0; i < count; i++)
        rfi_store_bits(size, sums + i * size,
                       rfi_multiply_add(work, rfi_load_bits(size, part + i * size),
                                        bits_of_real(work, weight),
                                        rfi_load_bits(size, sums + i * size)));
}

/* Of `count` features from `start`, which are at most ATTENTION_MOST_DIM. */
static mass join_parts(rfi_type work, const row_parts *parts, int64_t start, int32_t count,
                       lanes *sums) {
    mass joined = {-INFINITY, 0};
    for (int64_t part = 0; part < parts->count; part++) {
        double peak = real_at(parts->peak_type, rfi_at(parts->peaks, part));
        joined.peak = peak > joined.peak ? peak : joined.peak;
    }
    memset(sums, 0, (size_t)vectors_for(work, count) * sizeof *sums);
    for (int64_t part = 0; part < parts->count; part++) {
        double peak = real_at(parts->peak_type, rfi_at(parts->peaks, part));
        double total = parts->totals.size ? real_at(RFI_FLOAT64, rfi_at(parts->totals, part)) : 1;
        if (peak == -INFINITY || total == 0)
            continue;
        double weight = exp(peak - joined.peak);
        joined.total += weight * total;
        if (count == 0)
            continue;
        lanes spare[JOINED_VECTORS];
        rfi_line line = rfi_line_from(parts->sums, start);
        line.first += part * parts->sums_stride;
        const char *widened = rfi_read_tile(parts->type, line, work, count, (char *)spare);
        if (work == RFI_FLOAT32)
            add_weighted(RFI_FLOAT32, widened, weight, (char *)sums, count);
        else
            add_weighted(RFI_FLOAT64, widened, weight, (char *)sums, count);
    }
    return joined;
}

/* Overwrites `sums`, which are padded to whole vectors. */
static void write_mean(rfi_type work, lanes *sums, int32_t count, double total, double scale,
                       rfi_type type, rfi_line out) {
    lanes divisor = lanes_of(work, total), factor = lanes_of(work, scale);
    for (int32_t i = 0; i < vectors_for(work, count); i++)
        sums[i] = total == 0 ? divisor
                             : lanes_multiply(work, lanes_divide(work, sums[i], divisor), factor);
    rfi_write_tile(work, (const char *)sums, type, out, count);
}

static void write_lse(mass keys, char *lse) {
    double value = keys.total == 0 ? -INFINITY : keys.peak + log(keys.total);
    rfi_store_bits(4, lse, bits_of_real(RFI_FLOAT32, value));
}
