/* These are the rotations' entries in the list of all operations. */
#pragma once

#include "rowfold/reflect.h"

extern const rf_operation rfi_rope_operation, rfi_qkv_prepare_operation;
