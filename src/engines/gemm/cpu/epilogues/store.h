/* The store epilogue adds the bias, rounds once, and writes a tile's rows. */
#pragma once

#include "engines/gemm/cpu/tile.h"

static void store_tile(const gemm_problem *problem, const tile *part, buffers *memory) {
    gemm_spec spec = problem->spec;
    const char *bias = spec.bias < 0
                           ? NULL
                           : rfi_read_chunk(spec.bias, rfi_line_from(problem->bias, part->column),
                                            spec.work, part->columns, memory->bias);
    for (int32_t row = 0; row < part->rows; row++) {
        if (bias)
            rfi_add_chunks(spec.work, memory->accumulators[row], bias, memory->accumulators[row],
                           part->columns);
        rfi_write_chunk(spec.work, memory->accumulators[row], spec.out,
                        gemm_out_row(spec, &part->group, part->row + row, part->column),
                        part->columns);
    }
}
