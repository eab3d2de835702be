/* DLPack 1.x's table of C functions, which a tensor type offers as __dlpack_c_exchange_api__.
 * tests/c/test_abi.c checks it against DLPack's header. */
#pragma once

#include <rowfold.h>

typedef struct exchange_api {
    uint32_t major_version, minor_version;
    void *unused[4];
    /* The view is valid while the object is alive and unchanged. May be NULL. */
    int (*view_of)(void *object, rf_tensor *view);
    int (*current_stream)(int32_t device_type, int32_t device_id, void **stream);
} exchange_api;
