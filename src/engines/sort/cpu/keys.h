/* The steps of a sort on the CPU. Elements become keys, the keys are ordered with their positions,
 * least first, and the positions then fetch the elements. `width` is the size of a key. It is a
 * constant, 4 or 8. */
#pragma once

#include "cpu/simd.h"
#include "engines/sort/params.h"

typedef struct key_list {
    char *keys;
    uint32_t *positions;
} key_list;

/* This is a range of a list's entries. */
typedef struct key_range {
    int64_t begin, end;
} key_range;

RFI_INLINE uint64_t key_at(int32_t width, const char *keys, int64_t index) {
    return rfi_load_bits(width, keys + index * width);
}

RFI_INLINE int32_t key_width(rfi_type type) {
    return rfi_size_of(type) == 8 ? 8 : 4;
}

/* With a constant step, the compiler vectorises this loop. */
RFI_INLINE void convert_by(rfi_type type, const char *restrict x, int64_t step, uint64_t flip,
                           key_range range, char *restrict keys) {
    for (int64_t i = range.begin; i < range.end; i++)
        rfi_store_bits(key_width(type), keys + i * key_width(type),
                       rfi_key(type, rfi_load_bits(rfi_size_of(type), x + i * step), flip));
}

static void make_keys(const sort_problem *problem, rfi_line x, key_range range, char *keys) {
#define CONVERT(type)                                                                              \
    case type:                                                                                     \
        if (x.step == rfi_size_of(type))                                                           \
            convert_by(type, x.first, rfi_size_of(type), flip, range, keys);                       \
        else                                                                                       \
            convert_by(type, x.first, x.step, flip, range, keys);                                  \
        break
    uint64_t flip = problem->flip ^ rfi_all_bits(problem->type);
    switch (problem->type) {
        CONVERT(RFI_FLOAT32);
        CONVERT(RFI_BFLOAT16);
        CONVERT(RFI_FLOAT16);
        CONVERT(RFI_FLOAT64);
        CONVERT(RFI_FLOAT8_E4M3FN);
        CONVERT(RFI_FLOAT8_E5M2);
        CONVERT(RFI_UINT8);
        CONVERT(RFI_UINT16);
        CONVERT(RFI_UINT32);
        CONVERT(RFI_UINT64);
    default:
        break;
    }
#undef CONVERT
}

RFI_INLINE void fetch_as(int32_t size, rfi_line x, const uint32_t *positions, key_range range,
                         rfi_line values) {
#pragma GCC unroll 4
    for (int64_t i = range.begin; i < range.end; i++)
        rfi_store_bits(size, rfi_at(values, i), rfi_load_bits(size, rfi_at(x, positions[i])));
}

RFI_INLINE void copy_positions(int32_t size, const uint32_t *restrict positions, key_range range,
                               char *restrict indices, int64_t step) {
    for (int64_t i = range.begin; i < range.end; i++)
        rfi_store_index(size, indices + i * step, positions[i]);
}

static void write_results(rfi_line x, const uint32_t *positions, key_range range, rfi_line values,
                          rfi_line indices) {
    if (x.size == 4)
        fetch_as(4, x, positions, range, values);
    else
        fetch_as(x.size, x, positions, range, values);
    if (indices.size == 4 && indices.step == 4)
        copy_positions(4, positions, range, indices.first, 4);
    else if (indices.size == 8 && indices.step == 8)
        copy_positions(8, positions, range, indices.first, 8);
    else if (indices.size)
        copy_positions(indices.size, positions, range, indices.first, indices.step);
}

typedef int32_t narrow_lanes __attribute__((vector_size(sizeof(simd))));
typedef int64_t wide_lanes __attribute__((vector_size(sizeof(simd))));

/* Returns -1 in the lanes where a is greater, as a signed number, and 0 in the others. */
RFI_INLINE narrow_lanes lanes_above(int32_t width, narrow_lanes a, narrow_lanes b) {
    return width == 4 ? a > b : (narrow_lanes)((wide_lanes)a > (wide_lanes)b);
}

RFI_INLINE narrow_lanes lanes_of(simd vector) {
    narrow_lanes lanes;
    memcpy(&lanes, &vector, sizeof lanes);
    return lanes;
}

/* Orders a short list without a branch on its data. A vector of keys counts, for each, the keys
 * that go before it: the lesser ones, and the equal ones that are earlier. The list has room for a
 * whole last vector. Its keys are spoiled. */
RFI_INLINE void sort_by_counting(int32_t width, key_list list, int32_t count) {
    const int32_t lanes = simd_lanes(width);
    const narrow_lanes numbers = lanes_of(simd_lane_numbers(width));
    const narrow_lanes sign = lanes_of(simd_splat(width, (uint64_t)1 << (8 * width - 1)));
    for (char *at = list.keys; at < list.keys + (int64_t)count * width; at += sizeof(simd)) {
        narrow_lanes signed_keys = lanes_of(simd_load(at)) ^ sign;
        memcpy(at, &signed_keys, sizeof signed_keys);
    }
    for (int32_t first = 0; first < count; first += lanes) {
        narrow_lanes mine = lanes_of(simd_load(list.keys + (int64_t)first * width));
        narrow_lanes places = (narrow_lanes){0} + first;
        int32_t end = (int32_t)rfi_min(first + lanes, count), i = 0;
#pragma GCC unroll 4
        for (; i < first; i++)
            places +=
                lanes_above(width, lanes_of(simd_splat(width, key_at(width, list.keys, i))), mine);
        for (narrow_lanes later = numbers; i < end; i++, later -= lanes_of(simd_splat(width, 1))) {
            narrow_lanes other = lanes_of(simd_splat(width, key_at(width, list.keys, i)));
            places -=
                lanes_above(width, mine, other) | (~lanes_above(width, other, mine) & (later > 0));
        }
#pragma GCC unroll 4
        for (; i < count; i++)
            places -=
                lanes_above(width, mine, lanes_of(simd_splat(width, key_at(width, list.keys, i))));
        for (i = first; i < end; i++)
            list.positions[places[(i - first) * width / 4]] = (uint32_t)i;
    }
}

/* Numbers the entries, and returns the bits in which their keys differ from the first one. */
RFI_INLINE uint64_t begin_radix(int32_t width, key_list list, key_range range) {
    uint64_t first = key_at(width, list.keys, range.begin), differing = 0;
    for (int64_t i = range.begin; i < range.end; i++)
        differing |= key_at(width, list.keys, i) ^ first;
    for (int64_t i = range.begin; i < range.end; i++)
        list.positions[i] = (uint32_t)i;
    return differing;
}

RFI_INLINE void count_digits(int32_t width, key_list list, key_range range, int32_t shift,
                             uint32_t *counts) {
    memset(counts, 0, SORT_RADIX * sizeof *counts);
#pragma GCC unroll 4
    for (int64_t i = range.begin; i < range.end; i++)
        counts[(key_at(width, list.keys, i) >> shift) % SORT_RADIX]++;
}

/* Turns the counts of each of a list's parts into the places of their first entries. */
RFI_INLINE void scan_counts(uint32_t *counts, int64_t parts) {
    uint32_t place = 0;
    for (int64_t value = 0; value < SORT_RADIX; value++) {
        for (int64_t part = 0; part < parts; part++) {
            uint32_t count = counts[part * SORT_RADIX + value];
            counts[part * SORT_RADIX + value] = place;
            place += count;
        }
    }
}

RFI_INLINE void scatter_by_digit(int32_t width, key_list from, key_range range, int32_t shift,
                                 uint32_t *places, key_list to) {
#pragma GCC unroll 4
    for (int64_t i = range.begin; i < range.end; i++) {
        uint64_t key = key_at(width, from.keys, i);
        int64_t place = places[(key >> shift) % SORT_RADIX]++;
        rfi_store_bits(width, to.keys + place * width, key);
        to.positions[place] = from.positions[i];
    }
}
