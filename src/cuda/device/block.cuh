/* Folds and scans across a block of whole warps. Each has one barrier, and takes WARP_SIZE words of
 * shared memory, which are free again after the caller's next barrier. */
#pragma once

#include "cuda/device/warp.cuh"

RFI_INLINE uint32_t warp_count(void) {
    return blockDim.x / WARP_SIZE;
}

/* Lane w of every warp gets the fold of warp w, or the identity if there is no such warp. */
RFI_INLINE uint32_t fold_each_warp(rfi_op op, uint32_t value, uint32_t *scratch) {
    uint32_t folded = warp_fold(op, value);
    if (lane_index() == 0)
        scratch[threadIdx.x / WARP_SIZE] = folded;
    __syncthreads();
    return lane_index() < warp_count() ? scratch[lane_index()] : fold_identity(op);
}

RFI_INLINE uint32_t block_fold(rfi_op op, uint32_t value, uint32_t *scratch) {
    return warp_fold(op, fold_each_warp(op, value, scratch));
}

typedef struct scanned {
    uint32_t before; /* the sum over the threads before this one */
    uint32_t total;
} scanned;

RFI_INLINE scanned block_scan(uint32_t value, uint32_t *scratch) {
    uint32_t in_warp = warp_scan(value);
    uint32_t warp_total = fold_each_warp(RFI_OP_SUM, value, scratch);
    bool is_earlier = lane_index() < threadIdx.x / WARP_SIZE;
    scanned sums = {in_warp + warp_fold(RFI_OP_SUM, is_earlier ? warp_total : 0),
                    warp_fold(RFI_OP_SUM, warp_total)};
    return sums;
}
