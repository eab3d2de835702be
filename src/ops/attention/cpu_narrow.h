/* The inner loops for a few rows of queries, whose features lie across the lanes. They are bound by
 * memory, so they read keys and values where they lie, and ask for the next ones as they go. */
#pragma once

#include "ops/attention/cpu_reals.h"

/* The rows meet this many keys, or vectors of a value, at once. */
enum { NARROW_ROWS = 4, SPAN = sizeof(simd) == 64 ? 4 : 2, LINE_BYTES = 64 };

/* One head of some keys, or of their values. */
typedef struct head_list {
    const char *const *tokens;
    int64_t offset;
} head_list;

/* Both lists are padded to whole spans. */
typedef struct narrow_operand {
    rfi_type type; /* the working type, or a 16-bit one with float32 sums */
    head_list now, next;
    int32_t count, vectors; /* keys, and the vectors that each widens to */
} narrow_operand;

RFI_INLINE lanes load_features(rfi_type type, const char *head, int64_t vector) {
    if (rfi_size_of(type) == 2)
        return (lanes){simd_widen(type, head + vector * (int64_t)sizeof(simd) / 2)};
    return lanes_load(head + vector * (int64_t)sizeof(simd));
}

/* Into L2: heads often lie a power of two apart, and would evict each other from L1. */
RFI_INLINE void prefetch_features(rfi_type type, const char *head, int64_t vector) {
    __builtin_prefetch(head + vector * (int64_t)sizeof(simd) / (rfi_size_of(type) == 2 ? 2 : 1), 0,
                       2);
}

/* Leaves the sum of each vector's lanes, side by side, in the first vectors. */
RFI_INLINE void sum_each(rfi_type work, lanes *vectors, int32_t count) {
    int32_t size = rfi_size_of(work);
#pragma GCC unroll 4
    for (int32_t apart = 1; apart < simd_lanes(size); apart *= 2) {
        lanes odd = lanes_in_odd_groups(work, apart);
#pragma GCC unroll 8
        for (int32_t i = 0; i < count / apart / 2; i++) {
            lanes a = vectors[2 * i], b = vectors[2 * i + 1];
            lanes crossing = {simd_swap(apart * size, lanes_choose(work, odd, a, b).whole)};
            vectors[i] = lanes_add(work, lanes_choose(work, odd, b, a), crossing);
        }
    }
}

RFI_INLINE void score_narrow_as(rfi_type type, const narrow_operand *keys, const lanes *queries,
                                lanes scale, lanes *scores) {
    rfi_type work = rfi_work_type_of(type);
    for (int32_t first = 0; first < keys->count; first += SPAN) {
        lanes dots[SPAN * NARROW_ROWS];
#pragma GCC unroll 16
        for (int32_t i = 0; i < SPAN * NARROW_ROWS; i++)
            dots[i] = lanes_splat(work, 0);
        for (int64_t at = 0; at < keys->vectors; at++) {
#pragma GCC unroll 4
            for (int32_t i = 0; i < SPAN; i++) {
                prefetch_features(type, keys->next.tokens[first + i] + keys->next.offset, at);
                lanes key = load_features(type, keys->now.tokens[first + i] + keys->now.offset, at);
#pragma GCC unroll 4
                for (int32_t row = 0; row < NARROW_ROWS; row++)
                    dots[i * NARROW_ROWS + row] = lanes_multiply_add(
                        work, key, queries[row * keys->vectors + at], dots[i * NARROW_ROWS + row]);
            }
        }
        sum_each(work, dots, SPAN * NARROW_ROWS);
#pragma GCC unroll 4
        for (int32_t i = 0; i < SPAN * NARROW_ROWS / simd_lanes(rfi_size_of(work)); i++)
            *scores++ = lanes_multiply(work, dots[i], scale);
    }
}

/* `queries` is [NARROW_ROWS][vectors], and `scores` is [keys][NARROW_ROWS] elements. */
static void score_narrow(const narrow_operand *keys, const lanes *queries, lanes scale,
                         lanes *scores) {
    if (keys->type == RFI_FLOAT32)
        score_narrow_as(RFI_FLOAT32, keys, queries, scale, scores);
    else if (keys->type == RFI_BFLOAT16)
        score_narrow_as(RFI_BFLOAT16, keys, queries, scale, scores);
    else if (keys->type == RFI_FLOAT16)
        score_narrow_as(RFI_FLOAT16, keys, queries, scale, scores);
    else
        score_narrow_as(RFI_FLOAT64, keys, queries, scale, scores);
}

RFI_INLINE void add_span(rfi_type type, int32_t span, int32_t at, const narrow_operand *values,
                         const char *weights, const char *factors, lanes *sums) {
    rfi_type work = rfi_work_type_of(type);
    int32_t size = rfi_size_of(work), per_line = LINE_BYTES / rfi_size_of(type) / simd_lanes(size);
    lanes added[SPAN * NARROW_ROWS];
#pragma GCC unroll 16
    for (int32_t i = 0; i < span * NARROW_ROWS; i++)
        added[i] = lanes_splat(work, 0);
    for (int32_t key = 0; key < values->count; key++, weights += NARROW_ROWS * size) {
#pragma GCC unroll 4
        for (int32_t i = 0; i < span; i++) {
            if (i % per_line == 0)
                prefetch_features(type, values->next.tokens[key] + values->next.offset, at + i);
            lanes value = load_features(type, values->now.tokens[key] + values->now.offset, at + i);
#pragma GCC unroll 4
            for (int32_t row = 0; row < NARROW_ROWS; row++)
                added[i * NARROW_ROWS + row] = lanes_multiply_add(
                    work, value, lanes_splat(work, rfi_load_bits(size, weights + row * size)),
                    added[i * NARROW_ROWS + row]);
        }
    }
#pragma GCC unroll 16
    for (int32_t i = 0; i < span * NARROW_ROWS; i++) {
        int32_t row = i % NARROW_ROWS;
        lanes *sum = &sums[row * values->vectors + at + i / NARROW_ROWS];
        *sum = lanes_multiply_add(
            work, *sum, lanes_splat(work, rfi_load_bits(size, factors + row * size)), added[i]);
    }
}

RFI_INLINE void add_narrow_as(rfi_type type, const narrow_operand *values, const lanes *weights,
                              const lanes *factors, lanes *sums) {
    int32_t at = 0;
    for (; at + SPAN <= values->vectors; at += SPAN)
        add_span(type, SPAN, at, values, (const char *)weights, (const char *)factors, sums);
    for (; at < values->vectors; at++)
        add_span(type, 1, at, values, (const char *)weights, (const char *)factors, sums);
}

/* Multiplies each row of `sums` by its factor, and adds the weighted values. */
static void add_narrow(const narrow_operand *values, const lanes *weights, const lanes *factors,
                       lanes *sums) {
    if (values->type == RFI_FLOAT32)
        add_narrow_as(RFI_FLOAT32, values, weights, factors, sums);
    else if (values->type == RFI_BFLOAT16)
        add_narrow_as(RFI_BFLOAT16, values, weights, factors, sums);
    else if (values->type == RFI_FLOAT16)
        add_narrow_as(RFI_FLOAT16, values, weights, factors, sums);
    else
        add_narrow_as(RFI_FLOAT64, values, weights, factors, sums);
}
