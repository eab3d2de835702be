/* The launches of a mixture of experts: a sort of many pairs by expert, the two products, and the
 * tokens' sums. docs/kernels/experts.md describes them. */
#include "engines/gemm/gemm.h"
#include "engines/group/group.h"
#include "ops/experts/experts.h"

static const rfi_kernel flatten_kernel = {
    .name = "experts_flatten",
    .source = RFI_EMBEDDED("ops/experts/gpu/flatten.cu"),
    .faults = &mixture_faults,
};
static const rfi_kernel combine_kernel = {
    .name = "experts_combine",
    .source = RFI_EMBEDDED("ops/experts/gpu/combine.cu"),
    .constants = {"SPEC_RESULTS", "SPEC_WEIGHTS", "SPEC_OUT"},
    .faults = &mixture_faults,
};

static const struct {
    int64_t stream_pairs, stream_pairs_per_expert;
} policy = {
    /* Up to this many pairs stream their experts' weights, with no sort. Each warp then reads every
     * pair's expert, and takes up to 8 pairs at a time. */
    .stream_pairs = 64,
    .stream_pairs_per_expert = 4,
};

static bool streams(const gemm_problem *product, const char *strategy) {
    if (strategy)
        return strncmp(strategy, "stream", strlen("stream")) == 0;
    return product->whole.rows <=
           rfi_min(policy.stream_pairs, policy.stream_pairs_per_expert * product->groups);
}

static rf_status plan_flatten(const void *untyped, const rfi_gpu_facts *gpu, const char *strategy,
                              rfi_gpu_plan *plan) {
    (void)gpu, (void)strategy;
    int64_t pairs = ((const mixture_problem *)untyped)->from_experts.whole.rows;
    rfi_add_step(plan, (rfi_variant){.kernel = &flatten_kernel},
                 rfi_divide_up(pairs, MIXTURE_THREADS), MIXTURE_THREADS, &pairs, sizeof pairs);
    return RF_OK;
}

/* A warp has 32 vectors of a token's results. It checks the ids even if there are none. */
static rf_status plan_combine(const void *untyped, const rfi_gpu_facts *gpu, const char *strategy,
                              rfi_gpu_plan *plan) {
    (void)gpu, (void)strategy;
    const mixture_problem *problem = untyped;
    const gemm_problem *product = &problem->from_experts;
    int64_t warps = rfi_max(rfi_divide_up(product->whole.out.row_stride, 32 * 16), 1);
    rfi_add_step(plan,
                 (rfi_variant){&combine_kernel,
                               {product->spec.out, problem->weights_type, problem->out_type}},
                 rfi_divide_up(problem->tokens * warps, MIXTURE_THREADS / 32), MIXTURE_THREADS,
                 &warps, sizeof warps);
    return RF_OK;
}

static rf_status add_product(const gemm_problem *product, const rfi_gpu_facts *gpu,
                             const char *strategy, rfi_gpu_plan *plan) {
    gemm_job job = {.problem = *product};
    return rfi_add_subplan(plan, rfi_plan_gemm, &job, sizeof job, gpu, strategy);
}

/* A forced strategy is the products'. */
rf_status rfi_plan_mixture(const void *untyped, const rfi_gpu_facts *gpu, const char *strategy,
                           rfi_gpu_plan *plan) {
    mixture_problem problem = *(const mixture_problem *)untyped;
    int64_t pairs = problem.from_experts.whole.rows;
    if (pairs == 0 && (problem.tokens == 0 || problem.from_experts.whole.columns == 0))
        return RF_OK;
    plan->strategy = "stream";
    group_problem sorting,
        *grouping = pairs == 0 || streams(&problem.from_experts, strategy) ? NULL : &sorting;
    rfi_place_mixture(&problem, grouping,
                      rfi_add_operand(plan, rfi_place_mixture(&problem, grouping, NULL)));
    if (grouping) {
        RFI_TRY(rfi_add_subplan(plan, plan_flatten, &problem, sizeof problem, gpu, NULL));
        RFI_TRY(rfi_add_subplan(plan, rfi_plan_group, grouping, sizeof *grouping, gpu, NULL));
    }
    RFI_TRY(add_product(&problem.to_experts, gpu, strategy, plan));
    RFI_TRY(add_product(&problem.from_experts, gpu, strategy, plan));
    return rfi_add_subplan(plan, plan_combine, &problem, sizeof problem, gpu, NULL);
}
