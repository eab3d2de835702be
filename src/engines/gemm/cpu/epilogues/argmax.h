/* The argmax epilogue finds each row's winner within a tile, and at the end joins the tiles'
 * winners. */
#pragma once

#include "engines/fold/cpu/tiles.h"
#include "engines/gemm/cpu/tile.h"

/* `winners` has a place for each row and each tile across it. */
static void argmax_of_tile(rfi_type type, const tile *part, const buffers *memory,
                           partial *winners) {
    int32_t size = rfi_size_of(type);
    char values[TILE_ROWS * 8], positions[TILE_ROWS * 8];
    rfi_fold_along(
        RFI_OP_MAX, type,
        &(rfi_chunk_rows){memory->accumulators[0], ACCUMULATORS_STRIDE, part->rows, part->columns},
        values, positions);
    int64_t across = tiles_across(&part->group), place = part->column / tile_columns(&part->group);
    for (int32_t row = 0; row < part->rows; row++)
        winners[(part->group.first_row + part->row + row) * across + place] =
            partial_of(rfi_load_bits(size, values + row * size),
                       (uint64_t)part->column + rfi_load_bits(size, positions + row * size));
}

static void join_winners(const gemm_job *given, const partial *winners) {
    const reduce_problem *ranking = &given->ranking;
    int64_t across = tiles_across(&given->problem.whole);
    const rfi_rows *rows = &ranking->segments.rows;
    for (int64_t row = 0; row < rows->count; row++) {
        partial best = start_partial(ranking->spec);
        for (int64_t place = 0; place < across; place++)
            best = extend_partial(ranking->spec, best, winners[row * across + place]);
        rfi_store_bits(ranking->out.size, rfi_row_address(rows, &ranking->out, row), best.value);
        rfi_store_index(ranking->indices.size, rfi_row_address(rows, &ranking->indices, row),
                        across ? (int64_t)best.tag : -1);
    }
}
