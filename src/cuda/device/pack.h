/* A few neighbouring elements, moved between memory and registers in the widest pieces there are.
 * Sizes, counts and indices must be constants, and a pack is aligned to its size, or to 16. */
#pragma once

#include "core/base.h"

typedef struct pack {
    uint32_t words[16]; /* those that a count leaves unused cost nothing */
} pack;

RFI_INLINE pack load_pack(int32_t size, int32_t count, const char *address) {
    pack loaded = {};
    int32_t bytes = size * count;
    if (bytes < 16) {
        uint64_t bits = rfi_load_bits(bytes, address);
        loaded.words[0] = (uint32_t)bits, loaded.words[1] = (uint32_t)(bits >> 32);
    }
#pragma unroll
    for (int32_t piece = 0; piece < bytes / 16; piece++) {
        uint4 words = ((const uint4 *)address)[piece];
        loaded.words[4 * piece] = words.x, loaded.words[4 * piece + 1] = words.y;
        loaded.words[4 * piece + 2] = words.z, loaded.words[4 * piece + 3] = words.w;
    }
    return loaded;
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

RFI_INLINE uint64_t element_in_words(int32_t size, const uint32_t *words, int32_t index) {
    if (size == 8)
        return (uint64_t)words[2 * index + 1] << 32 | words[2 * index];
    return words[index * size / 4] >> (index * size % 4 * 8) & UINT32_MAX >> (32 - 8 * size);
}

/* Its place must hold zeros. */
RFI_INLINE void put_in_words(int32_t size, uint32_t *words, int32_t index, uint64_t bits) {
    words[index * size / 4] |= (uint32_t)bits << (index * size % 4 * 8);
    if (size == 8)
        words[2 * index + 1] = (uint32_t)(bits >> 32);
}
