/* This file checks the arguments of rf_logprobs, and then picks the back end. */
#include "ops/sample/logprobs.h"

#include "core/segments.h"
#include "engines/run.h"
#include "ops/sample/sample.h"

#define FIELD(member, kind) RFI_FIELD(rf_logprobs_args, member, kind)
static const rf_field fields[] = {
    {FIELD(logits, TENSOR), .types = RF_TYPES_FLOAT},
    {FIELD(tokens, SCALAR), .types = RF_TYPES_INDEX, .required = true},
    {FIELD(top, INTEGER), .minimum = 0},
    {FIELD(logprobs, TENSOR), .types = RF_TYPES_FLOAT, .written = true},
    {FIELD(ranks, TENSOR), .types = RF_TYPES_INDEX, .written = true},
    {FIELD(top_logprobs, TENSOR), .types = RF_TYPES_FLOAT, .written = true, .optional = true},
    {FIELD(top_tokens, TENSOR), .types = RF_TYPES_INDEX, .written = true, .optional = true},
};

RFI_DEFINE_OPERATION(logprobs, fields);

static rf_status match_tokens(rf_scalar given, logprobs_problem *problem) {
    const rfi_segments *segments = &problem->best.segments;
    RFI_TRY(rfi_match_integers("tokens", given, &segments->rows, &problem->tokens));
    bool is_bad =
        given.kind == RF_SCALAR_UNSIGNED
            ? problem->tokens.number >= (uint64_t)segments->row_length
            : is_bad_token((int64_t)problem->tokens.number, (uint32_t)segments->row_length);
    return is_bad && given.kind != RF_SCALAR_TENSOR ? rfi_refuse_setting(SAMPLE_FAULT_TOKEN, given)
                                                    : RF_OK;
}

static rf_status match_outputs(const rf_logprobs_args *args, logprobs_problem *problem) {
    const rfi_rows *rows = &problem->best.segments.rows;
    if (args->top > 0 && !(args->top_logprobs && args->top_tokens))
        return RFI_FAIL(RF_ERROR_TYPE, "%s must be given unless top is 0, got none",
                        args->top_logprobs ? "top_tokens" : "top_logprobs");
    RFI_TRY(rfi_check_type("logprobs", args->logprobs, RFI_FLOAT32));
    RFI_TRY(rfi_check_type("top_logprobs", args->top_logprobs, RFI_FLOAT32));
    RFI_TRY(rfi_match_rows("logprobs", args->logprobs, rows, NULL, &problem->logprobs));
    RFI_TRY(rfi_match_rows("ranks", args->ranks, rows, NULL, &problem->ranks));
    RFI_TRY(rfi_match_rows("top_logprobs", args->top_logprobs, rows, &args->top,
                           &problem->top_logprobs));
    return rfi_match_rows("top_tokens", args->top_tokens, rows, &args->top, &problem->best.indices);
}

static rf_status match_logprobs(const rf_logprobs_args *args, logprobs_problem *problem) {
    rfi_type type = rfi_type_in(args->logits);
    *problem = (logprobs_problem){.best = {.k = rfi_max(args->top, 1),
                                           .padding = rfi_types[type].lowest,
                                           .type = type,
                                           .order = TOPK_BY_VALUE},
                                  .top = args->top};
    topk_problem *best = &problem->best;
    uint32_t length;
    RFI_TRY(rfi_match_logits(args->logits, &best->segments.rows, &length));
    best->segments.row_length = length;
    best->most_wanted = (uint32_t)rfi_min(best->k, length);
    best->x = rfi_operand_of(args->logits, args->logits->ndim - 1);
    RFI_TRY(match_tokens(args->tokens, problem));
    RFI_TRY(match_outputs(args, problem));
    rfi_operand *operands[] = {&best->x,           &best->indices,  &problem->tokens.tensor,
                               &problem->logprobs, &problem->ranks, &problem->top_logprobs};
    rfi_merge_rows(&best->segments.rows, operands, RFI_COUNT(operands));
    return RF_OK;
}

rf_status rf_logprobs(const rf_logprobs_args *args, const rf_exec *exec) {
    rfi_call call;
    logprobs_problem problem;
    RFI_TRY(rfi_begin_call(&call, &rfi_logprobs_operation, args, exec));
    RFI_TRY(match_logprobs(args, &problem));
    return rfi_run(&call, RFI_CPU_KERNELS(rfi_logprobs_on_cpu), rfi_plan_logprobs, &problem);
}

static rfi_operand next_array(const topk_problem *best, int32_t size, char *base, int64_t *bytes) {
    const rfi_rows *rows = &best->segments.rows;
    rfi_operand array = {base ? base + *bytes : NULL, size, size, {0}};
    int64_t stride = best->k * size;
    for (int32_t dim = rows->dims - 1; dim >= 0; stride *= rows->extent[dim--])
        array.row_stride[dim] = stride;
    *bytes += rfi_round_up(stride, 128);
    return array;
}

int64_t rfi_place_best(logprobs_problem *problem, char *base) {
    topk_problem *best = &problem->best;
    int64_t bytes = 0;
    best->values = next_array(best, best->x.size, base, &bytes);
    if (problem->top == 0)
        best->indices = next_array(best, sizeof(int32_t), base, &bytes);
    return bytes;
}
