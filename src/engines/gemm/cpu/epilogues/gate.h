/* The gate epilogue stores silu(gate) * up. A tile's columns are a gate's and an up's in turn. */
#pragma once

#include "engines/gemm/cpu/tile.h"
#include "engines/map/params.h"

RFI_INLINE void gate_row(rfi_type work, const char *restrict sums, char *restrict results,
                         int64_t count) {
    const int32_t size = rfi_size_of(work);
    for (int64_t i = 0; i < count; i++)
        rfi_store_bits(size, results + i * size,
                       map_element(MAP_SILU_MUL, work, rfi_load_bits(size, sums + 2 * i * size),
                                   rfi_load_bits(size, sums + (2 * i + 1) * size)));
}

static void gate_tile(gemm_spec spec, const tile *part, buffers *memory) {
    int64_t column = part->column / 2,
            count = rfi_min(part->columns / 2, part->group.gates - column);
    for (int32_t row = 0; row < part->rows && count > 0; row++) {
        if (spec.work == RFI_FLOAT32)
            gate_row(RFI_FLOAT32, memory->accumulators[row], memory->bias, count);
        else
            gate_row(RFI_FLOAT64, memory->accumulators[row], memory->bias, count);
        rfi_write_chunk(spec.work, memory->bias, spec.out,
                        gemm_out_row(spec, &part->group, part->row + row, column), (int32_t)count);
    }
}
