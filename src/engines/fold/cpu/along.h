/* Folding rows, each to one value. A core reads memory much faster from several places at once than
 * from one, so the rows are dealt into STREAMS runs, and a row of each run is folded in step. A
 * row's result does not depend on which others it is folded with. */
#pragma once

#include "cpu/lanes.h"
#include "cpu/prefetch.h"
#include "engines/fold/cpu/tiles.h"

enum {
    STREAMS = 4,
    UNROLL = 4, /* The loop takes this many vectors at a time. */
    BLOCK = 16 * UNROLL,
    GROUP = 64,            /* The search for a winner takes this many elements at a time. */
    PREFETCH_BYTES = 4096, /* The streams divide this distance among them. */
};

typedef struct along_request {
    rfi_chunk_rows rows;
    char *values, *positions;
} along_request;

/* Every field is a constant. */
typedef struct along_form {
    rfi_op op;
    rfi_type in, work;
    int32_t streams;
    bool picks; /* The loop uses the hardware's own max or min of floats, which may lose a NaN. */
} along_form;

typedef struct along_totals {
    lanes rows[STREAMS];
    lanes probe; /* This sums all that was picked from, and so keeps any NaN. */
} along_totals;

RFI_INLINE lanes join_lanes(along_form form, lanes a, lanes b) {
    if (!form.picks)
        return lanes_combine(form.op, form.work, a, b);
    return (lanes){simd_pick_real(rfi_size_of(form.work), form.op == RFI_OP_MAX, b.whole, a.whole)};
}

RFI_INLINE int32_t vector_bytes(along_form form) {
    return simd_lanes(rfi_size_of(form.work)) * rfi_size_of(form.in);
}

/* Folds one vector or UNROLL of them. These are joined in a tree, which hides the operator's
 * latency. */
RFI_INLINE lanes fold_vectors(along_form form, const char *address, int32_t count) {
    int32_t bytes = vector_bytes(form);
    lanes first = lanes_load_widened(form.in, address);
    if (count == 1)
        return first;
    return join_lanes(form, join_lanes(form, first, lanes_load_widened(form.in, address + bytes)),
                      join_lanes(form, lanes_load_widened(form.in, address + 2 * bytes),
                                 lanes_load_widened(form.in, address + 3 * bytes)));
}

/* The first `skipped` lanes count as the identity. */
RFI_INLINE void take_vectors(along_form form, const char *address, int64_t gap, int32_t count,
                             int32_t skipped, along_totals *totals) {
    along_form adding = {RFI_OP_SUM, form.in, form.work, form.streams, false};
#pragma GCC unroll 4
    for (int32_t stream = 0; stream < form.streams; stream++, address += gap) {
        for (int32_t offset = 0; offset < count * vector_bytes(form); offset += RFI_CACHE_LINE)
            rfi_prefetch_to_l1(address, offset + PREFETCH_BYTES / form.streams);
        lanes taken = fold_vectors(form, address, count);
        if (skipped)
            taken = lanes_choose(form.work, lanes_first_few(form.work, skipped),
                                 lanes_splat(form.work, rfi_identity(form.op, form.work)), taken);
        totals->rows[stream] = join_lanes(form, totals->rows[stream], taken);
        if (form.picks)
            totals->probe = join_lanes(adding, totals->probe, fold_vectors(adding, address, count));
    }
}

RFI_INLINE void start_totals(along_form form, along_totals *totals) {
    totals->probe = lanes_splat(form.work, 0);
#pragma GCC unroll 4
    for (int32_t stream = 0; stream < form.streams; stream++)
        totals->rows[stream] = lanes_splat(form.work, rfi_identity(form.op, form.work));
}

/* BLOCK vectors are added among themselves first, which keeps a long float sum accurate. */
RFI_INLINE void add_block(along_form form, const char *address, int64_t gap, along_totals *totals) {
    along_totals block;
    start_totals(form, &block);
#pragma GCC unroll 1
    for (int32_t taken = 0; taken < BLOCK; taken += UNROLL, address += UNROLL * vector_bytes(form))
        take_vectors(form, address, gap, UNROLL, 0, &block);
#pragma GCC unroll 4
    for (int32_t stream = 0; stream < form.streams; stream++)
        totals->rows[stream] = join_lanes(form, totals->rows[stream], block.rows[stream]);
}

/* Folds a row of each stream into every lane of its total. The rows are `gap` bytes apart, and
 * at least a vector long. It returns false if a NaN may have been lost. */
RFI_INLINE bool fold_in_step(along_form form, const char *row, int64_t gap, int32_t length,
                             along_totals *totals) {
    int32_t size = rfi_size_of(form.work), per = simd_lanes(size), left = length;
    bool rounds = form.op == RFI_OP_SUM && rfi_is_float(form.work);
    start_totals(form, totals);
    for (; rounds && left >= BLOCK * per; left -= BLOCK * per, row += BLOCK * vector_bytes(form))
        add_block(form, row, gap, totals);
    for (; left >= UNROLL * per; left -= UNROLL * per, row += UNROLL * vector_bytes(form))
        take_vectors(form, row, gap, UNROLL, 0, totals);
    for (; left >= per; left -= per, row += vector_bytes(form))
        take_vectors(form, row, gap, 1, 0, totals);
    /* The last vector ends with the row. What it reads again cannot change a max or min. */
    if (left)
        take_vectors(form, row - (per - left) * rfi_size_of(form.in), gap, 1,
                     rfi_selects(form.op) ? 0 : per - left, totals);

#pragma GCC unroll 4
    for (int32_t stream = 0; stream < form.streams; stream++) {
        lanes *total = &totals->rows[stream];
#pragma GCC unroll 4
        for (int32_t bytes = sizeof(simd) / 2; bytes >= size; bytes /= 2)
            *total = join_lanes(form, *total, (lanes){simd_swap(bytes, total->whole)});
    }
    return !form.picks || !lanes_have_nan(form.work, totals->probe);
}

/* `wanted` is the row's max or min, so a NaN in the row is a match. */
RFI_INLINE uint32_t matching_lanes(along_form form, lanes values, lanes wanted) {
    int32_t size = rfi_size_of(form.work);
    uint32_t others = lanes_bits(form.work, lanes_unequal(form.work, values, wanted));
    if (!form.picks)
        others &= ~lanes_bits(form.work, lanes_unequal(form.work, values, values));
    return others ^ simd_first_lanes(size, simd_lanes(size));
}

/* Returns a bit for each of `count` elements, which is between one vector's worth and GROUP. */
RFI_INLINE uint64_t matching_elements(along_form form, const char *first, int32_t count,
                                      lanes wanted) {
    int32_t per = simd_lanes(rfi_size_of(form.work));
    uint64_t matches = 0;
    for (int32_t next = 0; next < count; next += per) {
        int64_t at = rfi_min(next, count - per);
        lanes values = lanes_load_widened(form.in, first + at * rfi_size_of(form.in));
        matches |= (uint64_t)matching_lanes(form, values, wanted) << at;
    }
    return matches;
}

RFI_INLINE int32_t first_match(uint64_t matches) {
    return matches ? __builtin_ctzll(matches) : 0;
}

RFI_INLINE bool group_matches(along_form form, const char *group, lanes wanted) {
    lanes best = fold_vectors(form, group, UNROLL);
    int32_t step = UNROLL * vector_bytes(form);
    for (int32_t offset = step; offset < GROUP * rfi_size_of(form.in); offset += step)
        best = join_lanes(form, best, fold_vectors(form, group + offset, UNROLL));
    return matching_lanes(form, best, wanted) != 0;
}

/* The winner's group is searched without a branch, which would be mispredicted once a row. */
RFI_INLINE int32_t find_in_row(along_form form, const char *row, int32_t length, lanes wanted) {
    if (length < GROUP)
        return first_match(matching_elements(form, row, length, wanted));
    int32_t size = rfi_size_of(form.in), at = 0;
    while (length - at > GROUP && !group_matches(form, row + at * size, wanted))
        at += GROUP;
    at = (int32_t)rfi_min(at, length - GROUP);
    return at + first_match(matching_elements(form, row + at * size, GROUP, wanted));
}

/* Folds row `number`, and those `apart` rows on in the other streams. It returns false if it has
 * stored nothing, for fear of a lost NaN. */
RFI_INLINE bool fold_rows(along_form form, const along_request *job, int64_t number,
                          int64_t apart) {
    rfi_chunk_rows rows = job->rows;
    int32_t size = rfi_size_of(form.work);
    along_totals totals;
    if (!fold_in_step(form, rows.first + number * rows.stride, apart * rows.stride, rows.length,
                      &totals))
        return false;
#pragma GCC unroll 4
    for (int32_t stream = 0; stream < form.streams; stream++)
        rfi_store_bits(size, job->values + (number + stream * apart) * size,
                       lanes_first(form.work, totals.rows[stream]));
    for (int32_t stream = 0; rfi_selects(form.op) && job->positions && stream < form.streams;
         stream++, number += apart) {
        lanes wanted = lanes_splat(form.work, rfi_load_bits(size, job->values + number * size));
        rfi_store_index(size, job->positions + number * size,
                        find_in_row(form, rows.first + number * rows.stride, rows.length, wanted));
    }
    return true;
}

RFI_INLINE void fold_short_rows(along_form form, const along_request *job) {
    rfi_chunk_rows rows = job->rows;
    rfi_type work = form.work;
    int32_t size = rfi_size_of(work);
    lanes identity = lanes_splat(work, rfi_identity(form.op, work));
    for (int64_t i = 0; i < rows.count; i++) {
        lanes values = lanes_load_first(work, rows.first + i * rows.stride, rows.length, identity);
        lanes total = lanes_fold(form.op, work, values);
        rfi_store_bits(size, job->values + i * size, lanes_first(work, total));
        if (rfi_selects(form.op) && job->positions)
            rfi_store_index(size, job->positions + i * size,
                            first_match(matching_lanes(form, values, total)));
    }
}

RFI_INLINE void fold_along(rfi_op op, rfi_type in, rfi_type work, along_request job) {
    bool picks = rfi_selects(op) && rfi_is_float(work);
    along_form abreast = {op, in, work, STREAMS, picks}, alone = {op, in, work, 1, picks};
    along_form careful = {op, in, work, 1, false};
    if (in == work && job.rows.length < simd_lanes(rfi_size_of(work))) {
        fold_short_rows(careful, &job);
        return;
    }
    int64_t apart = job.rows.count / STREAMS;
    bool is_sound = true;
    for (int64_t row = 0; row < apart && is_sound; row++)
        is_sound = fold_rows(abreast, &job, row, apart);
    for (int64_t row = is_sound ? apart * STREAMS : 0; row < job.rows.count; row++)
        if (!fold_rows(alone, &job, row, 0))
            fold_rows(careful, &job, row, 0);
}
