/* A tile is some elements of a segment, as vectors of a real type, and this file's functions
 * summarise it and turn it into a softmax. Either each lane is a column, and a vector has one
 * element of each, or there is one column, whose elements fill the vectors in turn. */
#pragma once

#include "cpu/reals.h"
#include "engines/fold/summary/state.h"

enum { TILE_BYTES = 8192, TILE_VECTORS = TILE_BYTES / sizeof(simd) };
enum { MOST_LANES = sizeof(simd) / sizeof(float) };

typedef struct summary_tile {
    lanes values[TILE_VECTORS];
    lanes powers[TILE_VECTORS];
    bool present[TILE_VECTORS * MOST_LANES]; /* This is set only if there is a mask. */
    bool has_mask;
    int32_t length, columns;
    int32_t pitch; /* An element has this many slots: 1, or a vector's. */
} summary_tile;

RFI_INLINE char *slot_in(rfi_type work, lanes *vectors, int64_t slot) {
    return (char *)vectors + slot * rfi_size_of(work);
}

RFI_INLINE int32_t vector_count(rfi_type work, const summary_tile *tile) {
    return (int32_t)rfi_divide_up(tile->length * tile->pitch, simd_lanes(rfi_size_of(work)));
}

/* Puts `filler` in a column's absent slots, and counts the others. */
RFI_INLINE int32_t fill_absent(rfi_type work, const summary_tile *tile, lanes *vectors,
                               int32_t column, uint64_t filler) {
    int32_t size = rfi_size_of(work), present = tile->has_mask ? 0 : tile->length;
    for (int32_t i = 0, slot = column; tile->has_mask && i < tile->length;
         i++, slot += tile->pitch) {
        char *address = slot_in(work, vectors, slot);
        uint64_t kept = 0 - (uint64_t)tile->present[slot];
        rfi_store_bits(size, address, (rfi_load_bits(size, address) & kept) | (filler & ~kept));
        present += tile->present[slot];
    }
    return present;
}

/* Does the same, and also fills the rest of a single column's last vector. */
RFI_INLINE int32_t pad_column(rfi_type work, summary_tile *tile, int32_t column, uint64_t filler) {
    int32_t used = tile->length % simd_lanes(rfi_size_of(work));
    lanes *last = &tile->values[vector_count(work, tile) - 1];
    if (tile->pitch == 1 && used)
        *last = lanes_choose(work, lanes_first_few(work, used), *last, lanes_splat(work, filler));
    return fill_absent(work, tile, tile->values, column, filler);
}

/* A single column's lanes all get its sum. */
RFI_INLINE lanes sum_of_columns(rfi_type work, const summary_tile *tile, lanes sums) {
    return tile->pitch == 1 ? lanes_fold(RFI_OP_SUM, work, sums) : sums;
}

/* Leaves x - m in the values, and their exponentials in the powers, and returns the powers' sums.
 * +inf counts as m does. */
RFI_INLINE lanes exponentiate(rfi_type work, summary_tile *tile, lanes m) {
    enum { BLOCK = 16 }; /* Adding this many first keeps a long sum accurate. */
    lanes zeros = lanes_of(work, 0), sums = zeros;
    for (int32_t first = 0, count = vector_count(work, tile); first < count; first += BLOCK) {
        lanes block = zeros;
        for (int32_t i = first; i < rfi_min(first + BLOCK, count); i++) {
            lanes below = tile->values[i] = lanes_subtract(work, tile->values[i], m);
            below = lanes_choose(work, lanes_greater(work, below, zeros), zeros, below);
            block = lanes_add(work, block, tile->powers[i] = lanes_exp_to_one(work, below));
        }
        sums = lanes_add(work, sums, block);
    }
    return sum_of_columns(work, tile, sums);
}

RFI_INLINE void summarise_exponentials(rfi_type work, summary_tile *tile, summary *columns) {
    for (int32_t column = 0; column < tile->columns; column++)
        columns[column].first.tag =
            (uint64_t)pad_column(work, tile, column, rfi_types[work].lowest);
    lanes least = lanes_splat(work, least_finite(work)), m = least, other = least;
    for (int32_t i = 0, last = vector_count(work, tile) - 1; i <= last - i; i++) {
        m = lanes_higher(work, tile->values[i], m);
        other = lanes_higher(work, tile->values[last - i], other);
    }
    m = lanes_higher(work, m, other);
    for (int32_t bytes = sizeof(simd) / 2; tile->pitch == 1 && bytes >= rfi_size_of(work);
         bytes /= 2)
        m = lanes_higher(work, m, (lanes){simd_swap(bytes, m.whole)});
    lanes greatest = lanes_splat(work, rfi_types[work].highest - 1);
    lanes is_infinite = lanes_greater(work, m, greatest);
    lanes infinities = lanes_choose(work, is_infinite, m, lanes_of(work, 0));
    m = lanes_choose(work, is_infinite, greatest, m);
    lanes sums = lanes_add(work, exponentiate(work, tile, m), infinities);
    for (int32_t column = 0; column < tile->columns; column++) {
        columns[column].first.value = lane_of(work, &m, column);
        columns[column].sum = lane_of(work, &sums, column);
    }
}

/* The tile is of float64, and each column's moments have their origin. */
RFI_INLINE void sum_about_origins(summary_tile *tile, moments *columns) {
    const rfi_type work = RFI_FLOAT64;
    lanes origins = lanes_splat(work, rfi_double_bits(columns->origin)), sums = lanes_of(work, 0),
          squares = sums;
    for (int32_t column = 0; column < tile->columns; column++) {
        origins.u64[column] = rfi_double_bits(columns[column].origin);
        columns[column].count = pad_column(work, tile, column, origins.u64[column]);
    }
    for (int32_t i = 0, count = vector_count(work, tile); i < count; i++) {
        lanes apart = lanes_subtract(work, tile->values[i], origins);
        sums = lanes_add(work, sums, apart);
        squares = lanes_add(work, squares, lanes_multiply(work, apart, apart));
    }
    sums = sum_of_columns(work, tile, sums), squares = sum_of_columns(work, tile, squares);
    for (int32_t column = 0; column < tile->columns; column++) {
        columns[column].sum = rfi_as_double(sums.u64[column]);
        columns[column].squares = rfi_as_double(squares.u64[column]);
    }
}

/* Scales each column into the range that its plain moments call for, and says if any needed it. */
static bool scale_into_range(summary_tile *tile, moments *columns) {
    lanes scales = lanes_of(RFI_FLOAT64, 1);
    bool is_needed = false;
    for (int32_t column = 0; column < tile->columns; column++) {
        moments *of = &columns[column];
        of->range = range_of(of->origin * of->origin + of->squares);
        of->origin *= scale_of(of->range);
        scales.u64[column] = rfi_double_bits(scale_of(of->range));
        is_needed |= of->range != RANGE_USUAL;
    }
    if (tile->pitch == 1)
        scales = lanes_splat(RFI_FLOAT64, scales.u64[0]);
    for (int32_t i = 0; is_needed && i < vector_count(RFI_FLOAT64, tile); i++)
        tile->values[i] = lanes_multiply(RFI_FLOAT64, tile->values[i], scales);
    return is_needed;
}

/* A column's origin is its first element that is present, or if `work` is float64 its mean. */
static void summarise_squares(rfi_type work, summary_tile *tile, summary *summaries) {
    moments columns[sizeof(simd) / sizeof(double)] = {0};
    for (int32_t column = 0; column < tile->columns; column++) {
        int32_t slot = column;
        while (tile->has_mask && slot < (tile->length - 1) * tile->pitch && !tile->present[slot])
            slot += tile->pitch;
        columns[column] =
            (moments){.origin = rfi_as_double(lane_of(RFI_FLOAT64, tile->values, slot))};
    }
    sum_about_origins(tile, columns);
    if (work == RFI_FLOAT64) {
        if (scale_into_range(tile, columns))
            sum_about_origins(tile, columns);
        for (int32_t column = 0; column < tile->columns; column++)
            columns[column].origin = mean_of(columns[column]);
        sum_about_origins(tile, columns);
    }
    for (int32_t column = 0; column < tile->columns; column++)
        summaries[column] = summary_of_moments(columns[column]);
}

/* Leaves the softmax in the values. `whole` summarises each column's segment, and `is_whole` says
 * that the tile is all of it, and was summarised just now. */
RFI_INLINE void normalise_tile(bool is_log, rfi_type work, summary_tile *tile, const summary *whole,
                               bool is_whole) {
    int32_t count = vector_count(work, tile);
    lanes m = lanes_splat(work, whole->first.value);
    lanes normalisers = lanes_splat(work, normaliser_of(is_log, work, *whole));
    for (int32_t column = 1; column < tile->columns; column++) {
        set_lane(work, &m, column, whole[column].first.value);
        set_lane(work, &normalisers, column, normaliser_of(is_log, work, whole[column]));
    }
    if (!is_whole && !is_log)
        exponentiate(work, tile, m);
    for (int32_t i = 0; !is_whole && is_log && i < count; i++)
        tile->values[i] = lanes_subtract(work, tile->values[i], m);
    for (int32_t i = 0; i < count; i++)
        tile->values[i] = is_log ? lanes_add(work, tile->values[i], normalisers)
                                 : lanes_multiply(work, tile->powers[i], normalisers);
    for (int32_t column = 0; tile->has_mask && column < tile->columns; column++)
        fill_absent(work, tile, tile->values, column, blank_of(is_log, work));
}
