/* Seeded numbers for the tests. */
#pragma once

#include <stdint.h>

static uint64_t random_state = 1;

static inline uint64_t random_word(void) {
    random_state = random_state * 6364136223846793005U + 1442695040888963407U;
    return random_state ^ random_state >> 29;
}

static inline int64_t random_below(int64_t limit) {
    return (int64_t)((random_word() >> 8) % (uint64_t)limit);
}

#define RANDOM_ENTRY(array) ((array)[random_below(sizeof(array) / sizeof((array)[0]))])

/* From 1 to 2^bits, evenly in the logarithm. */
static inline int64_t random_size(int bits) {
    return 1 + random_below((int64_t)1 << random_below(bits + 1));
}
