/* This header describes every operation's argument struct, so that a language binding or a property
 * test can call them all through one piece of code. The library owns the descriptions. */
#ifndef ROWFOLD_REFLECT_H
#define ROWFOLD_REFLECT_H

#include "exec.h"
#include "lists.h"
#include "scalar.h"

typedef enum rf_field_kind {
    RF_FIELD_TENSOR = 0,   /* const rf_tensor * */
    RF_FIELD_INTEGER = 1,  /* int64_t */
    RF_FIELD_FLAG = 2,     /* bool */
    RF_FIELD_CHOICE = 3,   /* an enum that counts from 0 */
    RF_FIELD_SCALAR = 4,   /* rf_scalar; it may be a tensor if the field has `types` */
    RF_FIELD_VIEWS = 5,    /* rf_views */
    RF_FIELD_MATRICES = 6, /* rf_matrices */
    RF_FIELD_REALS = 7,    /* rf_reals */
} rf_field_kind;

/* Each of these bits stands for a family of element types. */
enum {
    RF_TYPES_FLOAT = 1,
    RF_TYPES_INTEGER = 2,
    RF_TYPES_INDEX = 4, /* int32 and int64 */
    RF_TYPES_BOOL = 8,
};

typedef struct rf_field {
    const char *name;
    size_t offset; /* in the argument struct */
    rf_field_kind kind;
    uint32_t types;             /* a tensor's families; 0 takes any type of whole bytes */
    const char *const *choices; /* a choice's names, ending in NULL */
    int64_t minimum;            /* an integer's least value */
    bool written;
    bool optional;    /* a tensor that may be left out */
    bool required;    /* a scalar that may not */
    uint8_t in_place; /* an output may be the very view of an input that shares one of these bits */
    uint64_t reserved[4];
} rf_field;

typedef struct rf_operation {
    const char *name; /* "topk" for rf_topk */
    rf_status (*call)(const void *args, const rf_exec *exec);
    size_t args_bytes;
    const rf_field *fields;
    int32_t field_count;
} rf_operation;

/* This returns the operation at `index`, counted from 0, or NULL past the last. Find an operation
 * by its name, since the order may change. */
RF_API const rf_operation *rf_operation_at(int32_t index);

#endif
