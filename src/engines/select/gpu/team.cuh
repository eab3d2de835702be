/* A team is the blocks that work on one row: a single block, a cluster, or consecutive blocks of a
 * cooperative grid. One kernel serves all three, since they differ only in how they wait for each
 * other and where their common memory lies. Block 0 of a team is its leader. */
#pragma once

#include "cuda/device/cluster.cuh"
#include "engines/select/geometry.h"

typedef struct team {
    int32_t kind;    /* This is a constant. */
    uint32_t blocks; /* The team has this many blocks. */
    uint32_t block;  /* This block has this number among them. */
    uint32_t index;  /* The team has this number in the grid. */
    uint32_t count;  /* The grid has this many teams. */
    /* Each grid team has a counter here, which starts at zero and only grows. */
    uint32_t *arrivals;
    uint32_t awaited;
} team;

/* The last two arguments are for grid teams. `counters` has one zeroed word for each. */
RFI_INLINE team join_team(int32_t kind, uint32_t grid_blocks, uint32_t *counters) {
    team joined = {kind, 1, 0, blockIdx.x, gridDim.x};
    if (kind == RFI_TEAM_CLUSTER)
        joined = {kind, cluster_size(), cluster_rank(), cluster_index(), cluster_count()};
    if (kind == RFI_TEAM_GRID)
        joined = {kind,
                  grid_blocks,
                  blockIdx.x % grid_blocks,
                  blockIdx.x / grid_blocks,
                  gridDim.x / grid_blocks,
                  counters};
    return joined;
}

RFI_INLINE bool is_leader(const team *group) {
    return group->block == 0;
}

/* Returns the team's common copy of something. That is the one in the leader's shared memory, or
 * for a grid team the one in global memory. */
RFI_INLINE void *common_memory(const team *group, void *shared, void *global) {
    if (group->kind == RFI_TEAM_GRID)
        return global;
    return group->kind == RFI_TEAM_CLUSTER ? in_block(0, shared) : shared;
}

/* Returns the same shared-memory address in any block of a block or cluster team. */
RFI_INLINE void *in_member(const team *group, uint32_t block, void *shared) {
    return group->kind == RFI_TEAM_CLUSTER ? in_block(block, shared) : shared;
}

RFI_INLINE void increment_releasing(uint32_t *global) {
    asm volatile("red.release.gpu.global.add.u32 [%0], 1;" ::"l"(global) : "memory");
}

/* team_arrive and team_wait are the two halves of a barrier, and must alternate. Work between
 * them overlaps the wait. One warp publishes the whole block's writes, which is quicker than a
 * fence in each. */
RFI_INLINE void team_arrive(team *group) {
    if (group->kind == RFI_TEAM_BLOCK)
        return;
    __syncthreads();
    if (group->kind == RFI_TEAM_CLUSTER)
        return warp_index() == 0 ? cluster_arrive() : cluster_arrive_relaxed();
    group->awaited += group->blocks;
    if (threadIdx.x == 0)
        increment_releasing(group->arrivals + group->index);
}

/* This replaces team_arrive for a block that, since the last barrier, has neither touched
 * another's memory nor done anything that another must see. It does not wait for the block's own
 * stores to land. */
RFI_INLINE void team_arrive_relaxed(team *group) {
    if (group->kind == RFI_TEAM_CLUSTER)
        cluster_arrive_relaxed();
    else
        team_arrive(group);
}

RFI_INLINE uint32_t load_acquiring(const uint32_t *global) {
    uint32_t value;
    asm volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(value) : "l"(global) : "memory");
    return value;
}

/* This also orders the block's own work since it arrived. Without that last barrier,
 * compute-sanitizer's racecheck also loses track of a cluster barrier that another arrival
 * follows. */
RFI_INLINE void team_wait(const team *group) {
    if (group->kind == RFI_TEAM_CLUSTER)
        cluster_wait();
    if (group->kind == RFI_TEAM_GRID && threadIdx.x == 0)
        while ((int32_t)(load_acquiring(group->arrivals + group->index) - group->awaited) < 0) {
        }
    __syncthreads();
}

RFI_INLINE void team_sync(team *group) {
    team_arrive(group);
    team_wait(group);
}
