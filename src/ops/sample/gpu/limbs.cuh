/* These functions sum and scan integers under 2^63. Warp reductions and shared-memory atomics are
 * fast only at 32 bits, so a sum goes through them in limbs that leave room for carries. */
#pragma once

#include "cuda/device/block.cuh"

enum { LIMBS = 3, LIMB_BITS = 21 };

RFI_INLINE uint32_t limb_of(uint64_t value, uint32_t limb) {
    return (uint32_t)(value >> limb * LIMB_BITS) & ((1u << LIMB_BITS) - 1);
}

RFI_INLINE uint64_t sum_of_limbs(const uint32_t *limbs) {
    return limbs[0] + ((uint64_t)limbs[1] << LIMB_BITS) + ((uint64_t)limbs[2] << 2 * LIMB_BITS);
}

/* Two limbs, the low one first, are enough for 2^10 values of up to 2^42. */
RFI_INLINE uint64_t sum_of_pair(uint2 limbs) {
    return limbs.x + ((uint64_t)limbs.y << LIMB_BITS);
}

/* Returns the two limbs of a weight, truncated. Each lands in the fraction of a sum with a power of
 * two, which is several times as fast as a conversion to 64 bits. */
RFI_INLINE uint2 limbs_of_weight(float weight) {
    const float low_carrier = 0x1p23F, high_carrier = low_carrier * (1 << LIMB_BITS);
    float high = __fadd_rz(weight, high_carrier);
    float low = __fadd_rz(weight - (high - high_carrier), low_carrier);
    return make_uint2(rfi_float_bits(low) - rfi_float_bits(low_carrier),
                      rfi_float_bits(high) - rfi_float_bits(high_carrier));
}

RFI_INLINE uint2 warp_sum_pair(uint2 limbs) {
    return make_uint2(warp_fold(RFI_OP_SUM, limbs.x), warp_fold(RFI_OP_SUM, limbs.y));
}

/* The PTX makes predicated adds, where the compiler would select and then add. */
RFI_INLINE void add_pair_if(uint32_t is_wanted, uint2 *sum, uint2 limbs) {
    asm("{ .reg .pred wanted; setp.ne.u32 wanted, %4, 0;\n"
        "  @wanted add.u32 %0, %0, %2; @wanted add.u32 %1, %1, %3; }"
        : "+r"(sum->x), "+r"(sum->y)
        : "r"(limbs.x), "r"(limbs.y), "r"(is_wanted));
}

RFI_INLINE uint64_t warp_sum_wide(uint64_t value) {
    uint32_t limbs[LIMBS];
#pragma unroll
    for (uint32_t limb = 0; limb < LIMBS; limb++)
        limbs[limb] = warp_fold(RFI_OP_SUM, limb_of(value, limb));
    return sum_of_limbs(limbs);
}

/* Up to 2^11 warps may add to one set of limbs. */
RFI_INLINE void warp_add_to_limbs(uint32_t *limbs, uint64_t value) {
    uint64_t sum = warp_sum_wide(value);
    uint32_t lane = lane_index_here();
    if (lane < LIMBS)
        atomicAdd(&limbs[lane], limb_of(sum, lane));
}

typedef struct wide_scan {
    uint64_t before, total;
} wide_scan;

/* This is block_scan for 64-bit values. It has a barrier. */
RFI_INLINE wide_scan block_scan_wide(uint64_t value, uint64_t *scratch) {
    uint64_t through = value;
#pragma unroll
    for (uint32_t distance = 1; distance < WARP_SIZE; distance *= 2) {
        uint64_t earlier = __shfl_up_sync(ALL_LANES, through, distance);
        through += lane_index() >= distance ? earlier : 0;
    }
    if (lane_index() == WARP_SIZE - 1)
        scratch[threadIdx.x / WARP_SIZE] = through;
    __syncthreads();
    uint64_t of_warp = lane_index() < warp_count() ? scratch[lane_index()] : 0;
    bool is_earlier = lane_index() < threadIdx.x / WARP_SIZE;
    wide_scan sums = {through - value + warp_sum_wide(is_earlier ? of_warp : 0),
                      warp_sum_wide(of_warp)};
    return sums;
}
