/* Philox4x32-10, the counter-based generator of Salmon, Moraes, Dror and Shaw (2011), for host and
 * device. It keeps no state, so a draw depends on its seed and its step alone. */
#pragma once

#include "core/base.h"

typedef struct philox_words {
    uint32_t of[4];
} philox_words;

RFI_INLINE philox_words philox(philox_words counter, uint64_t key) {
    uint32_t key_low = (uint32_t)key, key_high = (uint32_t)(key >> 32);
    for (int32_t round = 0; round < 10; round++, key_low += 0x9E3779B9, key_high += 0xBB67AE85) {
        uint64_t first = (uint64_t)counter.of[0] * 0xD2511F53,
                 second = (uint64_t)counter.of[2] * 0xCD9E8D57;
        philox_words mixed = {{(uint32_t)(second >> 32) ^ counter.of[1] ^ key_low, (uint32_t)second,
                               (uint32_t)(first >> 32) ^ counter.of[3] ^ key_high,
                               (uint32_t)first}};
        counter = mixed;
    }
    return counter;
}

/* The result has the 24 bits that a float32 holds exactly. */
RFI_INLINE float seeded_uniform(uint64_t seed, uint64_t step) {
    philox_words counter = {{(uint32_t)step, (uint32_t)(step >> 32), 0, 0}};
    return (float)(philox(counter, seed).of[0] >> 8) * 0x1p-24F;
}
