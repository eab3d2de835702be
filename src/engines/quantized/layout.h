/* How a quantised weight lies in memory, for host and device: the codes of every row, then the
 * scales, then any zeros, two to a byte. All three are row-major.
 *
 * A row is made of units of 32 codes. An int4 unit is eight 16-bit slots, and slot s has codes s,
 * s + 8, s + 16 and s + 24, from its low bits up. So one shift and one mask give a CPU eight
 * neighbours, and a GPU's lane a pair for the tensor cores. An int8 code is kept 128 higher, which
 * makes it an unsigned code with a zero like int4's. */
#pragma once

#include "core/real.h"

/* These are rf_format's values, after one for a weight that is not packed. */
enum { PACKED_NONE, PACKED_INT4, PACKED_INT8, PACKED_FP8 };

/* Rows are padded to whole spans, with codes of the value zero. */
enum { PACKED_UNIT = 32, PACKED_SPAN = 64, PACKED_WHOLE_ROW = 31 };

/* A kernel makes all of this constant. */
typedef struct packed_spec {
    int8_t format;
    int8_t block_shift; /* the logarithm of a block's columns, or PACKED_WHOLE_ROW */
    int8_t scale;       /* an rfi_type */
    bool has_zeros;
} packed_spec;

#define PACKED_CONSTANTS    "SPEC_FORMAT", "SPEC_BLOCK_SHIFT", "SPEC_SCALE", "SPEC_ZEROS"
#define PACKED_VALUES(spec) (spec).format, (spec).block_shift, (spec).scale, (spec).has_zeros
#define PACKED_SPEC         {SPEC_FORMAT, SPEC_BLOCK_SHIFT, SPEC_SCALE, SPEC_ZEROS != 0}

typedef struct packed_scales {
    char *scales;
    uint8_t *zeros;
    uint32_t down, across; /* a matrix's blocks */
    rfi_reciprocal block_rows;
} packed_scales;

typedef struct packed_weight {
    packed_spec spec;
    char *codes;
    int64_t matrices, rows, columns, row_bytes;
    packed_scales blocks;
} packed_weight;

/* These are the scales and zeros that one row of the weight uses. */
typedef struct scale_row {
    char *scales;
    uint8_t *zeros;
} scale_row;

typedef struct block_scale {
    uint32_t bits, zero;
} block_scale;

/* Returns the type of the plain codes. */
RFI_INLINE rfi_type packed_code_type(packed_spec spec) {
    return spec.format == PACKED_INT4   ? RFI_UINT8
           : spec.format == PACKED_INT8 ? RFI_INT8
                                        : RFI_FLOAT8_E4M3FN;
}

/* Returns the bytes of so many codes, which make whole units. */
RFI_INLINE int64_t packed_code_bytes(packed_spec spec, int64_t count) {
    return spec.format == PACKED_INT4 ? count / 2 : count;
}

/* These say where in its row an int4 code lies: its slot's first byte, and its bit there. */
RFI_INLINE uint32_t int4_slot(uint32_t column) {
    return column / PACKED_UNIT * 16 + column % 8 * 2;
}

RFI_INLINE uint32_t int4_shift(uint32_t column) {
    return column / 8 % 4 * 4;
}

RFI_INLINE uint32_t packed_code(packed_spec spec, const char *row, uint32_t column) {
    if (spec.format != PACKED_INT4)
        return (uint8_t)row[column];
    return (uint32_t)rfi_load_bits(2, row + int4_slot(column)) >> int4_shift(column) & 15;
}

RFI_INLINE uint32_t packed_usual_zero(packed_spec spec) {
    return spec.format == PACKED_INT4 ? 8 : spec.format == PACKED_INT8 ? 128 : 0;
}

/* Numbers the rows of blocks through all the matrices. */
RFI_INLINE int64_t packed_block_row(const packed_scales *blocks, int64_t matrix, int64_t row) {
    return matrix * blocks->down + rfi_divide_by((uint32_t)row, blocks->block_rows);
}

RFI_INLINE scale_row packed_scale_row(packed_spec spec, const packed_scales *blocks, int64_t matrix,
                                      int64_t row) {
    int64_t number = packed_block_row(blocks, matrix, row);
    scale_row found = {blocks->scales + number * blocks->across * rfi_size_of(spec.scale),
                       spec.has_zeros ? blocks->zeros + number * ((blocks->across + 1) / 2) : NULL};
    return found;
}

RFI_INLINE block_scale packed_scale(packed_spec spec, scale_row row, uint32_t column) {
    uint32_t block = column >> spec.block_shift;
    int64_t size = rfi_size_of(spec.scale);
    block_scale found = {(uint32_t)rfi_load_bits((int32_t)size, row.scales + block * size),
                         spec.has_zeros ? (uint32_t)row.zeros[block / 2] >> block % 2 * 4 & 15
                                        : packed_usual_zero(spec)};
    return found;
}

/* Returns an element in the working type. Only the product rounds. */
RFI_INLINE uint64_t packed_element(packed_spec spec, rfi_type work, uint32_t code,
                                   block_scale scale) {
    float steps = spec.format == PACKED_FP8 ? rfi_widen_short(RFI_FLOAT8_E4M3FN, code)
                                            : (float)((int32_t)code - (int32_t)scale.zero);
    return rfi_multiply(work, rfi_cast(RFI_FLOAT32, work, rfi_float_bits(steps)),
                        rfi_cast(spec.scale, work, scale.bits));
}
