/* These functions prefetch keys and values. One head of successive tokens is a short run every few
 * kilobytes, which the processor does not foresee. The prefetches go to L2, because heads often lie
 * a power of two apart and would evict each other from L1. */
#pragma once

#include "cpu/prefetch.h"

/* A list addresses one head of some keys, or of their values. */
typedef struct head_list {
    const char *const *tokens;
    int64_t offset;
} head_list;

/* A queue holds the heads that have not been prefetched yet. */
typedef struct prefetch_queue {
    head_list heads;
    int32_t count, bytes;
} prefetch_queue;

/* Call it between stretches of arithmetic, since many requests at once stall the core. */
RFI_INLINE void prefetch_heads(prefetch_queue *queue, int32_t most) {
    for (; most > 0 && queue->count > 0; most--, queue->count--) {
        const char *head = *queue->heads.tokens++ + queue->heads.offset;
        for (int32_t at = 0; at < queue->bytes; at += RFI_CACHE_LINE)
            rfi_prefetch_to_l2(head, at);
    }
}
