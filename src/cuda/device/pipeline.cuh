/* A producer-consumer pipeline on sm_90: stages of shared memory that producers fill, mostly with
 * TMA loads, and consumers read. The blocks of a cluster may fill each other's stages, so a stage is
 * empty only once the consumers in all of them have released it. Each thread keeps its own place,
 * and all go through the same stages in turn. */
#pragma once

#include "cuda/device/cluster.cuh"
#include "cuda/device/tma.cuh"

typedef struct stage_barriers {
    uint64_t full, empty;
} stage_barriers;

typedef struct pipeline {
    stage_barriers *barriers;
    uint32_t stages, blocks;
    uint32_t stage, phase;
} pipeline;

/* Every thread of every block calls this. It touches no global memory. `producers` and `consumers`
 * are how many arrivals a stage gets from each block. */
RFI_INLINE pipeline open_pipeline(stage_barriers *barriers, uint32_t stages, uint32_t producers,
                                  uint32_t consumers, uint32_t blocks) {
    if (threadIdx.x < stages) {
        init_barrier(&barriers[threadIdx.x].full, producers);
        init_barrier(&barriers[threadIdx.x].empty, consumers * blocks);
        fence_async_proxy();
    }
    __syncthreads();
    if (blocks > 1)
        cluster_sync();
    pipeline opened = {barriers, stages, blocks, 0, 0};
    return opened;
}

RFI_INLINE void next_stage(pipeline *place) {
    bool wraps = place->stage + 1 == place->stages;
    place->stage = wraps ? 0 : place->stage + 1;
    place->phase ^= wraps;
}

RFI_INLINE void wait_for_stage(const pipeline *place, uint64_t *barrier, uint32_t parity) {
    if (place->blocks > 1)
        wait_for_phase_in_cluster(barrier, parity);
    else
        wait_for_phase(barrier, parity);
}

/* Waits until the current stage is empty. A new barrier counts the phase before its first as over,
 * so the first round does not wait. */
RFI_INLINE void wait_until_free(const pipeline *place) {
    wait_for_stage(place, &place->barriers[place->stage].empty, place->phase ^ 1);
}

/* The producer warp calls this last, so that its block does not end while another block may still
 * release a stage. */
RFI_INLINE void close_pipeline(pipeline *place) {
    for (uint32_t i = 0; place->blocks > 1 && i < place->stages; i++, next_stage(place))
        wait_until_free(place);
}

RFI_INLINE uint64_t *filled_barrier(const pipeline *place) {
    return &place->barriers[place->stage].full;
}

/* One producer announces the bytes that the loads of every block will bring to this stage. */
RFI_INLINE uint64_t *start_filling(const pipeline *place, uint32_t bytes) {
    arrive_with_bytes(filled_barrier(place), bytes);
    return filled_barrier(place);
}

/* One lane does the same, and arrives for the whole of a warp of producers. */
RFI_INLINE void start_filling_for_warp(const pipeline *place, uint32_t bytes) {
    arrive_for_many(start_filling(place, bytes), WARP_SIZE - 1);
}

/* A producer that has written its part with ordinary stores arrives through this. */
RFI_INLINE void finish_filling(const pipeline *place, uint32_t stage) {
    fence_async_proxy();
    arrive(&place->barriers[stage].full);
}

RFI_INLINE void wait_until_filled(const pipeline *place) {
    wait_for_stage(place, filled_barrier(place), place->phase);
}

/* A thread that counts as one consumer releases the current stage, in a pipeline of one block. */
RFI_INLINE void finish_reading(const pipeline *place) {
    arrive(&place->barriers[place->stage].empty);
}

/* A warp that counts as one consumer releases a stage. */
RFI_INLINE void release_stage(const pipeline *place, uint32_t stage) {
    __syncwarp(); /* Every lane's reads come before the arrival. */
    if (place->blocks == 1 && lane_index() == 0)
        arrive(&place->barriers[stage].empty);
    if (place->blocks > 1 && lane_index() < place->blocks)
        arrive_in_block(&place->barriers[stage].empty, lane_index());
}
