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
    UNIT_VECTORS = PACKED_UNIT * sizeof(float) / sizeof(simd),
    MOST_SCALES = FEW_ROWS_BLOCK_K_BYTES / sizeof(float) / PACKED_UNIT,
    ALL_EXPONENT = 0x7f800000,
};

/* This is a K block of one row of the weight. K blocks and scales' blocks are both powers of two,
 * so element i has scale i >> block_shift. */
typedef struct coded_row {
    const char *codes;
    int64_t onward; /* the bytes from these codes to those that are worth a prefetch */
    int32_t block_shift;
    float scales[MOST_SCALES];
    uint32_t zeros[MOST_SCALES]; /* as zero_slot gives them */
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

/* Returns a slot whose four codes are the zero, ready for int4_floats. */
RFI_INLINE uint32_t zero_slot(uint32_t zero) {
    return zero * 0x1111 | ALL_EXPONENT;
}

static void find_codes(const gemm_problem *problem, const gemm_group *group, int64_t row,
                       k_block block, int64_t onward, coded_row *found) {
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
    rfi_cast_chunk(spec.scale, rfi_line_from(rfi_chunk_line(spec.scale, all.scales), first),
                   RFI_FLOAT32, rfi_chunk_line(RFI_FLOAT32, found->scales), count);
    for (int32_t i = 0; spec.has_zeros && i < count; i++)
        found->zeros[i] =
            zero_slot(packed_scale(spec, all, (uint32_t)(first + i) << spec.block_shift).zero);
}

/* Returns the codes from `first` on, each plus a power of two. The slots have every exponent bit
 * set. One mask keeps a code where it lies, and the exponent that gives its lowest bit the value 1.
 */
RFI_INLINE lanes int4_floats(lanes slots, int32_t first) {
    lanes shifts = {.u32 = ((lanes){simd_lane_numbers(4)}.u32 + (uint32_t)first) / 8 * 4};
    return (lanes){.u32 = slots.u32 & (15 << shifts.u32 | (127 + 23 - shifts.u32) << 23)};
}

/* Returns code - zero for one vector of a unit. */
RFI_INLINE lanes integer_steps(code_kind kind, const char *unit, uint32_t zeros, int32_t first) {
    if (kind == CODES_INT8) {
        lanes codes = {simd_widen_bytes(unit + first)};
        return (lanes){.f32 = __builtin_convertvector(codes.i32 - 128, accumulator)};
    }
    lanes slots = {.u32 = (lanes){simd_widen_eight(unit, first)}.u32 | ALL_EXPONENT};
    return lanes_subtract(RFI_FLOAT32, int4_floats(slots, first),
                          int4_floats(lanes_splat(RFI_FLOAT32, zeros), first));
}

/* Decodes the unit that starts at element `at`, and has the scale `block`. */
RFI_INLINE void decode_unit(code_kind kind, const coded_row *row, int64_t at, int64_t block,
                            lanes *unit) {
    bool is_int4 = kind == CODES_INT4 || kind == CODES_INT4_WITH_ZEROS;
    const char *codes = row->codes + (is_int4 ? at >> 1 : at);
    rfi_prefetch_to_l2(codes, row->onward);
    uint32_t zeros = kind == CODES_INT4_WITH_ZEROS ? row->zeros[block] : zero_slot(8);
    UNROLLED
    for (int32_t i = 0; i < UNIT_VECTORS; i++) {
        if (is_int4 || kind == CODES_INT8)
            unit[i] = integer_steps(kind, codes, zeros, i * simd_lanes(4));
        else if (i % 2 == 0)
            simd_widen_fp8(kind == CODES_E5M2 ? RFI_FLOAT8_E5M2 : RFI_FLOAT8_E4M3FN,
                           codes + i * simd_lanes(4), &unit[i].whole);
        if (kind >= CODES_INT4)
            unit[i].f32 *= row->scales[block];
    }
}

RFI_INLINE int64_t block_of(code_kind kind, const coded_row *row, int64_t at) {
    return kind >= CODES_INT4 ? at >> row->block_shift : 0;
}

RFI_INLINE void decode_row_as(code_kind kind, const coded_row *row, int32_t count,
                              char *restrict to) {
    for (int64_t at = 0; at < count; at += PACKED_UNIT) {
        lanes unit[UNIT_VECTORS];
        decode_unit(kind, row, at, block_of(kind, row, at), unit);
        UNROLLED
        for (int32_t i = 0; i < UNIT_VECTORS; i++, to += sizeof(simd))
            simd_store(to, unit[i].whole);
    }
}

RFI_INLINE void add_coded_dots_as(code_kind kind, const char *a, const coded_row *rows,
                                  int32_t count, char *accumulators) {
    const int32_t run = RUN_BYTES / sizeof(float);
    for (int64_t begin = 0; begin < count; begin += run) {
        accumulator dots[DOT_COLUMNS] = {0};
        for (int64_t at = begin; at < rfi_min(begin + run, count); at += PACKED_UNIT) {
            UNROLLED
            for (int32_t column = 0; column < DOT_COLUMNS; column++) {
                lanes unit[UNIT_VECTORS];
                decode_unit(kind, &rows[column], at, block_of(kind, rows, at), unit);
                UNROLLED
                for (int32_t i = 0; i < UNIT_VECTORS; i++)
                    accumulate(RFI_FLOAT32, &dots[column],
                               lanes_load(a + at * sizeof(float) + i * sizeof(simd)), unit[i]);
            }
        }
        UNROLLED
        for (int32_t column = 0; column < DOT_COLUMNS; column++)
            end_run(RFI_FLOAT32, dots[column], accumulators + column * sizeof(float));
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

/* Adds the products of one row of a with DOT_COLUMNS rows of the weight. */
static void add_coded_dots(code_kind kind, const char *a, const coded_row *rows, int32_t count,
                           char *accumulators) {
    WITH_CONSTANT_KIND(add_coded_dots_as, kind, a, rows, count, accumulators);
}
