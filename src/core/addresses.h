/* A set of addresses, for finding the views of a table that start in one place. */
#pragma once

#include "core/base.h"
#include "core/status.h"

typedef struct rfi_addresses {
    const void **places; /* an open hash table; release it with free */
    int32_t bits;
} rfi_addresses;

/* An empty set with room for `count`. */
rf_status rfi_make_addresses(int64_t count, rfi_addresses *set);

/* `address` is not NULL. */
void rfi_add_address(rfi_addresses set, const void *address);
bool rfi_has_address(rfi_addresses set, const void *address);
