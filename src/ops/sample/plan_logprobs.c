/* The launches of log-probabilities: top-k's, the totals of the rows' parts, and the results. */
#include "engines/select/select.h"
#include "ops/sample/logprobs.h"
#include "ops/sample/sample.h"

static const rfi_kernel totals_kernel = {
    .name = "logprobs_totals",
    .source = RFI_EMBEDDED("ops/sample/gpu/totals.cu"),
    .constants = {"SPEC_TYPE"},
    .faults = &sample_faults,
};
static const rfi_kernel finish_kernel = {
    .name = "logprobs_finish",
    .source = RFI_EMBEDDED("ops/sample/gpu/logprobs.cu"),
    .constants = {"SPEC_TYPE"},
    .faults = &sample_faults,
};

enum { RESIDENT_WARPS = 40 }; /* Rows are cut into parts until each multiprocessor has this many. */

static rf_status plan_totals(const void *untyped, const rfi_gpu_facts *gpu, const char *strategy,
                             rfi_gpu_plan *plan) {
    (void)strategy;
    const topk_problem *best = &((const logprobs_problem *)untyped)->best;
    int64_t rows = best->segments.rows.count, warps = LOGPROBS_THREADS / 32;
    int64_t batches =
        rfi_divide_up(best->segments.row_length * best->x.size, LOGPROBS_VECTORS * 32 * 16);
    logprobs_settings settings = {
        .parts = rfi_max(rfi_min(RESIDENT_WARPS * gpu->multiprocessors / rows, batches), 1)};
    settings.totals_offset =
        rfi_add_workspace(plan, rows * settings.parts * (int64_t)sizeof(row_totals));
    rfi_add_step(plan, (rfi_variant){&totals_kernel, {best->type}},
                 rfi_divide_up(rows * settings.parts, warps), LOGPROBS_THREADS, &settings,
                 sizeof settings);
    rfi_add_step(plan, (rfi_variant){&finish_kernel, {best->type}}, rfi_divide_up(rows, warps),
                 LOGPROBS_THREADS, &settings, sizeof settings);
    return RF_OK;
}

/* A forced strategy is top-k's. */
rf_status rfi_plan_logprobs(const void *untyped, const rfi_gpu_facts *gpu, const char *strategy,
                            rfi_gpu_plan *plan) {
    logprobs_problem problem = *(const logprobs_problem *)untyped;
    if (problem.best.segments.rows.count == 0)
        return RF_OK;
    rfi_place_best(&problem, rfi_add_operand(plan, rfi_place_best(&problem, NULL)));
    RFI_TRY(
        rfi_add_subplan(plan, rfi_plan_topk, &problem.best, sizeof problem.best, gpu, strategy));
    return rfi_add_subplan(plan, plan_totals, &problem, sizeof problem, gpu, NULL);
}
