/* A key that a row does not see has a weight of 0, which cancels any value but an infinity or a
 * NaN. These functions find a tile that has one, and then give each row only the values that it
 * sees. */
#pragma once

#include "ops/attention/cpu/tasks.h"

/* A panel is as many rows of one KV head as an inner loop holds in registers. */
typedef struct panel {
    branch_shape shape;
    lanes *queries; /* These are laid out like a branch's accumulators. */
    branch *top;    /* This has the current part. The branches that wait to be joined lie below. */
    int64_t first_row;
    int32_t kv_head, rows;
    key_range seen_by_any, seen_by_all;
} panel;

static lanes value_vector(const narrow_operand *values, int32_t key, int32_t at) {
    return load_vector(values->type, head_of(values->now, key) + at * vector_bytes(values->type));
}

/* The values are those of the keys from `first` on. */
static bool hides_a_non_finite(const panel *rows, int32_t first, const narrow_operand *values) {
    if (first >= rows->seen_by_all.first && first + values->count <= rows->seen_by_all.end)
        return false;
    rfi_type work = rfi_work_type_of(values->type);
    lanes probe = lanes_of(work, 0);
    for (int32_t key = 0; key < values->count; key++) {
        bool is_hidden =
            first + key < rows->seen_by_all.first || first + key >= rows->seen_by_all.end;
        for (int32_t at = 0; is_hidden && at < values->vectors; at++) {
            lanes value = value_vector(values, key, at);
            probe.u64 |= lanes_subtract(work, value, value).u64;
        }
    }
    return lanes_have_nan(work, probe);
}

/* Returns the place of a row's feature among a panel's accumulators. */
static char *accumulator_at(rfi_type work, const panel *rows, int32_t row, int32_t feature) {
    int32_t size = rfi_size_of(work), features = rows->shape.vectors * simd_lanes(size);
    int64_t place =
        rows->shape.is_narrow ? row * features + feature : feature * rows->shape.width + row;
    return (char *)rows->top->accumulators + place * size;
}

/* Computes O = O * factors + P V a row at a time, in the same order as the inner loops. */
static void accumulate_seen_values(const attention_problem *problem, const sequence *owner,
                                   const panel *rows, int32_t first, const narrow_operand *values,
                                   const lanes *weights, const lanes *factors) {
    rfi_type work = problem->spec.work;
    int32_t size = rfi_size_of(work), per = simd_lanes(size);
    for (int32_t row = 0; row < rows->rows; row++) {
        key_range seen = keys_of_rows(problem, owner, rows->first_row + row, 1);
        int64_t end = rfi_min(seen.end - first, values->count);
        for (int32_t at = 0; at < values->vectors; at++) {
            lanes added = lanes_of(work, 0), sums;
            for (int32_t key = (int32_t)rfi_max(seen.first - first, 0); key < end; key++) {
                const char *weight = (const char *)weights + (key * rows->shape.width + row) * size;
                added = lanes_multiply_add(work, value_vector(values, key, at),
                                           lanes_of_element(work, weight), added);
            }
            for (int32_t i = 0; i < per; i++)
                memcpy((char *)&sums + i * size, accumulator_at(work, rows, row, at * per + i),
                       (size_t)size);
            sums = lanes_multiply_add(
                work, sums, lanes_of_element(work, (const char *)factors + row * size), added);
            for (int32_t i = 0; i < per; i++)
                memcpy(accumulator_at(work, rows, row, at * per + i), (char *)&sums + i * size,
                       (size_t)size);
        }
    }
}
