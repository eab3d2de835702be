/* These functions convert between double and any float type, for the host's own few numbers. Unlike
 * core/cast.h, these give the same bits in any floating-point mode of the caller's. */
#pragma once

#include "core/types.h"

double rfi_widen(rfi_type type, uint64_t bits);

/* The rounding is to nearest even. fp8 is storage, so it saturates where the wider types give
 * inf. */
uint64_t rfi_narrow(rfi_type type, double value);
