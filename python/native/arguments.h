/* Filling any operation's argument struct from Python values, by its field table. */
#pragma once

#include <Python.h>

#include "exchange.h"

enum { MAX_FIELDS = 32, MAX_ARGS_BYTES = 1024 };

/* Where arrays come from. Those of exactly `fast_type` are read through `exchange`. Without one,
 * the Python object's `export` describes each. */
typedef struct array_source {
    PyObject *framework;
    PyObject *fast_type;
    const exchange_api *exchange;
} array_source;

typedef struct held_array {
    rf_tensor view;
    int64_t shape[RF_MAX_DIMS], strides[RF_MAX_DIMS];
    Py_buffer buffer; /* held if its `obj` is set */
} held_array;

typedef struct arguments {
    uint64_t args[MAX_ARGS_BYTES / 8];
    int32_t array_count, table_count;
    held_array arrays[MAX_FIELDS];
    void *tables[MAX_FIELDS]; /* of addresses or matrices */
} arguments;

typedef enum { FILLED, FAILED, NOT_FAST } fill_result; /* FAILED has set an exception */

/* `values` has one item for each field, in the table's order. Always release afterwards. */
fill_result fill_arguments(arguments *call, const rf_operation *operation, PyObject *values,
                           const array_source *source);
void release_arguments(arguments *call);
