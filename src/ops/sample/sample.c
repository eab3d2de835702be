/* This file checks the arguments of rf_sample, and then picks the back end. */
#include "ops/sample/sample.h"

#include <inttypes.h>

#include "core/convert.h"
#include "core/scalar.h"
#include "core/segments.h"
#include "engines/run.h"

#define FIELD(member, kind) RFI_FIELD(rf_sample_args, member, kind)
static const rf_field fields[] = {
    {FIELD(logits, TENSOR), .types = RF_TYPES_FLOAT},
    {FIELD(uniform, SCALAR), .types = RF_TYPES_FLOAT, .required = true},
    {FIELD(out, TENSOR), .types = RF_TYPES_INDEX, .written = true},
    {FIELD(logprobs, TENSOR), .types = RF_TYPES_FLOAT, .written = true, .optional = true},
    {FIELD(temperature, SCALAR), .types = RF_TYPES_FLOAT},
    {FIELD(top_k, SCALAR), .types = RF_TYPES_INDEX},
    {FIELD(top_p, SCALAR), .types = RF_TYPES_FLOAT},
    {FIELD(min_p, SCALAR), .types = RF_TYPES_FLOAT},
};

RFI_DEFINE_OPERATION(sample, fields);

/* A tensor without dimensions serves every row. */
static rf_status match_tensor(const char *name, const rf_tensor *tensor, sample_problem *problem,
                              rfi_operand *operand) {
    problem->has_tensors = true;
    if (tensor->ndim > 0)
        return rfi_match_rows(name, tensor, &problem->rows, NULL, operand);
    *operand = rfi_operand_of(tensor, 0);
    return RF_OK;
}

static rf_status match_real(int32_t setting, rf_scalar given, sample_problem *problem) {
    static const char *const names[SAMPLE_REALS] = {"uniform", "temperature", "top_p", "min_p"};
    if (given.kind == RF_SCALAR_TENSOR) {
        problem->real_types[setting] = rfi_type_in(given.tensor);
        return match_tensor(names[setting], given.tensor, problem, &problem->reals[setting]);
    }
    if (given.kind == RF_SCALAR_UNSET)
        return RF_OK;
    problem->numbers[setting] = rfi_as_float(rfi_narrow(RFI_FLOAT32, rfi_real_of(given)));
    if (is_allowed(setting, problem->numbers[setting]))
        return RF_OK;
    rfi_text got = {0};
    rfi_append_number(&got, given);
    return RFI_FAIL(RF_ERROR_VALUE, "%s, got %s",
                    rfi_fault_rule(&sample_faults, SAMPLE_FAULT_UNIFORM + setting), got.chars);
}

static rf_status match_settings(const rf_sample_args *args, sample_problem *problem) {
    RFI_TRY(match_real(SAMPLE_UNIFORM, args->uniform, problem));
    RFI_TRY(match_real(SAMPLE_TEMPERATURE, args->temperature, problem));
    RFI_TRY(match_real(SAMPLE_TOP_P, args->top_p, problem));
    RFI_TRY(match_real(SAMPLE_MIN_P, args->min_p, problem));
    if (args->top_k.kind == RF_SCALAR_TENSOR)
        return match_tensor("top_k", args->top_k.tensor, problem, &problem->top_k);
    if (args->top_k.kind == RF_SCALAR_UNSET)
        return RF_OK;
    return rfi_element_of("top_k", args->top_k, RFI_INT64, (uint64_t *)&problem->top_k_number);
}

rf_status rfi_match_sample(const rf_sample_args *args, sample_problem *problem) {
    const rf_tensor *logits = args->logits;
    RFI_TRY(rfi_check_dimensions("logits", logits, 1, RF_MAX_DIMS));
    int64_t length = logits->shape[logits->ndim - 1];
    if (length > SAMPLE_LONGEST_ROW)
        return RFI_FAIL(RF_ERROR_VALUE,
                        "logits must have rows of at most 2^20 elements, got %" PRId64, length);
    if (args->logprobs && !rf_dtype_equal(args->logprobs->dtype, RF_FLOAT32))
        return RFI_FAIL(RF_ERROR_TYPE, "logprobs must be float32, got %s",
                        rf_dtype_name(args->logprobs->dtype));
    *problem = (sample_problem){.rows = rfi_rows_of(logits->ndim - 1, logits->shape),
                                .length = (uint32_t)length,
                                .type = rfi_type_in(logits),
                                .logits = rfi_operand_of(logits, logits->ndim - 1),
                                .numbers = {[SAMPLE_TEMPERATURE] = 1, [SAMPLE_TOP_P] = 1}};
    RFI_TRY(rfi_match_rows("out", args->out, &problem->rows, NULL, &problem->tokens));
    RFI_TRY(rfi_match_rows("logprobs", args->logprobs, &problem->rows, NULL, &problem->logprobs));
    RFI_TRY(match_settings(args, problem));

    rfi_operand *operands[] = {&problem->logits,   &problem->tokens,   &problem->logprobs,
                               &problem->top_k,    &problem->reals[0], &problem->reals[1],
                               &problem->reals[2], &problem->reals[3]};
    rfi_merge_rows(&problem->rows, operands, RFI_COUNT(operands));
    return RF_OK;
}

rf_status rf_sample(const rf_sample_args *args, const rf_exec *exec) {
    rfi_call call;
    sample_problem problem;
    RFI_TRY(rfi_begin_call(&call, &rfi_sample_operation, args, exec));
    RFI_TRY(rfi_match_sample(args, &problem));
    return rfi_run(&call, RFI_CPU_KERNELS(rfi_sample_on_cpu), rfi_plan_sample, &problem);
}
