/* These are the element-wise operations' entries in the list of all operations. */
#pragma once

#include "rowfold/reflect.h"

extern const rf_operation rfi_convert_operation, rfi_add_operation, rfi_silu_mul_operation;
