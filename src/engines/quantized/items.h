/* What each conversion does with one item, for host and device. It has two stages. The first only
 * reads: it finds bad data, and how great a scale the item needs. The second writes. */
#pragma once

#include "engines/quantized/params.h"
#include "engines/quantized/rounding.h"

typedef struct item {
    int64_t plain_row;
    int64_t row; /* among all the weight's; it may be an id that names none */
    uint32_t column;
    int32_t count; /* of its elements that are not padding */
    rfi_line plain;
} item;

/* This is the block that an item lies in. Padding belongs to the last. */
typedef struct item_block {
    int64_t row, number; /* among all the rows of blocks, and among all the blocks */
    uint32_t column;
    scale_row packed;
    bool is_first; /* The block's first item converts its scale. */
} item_block;

RFI_INLINE item item_at(const quantized_problem *problem, int64_t plain_row, int64_t unit) {
    int64_t column = unit * PACKED_UNIT;
    item found = {plain_row,
                  problem->ids.size ? rfi_row_index(&problem->rows, &problem->ids, plain_row)
                                    : problem->first_row + plain_row,
                  (uint32_t)column,
                  (int32_t)rfi_clamp(problem->weight.columns - column, 0, PACKED_UNIT),
                  {NULL, 0, 0}};
    if (found.count > 0)
        found.plain = rfi_line_of(&problem->rows, &problem->plain, plain_row, column);
    return found;
}

RFI_INLINE bool has_row(const packed_weight *weight, const item *of) {
    return of->row >= 0 && of->row < weight->matrices * weight->rows;
}

RFI_INLINE item_block block_of(packed_spec spec, const packed_weight *weight, const item *of) {
    const packed_scales *blocks = &weight->blocks;
    int64_t matrix = weight->matrices > 1 ? of->row / weight->rows : 0;
    int64_t row = of->row - matrix * weight->rows, down = packed_block_row(blocks, matrix, row);
    uint32_t across = (uint32_t)rfi_min(of->column >> spec.block_shift, blocks->across - 1);
    item_block found = {down, down * blocks->across + across, across,
                        packed_scale_row(spec, blocks, matrix, row),
                        of->column == across << spec.block_shift &&
                            (row == 0 || packed_block_row(blocks, matrix, row - 1) < down)};
    return found;
}

RFI_INLINE char *codes_of(const packed_weight *weight, const item *of) {
    return weight->codes + of->row * weight->row_bytes;
}

/* `array` is the plain scales or zeros. */
RFI_INLINE char *block_entry(const quantized_problem *problem, const rfi_operand *array,
                             const item_block *block, uint32_t onward) {
    return rfi_line_of(&problem->block_rows, array, block->row, block->column + onward).first;
}

RFI_INLINE uint64_t plain_bits(quantized_spec spec, const item *of, int32_t at) {
    return rfi_load_bits(rfi_size_of(spec.plain), rfi_at(of->plain, at));
}

RFI_INLINE void check_codes(quantized_spec spec, const quantized_problem *problem, const item *of,
                            rfi_fault *fault) {
    for (int32_t i = of->count - 1; i >= 0; i--) {
        int64_t code = (int64_t)plain_bits(spec, of, i);
        int64_t position = of->row * problem->weight.columns + of->column + i;
        if (spec.packed.format == PACKED_INT4 && code > 15)
            rfi_set_fault(fault, QUANTIZED_FAULT_CODE, position, code);
        if (spec.packed.format == PACKED_FP8 && code % 128 == 127)
            rfi_set_fault(fault, QUANTIZED_FAULT_FP8_CODE, position, 0x7fc00000);
    }
}

RFI_INLINE void check_block(packed_spec spec, const quantized_problem *problem,
                            const item_block *block, rfi_fault *fault) {
    uint32_t scale = (uint32_t)rfi_load_bits(rfi_size_of(spec.scale),
                                             block_entry(problem, &problem->scales, block, 0));
    uint8_t zero = spec.has_zeros ? *(uint8_t *)block_entry(problem, &problem->zeros, block, 0) : 0;
    if (!is_finite_scale(spec, scale))
        rfi_set_fault(fault, QUANTIZED_FAULT_SCALE, block->number,
                      (int64_t)rfi_cast(spec.scale, RFI_FLOAT32, scale));
    if (zero > 15)
        rfi_set_fault(fault, QUANTIZED_FAULT_ZERO, block->number, zero);
}

/* Raises a word that other threads raise too. */
RFI_INLINE void raise_word(uint32_t *word, uint32_t value) {
#if RFI_ARCH
    atomicMax(word, value);
#else
    uint32_t seen = __atomic_load_n(word, __ATOMIC_RELAXED);
    while (seen < value && !__atomic_compare_exchange_n(word, &seen, value, true, __ATOMIC_RELAXED,
                                                        __ATOMIC_RELAXED))
        continue;
#endif
}

RFI_INLINE void measure_elements(quantized_spec spec, const quantized_problem *problem,
                                 const item *of, uint32_t *least, rfi_fault *fault) {
    double extremes[2] = {0, 0};
    int32_t places[2] = {0, 0};
    for (int32_t i = 0; i < of->count; i++) {
        double element = rfi_to_double(spec.plain, plain_bits(spec, of, i));
        if (element > extremes[0] || element != element)
            extremes[0] = element, places[0] = i;
        if (element < extremes[1])
            extremes[1] = element, places[1] = i;
    }
    for (int32_t side = 0; side < 2; side++) {
        uint32_t needed = least_scale(spec.packed, extremes[side]);
        if (is_finite_scale(spec.packed, stored_scale(spec.packed, needed)))
            raise_word(least, needed);
        else
            rfi_set_fault(fault, QUANTIZED_FAULT_WEIGHT,
                          of->row * problem->weight.columns + of->column + places[side],
                          rfi_float_bits((float)extremes[side]));
    }
}

/* This is the first stage. `least_scales` starts as zeros. */
RFI_INLINE void inspect_item(quantized_spec spec, const quantized_problem *problem, const item *of,
                             uint32_t *least_scales, rfi_fault *fault) {
    if (!has_row(&problem->weight, of) && of->row != -1)
        rfi_set_fault(fault, QUANTIZED_FAULT_ID, of->plain_row, of->row);
    if (of->count == 0 || spec.action == QUANTIZED_UNPACK || spec.action == QUANTIZED_EXPAND)
        return;
    item_block block = block_of(spec.packed, &problem->weight, of);
    if (spec.action == QUANTIZED_ROUND) {
        measure_elements(spec, problem, of, &least_scales[block.number], fault);
        return;
    }
    if (block.is_first)
        check_block(spec.packed, problem, &block, fault);
    check_codes(spec, problem, of, fault);
}

RFI_INLINE void store_unit(packed_spec spec, const uint8_t *codes, char *row, uint32_t column) {
    for (uint32_t i = 0; spec.format != PACKED_INT4 && i < PACKED_UNIT; i++)
        row[column + i] = (char)codes[i];
    for (uint32_t i = 0; spec.format == PACKED_INT4 && i < 8; i++) {
        uint32_t slot = 0;
        for (uint32_t at = i; at < PACKED_UNIT; at += 8)
            slot |= (codes[at] & 15U) << int4_shift(at);
        rfi_store_bits(2, row + int4_slot(column + i), slot);
    }
}

RFI_INLINE void store_scale(packed_spec spec, const item_block *block, uint64_t bits) {
    int64_t size = rfi_size_of(spec.scale);
    rfi_store_bits((int32_t)size, block->packed.scales + block->column * size, bits);
}

/* This turns a plain code into a packed one, and back. */
RFI_INLINE uint8_t flip_code(packed_spec spec, uint64_t code) {
    return (uint8_t)(spec.format == PACKED_INT8 ? code ^ 128 : code);
}

RFI_INLINE void pack_item(quantized_spec spec, const quantized_problem *problem, const item *of) {
    const packed_spec packed = spec.packed;
    item_block block = block_of(packed, &problem->weight, of);
    uint8_t zero = packed.has_zeros ? *(uint8_t *)block_entry(problem, &problem->zeros, &block, 0)
                                    : (uint8_t)packed_usual_zero(packed);
    uint8_t codes[PACKED_UNIT];
    for (int32_t i = 0; i < PACKED_UNIT; i++)
        codes[i] = i < of->count ? flip_code(packed, plain_bits(spec, of, i)) : zero;
    store_unit(packed, codes, codes_of(&problem->weight, of), of->column);
    if (!block.is_first)
        return;
    store_scale(packed, &block,
                rfi_load_bits(rfi_size_of(packed.scale),
                              block_entry(problem, &problem->scales, &block, 0)));
    if (packed.has_zeros && block.column % 2 == 0) { /* It writes the next block's too. */
        bool is_last = block.column + 1 == problem->weight.blocks.across;
        uint8_t next = *(uint8_t *)block_entry(problem, &problem->zeros, &block, !is_last);
        block.packed.zeros[block.column / 2] = (uint8_t)((zero & 15) | next << 4);
    }
}

RFI_INLINE void round_item(quantized_spec spec, const quantized_problem *problem, const item *of,
                           const uint32_t *least_scales) {
    const packed_spec packed = spec.packed;
    item_block block = block_of(packed, &problem->weight, of);
    uint32_t bits = stored_scale(packed, least_scales[block.number]);
    double scale = rfi_to_double(packed.scale, bits);
    uint8_t codes[PACKED_UNIT];
    for (int32_t i = 0; i < PACKED_UNIT; i++) {
        double element = i < of->count ? rfi_to_double(spec.plain, plain_bits(spec, of, i)) : 0;
        codes[i] = (uint8_t)nearest_code(packed, element, scale);
    }
    store_unit(packed, codes, codes_of(&problem->weight, of), of->column);
    if (block.is_first)
        store_scale(packed, &block, bits);
}

RFI_INLINE void unpack_item(packed_spec spec, const quantized_problem *problem, const item *of) {
    const char *row = codes_of(&problem->weight, of);
    for (int32_t i = 0; i < of->count; i++)
        *(uint8_t *)rfi_at(of->plain, i) =
            flip_code(spec, packed_code(spec, row, of->column + (uint32_t)i));
    item_block block = block_of(spec, &problem->weight, of);
    if (!block.is_first)
        return;
    block_scale scale = packed_scale(spec, block.packed, of->column);
    rfi_store_bits(rfi_size_of(spec.scale), block_entry(problem, &problem->scales, &block, 0),
                   scale.bits);
    if (spec.has_zeros)
        *(uint8_t *)block_entry(problem, &problem->zeros, &block, 0) = (uint8_t)scale.zero;
}

/* An id that names no row gives zeros. All the codes are read before anything is written, so that a
 * GPU's loads overlap. */
RFI_INLINE void expand_item(quantized_spec spec, const packed_weight *weight, const item *of) {
    const rfi_type work = rfi_work_type_of(spec.plain);
    uint64_t elements[PACKED_UNIT] = {0};
    if (of->count > 0 && has_row(weight, of)) {
        block_scale scale =
            packed_scale(spec.packed, block_of(spec.packed, weight, of).packed, of->column);
        const char *unit = codes_of(weight, of) + packed_code_bytes(spec.packed, of->column);
        for (uint32_t i = 0; i < PACKED_UNIT; i++)
            elements[i] =
                packed_element(spec.packed, work, packed_code(spec.packed, unit, i), scale);
    }
    for (int32_t i = 0; i < PACKED_UNIT; i++)
        if (i < of->count)
            rfi_store_bits(rfi_size_of(spec.plain), rfi_at(of->plain, i),
                           rfi_cast(work, spec.plain, elements[i]));
}

/* This is the second stage. */
RFI_INLINE void convert_item(quantized_spec spec, const quantized_problem *problem, const item *of,
                             const uint32_t *least_scales) {
    if (problem->weight.columns == 0)
        return;
    if (spec.action == QUANTIZED_PACK)
        pack_item(spec, problem, of);
    else if (spec.action == QUANTIZED_ROUND)
        round_item(spec, problem, of, least_scales);
    else if (spec.action == QUANTIZED_UNPACK)
        unpack_item(spec.packed, problem, of);
    else
        expand_item(spec, &problem->weight, of);
}
