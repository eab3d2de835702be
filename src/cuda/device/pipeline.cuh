/* Stages of shared memory that some warps fill, mostly with bulk copies, and others read, on sm_90.
 * The blocks of a cluster may fill each other's, so a stage is free once the readers in all of them
 * have released it. Each thread keeps its own place, and all go through the same stages in turn. */
#pragma once

#include "cuda/device/cluster.cuh"
#include "cuda/device/tma.cuh"

typedef struct stage_barriers {
    uint64_t filled, released;
} stage_barriers;

typedef struct pipeline {
    stage_barriers *barriers;
    uint32_t stages, blocks;
    uint32_t stage, phase;
} pipeline;

/* By every thread of every block. Touches no global memory. The fillers and readers are how many
 * arrive for a stage in each block. */
RFI_INLINE pipeline open_pipeline(stage_barriers *barriers, uint32_t stages, uint32_t fillers,
                                  uint32_t readers, uint32_t blocks) {
    if (threadIdx.x < stages) {
        init_barrier(&barriers[threadIdx.x].filled, fillers);
        init_barrier(&barriers[threadIdx.x].released, readers * blocks);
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

/* A new barrier counts the phase before its first as over, so the first round does not wait. */
RFI_INLINE void wait_until_free(const pipeline *place) {
    wait_for_stage(place, &place->barriers[place->stage].released, place->phase ^ 1);
}

/* By the filling warp, so that its block does not end while another may still release a stage. */
RFI_INLINE void close_pipeline(pipeline *place) {
    for (uint32_t i = 0; place->blocks > 1 && i < place->stages; i++, next_stage(place))
        wait_until_free(place);
}

RFI_INLINE uint64_t *filled_barrier(const pipeline *place) {
    return &place->barriers[place->stage].filled;
}

/* By one filler, for copies of `bytes` in all from every block. */
RFI_INLINE uint64_t *start_filling(const pipeline *place, uint32_t bytes) {
    arrive_with_bytes(filled_barrier(place), bytes);
    return filled_barrier(place);
}

/* By one lane, for a warp of fillers. */
RFI_INLINE void start_filling_for_warp(const pipeline *place, uint32_t bytes) {
    arrive_for_many(start_filling(place, bytes), WARP_SIZE - 1);
}

/* By a filler that has written its part itself. */
RFI_INLINE void finish_filling(const pipeline *place, uint32_t stage) {
    fence_async_proxy();
    arrive(&place->barriers[stage].filled);
}

RFI_INLINE void wait_until_filled(const pipeline *place) {
    wait_for_stage(place, filled_barrier(place), place->phase);
}

/* By a thread that counts as a reader, in a pipeline of one block. */
RFI_INLINE void finish_reading(const pipeline *place) {
    arrive(&place->barriers[place->stage].released);
}

/* By a warp that counts as one. */
RFI_INLINE void release_stage(const pipeline *place, uint32_t stage) {
    __syncwarp(); /* every lane's reads come before the arrival */
    if (place->blocks == 1 && lane_index() == 0)
        arrive(&place->barriers[stage].released);
    if (place->blocks > 1 && lane_index() < place->blocks)
        arrive_in_block(&place->barriers[stage].released, lane_index());
}
