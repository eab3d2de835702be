/* Selection among keys on the CPU, written once on simd.h.
 *
 * The list keeps its survivors in order of position, so no step compares positions: a survivor's
 * place in the list settles its ties. `width` is the size of a key and of a position. It is a
 * constant, 4 or 8. */
#pragma once

#include "cpu/simd.h"

enum {
    /* A whole-vector store may overwrite this many entries after a list's last. */
    SLACK = 16,
    MOST_TO_COUNT = 96, /* Up to this length, comparing all pairs sorts faster than a radix sort. */
};

typedef struct survivors {
    char *keys, *positions;
    int64_t count;
} survivors;

RFI_INLINE uint64_t entry(int32_t width, const char *array, int64_t index) {
    return rfi_load_bits(width, array + index * width);
}

RFI_INLINE void set_entry(int32_t width, char *array, int64_t index, uint64_t value) {
    rfi_store_bits(width, array + index * width, value);
}

RFI_INLINE void append_lanes(int32_t width, survivors *list, simd keys, simd positions,
                             uint32_t lanes) {
    simd_store(list->keys + list->count * width, simd_compress(width, keys, lanes));
    simd_store(list->positions + list->count * width, simd_compress(width, positions, lanes));
    list->count += simd_count(lanes);
}

/* Zeroes a vector's worth of keys after the last, so that loops need no tail. */
RFI_INLINE void pad_keys(int32_t width, const survivors *list) {
    simd_store(list->keys + list->count * width, simd_splat(width, 0));
}

/* `bound` must be above 0, and the keys must be padded. */
RFI_INLINE int64_t count_at_least(int32_t width, const survivors *list, uint64_t bound) {
    simd bounds = simd_splat(width, bound);
    int64_t count = 0;
#pragma GCC unroll 4
    for (int64_t i = 0; i < list->count; i += simd_lanes(width))
        count += simd_count(simd_at_least(width, simd_load(list->keys + i * width), bounds));
    return count;
}

RFI_INLINE uint64_t greatest_key(int32_t width, const survivors *list) {
    simd greatest = simd_splat(width, 0);
    for (int64_t i = 0; i < list->count; i += simd_lanes(width))
        greatest = simd_max(width, greatest, simd_load(list->keys + i * width));
    _Alignas(simd) char lanes[sizeof(simd)];
    simd_store(lanes, greatest);
    uint64_t key = 0;
    for (int32_t lane = 0; lane < simd_lanes(width); lane++)
        key = entry(width, lanes, lane) > key ? entry(width, lanes, lane) : key;
    return key;
}

/* `reached` survivors are at least `key`, and `exceeded` are above it. */
typedef struct threshold {
    uint64_t key;
    int64_t reached, exceeded;
} threshold;

/* Bisects between `least`, which all reach, and the greatest key, until `wanted` to `tolerated`
 * survivors reach the threshold or the rest are ties. Only then is `exceeded` exact. */
RFI_INLINE threshold find_threshold(int32_t width, const survivors *list, uint64_t least,
                                    int64_t wanted, int64_t tolerated) {
    threshold found = {least, list->count, 0};
    for (uint64_t most = greatest_key(width, list);
         found.key < most && found.reached > tolerated;) {
        uint64_t middle = most - (most - found.key) / 2;
        int64_t count = count_at_least(width, list, middle);
        if (count >= wanted)
            found = (threshold){middle, count, found.exceeded};
        else
            most = middle - 1, found.exceeded = count;
    }
    return found;
}

/* Of the lanes that tie, drops the first `*skip` and keeps the next `*keep`, counting both down. */
RFI_INLINE uint32_t losing_ties(uint32_t ties, int64_t *skip, int64_t *keep) {
    int32_t count = simd_count(ties);
    if (*skip >= count) {
        *skip -= count;
        return ties;
    }
    if (*skip == 0 && (*keep >= count || *keep == 0)) {
        uint32_t losers = *keep == 0 ? ties : 0;
        *keep = rfi_max(*keep - count, 0);
        return losers;
    }
    uint32_t losers = 0;
    for (; ties; ties &= ties - 1) {
        bool wins = *skip == 0 && *keep > 0;
        *keep -= wins;
        *skip -= *skip > 0;
        losers |= wins ? 0 : ties & -ties;
    }
    return losers;
}

/* Shortens a list of more than `tolerated` survivors, which all reach `least`, to its best `wanted`
 * or up to `tolerated`. Returns a key that all those reach. */
RFI_INLINE uint64_t keep_best(int32_t width, survivors *list, uint64_t least, int64_t wanted,
                              int64_t tolerated, bool later_wins) {
    pad_keys(width, list);
    threshold cut = find_threshold(width, list, least, wanted, tolerated);
    bool splits_ties = cut.reached > tolerated;
    int64_t keep = wanted - cut.exceeded, skip = later_wins ? cut.reached - wanted : 0;
    simd bounds = simd_splat(width, cut.key);
    survivors kept = {list->keys, list->positions, 0};
    for (int64_t i = 0, count = list->count; i < count; i += simd_lanes(width)) {
        simd keys = simd_load(kept.keys + i * width);
        uint32_t lanes = simd_at_least(width, keys, bounds) & simd_first_lanes(width, count - i);
        if (splits_ties)
            lanes ^= losing_ties(lanes & simd_at_least(width, bounds, keys), &skip, &keep);
        append_lanes(width, &kept, keys, simd_load(kept.positions + i * width), lanes);
    }
    *list = kept;
    return cut.key;
}

RFI_INLINE void move_survivor(int32_t width, const survivors *to, int64_t place,
                              const survivors *from, int64_t index) {
    set_entry(width, to->keys, place, entry(width, from->keys, index));
    set_entry(width, to->positions, place, entry(width, from->positions, index));
}

/* Moves up to MOST_TO_COUNT survivors to `to`, best first, by counting for each those that are
 * greater. Equal ones get the same count, and take the places from there on in turn. */
RFI_INLINE survivors sort_by_counting(int32_t width, survivors from, survivors to,
                                      bool later_wins) {
    const char *keys = from.keys;
    int64_t count = from.count, lanes = simd_lanes(width), last = (count - 1) & -lanes;
    uint32_t last_lanes = simd_first_lanes(width, count - last);
    simd last_keys = simd_load(keys + rfi_max(last, 0) * width);
    uint8_t taken[MOST_TO_COUNT] = {0};
    for (int64_t turn = 0; turn < count; turn++) {
        int64_t i = later_wins ? count - 1 - turn : turn;
        simd mine = simd_splat(width, entry(width, keys, i));
        int64_t place = simd_count(last_lanes & ~simd_at_least(width, mine, last_keys));
        for (int64_t j = 0; j < last; j += lanes)
            place += lanes - simd_count(simd_at_least(width, mine, simd_load(keys + j * width)));
        move_survivor(width, &to, place + taken[place]++, &from, i);
    }
    return (survivors){to.keys, to.positions, count};
}

/* This stable LSD radix sort takes a byte at a time, and skips bytes in which all keys agree. If
 * later positions win ties, it reverses the list first. The result lies in either list. */
RFI_INLINE survivors sort_by_radix(int32_t width, survivors from, survivors to, bool later_wins) {
    int64_t count = from.count;
    for (int64_t i = 0; later_wins && i < count / 2; i++) {
        move_survivor(width, &to, 0, &from, i);
        move_survivor(width, &from, i, &from, count - 1 - i);
        move_survivor(width, &from, count - 1 - i, &to, 0);
    }
    uint64_t varying = 0;
    for (int64_t i = 0; i < count; i++)
        varying |= entry(width, from.keys, i) ^ entry(width, from.keys, 0);

    for (int32_t shift = 0; shift < 8 * width; shift += 8) {
        if ((varying >> shift & 0xff) == 0)
            continue;
        uint32_t places[256] = {0};
        for (int64_t i = 0; i < count; i++)
            places[entry(width, from.keys, i) >> shift & 0xff]++;
        for (uint32_t digit = 256, next = 0; digit-- > 0;) {
            next += places[digit];
            places[digit] = next - places[digit];
        }
        for (int64_t i = 0; i < count; i++)
            move_survivor(width, &to, places[entry(width, from.keys, i) >> shift & 0xff]++, &from,
                          i);
        survivors sorted = to;
        to = from;
        from = sorted;
    }
    return (survivors){from.keys, from.positions, count};
}
