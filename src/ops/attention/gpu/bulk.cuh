/* The producer and the consumers of bulk.cu both use these definitions. */
#pragma once

#include "cuda/device/pipeline.cuh"
#include "ops/attention/gpu/softmax.cuh"

enum { PRODUCER_WARPS = 4, CONSUMER_WARPS = 8, MOST_KEYS = 128 };
enum { COUNTER_BARRIER = 1, TURN_BARRIERS = 2 };

/* A work item's first key tile starts at a multiple of this, so that no TMA load spans two
 * pages. */
enum { KEY_ALIGNMENT = MOST_KEYS / PRODUCER_WARPS };

typedef struct mailbox {
    stage_barriers query_barriers[2], key_barriers[BULK_MOST_STAGES];
    /* Each item goes with the query tile of the same stage. An item without rows ends the
     * consumers' loop. */
    work_item items[2];
    uint32_t claimed;
    /* A set bit marks a key that was not read, which the consumers must mask. */
    __align__(16) uint16_t unread[BULK_MOST_STAGES][MOST_KEYS / 16];
} mailbox;

typedef struct bulk_block {
    tile_spec spec;
    int32_t keys; /* A key tile has this constant number of keys. */
    attention_call call;
    uint32_t warp;
    char *memory;
    mailbox *mail;
    /* The ring holds its tiles in the order K0, K1, V0, K2, V1 and so on. */
    pipeline queries, ring;
    /* This producer warp's row copies are on their way to this stage. It is -1 if there are
     * none. */
    int32_t pending_stage;
} bulk_block;

RFI_INLINE strip queries_from(const bulk_block *self, uint32_t row) {
    const tile_spec spec = self->spec;
    return strip_of(self->memory + self->queries.stage * tile_bytes(spec.q, BULK_ROWS, spec.dim),
                    spec.q, BULK_ROWS, spec.dim, row);
}

RFI_INLINE strip keys_in(const bulk_block *self, uint32_t stage, uint32_t key) {
    const tile_spec spec = self->spec;
    char *ring =
        self->memory + bulk_query_stages(spec.dim) * tile_bytes(spec.q, BULK_ROWS, spec.dim);
    return strip_of(ring + stage * tile_bytes(spec.q, self->keys, spec.dim), spec.q, self->keys,
                    spec.dim, key);
}

RFI_INLINE int32_t first_key_of(const work_item *item) {
    return item->keys.first & -KEY_ALIGNMENT;
}

RFI_INLINE int32_t count_key_tiles(const bulk_block *self, const work_item *item) {
    uint32_t keys = item->keys.end - first_key_of(item);
    return count_keys(item->keys) ? (keys + self->keys - 1) / self->keys : 0;
}
