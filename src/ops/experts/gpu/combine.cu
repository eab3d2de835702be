/* A thread adds up one vector of a token's results, each times its weight, in order of its pairs.
 */
#include "cuda/device/kernel.cuh"
#include "cuda/device/reals.cuh"
#include "cuda/device/unaligned.cuh"
#include "ops/experts/params.h"

enum { IN_FLIGHT = 8 };

/* Adds the pairs from `first` on. One without an expert has no result, and its weight may be
 * anything. */
RFI_INLINE void add_pairs(rfi_type type, rfi_type weights_type, const mixture_problem *problem,
                          int64_t token, int64_t column, uint32_t first, uint64_t *sums,
                          rfi_fault *fault) {
    const rfi_type work = rfi_work_type_of(type);
    const int32_t count = 16 / rfi_size_of(type);
    const gemm_group *whole = &problem->from_experts.whole;
    uint32_t k = problem->from_experts.choices.k;
    bool counts[IN_FLIGHT];
    uint64_t weights[IN_FLIGHT];
    pack results[IN_FLIGHT];
#pragma unroll
    for (uint32_t i = 0; i < IN_FLIGHT; i++) {
        uint32_t slot = min(first + i, k - 1);
        counts[i] =
            has_expert(problem, token, slot, fault) & first + i < k & column < whole->columns;
        weights[i] = weight_of_pair(weights_type, work, problem, token, slot);
    }
#pragma unroll
    for (uint32_t i = 0; i < IN_FLIGHT; i++)
        results[i] = load_reals_if(counts[i], type, count,
                                   gemm_row(type, whole->out, token * k + first + i, 0), column);
    issue_loads();
#pragma unroll
    for (uint32_t i = 0; i < IN_FLIGHT; i++)
#pragma unroll
        for (int32_t item = 0; counts[i] && item < count; item++)
            sums[item] = rfi_multiply_add(work, weights[i], real_in(type, work, &results[i], item),
                                          sums[item]);
}

#include "constants.h"

KERNEL(MIXTURE_THREADS, 4)
experts_combine(PARAMETER mixture_problem problem, int64_t vectors, PARAMETER rfi_context context) {
    const int32_t count = 16 / rfi_size_of(SPEC_RESULTS), size = rfi_size_of(SPEC_OUT);
    int64_t token = block_number() * MIXTURE_THREADS + threadIdx.x,
            column = count * divmod(&token, vectors);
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
    for (uint32_t first = 0; first < problem.from_experts.choices.k; first += IN_FLIGHT)
        add_pairs(SPEC_RESULTS, SPEC_WEIGHTS, &problem, token, column, first, sums, &fault);
    pack packed = pack_reals(rfi_work_type_of(SPEC_RESULTS), SPEC_OUT, count, sums);
    rfi_line out = gemm_row(SPEC_OUT, problem.out, token, 0);
    if (gemm_is_aligned(SPEC_OUT, problem.out) && column + count <= width)
        store_pack(size, count, rfi_at(out, column), &packed);
    else
        scatter_pack(size, count, out, column, width, &packed);
    if (fault.rule != RFI_FAULT_NONE && column == 0)
        report_fault(&context, fault);
}
