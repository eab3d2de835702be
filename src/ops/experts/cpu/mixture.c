/* A mixture of experts on the CPU: it sorts the pairs by expert, runs the two products, and adds up
 * each token's results. Only that last stage writes the output, and it cannot fail. */
#include <stdlib.h>

#include "cpu/chunks.h"
#include "cpu/pool.h"
#include "engines/gemm/gemm.h"
#include "engines/group/group.h"
#include "ops/experts/experts.h"

enum { CHUNK = 1024 };

typedef struct job {
    mixture_problem problem;
    int64_t tokens_per_task;
} job;

static void combine_chunk(const mixture_problem *problem, int64_t token, int64_t column,
                          int32_t count) {
    const gemm_problem *product = &problem->from_experts;
    rfi_type type = product->spec.out, work = rfi_work_type_of(type);
    uint64_t sums[CHUNK], term[CHUNK];
    memset(sums, 0, (size_t)count * (size_t)rfi_size_of(work));
    for (int64_t slot = 0, pair = token * product->choices.k; slot < product->choices.k;
         slot++, pair++) {
        if (problem->flat_experts[pair] < 0)
            continue;
        const char *results = rfi_read_chunk(type, gemm_row(type, product->whole.out, pair, column),
                                             work, count, (char *)term);
        rfi_scale_chunk(work, results,
                        weight_of_pair(problem->weights_type, work, problem, token, slot),
                        (char *)term, count);
        rfi_add_chunks(work, (char *)sums, (char *)term, (char *)sums, count);
    }
    rfi_write_chunk(work, (char *)sums, problem->out_type,
                    gemm_row(problem->out_type, problem->out, token, column), count);
}

static void combine_tokens(void *context, int64_t task, int32_t worker) {
    (void)worker;
    const job *work = context;
    const mixture_problem *problem = &work->problem;
    int64_t first = task * work->tokens_per_task, width = problem->from_experts.whole.columns;
    for (int64_t token = first; token < rfi_min(first + work->tokens_per_task, problem->tokens);
         token++)
        for (int64_t column = 0; column < width; column += CHUNK)
            combine_chunk(problem, token, column, (int32_t)rfi_min(width - column, CHUNK));
}

static rf_status flatten_experts(const mixture_problem *problem) {
    const gemm_problem *product = &problem->from_experts;
    rfi_fault fault = {0};
    for (int64_t pair = 0; pair < product->whole.rows && !fault.rule; pair++)
        flatten_expert(problem, pair / product->choices.k, pair % product->choices.k, &fault);
    return fault.rule ? rfi_refuse_fault(&mixture_faults, fault, "") : RF_OK;
}

static rf_status run_layer(const rfi_call *call, job *work, const group_problem *grouping) {
    const mixture_problem *problem = &work->problem;
    const gemm_problem *last = &problem->from_experts;
    RFI_TRY(flatten_experts(problem));
    RFI_TRY(RFI_THIS_ISA(rfi_group_on_cpu)(call, grouping));
    RFI_TRY(RFI_THIS_ISA(rfi_gemm_on_cpu)(call, &(gemm_job){.problem = problem->to_experts}));
    RFI_TRY(RFI_THIS_ISA(rfi_gemm_on_cpu)(call, &(gemm_job){.problem = *last}));
    work->tokens_per_task =
        rfi_units_per_task(problem->tokens, last->whole.columns * last->choices.k + 1);
    if (last->whole.columns > 0)
        rfi_parallel_for(rfi_thread_count(call->exec->threads),
                         rfi_divide_up(problem->tokens, work->tokens_per_task), combine_tokens,
                         work);
    return RF_OK;
}

rf_status RFI_THIS_ISA(rfi_mixture_on_cpu)(const rfi_call *call, const void *untyped) {
    job work = {.problem = *(const mixture_problem *)untyped};
    if (call->exec->plan) {
        rfi_announce_cpu_plan(call, work.problem.tokens ? "tiles" : "none",
                              rfi_thread_count(call->exec->threads));
        return RF_OK;
    }
    group_problem grouping;
    char *scratch;
    RFI_TRY(rfi_allocate_scratch(rfi_place_mixture(&work.problem, &grouping, NULL), &scratch));
    rfi_place_mixture(&work.problem, &grouping, scratch);
    rf_status status = run_layer(call, &work, &grouping);
    free(scratch);
    return status;
}
