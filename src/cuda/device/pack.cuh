/* A few neighbouring elements, moved between memory and registers in the widest pieces there are.
 * Sizes, counts and indices must be constants, and a pack is aligned to its size, or to 16. */
#pragma once

#include "core/base.h"

typedef struct pack {
    uint32_t words[16]; /* those that a count leaves unused cost nothing */
} pack;

#define LOAD_IF(load, ...)                                                                         \
    asm volatile("{ .reg .pred wanted; setp.ne.u32 wanted, " load "; }" __VA_ARGS__)

/* Overwrites `into` from global memory if the pack is wanted. The condition is a predicate and not
 * a branch, so that a row of these loads are all issued before the first is waited for. */
RFI_INLINE void load_pack_if(bool is_wanted, int32_t size, int32_t count, const char *address,
                             pack *into) {
    uint32_t *words = into->words, flag = is_wanted;
    int32_t bytes = size * count;
    if (bytes == 1)
        LOAD_IF("%1, 0; @wanted ld.global.u8 %0, [%2]", : "+r"(words[0]) : "r"(flag), "l"(address));
    if (bytes == 2)
        LOAD_IF("%1, 0; @wanted ld.global.u16 %0, [%2]", : "+r"(words[0]) : "r"(flag),
                "l"(address));
    if (bytes == 4)
        LOAD_IF("%1, 0; @wanted ld.global.u32 %0, [%2]", : "+r"(words[0]) : "r"(flag),
                "l"(address));
    if (bytes == 8)
        LOAD_IF("%2, 0; @wanted ld.global.v2.u32 {%0, %1}, [%3]", : "+r"(words[0]),
                "+r"(words[1]) : "r"(flag), "l"(address));
#pragma unroll
    for (int32_t piece = 0; piece < bytes / 16; piece++, words += 4)
        LOAD_IF("%4, 0; @wanted ld.global.v4.u32 {%0, %1, %2, %3}, [%5]", : "+r"(words[0]),
                "+r"(words[1]), "+r"(words[2]), "+r"(words[3]) : "r"(flag),
                "l"(address + 16 * piece));
}

#define STREAM_IF(hints)                                                                                     \
    LOAD_IF(                                                                                                 \
        "%4, 0; @wanted ld.global.L1::no_allocate" hints ".v4.u32 {%0, %1, %2, %3}, [%5]", : "+r"(words[0]), \
        "+r"(words[1]), "+r"(words[2]), "+r"(words[3]) : "r"(flag), "l"(address))

/* Does the same for 16 bytes that are read once, and so are kept out of L1. L2 fetches the 256
 * bytes around them. */
RFI_INLINE void stream_vector_if(bool is_wanted, const char *address, pack *into) {
    uint32_t *words = into->words, flag = is_wanted;
    if (RFI_ARCH >= 80)
        STREAM_IF(".L2::256B");
    else
        STREAM_IF("");
}

/* Returns the same address, which the compiler will now keep in registers instead of working it out
 * again. */
RFI_INLINE char *pinned(char *address) {
    asm volatile("" : "+l"(address));
    return address;
}

RFI_INLINE uint32_t pinned_word(uint32_t word) {
    asm volatile("" : "+r"(word));
    return word;
}

RFI_INLINE char *pinned_shared(char *address) {
    return (char *)__cvta_shared_to_generic(pinned_word(__cvta_generic_to_shared(address)));
}

RFI_INLINE void store_pack(int32_t size, int32_t count, char *address, const pack *from) {
    const uint32_t *words = from->words;
    int32_t bytes = size * count;
    if (bytes < 16)
        rfi_store_bits(bytes, address, (uint64_t)words[1] << 32 | words[0]);
#pragma unroll
    for (int32_t piece = 0; piece < bytes / 16; piece++, words += 4)
        ((uint4 *)address)[piece] = make_uint4(words[0], words[1], words[2], words[3]);
}

/* Stores to global memory, at an address whose origin the compiler cannot see. */
RFI_INLINE void store_vector(char *address, uint4 words) {
    asm volatile("st.global.v4.u32 [%0], {%1, %2, %3, %4};" ::"l"(address), "r"(words.x),
                 "r"(words.y), "r"(words.z), "r"(words.w));
}

/* As in load_pack_if, the condition is a predicate and not a branch. */
RFI_INLINE void store_vector_if(bool is_wanted, char *address, uint4 words) {
    asm volatile("{ .reg .pred wanted; setp.ne.u32 wanted, %5, 0;\n"
                 "  @wanted st.global.v4.u32 [%0], {%1, %2, %3, %4}; }" ::"l"(address),
                 "r"(words.x), "r"(words.y), "r"(words.z), "r"(words.w), "r"((uint32_t)is_wanted));
}

/* Returns a pack whose every element is `bits`. */
RFI_INLINE pack filled_pack(int32_t size, uint64_t bits) {
    uint32_t word = (uint32_t)bits * (size == 1 ? 0x01010101 : size == 2 ? 0x10001 : 1);
    pack filled;
#pragma unroll
    for (int32_t i = 0; i < RFI_COUNT(filled.words); i++)
        filled.words[i] = size == 8 && i % 2 ? (uint32_t)(bits >> 32) : word;
    return filled;
}

/* Stops the compiler from putting the loads before it off until their use, which would leave too
 * few in flight. The assembler may still do so when it is short of registers. */
RFI_INLINE void issue_loads(void) {
    asm volatile("" ::: "memory");
}

RFI_INLINE uint64_t element_in_words(int32_t size, const uint32_t *words, int32_t index) {
    if (size == 8)
        return (uint64_t)words[2 * index + 1] << 32 | words[2 * index];
    return words[index * size / 4] >> (index * size % 4 * 8) & UINT32_MAX >> (32 - 8 * size);
}

/* The element's place must hold zeros. */
RFI_INLINE void put_in_words(int32_t size, uint32_t *words, int32_t index, uint64_t bits) {
    words[index * size / 4] |= (uint32_t)bits << (index * size % 4 * 8);
    if (size == 8)
        words[2 * index + 1] = (uint32_t)(bits >> 32);
}
