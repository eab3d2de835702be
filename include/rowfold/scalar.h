/* An rf_scalar passes a number whose default is not zero, or a number that may be a tensor. */
#ifndef ROWFOLD_SCALAR_H
#define ROWFOLD_SCALAR_H

#include "tensor.h"

typedef enum rf_scalar_kind {
    RF_SCALAR_UNSET = 0, /* the argument's default */
    RF_SCALAR_INTEGER = 1,
    RF_SCALAR_UNSIGNED = 2, /* for the integers that int64_t cannot hold */
    RF_SCALAR_REAL = 3,
    RF_SCALAR_TENSOR = 4, /* only where the argument says so */
} rf_scalar_kind;

typedef struct rf_scalar {
    rf_scalar_kind kind;
    union {
        int64_t integer;
        uint64_t unsigned_integer;
        double real;
        const rf_tensor *tensor;
    };
} rf_scalar;

static inline rf_scalar rf_integer(int64_t value) {
    rf_scalar scalar = {RF_SCALAR_INTEGER, {value}};
    return scalar;
}

static inline rf_scalar rf_unsigned(uint64_t value) {
    rf_scalar scalar = {RF_SCALAR_UNSIGNED, {0}};
    scalar.unsigned_integer = value;
    return scalar;
}

static inline rf_scalar rf_real(double value) {
    rf_scalar scalar = {RF_SCALAR_REAL, {0}};
    scalar.real = value;
    return scalar;
}

static inline rf_scalar rf_from_tensor(const rf_tensor *tensor) {
    rf_scalar scalar = {RF_SCALAR_TENSOR, {0}};
    scalar.tensor = tensor;
    return scalar;
}

#endif
