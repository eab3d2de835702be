/* sm_90's bulk copies into shared memory, and the barriers there on which they complete. On older
 * chips these do nothing, and their callers load in another way. */
#pragma once

#include "cuda/context.h"

#if RFI_ARCH >= 90
#define BULK_ASM(...) asm volatile(__VA_ARGS__ : "memory")
#else
#define BULK_ASM(...) ((void)0)
#endif

/* Where a copy into this block's own memory goes. On sm_120, which needs NVRTC 12.8 anyway, a copy
 * that might go to another block is a call into the driver. */
#if RFI_NVRTC >= 12080
#define OWN_SHARED "shared::cta"
#else
#define OWN_SHARED "shared::cluster"
#endif

RFI_INLINE uint32_t shared_address(const void *shared) {
    return (uint32_t)__cvta_generic_to_shared(shared);
}

/* A phase ends once `arrivals` have come, and all the bytes that they announced. */
RFI_INLINE void init_barrier(uint64_t *barrier, uint32_t arrivals) {
    BULK_ASM("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(shared_address(barrier)),
             "r"(arrivals));
}

RFI_INLINE void arrive_with_bytes(uint64_t *barrier, uint32_t bytes) {
    BULK_ASM(
        "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(barrier)),
        "r"(bytes));
}

RFI_INLINE void arrive(uint64_t *barrier) {
    BULK_ASM("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(shared_address(barrier)));
}

RFI_INLINE void arrive_for_many(uint64_t *barrier, uint32_t count) {
    BULK_ASM("mbarrier.arrive.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(barrier)),
             "r"(count));
}

RFI_INLINE void wait_for_phase(uint64_t *barrier, uint32_t parity) {
    BULK_ASM("{ .reg .pred done;\n"
             "  again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n"
             "  @!done bra again; }" ::"r"(shared_address(barrier)),
             "r"(parity));
}

/* The arrivals and the wait above order memory within a block only. These order shared memory
 * across a cluster, and need NVRTC 12.8. A release of all memory at that scope would wait for the
 * GPU's L2. */
RFI_INLINE void arrive_in_block(uint64_t *barrier, uint32_t block) {
    BULK_ASM("{ .reg .u32 theirs; mapa.shared::cluster.u32 theirs, %0, %1;\n"
             "  fence.release.sync_restrict::shared::cta.cluster;\n"
             "  mbarrier.arrive.relaxed.cluster.shared::cluster.b64 _, [theirs]; }" ::"r"(
                 shared_address(barrier)),
             "r"(block));
}

RFI_INLINE void wait_for_phase_in_cluster(uint64_t *barrier, uint32_t parity) {
    BULK_ASM(
        "{ .reg .pred done;\n"
        "  again: mbarrier.try_wait.parity.relaxed.cluster.shared::cta.b64 done, [%0], %1;\n"
        "  @!done bra again;\n"
        "  fence.acquire.sync_restrict::shared::cluster.cluster; }" ::"r"(shared_address(barrier)),
        "r"(parity));
}

/* Orders this thread's ordinary reads and writes of shared memory before later bulk copies and
 * wgmma. */
RFI_INLINE void fence_async_proxy(void) {
    BULK_ASM("fence.proxy.async.shared::cta;" ::);
}

/* Arrives, and so completes the barrier's phase once the bytes have landed. All of it is aligned
 * to 16. */
RFI_INLINE void bulk_copy(void *shared, const void *global, uint32_t bytes, uint64_t *barrier) {
    arrive_with_bytes(barrier, bytes);
    if (bytes > 0)
        BULK_ASM("cp.async.bulk." OWN_SHARED ".global.mbarrier::complete_tx::bytes "
                 "[%0], [%1], %2, [%3];" ::"r"(shared_address(shared)),
                 "l"(global), "r"(bytes), "r"(shared_address(barrier)));
}

RFI_INLINE void prefetch_map(const rfi_encoded_map *map) {
    BULK_ASM("prefetch.tensormap [%0];" ::"l"(map));
}

#define TMA_LOAD "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"

/* Copies the map's box at `corner` to the same place in each of the cluster's first `blocks`, or
 * with 1, to this block. Its bytes count at the barrier of each, which must announce them. */
RFI_INLINE void tma_load(void *shared, const rfi_encoded_map *map, int3 corner, uint64_t *barrier,
                         int32_t blocks) {
    if (blocks == 1)
        BULK_ASM(TMA_LOAD " [%0], [%1, {%2, %3, %4}], [%5];" ::"r"(shared_address(shared)),
                 "l"(map), "r"(corner.x), "r"(corner.y), "r"(corner.z),
                 "r"(shared_address(barrier)));
    else
        BULK_ASM(TMA_LOAD ".multicast::cluster [%0], [%1, {%2, %3, %4}], [%5], %6;" ::"r"(
                     shared_address(shared)),
                 "l"(map), "r"(corner.x), "r"(corner.y), "r"(corner.z),
                 "r"(shared_address(barrier)), "h"((uint16_t)((1 << blocks) - 1)));
}

/* The same to this block, from a map of four dimensions. */
RFI_INLINE void tma_load_4d(void *shared, const rfi_encoded_map *map, int4 corner,
                            uint64_t *barrier) {
    BULK_ASM("cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes "
             "[%0], [%1, {%2, %3, %4, %5}], [%6];" ::"r"(shared_address(shared)),
             "l"(map), "r"(corner.x), "r"(corner.y), "r"(corner.z), "r"(corner.w),
             "r"(shared_address(barrier)));
}

/* True in one lane of the warp, in a way that lets the compiler issue a copy without a loop. */
RFI_INLINE bool is_elected(void) {
    uint32_t elected = 0;
#if RFI_ARCH >= 90
    asm volatile("{ .reg .pred one; elect.sync _|one, 0xffffffff; selp.u32 %0, 1, 0, one; }"
                 : "=r"(elected));
#endif
    return elected;
}

/* By a warp, with NVRTC 12.5 or later: points a copy of `model` at another matrix, by way of
 * `draft` in shared memory, and leaves it in global memory, where this warp's copies may use it. */
RFI_INLINE void remap(const rfi_encoded_map *model, const char *first, uint32_t rows,
                      uint32_t columns, uint64_t row_stride, rfi_encoded_map *draft,
                      rfi_encoded_map *map) {
#if RFI_NVRTC >= 12050
    uint32_t lane = threadIdx.x % 32, address = shared_address(draft);
    ((uint32_t *)draft)[lane] = ((const uint32_t *)model)[lane];
    ((uint32_t *)map)[lane] =
        0; /* the copy below is an exchange, which initcheck takes for a read */
    __syncwarp();
    if (lane == 0)
        BULK_ASM("tensormap.replace.tile.global_address.shared::cta.b1024.b64 [%0], %1;\n"
                 "tensormap.replace.tile.global_dim.shared::cta.b1024.b32 [%0], 0, %2;\n"
                 "tensormap.replace.tile.global_dim.shared::cta.b1024.b32 [%0], 1, %3;\n"
                 "tensormap.replace.tile.global_stride.shared::cta.b1024.b64 [%0], 0, %4;" ::"r"(
                     address),
                 "l"(first), "r"(columns), "r"(rows), "l"(row_stride));
    __syncwarp();
    BULK_ASM("tensormap.cp_fenceproxy.global.shared::cta.tensormap::generic.release.gpu.sync."
             "aligned [%0], [%1], 128;\n"
             "fence.proxy.tensormap::generic.acquire.gpu [%0], 128;" ::"l"(map),
             "r"(address));
    __syncwarp();
#endif
}
