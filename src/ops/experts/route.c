/* This file checks the arguments of rf_route, and plans its one launch. */
#include <inttypes.h>
#include <math.h>

#include "core/convert.h"
#include "core/segments.h"
#include "engines/run.h"
#include "ops/experts/experts.h"

static const char *const scores[] = {"softmax", "sigmoid", NULL};

#define FIELD(member, kind) RFI_FIELD(rf_route_args, member, kind)
static const rf_field fields[] = {
    {FIELD(logits, TENSOR), .types = RF_TYPES_FLOAT},
    {FIELD(k, INTEGER), .minimum = 0},
    {FIELD(weights, TENSOR), .types = RF_TYPES_FLOAT, .written = true},
    {FIELD(experts, TENSOR), .types = RF_TYPES_INDEX, .written = true},
    {FIELD(bias, TENSOR), .types = RF_TYPES_FLOAT, .optional = true},
    {FIELD(expert_groups, INTEGER), .minimum = 0},
    {FIELD(top_groups, INTEGER), .minimum = 0},
    {FIELD(score, CHOICE), .choices = scores},
    {FIELD(unnormalized, FLAG)},
    {FIELD(scale, SCALAR)},
};

RFI_DEFINE_OPERATION(route, fields);

static rf_status match_counts(const rf_route_args *args, int64_t experts, route_spec *spec) {
    int64_t groups = rfi_max(args->expert_groups, 1), top_groups = rfi_max(args->top_groups, 1);
    if (experts > ROUTE_MOST_EXPERTS)
        return RFI_FAIL(RF_ERROR_VALUE, "logits must have at most %d experts, got %" PRId64,
                        ROUTE_MOST_EXPERTS, experts);
    if (experts % groups != 0 || groups > rfi_max(experts, 1))
        return RFI_FAIL(RF_ERROR_VALUE,
                        "expert_groups must divide the %" PRId64 " experts, got %" PRId64, experts,
                        groups);
    if (top_groups > groups)
        return RFI_FAIL(RF_ERROR_VALUE,
                        "top_groups must be at most expert_groups, %" PRId64 ", got %" PRId64,
                        groups, top_groups);
    if (args->k > experts / groups * top_groups)
        return RFI_FAIL(RF_ERROR_VALUE,
                        "k must be at most the %" PRId64 " experts that take part, got %" PRId64,
                        experts / groups * top_groups, args->k);
    bool all_take_part = top_groups == groups;
    *spec = (route_spec){.type = rfi_type_in(args->logits),
                         .bias = rfi_type_in(args->bias),
                         .score = args->score,
                         .experts = (int32_t)experts,
                         .groups = all_take_part ? 1 : (int32_t)groups,
                         .top_groups = all_take_part ? 1 : (int32_t)top_groups,
                         .k = (int32_t)args->k};
    return RF_OK;
}

static rf_status match_scale(rf_scalar given, float *scale) {
    *scale = rfi_as_float(rfi_narrow(RFI_FLOAT32, rfi_real_or(given, 1)));
    if (isfinite(*scale))
        return RF_OK;
    rfi_text got = {0};
    rfi_append_number(&got, given);
    return RFI_FAIL(RF_ERROR_VALUE, "scale must be finite as a float32, got %s", got.chars);
}

static rf_status match_route(const rf_route_args *args, route_problem *problem) {
    const rf_tensor *logits = args->logits;
    RFI_TRY(rfi_check_dimensions("logits", logits, 1, RF_MAX_DIMS));
    int64_t experts = logits->shape[logits->ndim - 1];
    *problem = (route_problem){.renormalizes = !args->unnormalized,
                               .rows = rfi_rows_of(logits->ndim - 1, logits->shape),
                               .logits = rfi_operand_of(logits, logits->ndim - 1)};
    RFI_TRY(match_counts(args, experts, &problem->spec));
    RFI_TRY(match_scale(args->scale, &problem->scale));
    RFI_TRY(rfi_match_line("bias", args->bias, experts, &problem->bias));
    RFI_TRY(rfi_check_type("weights", args->weights, RFI_FLOAT32));
    RFI_TRY(rfi_match_rows("weights", args->weights, &problem->rows, &args->k, &problem->weights));
    RFI_TRY(rfi_match_rows("experts", args->experts, &problem->rows, &args->k, &problem->experts));
    rfi_operand *operands[] = {&problem->logits, &problem->weights, &problem->experts};
    rfi_merge_rows(&problem->rows, operands, RFI_COUNT(operands));
    return RF_OK;
}

rf_status rf_route(const rf_route_args *args, const rf_exec *exec) {
    rfi_call call;
    route_problem problem;
    RFI_TRY(rfi_begin_call(&call, &rfi_route_operation, args, exec));
    RFI_TRY(match_route(args, &problem));
    return rfi_run(&call, RFI_CPU_KERNELS(rfi_route_on_cpu), rfi_plan_route, &problem);
}

static const rfi_kernel kernel = {
    .name = "route_warps",
    .source = RFI_EMBEDDED("ops/experts/gpu/route.cu"),
    .constants = {"SPEC_TYPE", "SPEC_BIAS", "SPEC_SCORE", "SPEC_EXPERTS", "SPEC_GROUPS",
                  "SPEC_TOP_GROUPS", "SPEC_K", "SPEC_PLAIN"},
};

/* There is one strategy, so a forced one, meant for the calls around this, is ignored. */
rf_status rfi_plan_route(const void *untyped, const rfi_gpu_facts *gpu, const char *strategy,
                         rfi_gpu_plan *plan) {
    (void)strategy;
    const route_problem *problem = untyped;
    const route_spec *spec = &problem->spec;
    if (problem->rows.count == 0 || spec->k == 0)
        return RF_OK;
    int64_t warps = rfi_min(gpu->shared_bytes / route_warp_bytes(*spec), ROUTE_MOST_THREADS / 32);
    bool is_plain = problem->rows.dims <= 1 && problem->logits.step == problem->logits.size &&
                    problem->bias.step == problem->bias.size;
    rfi_variant variant = {&kernel,
                           {spec->type, spec->bias, spec->score, spec->experts, spec->groups,
                            spec->top_groups, spec->k, is_plain}};
    rfi_add_step(plan, variant, rfi_divide_up(problem->rows.count, warps), (int32_t)warps * 32,
                 &warps, sizeof warps)
        ->shared_bytes = (int32_t)(warps * route_warp_bytes(*spec));
    plan->strategy = "warps";
    return RF_OK;
}
