/* Seeded numbers, types and devices from around the edges of what the library accepts. */
#pragma once

#include <math.h>
#include <rowfold.h>

#include "core/types.h"
#include "random.h"

/* Small, or next to a power of two of either sign, or at an end of the range. */
static inline int64_t odd_integer(void) {
    static const int powers[] = {8, 16, 20, 29, 30, 31, 32, 40, 56, 58, 59, 60, 61, 62, 63};
    if (random_below(2))
        return random_below(2) ? random_below(4) - 1 : random_below(40) - 4;
    uint64_t near = ((uint64_t)1 << RANDOM_ENTRY(powers)) + (uint64_t)random_below(3) - 1;
    return (int64_t)(random_below(4) ? near : 0 - near);
}

static inline rf_scalar odd_number(void) {
    static const double reals[] = {NAN,    -NAN,  INFINITY, -INFINITY, 0,      -0.0,   0.5,
                                   1,      -1,    1.5,      1e-45,     1e-320, 3e38,   1e39,
                                   -1e308, 1e308, 0x1p31,   0x1p63,    0x1p64, -0x1p63};
    if (random_below(2))
        return rf_real(RANDOM_ENTRY(reals));
    return random_below(4) ? rf_integer(odd_integer()) : rf_unsigned((uint64_t)odd_integer());
}

static inline rf_dtype odd_dtype(void) {
    static const rf_dtype foreign[] = {{5, 64, 1},  {5, 128, 1}, {2, 32, 2},     {2, 32, 0},
                                       {0, 0, 1},   {1, 4, 1},   {1, 4, 2},      {0, 24, 1},
                                       {2, 128, 1}, {3, 16, 1},  {255, 255, 255}};
    const rfi_type_facts *known = &RANDOM_ENTRY(rfi_types);
    return random_below(4) ? rf_dtype_of((uint8_t)known->dlpack_code, (uint8_t)(8 * known->size))
                           : RANDOM_ENTRY(foreign);
}

/* Never a GPU that exists. Type 3 is pinned host memory, and 13 is managed memory. */
static inline rf_device odd_device(void) {
    static const rf_device devices[] = {{RF_CUDA, 1000}, {RF_CUDA, -1}, {13, INT32_MAX}, {0, 0},
                                        {RF_CPU, 5},     {3, 0},        {7, 0},          {-1, -1}};
    return RANDOM_ENTRY(devices);
}
