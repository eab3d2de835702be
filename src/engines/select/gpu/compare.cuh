/* Comparing a lane's vectors in shared memory with a bound. The result has a bit, a hit, for each
 * element that is at least as good. The common floats are compared as they are, with no key. */
#pragma once

#include "cuda/device/vector.cuh"
#include "engines/select/gpu/rank.cuh"

/* Removes one bit from `hits` and returns it. */
RFI_INLINE uint32_t take_hit(uint32_t *hits) {
    uint32_t bit;
    asm("bfind.u32 %0, %1;" : "=r"(bit) : "r"(*hits));
    *hits ^= 1u << bit;
    return bit;
}

RFI_INLINE bool has_float_compare(rfi_type type) {
    return type == RFI_FLOAT32 || type == RFI_FLOAT16 || type == RFI_BFLOAT16;
}

#define MARK_PAIR(compare)                                                                         \
    asm("{ .reg .pred low, high;\n"                                                                \
        "  setp." compare " low|high, %1, %2;\n"                                                   \
        "  @low or.b32 %0, %0, %3;\n"                                                              \
        "  @high or.b32 %0, %0, %4; }"                                                             \
        : "+r"(hits)                                                                               \
        : "r"(word), "r"(bound), "r"(bit), "r"(2 * bit))

#define MARK_ONE(compare)                                                                          \
    asm("{ .reg .pred passes;\n"                                                                   \
        "  setp." compare ".f32 passes, %1, %2;\n"                                                 \
        "  @passes or.b32 %0, %0, %3; }"                                                           \
        : "+r"(hits)                                                                               \
        : "r"(word), "r"(bound), "r"(bit))

RFI_INLINE uint32_t mark_float32(bool smallest, uint32_t hits, uint32_t word, uint32_t bound,
                                 uint32_t bit) {
    if (smallest)
        MARK_ONE("le");
    else
        MARK_ONE("geu");
    return hits;
}

/* Sets `bit`, and the next for a second element, if a word's floats are at least as good as those
 * in `bound`. NaN is the largest, so it passes one compare and fails the other. */
RFI_INLINE uint32_t mark_floats(rfi_type type, bool smallest, uint32_t hits, uint32_t word,
                                uint32_t bound, uint32_t bit) {
    if (type == RFI_FLOAT32)
        return mark_float32(smallest, hits, word, bound, bit);
    if (type == RFI_FLOAT16) {
        if (smallest)
            MARK_PAIR("le.f16x2");
        else
            MARK_PAIR("geu.f16x2");
        return hits;
    }
#if RFI_ARCH >= 90
    if (smallest)
        MARK_PAIR("le.bf16x2");
    else
        MARK_PAIR("geu.bf16x2");
    return hits;
#else
    hits = mark_float32(smallest, hits, word << 16, bound << 16, bit);
    return mark_float32(smallest, hits, word & 0xffff0000, bound & 0xffff0000, 2 * bit);
#endif
}

/* Tells whether this key and the next are both numbers', for which a float compare serves. */
RFI_INLINE bool can_compare_floats(rfi_type type, uint64_t key, uint64_t flip) {
    uint32_t infinity = (uint32_t)rfi_types[type].highest;
    uint32_t worst_number = (uint32_t)rfi_sign_bit(type) - infinity - (flip != 0);
    return has_float_compare(type) && (uint32_t)key - worst_number < 2 * infinity;
}

/* Returns the float that has this key, repeated to fill a word. */
RFI_INLINE uint32_t floats_of_key(rfi_type type, uint32_t key, uint64_t flip) {
    return (uint32_t)rfi_key_bits(type, key, flip) * (type == RFI_FLOAT32 ? 1 : 0x10001);
}

/* A lane has `count` vectors, `stride` apart, with at most 32 elements. Both are constants. */
typedef struct lane_vectors {
    const vector *first;
    uint32_t count, stride;
} lane_vectors;

RFI_INLINE uint32_t mark_vectors(rfi_type type, bool smallest, lane_vectors mine, uint32_t bound) {
    uint32_t hits[2] = {}, per_word = 4 / rfi_size_of(type); /* One word would make a chain. */
#pragma unroll
    for (uint32_t v = 0; v < mine.count; v++) {
        vector floats = mine.first[v * mine.stride];
#pragma unroll
        for (uint32_t w = 0; w < 4; w++)
            hits[w % 2] = mark_floats(type, smallest, hits[w % 2], floats.words[w], bound,
                                      1u << (4 * v + w) * per_word);
    }
    return hits[0] | hits[1];
}

RFI_INLINE uint32_t compare_floats(rfi_type type, lane_vectors mine, uint64_t flip,
                                   uint32_t bound) {
    return flip ? mark_vectors(type, true, mine, bound) : mark_vectors(type, false, mine, bound);
}

RFI_INLINE uint32_t compare_keys(rfi_type type, lane_vectors mine, uint64_t flip, uint64_t bound) {
    int32_t size = rfi_size_of(type);
    uint32_t hits = 0;
    RFI_ROLLED
    for (uint32_t v = 0; v < mine.count; v++) {
        vector elements = mine.first[v * mine.stride];
        uint32_t passed = 0;
#pragma unroll
        for (uint32_t i = 0; i < per_vector(size); i++) {
            uint64_t key = quick_key(type, vector_element(size, &elements, i), flip);
            passed |= reaches(is_wide(type), key, bound) << i;
        }
        hits |= passed << v * per_vector(size);
    }
    return hits;
}
