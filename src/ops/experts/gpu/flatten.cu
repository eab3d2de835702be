/* A thread copies one pair's expert into the line that the sort takes. */
#include "cuda/device/kernel.cuh"
#include "ops/experts/params.h"

KERNEL(MIXTURE_THREADS, 4)
experts_flatten(PARAMETER mixture_problem problem, int64_t pairs, PARAMETER rfi_context context) {
    int64_t pair = block_number() * MIXTURE_THREADS + threadIdx.x, token = pair;
    int64_t slot = divmod(&token, problem.from_experts.choices.k);
    wait_for_previous_kernel();
    let_next_kernel_start();
    rfi_fault reported_later;
    if (pair < pairs)
        flatten_expert(&problem, token, slot, &reported_later);
}
