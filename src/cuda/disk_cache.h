/* The disk cache keeps cubins in ROWFOLD_CACHE_DIR, or else in the XDG cache. Any failure is a
 * miss. */
#pragma once

#include "core/base.h"

/* `bytes` comes from malloc. */
typedef struct rfi_blob {
    char *bytes;
    size_t size;
} rfi_blob;

/* A digest is a 128-bit hash that starts at zero. It guards against accidents, not against an
 * attacker. */
typedef struct rfi_digest {
    uint64_t words[2];
} rfi_digest;

void rfi_digest_bytes(rfi_digest *digest, const void *bytes, size_t size);

bool rfi_read_cached(rfi_digest key, rfi_blob *cubin);
void rfi_write_cached(rfi_digest key, rfi_blob cubin);
