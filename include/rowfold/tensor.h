/* This header defines the element types and the view of a tensor. */
#ifndef ROWFOLD_TENSOR_H
#define ROWFOLD_TENSOR_H

#include <stddef.h>
#include <stdint.h>

#include "device.h"

#define RF_MAX_DIMS 8

/* This struct is DLPack's DLDataType. */
typedef struct rf_dtype {
    uint8_t code;
    uint8_t bits;
    uint16_t lanes;
} rf_dtype;

static inline rf_dtype rf_dtype_of(uint8_t code, uint8_t bits) {
    rf_dtype dtype = {code, bits, 1};
    return dtype;
}

static inline bool rf_dtype_equal(rf_dtype a, rf_dtype b) {
    return a.code == b.code && a.bits == b.bits && a.lanes == b.lanes;
}

#define RF_BOOL          rf_dtype_of(6, 8)
#define RF_INT8          rf_dtype_of(0, 8)
#define RF_INT16         rf_dtype_of(0, 16)
#define RF_INT32         rf_dtype_of(0, 32)
#define RF_INT64         rf_dtype_of(0, 64)
#define RF_UINT8         rf_dtype_of(1, 8)
#define RF_UINT16        rf_dtype_of(1, 16)
#define RF_UINT32        rf_dtype_of(1, 32)
#define RF_UINT64        rf_dtype_of(1, 64)
#define RF_FLOAT8_E4M3FN rf_dtype_of(10, 8)
#define RF_FLOAT8_E5M2   rf_dtype_of(12, 8)
#define RF_FLOAT16       rf_dtype_of(2, 16)
#define RF_BFLOAT16      rf_dtype_of(4, 16)
#define RF_FLOAT32       rf_dtype_of(2, 32)
#define RF_FLOAT64       rf_dtype_of(2, 64)

/* This returns NumPy's name for one of the types above ("float8_e5m2"), or NULL for any other. */
RF_API const char *rf_dtype_name(rf_dtype dtype);

/* This finds the type that has the given name. */
RF_API rf_status rf_dtype_from_name(const char *name, rf_dtype *dtype);

/* These two read and write one host element of a float type, for the types that C cannot spell. The
 * write rounds to nearest even and saturates fp8. Both refuse other types. */
RF_API rf_status rf_to_double(rf_dtype dtype, const void *element, double *value);
RF_API rf_status rf_from_double(rf_dtype dtype, double value, void *element);

/* An rf_tensor is a view of memory that the caller owns. It has the layout of DLPack's DLTensor, so
 * a pointer to either can be cast to the other. */
typedef struct rf_tensor {
    void *data;
    rf_device device;
    int32_t ndim; /* at most RF_MAX_DIMS */
    rf_dtype dtype;
    const int64_t *shape;
    const int64_t *strides; /* in elements, of any sign; NULL means row-major without gaps */
    uint64_t byte_offset;   /* added to `data` */
} rf_tensor;

/* This makes a row-major view. It points at `shape`, which must outlive it. */
static inline rf_tensor rf_tensor_of(void *data, rf_device device, rf_dtype dtype, int32_t ndim,
                                     const int64_t *shape) {
    rf_tensor tensor = {data, device, ndim, dtype, shape, NULL, 0};
    return tensor;
}

#endif
