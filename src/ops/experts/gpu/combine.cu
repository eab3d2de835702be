/* A warp adds up some columns of a token's results, each times its weight, in order of its pairs.
 * The lanes look up a pair each, and then take a vector each. */
#include "cuda/device/block.cuh"
#include "cuda/device/kernel.cuh"
#include "cuda/device/reals.cuh"
#include "cuda/device/unaligned.cuh"
#include "ops/experts/params.h"

enum { IN_FLIGHT = 8 };

/* Adds up to 32 pairs, from `first` on. One without an expert has no result, and its weight may be
 * anything. */
RFI_INLINE void add_pairs(rfi_type type, rfi_type weights_type, const mixture_problem *problem,
                          int64_t token, int64_t column, uint32_t first, uint64_t *sums,
                          rfi_fault *fault) {
    const rfi_type work = rfi_work_type_of(type);
    const int32_t count = 16 / rfi_size_of(type);
    const gemm_group *whole = &problem->from_experts.whole;
    uint32_t k = problem->from_experts.choices.k, slot = min(first + lane_index(), k - 1);
    uint64_t weight = weight_of_pair(weights_type, work, problem, token, slot);
    uint32_t left = __ballot_sync(ALL_LANES, has_expert(problem, token, slot, fault) &&
                                                 first + lane_index() < k);
    const char *result =
        whole->out.first + (token * k + first) * whole->out.row_stride + column * rfi_size_of(type);
    RFI_ROLLED
    for (uint32_t owner = 0; left; left >>= IN_FLIGHT, owner += IN_FLIGHT) {
        pack results[IN_FLIGHT] = {};
#pragma unroll
        for (uint32_t i = 0; i < IN_FLIGHT; i++, result += whole->out.row_stride)
            load_pack_if((left >> i & 1) && column < whole->columns, rfi_size_of(type), count,
                         result, &results[i]);
#pragma unroll
        for (uint32_t i = 0; i < IN_FLIGHT; i++) {
            uint64_t factor = from_lane(work == RFI_FLOAT64, weight, owner + i);
#pragma unroll
            for (int32_t item = 0; item < count; item++)
                sums[item] = rfi_multiply_add(work, left >> i & 1 ? factor : 0,
                                              real_in(type, work, &results[i], item), sums[item]);
        }
    }
}

#include "constants.h"

KERNEL(MIXTURE_THREADS, 6)
experts_combine(PARAMETER mixture_problem problem, int64_t warps, PARAMETER rfi_context context) {
    const int32_t count = 16 / rfi_size_of(SPEC_RESULTS), size = rfi_size_of(SPEC_OUT);
    int64_t token = block_number() * warp_count() + warp_index();
    int64_t stretch = divmod(&token, warps), column = (stretch * WARP_SIZE + lane_index()) * count;
    int64_t width = problem.from_experts.whole.columns;
    if (is_small_launch())
        prefetch_parameter(&problem, sizeof problem);
    wait_for_previous_kernel();
    let_next_kernel_start();
    if (token >= problem.tokens)
        return;
    uint64_t sums[MOST_REALS] = {};
    rfi_fault fault = {};
    RFI_ROLLED
    for (uint32_t first = 0; first < problem.from_experts.choices.k; first += WARP_SIZE)
        add_pairs(SPEC_RESULTS, SPEC_WEIGHTS, &problem, token, column, first, sums, &fault);
    pack packed = pack_reals(rfi_work_type_of(SPEC_RESULTS), SPEC_OUT, count, sums);
    rfi_line out = gemm_row(SPEC_OUT, problem.out, token, 0);
    if (gemm_is_aligned(SPEC_OUT, problem.out) && column + count <= width)
        store_pack(size, count, rfi_at(out, column), &packed);
    else
        scatter_pack(size, count, out, column, width, &packed);
    if (fault.rule != RFI_FAULT_NONE && stretch == 0)
        report_fault(&context, fault);
}
