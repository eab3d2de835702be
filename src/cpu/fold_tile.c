/* Folding a tile along its rows or across them. */
#include "cpu/lanes.h"
#include "cpu/tiles.h"

enum { UNROLL = 4, PREFETCH_BYTES = 2048 };

RFI_INLINE lanes load_and_prefetch(const char *address) {
    __builtin_prefetch(address + PREFETCH_BYTES);
    return lanes_load(address);
}

/* Every lane gets the row's fold. Vectors are joined in a tree first, which hides the operator's
 * latency. */
RFI_INLINE lanes fold_row(rfi_op op, rfi_type work, const char *row, int32_t length) {
    int32_t size = rfi_size_of(work), per = simd_lanes(size), left = length;
    lanes identity = lanes_splat(work, rfi_identity(op, work));
    if (left < per)
        return lanes_fold(op, work, lanes_load_first(work, row, left, identity));
    lanes total = load_and_prefetch(row);
    row += sizeof(simd), left -= per;
    for (; left >= UNROLL * per; row += UNROLL * sizeof(simd), left -= UNROLL * per) {
        lanes front =
            lanes_combine(op, work, load_and_prefetch(row), load_and_prefetch(row + sizeof(simd)));
        lanes back = lanes_combine(op, work, load_and_prefetch(row + 2 * sizeof(simd)),
                                   load_and_prefetch(row + 3 * sizeof(simd)));
        total = lanes_combine(op, work, total, lanes_combine(op, work, front, back));
    }
    for (; left >= per; row += sizeof(simd), left -= per)
        total = lanes_combine(op, work, total, load_and_prefetch(row));
    if (left)
        total = lanes_combine(op, work, total, lanes_load_first(work, row, left, identity));
    return lanes_fold(op, work, total);
}

/* The same for a max or min of floats, in the hardware's own instruction, which may lose a NaN. A
 * sum on the side shows whether there can have been one. The row is at least a vector long. */
RFI_INLINE lanes pick_from_row(rfi_op op, rfi_type work, const char *row, int32_t length) {
    int32_t size = rfi_size_of(work);
    bool greater = op == RFI_OP_MAX;
    const char *at = row, *last = row + length * size - sizeof(simd);
    lanes best = load_and_prefetch(last), sum = best;
    for (; last - at > (ptrdiff_t)sizeof(simd); at += 2 * sizeof(simd)) {
        lanes front = load_and_prefetch(at), back = load_and_prefetch(at + sizeof(simd));
        best.whole = simd_pick_real(size, greater, best.whole,
                                    simd_pick_real(size, greater, front.whole, back.whole));
        sum = lanes_combine(RFI_OP_SUM, work, sum, lanes_combine(RFI_OP_SUM, work, front, back));
    }
    if (at < last) {
        lanes front = load_and_prefetch(at);
        best.whole = simd_pick_real(size, greater, best.whole, front.whole);
        sum = lanes_combine(RFI_OP_SUM, work, sum, front);
    }
    if (lanes_bits(work, lanes_unequal(work, sum, sum)))
        return fold_row(op, work, row, length);
#pragma GCC unroll 4
    for (int32_t bytes = sizeof(simd) / 2; bytes >= size; bytes /= 2)
        best.whole = simd_pick_real(size, greater, best.whole, simd_swap(bytes, best.whole));
    return best;
}

/* `wanted` is the row's max or min, so a NaN in the row is a match. Each group of up to 64 elements
 * is searched without a branch, which would be mispredicted once a row. */
RFI_INLINE int32_t find_in_row(rfi_type work, const char *row, int32_t length, lanes wanted) {
    int32_t size = rfi_size_of(work), per = simd_lanes(size);
    for (int32_t group = 0; group < length; group += 64) {
        uint64_t matches = 0;
        for (int32_t at = group; at < rfi_min(group + 64, length); at += per) {
            lanes values = length - at >= per
                               ? lanes_load(row + at * size)
                               : lanes_load_first(work, row + at * size, length - at, wanted);
            uint32_t others = lanes_bits(work, lanes_unequal(work, values, wanted)) &
                              ~lanes_bits(work, lanes_unequal(work, values, values));
            matches |= (uint64_t)(others ^ simd_first_lanes(size, per)) << (at - group);
        }
        if (matches)
            return group + __builtin_ctzll(matches);
    }
    return 0;
}

int32_t rfi_find_first(rfi_type work, const char *tile, int32_t count, uint64_t value) {
    if (work == RFI_FLOAT32)
        return find_in_row(RFI_FLOAT32, tile, count, lanes_splat(RFI_FLOAT32, value));
    if (work == RFI_FLOAT64)
        return find_in_row(RFI_FLOAT64, tile, count, lanes_splat(RFI_FLOAT64, value));
    if (rfi_size_of(work) == 4)
        return find_in_row(RFI_UINT32, tile, count, lanes_splat(RFI_UINT32, value));
    return find_in_row(RFI_UINT64, tile, count, lanes_splat(RFI_UINT64, value));
}

/* One of the two folds, so that both go through one dispatch on the operator and the type. */
typedef struct request {
    rfi_tile_rows along;
    char *values, *positions;
    const char *const *across;
    int32_t across_count;
    const rfi_tile_totals *totals;
} request;

RFI_INLINE void fold_along(rfi_op op, rfi_type work, rfi_tile_rows rows, char *values,
                           char *positions) {
    int32_t size = rfi_size_of(work);
    for (int64_t i = 0; i < rows.count; i++) {
        const char *row = rows.first + i * rows.stride;
        bool picks = rfi_selects(op) && rfi_is_float(work) && rows.length >= simd_lanes(size);
        lanes total = picks ? pick_from_row(op, work, row, rows.length)
                            : fold_row(op, work, row, rows.length);
        rfi_store_bits(size, values + i * size, lanes_first(work, total));
        if (rfi_selects(op) && positions)
            rfi_store_index(size, positions + i * size, find_in_row(work, row, rows.length, total));
    }
}

RFI_INLINE lanes load_columns(rfi_type work, const char *address, int32_t count) {
    if (count >= simd_lanes(rfi_size_of(work)))
        return lanes_load(address);
    return (lanes){simd_load_first(address, count * rfi_size_of(work))};
}

/* As pick_from_row does, but with the lanes apart. False if a NaN may have been lost. */
RFI_INLINE bool pick_from_columns(rfi_op op, rfi_type work, const char *const *rows, int32_t count,
                                  int64_t offset, int32_t columns, lanes *best) {
    lanes sum = *best = load_columns(work, rows[0] + offset, columns);
    for (int32_t row = 1; row < count; row++) {
        lanes next = load_columns(work, rows[row] + offset, columns);
        best->whole = simd_pick_real(rfi_size_of(work), op == RFI_OP_MAX, best->whole, next.whole);
        sum = lanes_combine(RFI_OP_SUM, work, sum, next);
    }
    return !lanes_bits(work, lanes_unequal(work, sum, sum));
}

/* One vector of columns. The rows are folded among themselves first, which blocks a sum. */
RFI_INLINE void fold_columns(rfi_op op, rfi_type work, const char *const *rows, int32_t count,
                             rfi_tile_totals totals, int64_t offset, int32_t columns) {
    lanes total;
    bool picks = rfi_selects(op) && rfi_is_float(work);
    if (!picks || !pick_from_columns(op, work, rows, count, offset, columns, &total)) {
        total = load_columns(work, rows[0] + offset, columns);
        for (int32_t row = 1; row < count; row++)
            total = lanes_combine(op, work, total, load_columns(work, rows[row] + offset, columns));
    }
    if (!totals.fresh)
        total = lanes_combine(op, work, lanes_load(totals.values + offset), total);
    simd_store(totals.values + offset, total.whole);
}

RFI_INLINE void race_columns(rfi_op op, rfi_type work, const char *const *rows, int32_t count,
                             rfi_tile_totals totals, int64_t offset, int32_t columns) {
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

RFI_INLINE void fold_across(rfi_op op, rfi_type work, const char *const *rows, int32_t count,
                            rfi_tile_totals totals) {
    int32_t size = rfi_size_of(work), per = simd_lanes(size);
    for (int32_t column = 0; column < totals.width; column += per) {
        int32_t columns = totals.width - column;
        if (rfi_selects(op) && totals.positions)
            race_columns(op, work, rows, count, totals, column * size, columns);
        else if (columns >= per)
            fold_columns(op, work, rows, count, totals, column * size, per);
        else
            fold_columns(op, work, rows, count, totals, column * size, columns);
    }
}

RFI_INLINE void serve(rfi_op op, rfi_type work, const request *job) {
    if (job->totals)
        fold_across(op, work, job->across, job->across_count, *job->totals);
    else
        fold_along(op, work, job->along, job->values, job->positions);
}

RFI_INLINE void serve_any_type(rfi_op op, rfi_type work, const request *job) {
    bool is_ordered = rfi_selects(op), is_bitwise = op > RFI_OP_SUM;
    if (work == RFI_FLOAT32 && !is_bitwise)
        serve(op, RFI_FLOAT32, job);
    else if (work == RFI_FLOAT64 && !is_bitwise)
        serve(op, RFI_FLOAT64, job);
    else if (work == RFI_INT32 && is_ordered)
        serve(op, RFI_INT32, job);
    else if (work == RFI_INT64 && is_ordered)
        serve(op, RFI_INT64, job);
    else if (rfi_size_of(work) == 4)
        serve(op, RFI_UINT32, job);
    else
        serve(op, RFI_UINT64, job);
}

RFI_INLINE void serve_any(rfi_op op, rfi_type work, const request *job) {
    if (op == RFI_OP_MAX)
        serve_any_type(RFI_OP_MAX, work, job);
    else if (op == RFI_OP_MIN)
        serve_any_type(RFI_OP_MIN, work, job);
    else if (op == RFI_OP_SUM)
        serve_any_type(RFI_OP_SUM, work, job);
    else if (op == RFI_OP_AND)
        serve_any_type(RFI_OP_AND, work, job);
    else if (op == RFI_OP_OR)
        serve_any_type(RFI_OP_OR, work, job);
    else
        serve_any_type(RFI_OP_XOR, work, job);
}

void rfi_fold_along(rfi_op op, rfi_type work, rfi_tile_rows rows, char *values, char *positions) {
    serve_any(op, work, &(request){.along = rows, .values = values, .positions = positions});
}

void rfi_fold_across(rfi_op op, rfi_type work, const char *const *rows, int32_t count,
                     rfi_tile_totals *totals) {
    serve_any(op, work, &(request){.across = rows, .across_count = count, .totals = totals});
    totals->rows_folded += (uint32_t)count;
    totals->fresh = false;
}
