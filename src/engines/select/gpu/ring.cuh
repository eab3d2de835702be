/* A ring of shared-memory slots through which one warp streams tiles of a row.
 *
 * Each warp is both the producer and the consumer of its own ring, so streaming needs no block
 * barrier. From sm_90, TMA loads (cp.async.bulk) fill the slots ahead. They cost one instruction
 * and no registers, and complete on an mbarrier. On older chips, and for strided rows, the warp
 * loads a tile when it needs it.
 *
 *     for (start_ring(...); ring_has_tile(&tiles, &row); release_tile(...)) {
 *         const char *tile = wait_for_tile(...);   // It holds the elements from tiles.first on.
 *     }
 *
 * Where a tile overhangs the row, its slot holds arbitrary bits. Every ring that is started must be
 * read to its end. */
#pragma once

#include "cuda/device/tma.cuh"
#include "cuda/device/vector.cuh"
#include "cuda/device/warp.cuh"

typedef struct ring {
    char *slots;
    uint64_t *barriers;  /* Each slot has one mbarrier. */
    uint32_t tile_bytes; /* This is a constant multiple of WARP_SIZE vectors. */
    uint32_t stages;     /* This is a power of two. */
    /* This counts the TMA loads consumed, over all rows. It gives the slot and its phase. */
    uint32_t turn;
    uint32_t first;  /* The current tile starts at this element. */
    uint32_t stride; /* This warp's tiles start this many elements apart. */
} ring;

/* A whole warp calls this. It asks L2 for those of `count` vectors from `first` that lie wholly
 * within the row. */
RFI_INLINE void prefetch_vectors(int32_t size, const span *row, uint32_t first, uint32_t count) {
    uint32_t begin = max(first, (uint32_t)(row->begin > 0)),
             end = min(first + count, row->end / per_vector(size));
    if (begin < end && lane_index() == 0)
        tma_prefetch((const vector *)row->origin + begin, (end - begin) * VECTOR_BYTES);
}

RFI_INLINE bool uses_tma(int32_t size, const span *row) {
    return RFI_ARCH >= 90 && row->step == size;
}

/* `slots` and `barriers` are the block's: each warp takes `stages` of them. This touches no
 * global memory, so it can run before the previous kernel ends. */
RFI_INLINE ring make_ring(char *slots, uint64_t *barriers, uint32_t tile_bytes, uint32_t stages) {
    uint32_t mine = warp_index() * stages;
    ring tiles = {slots + mine * tile_bytes, barriers + mine, tile_bytes, stages, 0, 0, 0};
    if (lane_index() < stages)
        mbarrier_init(&tiles.barriers[lane_index()], 1);
    fence_async_proxy();
    __syncwarp();
    return tiles;
}

/* Starts the TMA load of the tile `ahead` of the current one. It loads the whole vectors, and
 * leaves the row's ends to load_edges. */
RFI_INLINE void request_tile(int32_t size, const ring *tiles, const span *row, uint32_t ahead) {
    uint32_t first = tiles->first + ahead * tiles->stride, per = per_vector(size);
    if (first >= row->end || lane_index() != 0)
        return;
    uint32_t slot = (tiles->turn + ahead) & (tiles->stages - 1);
    uint32_t begin = first < row->begin ? per : first;
    uint32_t end = max(begin, min(first + tiles->tile_bytes / size, row->end / per * per));
    tma_load_1d(tiles->slots + slot * tiles->tile_bytes + (begin - first) * size,
                row->origin + (uint64_t)begin * size, (end - begin) * size, &tiles->barriers[slot]);
}

/* This warp will read tiles `consumer`, `consumer + consumers`, ... If the slots have had another
 * use since the last row, each user must have called fence_async_proxy before a barrier. */
RFI_INLINE void start_ring(int32_t size, ring *tiles, const span *row, uint32_t consumer,
                           uint32_t consumers) {
    tiles->first = consumer * (tiles->tile_bytes / size);
    tiles->stride = consumers * (tiles->tile_bytes / size);
    if (!uses_tma(size, row))
        return;
    RFI_ROLLED
    for (uint32_t ahead = 0; ahead < tiles->stages; ahead++)
        request_tile(size, tiles, row, ahead);
}

RFI_INLINE bool ring_has_tile(const ring *tiles, const span *row) {
    return tiles->first < row->end;
}

RFI_INLINE void load_tile(int32_t size, const ring *tiles, const span *row, char *slot) {
    uint32_t first = tiles->first / per_vector(size), vectors = tiles->tile_bytes / VECTOR_BYTES;
    if (is_solid(size, row, tiles->first, tiles->tile_bytes / size)) {
        const vector *from = (const vector *)row->origin + first + lane_index();
#pragma unroll
        for (uint32_t index = 0; index < vectors; index += WARP_SIZE)
            ((vector *)slot)[index + lane_index()] = from[index];
    } else {
        RFI_ROLLED
        for (uint32_t index = lane_index(); index < vectors; index += WARP_SIZE)
            ((vector *)slot)[index] = load_vector(size, row, first + index);
    }
}

RFI_INLINE void gather_tile(int32_t size, const ring *tiles, const span *row, char *slot) {
    enum { IN_FLIGHT = 4 };
    uint32_t count = min(tiles->tile_bytes / size, row->end - tiles->first);
    RFI_ROLLED
    for (uint32_t first = lane_index(); first < count; first += IN_FLIGHT * WARP_SIZE) {
        uint64_t bits[IN_FLIGHT];
#pragma unroll
        for (uint32_t i = 0; i < IN_FLIGHT; i++) {
            uint32_t element = tiles->first + min(first + i * WARP_SIZE, count - 1);
            bits[i] = rfi_load_bits(size, row->origin + element * row->step);
        }
#pragma unroll
        for (uint32_t i = 0; i < IN_FLIGHT; i++)
            rfi_store_bits(size, slot + (first + i * WARP_SIZE) * size, bits[i]);
    }
}

RFI_INLINE const char *wait_for_tile(int32_t size, const ring *tiles, const span *row) {
    uint32_t index = tiles->turn & (tiles->stages - 1);
    char *slot = tiles->slots + index * tiles->tile_bytes;
    if (!uses_tma(size, row)) {
        if (row->step == size)
            load_tile(size, tiles, row, slot);
        else
            gather_tile(size, tiles, row, slot);
        __syncwarp();
        return slot;
    }
    if (!is_solid(size, row, tiles->first, tiles->tile_bytes / size))
        load_edges(size, row, tiles->first, tiles->tile_bytes / size, slot);
    mbarrier_wait(&tiles->barriers[index], (tiles->turn & tiles->stages) != 0);
    return slot;
}

/* Every lane's reads and writes of the slot must come before the next TMA load into it. */
RFI_INLINE void release_tile(int32_t size, ring *tiles, const span *row) {
    fence_async_proxy();
    __syncwarp();
    if (uses_tma(size, row)) {
        request_tile(size, tiles, row, tiles->stages);
        tiles->turn++;
    }
    tiles->first += tiles->stride;
}
