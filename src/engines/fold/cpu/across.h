/* Folding rows into an accumulator for each column. */
#pragma once

#include "cpu/lanes.h"
#include "cpu/prefetch.h"
#include "engines/fold/cpu/tiles.h"

RFI_INLINE lanes load_columns(rfi_type work, const char *address, int32_t count) {
    if (count >= simd_lanes(rfi_size_of(work)))
        return lanes_load(address);
    return (lanes){simd_load_first(address, count * rfi_size_of(work))};
}

/* Takes a max or min of floats with the hardware's own instruction, which may lose a NaN. It
 * returns false if a sum on the side shows that there can have been one. */
RFI_INLINE bool pick_from_columns(rfi_op op, rfi_type work, const char *const *rows, int32_t count,
                                  int64_t offset, int32_t columns, lanes *best) {
    lanes sum = *best = load_columns(work, rows[0] + offset, columns);
    for (int32_t row = 1; row < count; row++) {
        lanes next = load_columns(work, rows[row] + offset, columns);
        best->whole = simd_pick_real(rfi_size_of(work), op == RFI_OP_MAX, best->whole, next.whole);
        sum = lanes_combine(RFI_OP_SUM, work, sum, next);
    }
    return !lanes_have_nan(work, sum);
}

/* Folds one vector of columns. The rows are folded among themselves first, which makes a sum a
 * blocked one. */
RFI_INLINE void fold_columns(rfi_op op, rfi_type work, const char *const *rows, int32_t count,
                             rfi_column_accumulators totals, int64_t offset, int32_t columns) {
    lanes total;
    bool picks = rfi_selects(op) && rfi_is_float(work);
    if (!picks || !pick_from_columns(op, work, rows, count, offset, columns, &total)) {
        total = load_columns(work, rows[0] + offset, columns);
        for (int32_t row = 1; row < count; row++)
            total = lanes_combine(op, work, total, load_columns(work, rows[row] + offset, columns));
    }
    if (!totals.fresh)
        total = lanes_combine(op, work, lanes_load(totals.values + offset), total);
    else if (op == RFI_OP_SUM) /* A sum starts from +0, as it does along rows, so it is never -0. */
        total = lanes_combine(op, work, lanes_splat(work, 0), total);
    simd_store(totals.values + offset, total.whole);
}

RFI_INLINE void race_columns(rfi_op op, rfi_type work, const char *const *rows, int32_t count,
                             rfi_column_accumulators totals, int64_t offset, int32_t columns) {
    lanes best = lanes_splat(work, rfi_identity(op, work));
    lanes position = lanes_splat(work, totals.rows_folded);
    if (!totals.fresh)
        best = lanes_load(totals.values + offset), position = lanes_load(totals.positions + offset);
    for (int32_t row = 0; row < count; row++) {
        lanes values = load_columns(work, rows[row] + offset, columns);
        lanes wins = lanes_beat(op, work, values, best);
        best = lanes_choose(work, wins, values, best);
        position = lanes_choose(work, wins, lanes_splat(work, totals.rows_folded + (uint32_t)row),
                                position);
    }
    simd_store(totals.values + offset, best.whole);
    simd_store(totals.positions + offset, position.whole);
}

/* Looks along each row, and on into the next batch, where the hardware would start afresh. */
RFI_INLINE void prefetch_columns(rfi_row_batch batch, int32_t row_bytes, int32_t offset) {
    enum { DISTANCE = 512 };
    int64_t ahead = offset + DISTANCE;
    if (ahead >= row_bytes)
        ahead += batch.onward - row_bytes;
    for (int32_t row = 0; row < batch.count; row++)
        rfi_prefetch_to_l1(batch.rows[row], ahead);
}

RFI_INLINE void fold_across(rfi_op op, rfi_type work, rfi_row_batch batch,
                            rfi_column_accumulators totals) {
    const char *const *rows = batch.rows;
    int32_t count = batch.count, size = rfi_size_of(work), per = simd_lanes(size);
    bool prefetches = batch.onward != 0 && totals.width * size > RFI_CACHE_LINE;
    for (int32_t column = 0; column < totals.width; column += per) {
        int32_t columns = totals.width - column;
        if (prefetches && column * size % RFI_CACHE_LINE == 0)
            prefetch_columns(batch, totals.width * size, column * size);
        if (rfi_selects(op) && totals.positions)
            race_columns(op, work, rows, count, totals, column * size, columns);
        else if (columns >= per)
            fold_columns(op, work, rows, count, totals, column * size, per);
        else
            fold_columns(op, work, rows, count, totals, column * size, columns);
    }
}
