/* Turning a chunk of finished folds into results on the CPU. */
#pragma once

#include "cpu/chunks.h"
#include "engines/fold/columns/schedule.h"

RFI_INLINE void divide_chunk(rfi_type work, char *values, int32_t count, int64_t divisor) {
    int32_t size = rfi_size_of(work);
    for (int64_t i = 0; i < count; i++)
        rfi_store_bits(size, values + i * size,
                       rfi_divide(work, rfi_load_bits(size, values + i * size), divisor));
}

/* Each of `count` values, which this may change, is the fold of `elements` elements. */
static inline void store_results(const fold_spec *spec, const fold_epilogue *epilogue, char *values,
                                 int32_t count, int64_t elements, rfi_line out) {
    int32_t size = rfi_size_of(spec->work);
    bool is_special = (epilogue->divides && !rfi_is_float(spec->work)) ||
                      (epilogue->copies && spec->out == RFI_FLOAT8_E5M2);
    if (elements == 0) {
        for (int64_t i = 0; i < count; i++)
            rfi_store_bits(out.size, rfi_at(out, i), epilogue->empty);
    } else if (is_special) {
        for (int64_t i = 0; i < count; i++)
            rfi_store_result(spec, epilogue, rfi_load_bits(size, values + i * size), elements,
                             rfi_at(out, i));
    } else {
        if (epilogue->divides && size == 4)
            divide_chunk(RFI_FLOAT32, values, count, elements);
        else if (epilogue->divides)
            divide_chunk(RFI_FLOAT64, values, count, elements);
        rfi_cast_chunk(spec->work, rfi_chunk_line(spec->work, values), spec->out, out, count);
    }
}

RFI_INLINE void store_positions_as(int32_t size, const char *restrict positions, int32_t count,
                                   int64_t start, int32_t index_size, char *restrict out,
                                   int64_t step) {
    for (int64_t i = 0; i < count; i++)
        rfi_store_index(index_size, out + i * step,
                        start + (int64_t)rfi_load_bits(size, positions + i * size));
}

/* Positions as wide as the working type become indices, counted from `start`. */
static inline void store_positions(rfi_type work, const char *positions, int32_t count,
                                   int64_t elements, int64_t start, rfi_line out) {
    int32_t size = rfi_size_of(work);
    if (elements == 0)
        for (int64_t i = 0; i < count; i++)
            rfi_store_index(out.size, rfi_at(out, i), -1);
    else if (size == 4 && out.size == 4 && out.step == 4)
        store_positions_as(4, positions, count, start, 4, out.first, 4);
    else if (size == 4 && out.size == 8 && out.step == 8)
        store_positions_as(4, positions, count, start, 8, out.first, 8);
    else
        store_positions_as(size, positions, count, start, out.size, out.first, out.step);
}

/* Zeroes the elements of a chunk of floats in the columns that another edge won. `kept` may be
 * the chunk itself. It selects rather than multiplies, so that a NaN cannot leak. */
RFI_INLINE void keep_won_as(int32_t size, const char *chunk, int32_t index_size,
                            const char *winners, int64_t step, int64_t edge, char *kept,
                            int32_t count) {
    for (int64_t i = 0; i < count; i++) {
        uint64_t won = rfi_load_index(index_size, winners + i * step) == edge ? UINT64_MAX : 0;
        rfi_store_bits(size, kept + i * size, rfi_load_bits(size, chunk + i * size) & won);
    }
}

static inline void keep_won(rfi_type work, const char *chunk, rfi_line winners, int64_t edge,
                            char *kept, int32_t count) {
    int32_t size = rfi_size_of(work);
    if (size == 4 && winners.size == 4 && winners.step == 4)
        keep_won_as(4, chunk, 4, winners.first, 4, edge, kept, count);
    else if (size == 4 && winners.size == 8 && winners.step == 8)
        keep_won_as(4, chunk, 8, winners.first, 8, edge, kept, count);
    else
        keep_won_as(size, chunk, winners.size, winners.first, winners.step, edge, kept, count);
}
