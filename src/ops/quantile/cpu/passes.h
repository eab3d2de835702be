/* One read of a segment on the CPU, in parts that threads may share. A chunk of any type becomes
 * keys, and those in a range are either listed or counted in buckets. */
#pragma once

#include <stdatomic.h>

#include "cpu/pool.h"
#include "ops/quantile/cpu/select.h"
#include "ops/quantile/ranks.h"

enum { CHUNK = 1024, PART_ELEMENTS = 1 << 16, BUCKET_BITS = 11, BUCKETS = 1 << BUCKET_BITS };

RFI_INLINE int32_t key_width(const quantile_problem *problem) {
    return problem->x.size == 8 ? 8 : 4;
}

/* With a constant size and step, the compiler vectorises this loop. */
RFI_INLINE void convert_chunk(int32_t size, int64_t step, quantile_order order,
                              const char *restrict x, int32_t count, char *restrict keys) {
    for (int32_t i = 0; i < count; i++)
        set_entry(size == 8 ? 8 : 4, keys, i,
                  quantile_key(size, &order, rfi_load_bits(size, x + i * step)));
}

RFI_INLINE void convert_as(int32_t size, const quantile_order *order, rfi_line x, int32_t count,
                           char *keys) {
    if (x.step == size)
        convert_chunk(size, size, *order, x.first, count, keys);
    else
        convert_chunk(size, x.step, *order, x.first, count, keys);
}

static void make_keys(const quantile_order *order, rfi_line x, int32_t count, char *keys) {
    if (x.size == 4)
        convert_as(4, order, x, count, keys);
    else if (x.size == 8)
        convert_as(8, order, x, count, keys);
    else if (x.size == 2)
        convert_as(2, order, x, count, keys);
    else
        convert_as(1, order, x, count, keys);
}

/* Writes the keys of those of `count` elements from `first` that are present, and counts them. */
RFI_INLINE int32_t read_keys(int32_t width, const quantile_problem *problem,
                             const quantile_segment *segment, int64_t first, int32_t count,
                             char *keys) {
    make_keys(&problem->order, rfi_line_from(segment->x, first), count, keys);
    if (!segment->mask.size)
        return count;
    rfi_line mask = rfi_line_from(segment->mask, first);
    int32_t present = 0;
    for (int32_t i = 0; i < count; i++) {
        set_entry(width, keys, present, entry(width, keys, i));
        present += *rfi_at(mask, i) != 0;
    }
    return present;
}

/* The counts are of the whole segment, whatever the list could hold. */
typedef struct pass {
    const quantile_problem *problem;
    const quantile_segment *segment;
    key_bounds range;

    char *list; /* If this is NULL, the keys go to buckets of 2^shift keys. */
    int64_t capacity;
    _Atomic uint32_t *buckets;
    int32_t shift;

    _Atomic int64_t present, below, inside;
    _Atomic bool has_nan;
    /* Only a pass with buckets finds these: the greatest key inside, and the least's complement. */
    _Atomic uint64_t extremes[2];
} pass;

typedef struct part_tally {
    int64_t present, below;
    bool has_nan;
    uint64_t extremes[2];
} part_tally;

RFI_INLINE int32_t filter_one_by_one(int32_t width, key_bounds range, char *keys, int32_t count,
                                     int64_t *below) {
    int32_t kept = 0, under = 0;
    for (int32_t i = 0; i < count; i++) {
        uint64_t key = entry(width, keys, i);
        set_entry(width, keys, kept, key);
        under += key < range.least;
        kept += key - range.least <= range.most - range.least;
    }
    *below += under;
    return kept;
}

/* Keeps the keys that lie in the range, and counts them. It adds those under it to `below`. */
RFI_INLINE int32_t filter_keys(int32_t width, key_bounds range, char *keys, int32_t count,
                               int64_t *below) {
    if (!HAS_COMPRESS)
        return filter_one_by_one(width, range, keys, count, below);
    simd least = simd_splat(width, range.least), most = simd_splat(width, range.most);
    int32_t kept = 0, reached = 0;
    for (int64_t i = 0; i < count; i += simd_lanes(width)) {
        simd next = simd_load(keys + i * width);
        uint32_t lanes = simd_at_least(width, next, least) & simd_first_lanes(width, count - i);
        reached += simd_count(lanes);
        lanes &= simd_at_least(width, most, next);
        simd_store(keys + (int64_t)kept * width, simd_compress(width, next, lanes));
        kept += simd_count(lanes);
    }
    *below += count - reached;
    return kept;
}

RFI_INLINE uint64_t greatest_of(int32_t width, char *keys, int32_t count) {
    survivors all = {keys, NULL, count};
    pad_keys(width, &all);
    return greatest_key(width, &all);
}

RFI_INLINE void count_keys(int32_t width, const pass *work, const char *keys, int32_t count,
                           uint32_t *buckets, part_tally *tally) {
    uint64_t least = work->range.least, high = tally->extremes[0], low = ~tally->extremes[1];
    for (int32_t i = 0, shift = work->shift; i < count; i++) {
        uint64_t key = entry(width, keys, i);
        buckets[(key - least) >> shift]++;
        high = key > high ? key : high, low = key < low ? key : low;
    }
    tally->extremes[0] = high, tally->extremes[1] = ~low;
}

static void raise_to(_Atomic uint64_t *greatest, uint64_t value) {
    for (uint64_t old = *greatest;
         old < value && !atomic_compare_exchange_weak(greatest, &old, value);) {
    }
}

RFI_INLINE void read_part_of_width(int32_t width, pass *work, int64_t part) {
    _Alignas(simd) char keys[(CHUNK + SLACK) * 8];
    uint32_t buckets[BUCKETS];
    if (!work->list)
        memset(buckets, 0, sizeof buckets);
    part_tally tally = {0};
    int64_t end = rfi_min((part + 1) * PART_ELEMENTS, work->segment->length);
    for (int64_t first = part * PART_ELEMENTS; first < end; first += CHUNK) {
        int32_t count = (int32_t)rfi_min(end - first, CHUNK);
        count = read_keys(width, work->problem, work->segment, first, count, keys);
        tally.present += count;
        tally.has_nan |= greatest_of(width, keys, count) > work->problem->order.top;
        count = filter_keys(width, work->range, keys, count, &tally.below);
        int64_t place = atomic_fetch_add(&work->inside, count);
        if (!work->list)
            count_keys(width, work, keys, count, buckets, &tally);
        else if (place + count <= work->capacity)
            memcpy(work->list + place * width, keys, (size_t)count * (size_t)width);
    }
    work->present += tally.present;
    work->below += tally.below;
    if (tally.has_nan)
        work->has_nan = true;
    if (work->list)
        return;
    for (int32_t i = 0; i < BUCKETS; i++)
        if (buckets[i] > 0)
            work->buckets[i] += buckets[i];
    raise_to(&work->extremes[0], tally.extremes[0]);
    raise_to(&work->extremes[1], tally.extremes[1]);
}

static void read_part(void *work, int64_t part, int32_t worker) {
    (void)worker;
    if (key_width(((pass *)work)->problem) == 4)
        read_part_of_width(4, work, part);
    else
        read_part_of_width(8, work, part);
}

static void run_pass(pass *work, int32_t threads) {
    rfi_parallel_for(threads, rfi_divide_up(work->segment->length, PART_ELEMENTS), read_part, work);
}
