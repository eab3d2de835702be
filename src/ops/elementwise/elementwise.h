/* The element-wise operations, for the list of all. */
#pragma once

#include "rowfold/reflect.h"

extern const rf_operation rfi_convert_operation, rfi_add_operation, rfi_silu_mul_operation;
