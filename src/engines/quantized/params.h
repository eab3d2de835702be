/* The problem of converting between a packed weight and plain arrays, for host and device. An item
 * of work is one unit of a row. */
#pragma once

#include "core/rows.h"
#include "engines/quantized/faults.h"
#include "engines/quantized/layout.h"

enum { QUANTIZED_PACK, QUANTIZED_UNPACK, QUANTIZED_ROUND, QUANTIZED_EXPAND };
enum { QUANTIZED_THREADS = 256 };

/* A kernel makes all of this constant. */
typedef struct quantized_spec {
    packed_spec packed;
    int32_t action;
    rfi_type plain;
} quantized_spec;

typedef struct quantized_problem {
    int32_t action;
    rfi_type plain_type;
    packed_weight weight;

    /* `plain` has the codes or the elements. Its row r is the weight's row first_row + r, counted
     * through all the matrices, or else the one that its id names. */
    rfi_rows rows;
    rfi_operand plain, ids;
    int64_t first_row;

    rfi_rows block_rows;
    rfi_operand scales, zeros;
} quantized_problem;

/* A row without columns still has an item, which checks its id. */
RFI_INLINE int64_t quantized_units(const quantized_problem *problem) {
    return rfi_max(rfi_round_up(problem->weight.columns, PACKED_SPAN) / PACKED_UNIT, 1);
}

/* Rounding first finds the least scale of each block, and keeps it as the bits of a float32. */
RFI_INLINE int64_t quantized_scratch_bytes(const quantized_problem *problem) {
    const packed_weight *weight = &problem->weight;
    return problem->action == QUANTIZED_ROUND
               ? 4 * weight->matrices * weight->blocks.down * weight->blocks.across
               : 0;
}
