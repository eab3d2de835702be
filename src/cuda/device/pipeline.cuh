/* A producer-consumer pipeline on sm_90: stages of shared memory that producers fill, mostly with
 * TMA loads, and consumers read. The blocks of a cluster may fill each other's stages, so a stage
 * is empty only once the consumers in all of them have released it. Each thread keeps its own
 * place, and all go through the same stages in turn. */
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
        mbarrier_init(&barriers[threadIdx.x].full, producers);
        mbarrier_init(&barriers[threadIdx.x].empty, consumers * blocks);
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
        mbarrier_wait_in_cluster(barrier, parity);
    else
        mbarrier_wait(barrier, parity);
}

/* Waits until the current stage is empty. A new barrier counts the phase before its first as over,
 * so the first round does not wait. */
RFI_INLINE void producer_acquire(const pipeline *place) {
    wait_for_stage(place, &place->barriers[place->stage].empty, place->phase ^ 1);
}

/* The producer warp calls this last, so that its block does not end while another block may still
 * release a stage. */
RFI_INLINE void producer_tail(pipeline *place) {
    for (uint32_t i = 0; place->blocks > 1 && i < place->stages; i++, next_stage(place))
        producer_acquire(place);
}

RFI_INLINE uint64_t *full_barrier(const pipeline *place) {
    return &place->barriers[place->stage].full;
}

/* One producer announces the bytes that the loads of every block will bring to this stage. */
RFI_INLINE uint64_t *producer_expect_bytes(const pipeline *place, uint32_t bytes) {
    mbarrier_expect_bytes(full_barrier(place), bytes);
    return full_barrier(place);
}

/* One lane does the same, and arrives for the whole of a warp of producers. */
RFI_INLINE void producer_expect_bytes_for_warp(const pipeline *place, uint32_t bytes) {
    mbarrier_arrive_many(producer_expect_bytes(place, bytes), WARP_SIZE - 1);
}

/* A producer that has written its part with ordinary stores arrives through this. */
RFI_INLINE void producer_commit(const pipeline *place, uint32_t stage) {
    fence_async_proxy();
    mbarrier_arrive(&place->barriers[stage].full);
}

RFI_INLINE void consumer_wait(const pipeline *place) {
    wait_for_stage(place, full_barrier(place), place->phase);
}

/* A thread that counts as one consumer releases the current stage of its own block. */
RFI_INLINE void consumer_release_alone(const pipeline *place) {
    mbarrier_arrive(&place->barriers[place->stage].empty);
}

/* A warp that counts as one consumer releases a stage that it has read only by wgmma. Those reads
 * have ended, so it needs no fence, which would wait for its stores and its later wgmma. */
RFI_INLINE void consumer_release_after_wgmma(const pipeline *place, uint32_t stage) {
    if (place->blocks == 1 && lane_index() == 0)
        mbarrier_arrive(&place->barriers[stage].empty);
    if (place->blocks > 1 && lane_index() < place->blocks)
        mbarrier_arrive_in_block(&place->barriers[stage].empty, lane_index());
}

/* Does the same however it has read the stage. */
RFI_INLINE void consumer_release(const pipeline *place, uint32_t stage) {
    __syncwarp(); /* Every lane's reads come before the arrival. */
    if (place->blocks > 1)
        fence_release_in_cluster();
    consumer_release_after_wgmma(place, stage);
}
