/* A quantised weight keeps a small code for each element, and a scale for each block of them. The
 * matrix products and rf_gather_rows take one in place of a tensor. */
#ifndef ROWFOLD_QUANTIZED_H
#define ROWFOLD_QUANTIZED_H

#include "exec.h"
#include "tensor.h"

typedef enum rf_format {
    RF_FORMAT_INT4 = 0, /* (code - zero) * scale, with uint8 codes and zeros from 0 to 15 */
    RF_FORMAT_INT8 = 1, /* code * scale, with int8 codes */
    RF_FORMAT_FP8 = 2,  /* code * scale, with float8_e4m3fn codes */
} rf_format;

typedef enum rf_scale_type {
    RF_SCALES_FLOAT32 = 0,
    RF_SCALES_FLOAT16 = 1,
    RF_SCALES_BFLOAT16 = 2,
} rf_scale_type;

/* Describe the weight, give it rf_packed_bytes of memory, and fill that with rf_pack_weight or
 * rf_quantize. The bytes may be copied between devices. Their layout may change with any release,
 * so store what rf_unpack_weight gives instead. */
typedef struct rf_quantized {
    const rf_tensor *packed; /* [bytes]: uint8, contiguous, and aligned to 16 bytes */

    /* The weight is `matrices` of [N, K]. Each size is under 2^31. */
    int64_t matrices, rows, columns;

    /* So many rows and columns share a scale, and the last blocks may be partial. The columns are a
     * power of two from 32 on, or at least K. */
    int64_t block_rows, block_columns;

    rf_format format;
    rf_scale_type scale_type;
    bool has_zeros; /* for int4, whose zeros are otherwise 8 */
} rf_quantized;

/* This gives the size that `packed` must have, and does not read that member. */
RF_API rf_status rf_packed_bytes(const rf_quantized *quantized, int64_t *bytes);

/* Below, the leading sizes `...` are any whose product is `matrices`. */
typedef struct rf_pack_weight_args {
    const rf_tensor *codes;  /* [..., N, K] */
    const rf_tensor *scales; /* [..., ceil(N / block_rows), ceil(K / block_columns)] */
    const rf_tensor *zeros;  /* if it has them: uint8, of the scales' shape */
    rf_quantized quantized;  /* written */

    uint64_t reserved[32];
} rf_pack_weight_args;

/* A code or a zero out of range, and a code or a scale that is not finite, are bad index data. */
RF_API rf_status rf_pack_weight(const rf_pack_weight_args *args, const rf_exec *exec);

typedef struct rf_unpack_weight_args {
    rf_quantized quantized;
    const rf_tensor *codes, *scales, *zeros; /* written: as rf_pack_weight takes them */

    uint64_t reserved[32];
} rf_unpack_weight_args;

RF_API rf_status rf_unpack_weight(const rf_unpack_weight_args *args, const rf_exec *exec);

typedef struct rf_quantize_args {
    const rf_tensor *weight; /* [..., N, K], of any float type */
    rf_quantized quantized;  /* written; without zeros */

    uint64_t reserved[32];
} rf_quantize_args;

/* Each block gets the least scale that reaches its elements, and each element the nearest code. An
 * element that no finite scale reaches is bad index data. A GPU needs a workspace. */
RF_API rf_status rf_quantize(const rf_quantize_args *args, const rf_exec *exec);

typedef struct rf_dequantize_args {
    rf_quantized quantized;
    const rf_tensor *out; /* written: [..., N, K], of any float type */

    uint64_t reserved[32];
} rf_dequantize_args;

/* An element is computed in float32, or in float64 for that type, and then rounded. */
RF_API rf_status rf_dequantize(const rf_dequantize_args *args, const rf_exec *exec);

#endif
