/* mbarrier: the barriers in shared memory on which sm_90's asynchronous loads complete. On older
 * chips these do nothing. */
#pragma once

#include "core/base.h"

#if RFI_ARCH >= 90
#define SM90_ASM(...) asm volatile(__VA_ARGS__ : "memory")
#else
#define SM90_ASM(...) ((void)0)
#endif

RFI_INLINE uint32_t shared_address(const void *shared) {
    return (uint32_t)__cvta_generic_to_shared(shared);
}

/* A phase ends once `arrivals` have come, and all the bytes that they announced have landed. */
RFI_INLINE void mbarrier_init(uint64_t *barrier, uint32_t arrivals) {
    SM90_ASM("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(shared_address(barrier)),
             "r"(arrivals));
}

RFI_INLINE void mbarrier_expect_bytes(uint64_t *barrier, uint32_t bytes) {
    SM90_ASM(
        "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(barrier)),
        "r"(bytes));
}

RFI_INLINE void mbarrier_arrive(uint64_t *barrier) {
    SM90_ASM("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(shared_address(barrier)));
}

RFI_INLINE void mbarrier_arrive_many(uint64_t *barrier, uint32_t count) {
    SM90_ASM("mbarrier.arrive.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(barrier)),
             "r"(count));
}

RFI_INLINE void mbarrier_wait(uint64_t *barrier, uint32_t parity) {
    SM90_ASM("{ .reg .pred done;\n"
             "  again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n"
             "  @!done bra again; }" ::"r"(shared_address(barrier)),
             "r"(parity));
}

/* The arrivals and the wait above order memory within a block only. These order shared memory
 * across a cluster, and need NVRTC 12.8. A release of all memory at that scope would wait for the
 * GPU's L2. */
RFI_INLINE void fence_release_in_cluster(void) {
    SM90_ASM("fence.release.sync_restrict::shared::cta.cluster;" ::);
}

/* It orders only what that fence has. */
RFI_INLINE void mbarrier_arrive_in_block(uint64_t *barrier, uint32_t block) {
    SM90_ASM("{ .reg .u32 theirs; mapa.shared::cluster.u32 theirs, %0, %1;\n"
             "  mbarrier.arrive.relaxed.cluster.shared::cluster.b64 _, [theirs]; }" ::"r"(
                 shared_address(barrier)),
             "r"(block));
}

RFI_INLINE void mbarrier_wait_in_cluster(uint64_t *barrier, uint32_t parity) {
    SM90_ASM(
        "{ .reg .pred done;\n"
        "  again: mbarrier.try_wait.parity.relaxed.cluster.shared::cta.b64 done, [%0], %1;\n"
        "  @!done bra again;\n"
        "  fence.acquire.sync_restrict::shared::cluster.cluster; }" ::"r"(shared_address(barrier)),
        "r"(parity));
}
