/* These prefetch the cache line that lies `ahead` bytes after an address, even outside its
 * array. */
#pragma once

#include "core/base.h"

enum { RFI_CACHE_LINE = 64 }; /* bytes */

RFI_INLINE const void *rfi_address_ahead(const char *from, int64_t ahead) {
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): a pointer may not go past its array */
    return (const void *)((uintptr_t)from + (uintptr_t)ahead);
}

RFI_INLINE void rfi_prefetch_to_l1(const char *from, int64_t ahead) {
    __builtin_prefetch(rfi_address_ahead(from, ahead), 0, 3);
}

RFI_INLINE void rfi_prefetch_to_l2(const char *from, int64_t ahead) {
    __builtin_prefetch(rfi_address_ahead(from, ahead), 0, 2);
}
