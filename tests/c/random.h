/* Seeded numbers for the tests. */
#pragma once

#include <stdint.h>

static inline uint64_t random_word(void) {
    static uint64_t state = 1;
    state = state * 6364136223846793005U + 1442695040888963407U;
    return state ^ state >> 29;
}

static inline int64_t random_below(int64_t limit) {
    return (int64_t)((random_word() >> 8) % (uint64_t)limit);
}

/* From 1 to 2^bits, evenly in the logarithm. */
static inline int64_t random_size(int bits) {
    return 1 + random_below((int64_t)1 << random_below(bits + 1));
}
