/* What the conversions of quantised weights offer the list of operations. */
#pragma once

#include "engines/quantized/quantized.h"

extern const rf_operation rfi_pack_weight_operation, rfi_unpack_weight_operation,
    rfi_quantize_operation, rfi_dequantize_operation;
