/* Weights of a byte or less to an element, packed or plain fp8, are decoded to float32 in vectors,
 * a unit of 32 codes at a time. The elements are exactly packed_element's, and the sums keep to
 * dots.h's order, so a product has the bits that the dequantised weight would give. */
#pragma once

#include "cpu/reals.h"
#include "engines/gemm/cpu/tile.h"

/* Each kind has its own loops. Those from CODES_INT4 on have scales. */
typedef enum code_kind {
    CODES_NONE,
    CODES_E4M3,
    CODES_E5M2,
    CODES_INT4,
    CODES_INT4_WITH_ZEROS,
    CODES_INT8,
    CODES_SCALED_E4M3,
} code_kind;

enum {
    STAGED_CODES = 128,
    STAGED_VECTORS = STAGED_CODES * sizeof(uint16_t) / sizeof(simd),
    MOST_SCALES = FEW_ROWS_BLOCK_K_BYTES / sizeof(float) / PACKED_UNIT,
};

/* This is a K block of one row of the weight. K blocks and scales' blocks are both powers of two,
 * so element i has scale i >> block_shift. */
typedef struct coded_row {
    const char *codes;
    int64_t onward; /* the bytes from these codes to those that are worth a prefetch */
    int32_t block_shift;
    float scales[MOST_SCALES];
    uint8_t zeros[MOST_SCALES];
} coded_row;

static code_kind kind_of_codes(gemm_spec spec, const gemm_group *group) {
    if (spec.work != RFI_FLOAT32 || group->b.step != 1)
        return CODES_NONE;
    if (spec.packed.format == PACKED_INT4)
        return spec.packed.has_zeros ? CODES_INT4_WITH_ZEROS : CODES_INT4;
    if (spec.packed.format != PACKED_NONE)
        return spec.packed.format == PACKED_INT8 ? CODES_INT8 : CODES_SCALED_E4M3;
    return spec.b == RFI_FLOAT8_E4M3FN ? CODES_E4M3
           : spec.b == RFI_FLOAT8_E5M2 ? CODES_E5M2
                                       : CODES_NONE;
}

/* The last vector overlaps the one before, so that nothing is read past the end. */
RFI_INLINE void widen_scales(rfi_type type, const char *scales, int32_t count, float factor,
                             float *to) {
    int32_t size = rfi_size_of(type), per = simd_lanes(4);
    for (int32_t i = 0; count < per && i < count; i++)
        to[i] = factor * rfi_as_float((uint32_t)rfi_cast(type, RFI_FLOAT32,
                                                         rfi_load_bits(size, scales + i * size)));
    for (int32_t i = 0; count >= per && i < count; i += per) {
        int64_t at = rfi_min(i, count - per);
        simd_store(to + at,
                   (lanes){.f32 = lanes_load_widened(type, scales + at * size).f32 * factor}.whole);
    }
}

/* Only a lone zero can start in the high half of a byte. */
RFI_INLINE void split_zeros(const uint8_t *zeros, bool starts_high, int32_t count, uint8_t *to) {
    for (int32_t i = 0; i < count; i += 2, zeros++)
        to[i] = starts_high ? *zeros >> 4 : *zeros & 15, to[i + 1] = *zeros >> 4;
}

/* The scales are multiplied by `factor`. */
static void find_codes(const gemm_problem *problem, const gemm_group *group, int64_t row,
                       k_block block, int64_t onward, float factor, coded_row *found) {
    packed_spec spec = problem->spec.packed;
    found->codes =
        group->b.first + row * group->b.row_stride + packed_code_bytes(spec, block.start);
    found->onward = onward;
    if (spec.format == PACKED_NONE)
        return;
    found->block_shift = (uint8_t)spec.block_shift;
    scale_row all = packed_scale_row(spec, &problem->scales, group->matrix, row);
    int64_t first = block.start >> spec.block_shift;
    int32_t count = ((block.count - 1) >> spec.block_shift) + 1;
    const char *scales = all.scales + first * rfi_size_of(spec.scale);
    if (spec.scale == RFI_FLOAT32)
        widen_scales(RFI_FLOAT32, scales, count, factor, found->scales);
    else if (spec.scale == RFI_BFLOAT16)
        widen_scales(RFI_BFLOAT16, scales, count, factor, found->scales);
    else
        widen_scales(RFI_FLOAT16, scales, count, factor, found->scales);
    if (spec.has_zeros)
        split_zeros(all.zeros + first / 2, first % 2, count, found->zeros);
}

/* An int4 code becomes a float where it lies in its slot, under the exponent that gives its lowest
 * bit the value 1. That adds a power of two, so this has each zero plus the same, for a whole unit.
 */
#define EIGHT(value) value, value, value, value, value, value, value, value
#define ZERO(zero)                                                                                 \
    {EIGHT(0x1p23F + (zero)), EIGHT(0x1p19F + (zero)), EIGHT(0x1p15F + (zero)),                    \
     EIGHT(0x1p11F + (zero))}
static _Alignas(RFI_CACHE_LINE) const float int4_zeros[16][PACKED_UNIT] = {
    ZERO(0), ZERO(1), ZERO(2),  ZERO(3),  ZERO(4),  ZERO(5),  ZERO(6),  ZERO(7),
    ZERO(8), ZERO(9), ZERO(10), ZERO(11), ZERO(12), ZERO(13), ZERO(14), ZERO(15)};
#undef ZERO
#undef EIGHT

/* These two return code - zero, for a vector from a unit's code `first` on. Here the slots get
 * every exponent bit, so that one mask picks both a code and its exponent. GCC would undo that
 * saving if it were an OR. */
RFI_INLINE lanes int4_steps(const char *unit, int32_t first, uint32_t zero) {
    lanes slots = {.u32 = (lanes){simd_widen_eight(unit, first)}.u32 + 0x7f800000};
    lanes shifts = {.u32 = ((lanes){simd_lane_numbers(4)}.u32 + (uint32_t)first) / 8 * 4};
    lanes codes = {.u32 = slots.u32 & (15 << shifts.u32 | (127 + 23 - shifts.u32) << 23)};
    return lanes_subtract(RFI_FLOAT32, codes, lanes_load((const char *)&int4_zeros[zero][first]));
}

RFI_INLINE lanes int8_steps(const char *unit, int32_t first) {
    lanes codes = {simd_widen_bytes(unit + first)};
    return (lanes){.f32 = __builtin_convertvector(codes.i32 - 128, RFI_LANES_OF(float))};
}

RFI_INLINE bool is_fp8(code_kind kind) {
    return kind == CODES_E4M3 || kind == CODES_E5M2 || kind == CODES_SCALED_E4M3;
}

RFI_INLINE bool is_e4m3(code_kind kind) {
    return kind == CODES_E4M3 || kind == CODES_SCALED_E4M3;
}

RFI_INLINE const char *unit_at(code_kind kind, const coded_row *row, int64_t at) {
    return row->codes + (kind == CODES_INT4 || kind == CODES_INT4_WITH_ZEROS ? at >> 1 : at);
}

/* Prepares [begin, end) of a row. fp8 is staged as float16, because two short chains of
 * instructions overlap better than one long one. Packed codes are finite. */
RFI_INLINE void stage_codes(code_kind kind, const coded_row *row, int64_t begin, int64_t end,
                            lanes *halves) {
    for (int64_t at = begin; at < end; at += PACKED_UNIT, halves += PACKED_UNIT / simd_lanes(2)) {
        rfi_prefetch_to_l2(unit_at(kind, row, at), row->onward);
        halves_of_fp8(is_e4m3(kind) ? RFI_FLOAT8_E4M3FN : RFI_FLOAT8_E5M2,
                      kind == CODES_SCALED_E4M3, unit_at(kind, row, at), PACKED_UNIT, halves);
    }
}

/* Returns one vector of the unit at element `at`, before its scale, and before E4M3_PER_HALF. */
RFI_INLINE lanes decode_steps(code_kind kind, const coded_row *row, const lanes *halves, int64_t at,
                              int64_t block, int32_t first) {
    if (is_fp8(kind))
        return lanes_load_widened(RFI_FLOAT16,
                                  (const char *)halves + (at % STAGED_CODES + first) * 2);
    const char *unit = unit_at(kind, row, at);
    if (first == 0)
        rfi_prefetch_to_l2(unit, row->onward);
    if (kind == CODES_INT8)
        return int8_steps(unit, first);
    return int4_steps(unit, first, kind == CODES_INT4_WITH_ZEROS ? row->zeros[block] : 8);
}

RFI_INLINE int64_t block_of(code_kind kind, const coded_row *row, int64_t at) {
    return kind >= CODES_INT4 ? at >> row->block_shift : 0;
}

RFI_INLINE void decode_row_as(code_kind kind, const coded_row *row, int32_t count,
                              char *restrict to) {
    lanes halves[STAGED_VECTORS];
    for (int64_t at = 0; at < count; at += PACKED_UNIT) {
        if (is_fp8(kind) && at % STAGED_CODES == 0)
            stage_codes(kind, row, at, rfi_min(at + STAGED_CODES, count), halves);
        int64_t block = block_of(kind, row, at);
        UNROLLED
        for (int32_t first = 0; first < PACKED_UNIT; first += simd_lanes(4), to += sizeof(simd)) {
            lanes elements = decode_steps(kind, row, halves, at, block, first);
            if (is_e4m3(kind))
                elements.f32 *= (float)E4M3_PER_HALF;
            if (kind >= CODES_INT4)
                elements.f32 *= row->scales[block];
            simd_store(to, elements.whole);
        }
    }
}

/* This is dots.h's add_run, for coded rows of b. */
RFI_INLINE void add_coded_run(code_kind kind, int32_t rows, const char *const *a,
                              const coded_row *b, int64_t begin, int64_t end, float *sums) {
    accumulator dots[DOT_ROWS * DOT_COLUMNS];
    UNROLLED
    for (int32_t i = 0; i < rows * DOT_COLUMNS; i++)
        dots[i] = (accumulator){0};
    lanes halves[DOT_COLUMNS][STAGED_VECTORS];
    for (int64_t at = begin; at < end; at += PACKED_UNIT) {
        if (is_fp8(kind) && at % STAGED_CODES == 0) {
            UNROLLED
            for (int32_t column = 0; column < DOT_COLUMNS; column++)
                stage_codes(kind, &b[column], at, rfi_min(at + STAGED_CODES, end), halves[column]);
        }
        int64_t block = block_of(kind, b, at);
        UNROLLED
        for (int32_t first = 0; first < PACKED_UNIT; first += simd_lanes(4)) {
            UNROLLED
            for (int32_t column = 0; column < DOT_COLUMNS; column++) {
                lanes elements = decode_steps(kind, &b[column], halves[column], at, block, first);
                if (kind >= CODES_INT4)
                    elements.f32 *= b[column].scales[block];
                UNROLLED
                for (int32_t row = 0; row < rows; row++)
                    accumulate(RFI_FLOAT32, &dots[row * DOT_COLUMNS + column],
                               lanes_load(a[row] + (at + first) * sizeof(float)), elements);
            }
        }
    }
    UNROLLED
    for (int32_t i = 0; i < rows * DOT_COLUMNS; i++)
        end_run(RFI_FLOAT32, dots[i],
                (char *)&sums[i / DOT_COLUMNS * TILE_COLUMNS + i % DOT_COLUMNS]);
}

RFI_INLINE void add_coded_dots_as(code_kind kind, int32_t rows, const char *const *a,
                                  const coded_row *b, int32_t count, float *sums) {
    const int32_t run = RUN_BYTES / sizeof(float);
    for (int64_t begin = 0; begin < count; begin += run) {
        int64_t end = rfi_min(begin + run, count);
        if (rows == 1)
            add_coded_run(kind, 1, a, b, begin, end, sums);
        else if (rows == 2)
            add_coded_run(kind, 2, a, b, begin, end, sums);
        else
            add_coded_run(kind, DOT_ROWS, a, b, begin, end, sums);
    }
}

#define WITH_CONSTANT_KIND(function, kind, ...)                                                    \
    ((kind) == CODES_E4M3              ? function(CODES_E4M3, __VA_ARGS__)                         \
     : (kind) == CODES_E5M2            ? function(CODES_E5M2, __VA_ARGS__)                         \
     : (kind) == CODES_INT4            ? function(CODES_INT4, __VA_ARGS__)                         \
     : (kind) == CODES_INT4_WITH_ZEROS ? function(CODES_INT4_WITH_ZEROS, __VA_ARGS__)              \
     : (kind) == CODES_INT8            ? function(CODES_INT8, __VA_ARGS__)                         \
                                       : function(CODES_SCALED_E4M3, __VA_ARGS__))

/* In these two, `count` makes whole units. */
static void decode_row(code_kind kind, const coded_row *row, int32_t count, char *to) {
    WITH_CONSTANT_KIND(decode_row_as, kind, row, count, to);
}

/* Adds the products of up to DOT_ROWS rows of a with DOT_COLUMNS rows of b, to sums whose rows are
 * TILE_COLUMNS apart. An e4m3 counts as its float16, so the caller puts E4M3_PER_HALF in the
 * scales, or without scales in a. */
static void add_coded_dots(code_kind kind, int32_t rows, const char *const *a, const coded_row *b,
                           int32_t count, float *sums) {
    WITH_CONSTANT_KIND(add_coded_dots_as, kind, rows, a, b, count, sums);
}
