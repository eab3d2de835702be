/* These are the moving operations' entries in the list of all operations. */
#pragma once

#include "rowfold/reflect.h"

extern const rf_operation rfi_gather_rows_operation, rfi_kv_cache_write_operation,
    rfi_copy_blocks_operation;
