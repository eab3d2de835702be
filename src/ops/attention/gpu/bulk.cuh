/* What the feeding and the reading warps of bulk.cu share. */
#pragma once

#include "cuda/device/pipeline.cuh"
#include "ops/attention/gpu/softmax.cuh"

enum { FEEDING_WARPS = 4, READING_WARPS = 8, MOST_KEYS = 128 };
enum { TICKET_BARRIER = 1, TURN_BARRIERS = 2 };

/* Shares start at a multiple of this, so that no bulk copy spans two pages. */
enum { KEY_ALIGNMENT = MOST_KEYS / FEEDING_WARPS };

typedef struct mailbox {
    stage_barriers query_barriers[2], key_barriers[BULK_MOST_STAGES];
    share shares[2]; /* beside their queries; the last has no rows */
    uint32_t ticket;
    __align__(16) uint16_t unread[BULK_MOST_STAGES][MOST_KEYS / 16];
} mailbox;

typedef struct worker {
    tile_spec spec;
    int32_t keys; /* a constant: in a tile */
    attention_call call;
    uint32_t warp;
    char *memory;
    mailbox *mail;
    pipeline queries, ring; /* the ring's order is keys 0, keys 1, values 0, keys 2, values 1... */
    int32_t landing; /* the stage that a feeding warp's own copies are on their way to, or -1 */
} worker;

RFI_INLINE strip queries_from(const worker *self, uint32_t row) {
    const tile_spec spec = self->spec;
    return strip_of(self->memory + self->queries.stage * tile_bytes(spec.q, BULK_ROWS, spec.dim),
                    spec.q, BULK_ROWS, spec.dim, row);
}

RFI_INLINE strip keys_in(const worker *self, uint32_t stage, uint32_t key) {
    const tile_spec spec = self->spec;
    char *ring =
        self->memory + bulk_query_stages(spec.dim) * tile_bytes(spec.q, BULK_ROWS, spec.dim);
    return strip_of(ring + stage * tile_bytes(spec.q, self->keys, spec.dim), spec.q, self->keys,
                    spec.dim, key);
}

RFI_INLINE int32_t first_key_of(const share *mine) {
    return mine->keys.first & -KEY_ALIGNMENT;
}

RFI_INLINE int32_t count_key_tiles(const worker *self, const share *mine) {
    uint32_t keys = mine->keys.end - first_key_of(mine);
    return count_keys(mine->keys) ? (keys + self->keys - 1) / self->keys : 0;
}
