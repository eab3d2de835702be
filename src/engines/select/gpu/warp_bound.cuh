/* Thresholds among keys that a warp holds in registers, and warp.cu's bound on a row's results.
 *
 * The row is dealt to groups, twice as many as the results. If k of the groups' maxima reach a key,
 * so do at least k elements, and on average under 1.4 k. */
#pragma once

#include "engines/select/gpu/warp_chunk.cuh"

enum { MOST_SLOTS = TOPK_WARP_MOST_LISTED / WARP_SIZE };

/* The PTX is one predicated add, where the compiler would add and then select. */
RFI_INLINE uint32_t count_if_reached(bool wide, uint32_t count, uint64_t key, uint64_t bound) {
    if (wide)
        return count + (key >= bound);
    asm("{ .reg .pred reached; setp.ge.u32 reached, %1, %2; @reached add.u32 %0, %0, 1; }"
        : "+r"(count)
        : "r"((uint32_t)key), "r"((uint32_t)bound));
    return count;
}

RFI_INLINE uint32_t count_reaching(shape of, const uint64_t *keys, uint64_t bound) {
    uint32_t counts[4] = {}; /* One would make a chain. */
#pragma unroll
    for (int32_t i = 0; i < of.slots; i++)
        counts[i / 8] = count_if_reached(is_wide(of.type), counts[i / 8], keys[i], bound);
    return warp_fold(RFI_OP_SUM, counts[0] + counts[1] + counts[2] + counts[3]);
}

RFI_INLINE uint64_t greatest_key(shape of, const uint64_t *keys) {
    uint64_t greatest = keys[0];
#pragma unroll
    for (int32_t i = 1; i < of.slots; i++)
        greatest = greater_key(is_wide(of.type), greatest, keys[i]);
    return warp_fold_key(is_wide(of.type), RFI_OP_MAX, greatest);
}

/* `reached` keys are at least `key`, and `exceeded` are above it. */
typedef struct threshold {
    uint64_t key;
    uint32_t reached, exceeded;
} threshold;

RFI_INLINE uint64_t as_key(bool wide, uint64_t value) {
    return wide ? value : (uint32_t)value;
}

/* Raises a threshold by bisection, until `wanted` to `tolerated` keys reach it or the rest are
 * ties. Only then is `exceeded` exact. Most of a float's keys lie near zero, so the probes begin
 * two binades below the greatest, and go twice as far each time. */
RFI_INLINE threshold raise_threshold(shape of, const uint64_t *keys, threshold found,
                                     uint32_t wanted, uint32_t tolerated) {
    bool wide = is_wide(of.type);
    uint64_t most = greatest_key(of, keys), step = rfi_all_bits(of.type) / 2;
    if (rfi_is_float(of.type))
        step = 1ull << rfi_types[of.type].fraction_bits;
    RFI_ROLLED
    while (found.reached > tolerated && !reaches(wide, found.key, most)) {
        step = min(as_key(wide, 2 * step), as_key(wide, most - found.key) / 2);
        uint64_t probe = as_key(wide, most - step);
        uint32_t count = count_reaching(of, keys, probe);
        if (count >= wanted)
            found = {probe, count, found.exceeded};
        else
            most = as_key(wide, probe - 1), found.exceeded = count;
    }
    return found;
}

RFI_INLINE bool has_float_max(rfi_type type) {
    return type == RFI_FLOAT32 || (has_float_compare(type) && RFI_ARCH >= 80);
}

#define PICK_PAIR(pick) asm(pick " %0, %0, %1;" : "+r"(a) : "r"(b))

/* These ignore NaN, which can only lower the bound. */
RFI_INLINE uint32_t better_floats(rfi_type type, bool smallest, uint32_t a, uint32_t b) {
    if (type == RFI_FLOAT32)
        return __float_as_uint(smallest ? fminf(__uint_as_float(a), __uint_as_float(b))
                                        : fmaxf(__uint_as_float(a), __uint_as_float(b)));
#if RFI_ARCH >= 80
    if (type == RFI_FLOAT16 && smallest)
        PICK_PAIR("min.f16x2");
    else if (type == RFI_FLOAT16)
        PICK_PAIR("max.f16x2");
    else if (smallest)
        PICK_PAIR("min.bf16x2");
    else
        PICK_PAIR("max.bf16x2");
#endif
    return a;
}

/* Returns how many vectors a lane folds at a time, which is enough to feed each of its groups. */
RFI_INLINE int32_t batch_vectors(shape of) {
    int32_t needed = of.slots / (int32_t)per_vector(rfi_size_of(of.type));
    return needed <= 1 ? of.vectors : max(needed, 4);
}

/* Lanes take the vectors in turn, so that neighbours go to different groups. */
RFI_INLINE const vector *dealt_vector(const warp_row *row, uint32_t turn) {
    return (const vector *)row->chunk + turn * WARP_SIZE + lane_index();
}

RFI_INLINE void fold_keys(shape of, const warp_row *row, uint64_t *maxima) {
    const int32_t size = rfi_size_of(of.type), per = per_vector(size), batch = batch_vectors(of);
    RFI_ROLLED
    for (uint32_t first = 0, turns = row->tiles * of.vectors; first < turns; first += batch) {
#pragma unroll
        for (int32_t v = 0; v < batch && (batch == of.vectors || first + v < turns); v++) {
            vector elements = *dealt_vector(row, first + v);
#pragma unroll
            for (int32_t i = 0; i < per; i++) {
                uint64_t *group = &maxima[(v * per + i) % of.slots];
                *group = greater_key(
                    size == 8, *group,
                    quick_key(of.type, vector_element(size, &elements, i), row->problem->flip));
            }
        }
    }
}

RFI_INLINE void fold_floats(shape of, bool smallest, const warp_row *row, uint32_t *words,
                            int32_t count) {
    const int32_t batch = batch_vectors(of);
    RFI_ROLLED
    for (uint32_t first = 0, turns = row->tiles * of.vectors; first < turns; first += batch) {
#pragma unroll
        for (int32_t v = 0; v < batch && (batch == of.vectors || first + v < turns); v++) {
            vector floats = *dealt_vector(row, first + v);
#pragma unroll
            for (int32_t w = 0; w < 4; w++) {
                uint32_t *group = &words[(4 * v + w) % count];
                *group = better_floats(of.type, smallest, *group, floats.words[w]);
            }
        }
    }
}

/* Raises the maxima of this lane's groups by the chunk's elements. */
RFI_INLINE void fold_groups(shape of, const warp_row *row, uint64_t *maxima) {
    if (!has_float_max(of.type))
        return fold_keys(of, row, maxima);
    const int32_t size = rfi_size_of(of.type), count = max(of.slots * size / 4, 1);
    uint64_t flip = row->problem->flip;
    uint32_t words[MOST_SLOTS];
#pragma unroll
    for (int32_t i = 0; i < count; i++)
        words[i] = filled_pack(size, worst_bits(of.type, row->problem)).words[0];
    if (flip)
        fold_floats(of, true, row, words, count);
    else
        fold_floats(of, false, row, words, count);
#pragma unroll
    for (int32_t i = 0; i < count * 4 / size; i++)
        maxima[i % of.slots] =
            greater_key(false, maxima[i % of.slots],
                        quick_key(of.type, element_in_words(size, words, i), flip));
}

/* Returns a key that `wanted` of the groups reach, and few more, or 0. With a group for each lane
 * it is quicker to strike out the greatest maxima one by one. */
RFI_INLINE uint64_t bound_from_groups(shape of, const uint64_t *maxima, uint32_t wanted) {
    enum { SLACK = 8 }; /* The search stops within one part in this many. */
    bool wide = is_wide(of.type);
    if (of.slots > 1)
        return raise_threshold(of, maxima, {0, UINT32_MAX}, wanted, wanted + wanted / SLACK).key;
    uint64_t mine = maxima[0], greatest = warp_fold_key(wide, RFI_OP_MAX, mine);
#pragma unroll
    for (uint32_t taken = 1; taken < WARP_SIZE / 2 && taken < wanted; taken++) {
        mine = reaches(wide, mine, greatest) ? 0 : mine;
        greatest = warp_fold_key(wide, RFI_OP_MAX, mine);
    }
    return greatest;
}
