/* Sorting networks in registers, for one lane or a group of neighbouring lanes. Their time does not
 * depend on the data, and they need neither shared memory nor a barrier.
 *
 * They sort entries, greatest first. An entry is an order-preserving key above a tie-break of 16
 * bits, in as few words as hold both. Every `type` and count of `items` must be a constant. */
#pragma once

#include "core/types.h"
#include "cuda/device/warp.cuh"

enum { ENTRY_TIE_BITS = 16, ENTRY_TIE_MASK = (1 << ENTRY_TIE_BITS) - 1 };

/* The least significant word is first. Words that a type leaves unused cost nothing. */
typedef struct entry {
    uint32_t words[3];
} entry;

/* This sorts after every entry whose tie-break is not 0, and stands for an absent element. */
RFI_INLINE entry no_entry(void) {
    return {};
}

RFI_INLINE int32_t entry_words(rfi_type type) {
    return rfi_size_of(type) / 4 + 1;
}

RFI_INLINE entry make_entry(rfi_type type, uint64_t key, uint32_t tie) {
    return {{((uint32_t)key << ENTRY_TIE_BITS) + tie, (uint32_t)(key >> (32 - ENTRY_TIE_BITS)),
             entry_words(type) == 3 ? (uint32_t)(key >> (64 - ENTRY_TIE_BITS)) : 0}};
}

RFI_INLINE uint32_t entry_tie(entry of) {
    return of.words[0] & ENTRY_TIE_MASK;
}

/* Returns the low two words, which are the whole entry unless the key has 64 bits. */
RFI_INLINE uint64_t entry_bits(rfi_type type, entry of) {
    return entry_words(type) == 1 ? of.words[0] : (uint64_t)of.words[1] << 32 | of.words[0];
}

RFI_INLINE uint64_t entry_key(rfi_type type, entry of) {
    uint64_t low = entry_bits(type, of) >> ENTRY_TIE_BITS;
    return entry_words(type) == 3 ? (uint64_t)of.words[2] << (64 - ENTRY_TIE_BITS) | low
                                  : (uint32_t)low;
}

/* Two words with their top bits clear order as float64 numbers do. The chips with fast float64
 * compare them so in one instruction, on a pipe that is otherwise idle. */
RFI_INLINE bool is_like_float64(rfi_type type) {
    return entry_words(type) == 2 && (RFI_ARCH == 90 || RFI_ARCH == 100);
}

RFI_INLINE double as_float64(entry of) {
    return __hiloint2double(of.words[1], of.words[0]);
}

/* Returns the top word of the difference of two entries of three words. Those words have 16 bits,
 * so its sign compares the entries, in under half the instructions of a 128-bit comparison. */
RFI_INLINE int32_t top_of_difference(entry a, entry b) {
    int32_t top;
    asm("{ .reg .u32 unused; sub.cc.u32 unused, %1, %4; subc.cc.u32 unused, %2, %5;\n"
        "  subc.u32 %0, %3, %6; }"
        : "=r"(top)
        : "r"(a.words[0]), "r"(a.words[1]), "r"(a.words[2]), "r"(b.words[0]), "r"(b.words[1]),
          "r"(b.words[2]));
    return top;
}

RFI_INLINE bool is_greater(rfi_type type, entry a, entry b) {
    if (entry_words(type) == 3)
        return top_of_difference(b, a) < 0;
    return is_like_float64(type) ? as_float64(a) > as_float64(b)
                                 : entry_bits(type, a) > entry_bits(type, b);
}

RFI_INLINE entry pick_entry(rfi_type type, bool takes_greater, entry a, entry b) {
    if (entry_words(type) == 1)
        return {{takes_greater ? max(a.words[0], b.words[0]) : min(a.words[0], b.words[0])}};
    bool takes_a = is_greater(type, a, b) == takes_greater;
    return {{takes_a ? a.words[0] : b.words[0], takes_a ? a.words[1] : b.words[1],
             takes_a ? a.words[2] : b.words[2]}};
}

/* Such numbers are subnormal, so their sums are exact, and two additions there replace two of the
 * four selections. */
RFI_INLINE void compare_exchange(rfi_type type, entry *first, entry *second) {
    entry a = *first, b = *second;
    *first = pick_entry(type, true, a, b);
    *second = pick_entry(type, false, a, b);
    if (is_like_float64(type)) {
        double lesser = as_float64(a) + as_float64(b) - as_float64(*first);
        *second = {{(uint32_t)__double2loint(lesser), (uint32_t)__double2hiint(lesser)}};
    }
}

/* The whole warp calls this. Each lane gets the entry of the lane whose number differs from its
 * own in the bits of `distance`. */
RFI_INLINE entry swap_entry(rfi_type type, entry mine, uint32_t distance) {
    return {{__shfl_xor_sync(ALL_LANES, mine.words[0], distance),
             entry_words(type) > 1 ? __shfl_xor_sync(ALL_LANES, mine.words[1], distance) : 0,
             entry_words(type) > 2 ? __shfl_xor_sync(ALL_LANES, mine.words[2], distance) : 0}};
}

enum { MOST_ITEM_BITS = 5 }; /* A lane sorts a power of two of entries, up to 32. */

/* This is Batcher's odd-even merge sort. */
RFI_INLINE void sort_in_lane(rfi_type type, entry *mine, int32_t items) {
#pragma unroll
    for (int32_t level = 0; level < MOST_ITEM_BITS; level++) {
#pragma unroll
        for (int32_t stage = 0; stage < MOST_ITEM_BITS; stage++) {
            int32_t run = 1 << level, distance = run >> stage;
#pragma unroll
            for (int32_t i = 0; i < items; i++)
                if (run < items && distance > 0 && (i & distance) == (stage > 0 ? distance : 0) &&
                    (i + distance) / (2 * run) == i / (2 * run))
                    compare_exchange(type, &mine[i], &mine[i + distance]);
        }
    }
}

/* Sorts a bitonic sequence: one that falls and then rises, or a rotation of that. */
RFI_INLINE void merge_in_lane(rfi_type type, entry *mine, int32_t items) {
#pragma unroll
    for (int32_t stage = 1; stage <= MOST_ITEM_BITS; stage++) {
        int32_t distance = items >> stage;
#pragma unroll
        for (int32_t i = 0; i < items; i++)
            if (distance > 0 && !(i & distance))
                compare_exchange(type, &mine[i], &mine[i + distance]);
    }
}

/* Leaves in `best` the greater half of it and `others`, in order. Both must be sorted. The greater
 * of each entry and its opposite in the other list make a bitonic sequence of just that half. */
RFI_INLINE void keep_greater_half(rfi_type type, entry *best, const entry *others, int32_t items) {
#pragma unroll
    for (int32_t i = 0; i < items; i++)
        best[i] = pick_entry(type, true, best[i], others[items - 1 - i]);
    merge_in_lane(type, best, items);
}

/* This is the first stage of a bitonic merge of `lanes` lanes. It pairs each entry with the one
 * that lies as far from the other end. */
RFI_INLINE void exchange_mirrored(rfi_type type, entry *mine, int32_t items, uint32_t lanes) {
    bool is_early = !(lane_index() & lanes / 2);
#pragma unroll
    for (int32_t i = 0; i < (items + 1) / 2; i++) {
        int32_t opposite = items - 1 - i;
        entry near = swap_entry(type, mine[opposite], lanes - 1);
        if (i < opposite)
            mine[opposite] =
                pick_entry(type, is_early, mine[opposite], swap_entry(type, mine[i], lanes - 1));
        mine[i] = pick_entry(type, is_early, mine[i], near);
    }
}

/* The whole warp calls this bitonic sort. Each group of `lanes` neighbours, a power of two, sorts
 * its own entries, and its lane l ends with places l * items onwards. */
RFI_INLINE void sort_in_lanes(rfi_type type, entry *mine, int32_t items, uint32_t lanes) {
    sort_in_lane(type, mine, items);
    for (uint32_t merged = 2; merged <= lanes; merged *= 2) {
        exchange_mirrored(type, mine, items, merged);
        for (uint32_t distance = merged / 4; distance > 0; distance /= 2) {
            bool is_early = !(lane_index() & distance);
#pragma unroll
            for (int32_t i = 0; i < items; i++)
                mine[i] = pick_entry(type, is_early, mine[i], swap_entry(type, mine[i], distance));
        }
        merge_in_lane(type, mine, items);
    }
}
