/* An element's rank key, of the type `rank`, is its order-preserving key above a 32-bit tie-break
 * made from its position. A greater one is better.
 *
 * The rank keys of a row are unique, so every way of selecting finds the same set. They take 96
 * bits for 64-bit elements (`wide`) and 64 for the rest, whose upper half the compiler drops. */
#pragma once

#include "core/keys.h"
#include "cuda/device/block.cuh"

typedef unsigned __int128 rank;

/* This is below every element's rank key, and stands for an absent element. */
static const rank NO_RANK = 0;

RFI_INLINE bool is_wide(rfi_type type) {
    return rfi_size_of(type) == 8;
}

/* This is rfi_key, in half the instructions for the types that widen to float32 by a shift. Adding
 * zero turns -0 into +0, and every NaN into the greatest one. */
RFI_INLINE uint64_t quick_key(rfi_type type, uint64_t bits, uint64_t flip) {
    if (type != RFI_FLOAT32 && type != RFI_BFLOAT16)
        return rfi_key(type, bits, flip);
    uint32_t unused = 32 - 8 * rfi_size_of(type), sign = rfi_sign_bit(RFI_FLOAT32);
    uint32_t canonical = __float_as_uint(__uint_as_float((uint32_t)bits << unused) + 0.0F);
    return (canonical & sign ? 0 - canonical : canonical + sign) >> unused ^ (uint32_t)flip;
}

RFI_INLINE uint64_t greater_key(bool wide, uint64_t a, uint64_t b) {
    return wide ? max(a, b) : max((uint32_t)a, (uint32_t)b);
}

RFI_INLINE bool reaches(bool wide, uint64_t key, uint64_t bound) {
    return wide ? key >= bound : (uint32_t)key >= (uint32_t)bound;
}

RFI_INLINE rank trimmed(bool wide, rank value) {
    return wide ? value : (uint64_t)value;
}

RFI_INLINE rank make_rank(bool wide, uint64_t key, uint32_t tie) {
    return wide ? (rank)key << 32 | tie : key << 32 | tie;
}

RFI_INLINE uint64_t key_of(bool wide, rank value) {
    return wide ? (uint64_t)(value >> 32) : (uint64_t)value >> 32;
}

RFI_INLINE uint32_t tie_of(rank value) {
    return (uint32_t)value;
}

RFI_INLINE rank top_rank(rfi_type type) {
    return make_rank(is_wide(type), rfi_all_bits(type), UINT32_MAX);
}

RFI_INLINE bool outranks(bool wide, rank a, rank b) {
    return wide ? a > b : (uint64_t)a > (uint64_t)b;
}

RFI_INLINE rank better_rank(bool wide, rank a, rank b) {
    return trimmed(wide, outranks(wide, a, b) ? a : b);
}

RFI_INLINE rank worse_rank(bool wide, rank a, rank b) {
    return trimmed(wide, outranks(wide, a, b) ? b : a);
}

/* A tie-break is position * scale + offset. The position sits in its top bits, so that a histogram
 * over a few equal keys spreads them, and its lowest bit is set, so that no rank key is NO_RANK. */
typedef struct tie_rule {
    uint32_t scale, offset, shift;
} tie_rule;

RFI_INLINE tie_rule tie_rule_for(uint32_t length, bool later_wins) {
    uint32_t shift = __clz(length | 1);
    tie_rule rule = {later_wins ? 1u << shift : UINT32_MAX << shift, later_wins ? 1 : UINT32_MAX,
                     shift};
    return rule;
}

RFI_INLINE uint32_t tie_at(tie_rule rule, uint32_t position) {
    return position * rule.scale + rule.offset;
}

RFI_INLINE uint32_t position_of(tie_rule rule, rank value) {
    return (tie_of(value) ^ rule.offset) >> rule.shift;
}

/* A list may lie in any memory. Wide rank keys keep their tie-breaks in a second array. */
typedef struct rank_list {
    uint64_t *leading;
    uint32_t *ties;
} rank_list;

RFI_INLINE rank_list rank_list_in(void *memory, uint64_t capacity) {
    rank_list list = {(uint64_t *)memory, (uint32_t *)((uint64_t *)memory + capacity)};
    return list;
}

RFI_INLINE rank_list list_from(rank_list list, uint64_t first) {
    rank_list rest = {list.leading + first, list.ties + first};
    return rest;
}

RFI_INLINE rank load_rank(bool wide, rank_list list, uint32_t index) {
    return wide ? make_rank(true, list.leading[index], list.ties[index]) : list.leading[index];
}

RFI_INLINE void store_rank(bool wide, rank_list list, uint32_t index, rank value) {
    list.leading[index] = wide ? key_of(true, value) : (uint64_t)value;
    if (wide)
        list.ties[index] = tie_of(value);
}

/* The whole block calls this, which has no barrier. */
RFI_INLINE void copy_ranks(bool wide, rank_list to, rank_list from, uint32_t count) {
    RFI_ROLLED
    for (uint32_t i = threadIdx.x; i < count; i += blockDim.x)
        store_rank(wide, to, i, load_rank(wide, from, i));
}

/* The PTX is one predicated add, where the compiler would add and then select. */
RFI_INLINE uint32_t count_if_better(bool wide, uint32_t count, rank other, rank mine) {
    if (wide)
        return count + (other > mine);
    asm("{ .reg .pred better; setp.gt.u64 better, %1, %2; @better add.u32 %0, %0, 1; }"
        : "+r"(count)
        : "l"((uint64_t)other), "l"((uint64_t)mine));
    return count;
}

/* Returns how many of list[begin, end) are better than `mine`. */
RFI_INLINE uint32_t count_better(bool wide, rank_list list, uint32_t begin, uint32_t end,
                                 rank mine) {
    uint32_t better = 0;
#pragma unroll 2
    for (uint32_t i = begin; i < end; i++)
        better = count_if_better(wide, better, load_rank(wide, list, i), mine);
    return better;
}

RFI_INLINE rank shuffle_rank(bool wide, rank value, uint32_t lane) {
    uint32_t tie = __shfl_sync(ALL_LANES, tie_of(value), lane);
    uint64_t key = key_of(wide, value);
    return make_rank(wide,
                     wide ? __shfl_sync(ALL_LANES, key, lane)
                          : __shfl_sync(ALL_LANES, (uint32_t)key, lane),
                     tie);
}

/* Folds by RFI_OP_MAX or RFI_OP_MIN over the warp, a word at a time among the lanes that still
 * tie. */
RFI_INLINE uint64_t warp_fold_key(bool wide, rfi_op op, uint64_t key) {
    if (!wide)
        return warp_fold(op, (uint32_t)key);
    uint32_t high = warp_fold(op, (uint32_t)(key >> 32));
    return (uint64_t)high << 32 |
           warp_fold(op, key >> 32 == high ? (uint32_t)key : fold_identity(op));
}

RFI_INLINE rank warp_fold_rank(bool wide, rfi_op op, rank value) {
    uint64_t key = warp_fold_key(wide, op, key_of(wide, value));
    return make_rank(wide, key,
                     warp_fold(op, key_of(wide, value) == key ? tie_of(value) : fold_identity(op)));
}
