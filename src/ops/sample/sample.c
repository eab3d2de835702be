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
    {FIELD(uniform, SCALAR), .types = RF_TYPES_FLOAT},
    {FIELD(out, TENSOR), .types = RF_TYPES_INDEX, .written = true},
    {FIELD(logprobs, TENSOR), .types = RF_TYPES_FLOAT, .written = true, .optional = true},
    {FIELD(temperature, SCALAR), .types = RF_TYPES_FLOAT},
    {FIELD(top_k, SCALAR), .types = RF_TYPES_INDEX},
    {FIELD(top_p, SCALAR), .types = RF_TYPES_FLOAT},
    {FIELD(min_p, SCALAR), .types = RF_TYPES_FLOAT},
    {FIELD(seed, SCALAR), .types = RF_TYPES_INTEGER},
    {FIELD(step, SCALAR), .types = RF_TYPES_INTEGER},
    {FIELD(allowed, TENSOR), .types = RF_TYPES_INDEX, .optional = true},
    {FIELD(bias_tokens, TENSOR), .types = RF_TYPES_INDEX, .optional = true},
    {FIELD(bias_values, TENSOR), .types = RF_TYPES_FLOAT, .optional = true},
    {FIELD(history, TENSOR), .types = RF_TYPES_INDEX, .optional = true},
    {FIELD(prompt_lengths, SCALAR), .types = RF_TYPES_INDEX},
    {FIELD(repetition_penalty, SCALAR), .types = RF_TYPES_FLOAT},
    {FIELD(frequency_penalty, SCALAR), .types = RF_TYPES_FLOAT},
    {FIELD(presence_penalty, SCALAR), .types = RF_TYPES_FLOAT},
};

RFI_DEFINE_OPERATION(sample, fields);

/* A tensor without dimensions serves every row. */
static rf_status match_tensor(const char *name, const rf_tensor *tensor, const rfi_rows *rows,
                              rfi_operand *operand) {
    if (tensor->ndim > 0)
        return rfi_match_rows(name, tensor, rows, NULL, operand);
    *operand = rfi_operand_of(tensor, 0);
    return RF_OK;
}

static const char *const real_names[SAMPLE_ALL_REALS] = {
    "uniform",           "temperature",     "top_p", "min_p", "repetition_penalty",
    "frequency_penalty", "presence_penalty"};

rf_status rfi_refuse_setting(int32_t rule, rf_scalar given) {
    rfi_text got = {0};
    rfi_append_number(&got, given);
    return RFI_FAIL(RF_ERROR_VALUE, "%s, got %s", rfi_fault_rule(&sample_faults, rule), got.chars);
}

/* An unset number leaves the default in `number`. */
static rf_status match_number(int32_t setting, rf_scalar given, float *number) {
    if (given.kind == RF_SCALAR_UNSET)
        return RF_OK;
    *number = rfi_as_float(rfi_narrow(RFI_FLOAT32, rfi_real_of(given)));
    return is_allowed(setting, *number) ? RF_OK
                                        : rfi_refuse_setting(SAMPLE_FAULT_UNIFORM + setting, given);
}

static rf_status match_real(int32_t setting, rf_scalar given, sample_problem *problem) {
    if (given.kind != RF_SCALAR_TENSOR)
        return match_number(setting, given, &problem->numbers[setting]);
    problem->real_types[setting] = rfi_type_in(given.tensor);
    return match_tensor(real_names[setting], given.tensor, &problem->rows,
                        &problem->reals[setting]);
}

static rf_status match_settings(const rf_sample_args *args, sample_problem *problem) {
    RFI_TRY(match_real(SAMPLE_UNIFORM, args->uniform, problem));
    RFI_TRY(match_real(SAMPLE_TEMPERATURE, args->temperature, problem));
    RFI_TRY(match_real(SAMPLE_TOP_P, args->top_p, problem));
    RFI_TRY(match_real(SAMPLE_MIN_P, args->min_p, problem));
    if (args->top_k.kind == RF_SCALAR_TENSOR)
        return match_tensor("top_k", args->top_k.tensor, &problem->rows, &problem->top_k);
    if (args->top_k.kind == RF_SCALAR_UNSET)
        return RF_OK;
    return rfi_element_of("top_k", args->top_k, RFI_INT64, (uint64_t *)&problem->top_k_number);
}

rf_status rfi_match_integers(const char *name, rf_scalar given, const rfi_rows *rows,
                             row_setting *setting) {
    *setting = (row_setting){.type = rfi_type_in(rfi_tensor_of_scalar(given))};
    if (given.kind == RF_SCALAR_TENSOR)
        return match_tensor(name, given.tensor, rows, &setting->tensor);
    if (given.kind == RF_SCALAR_UNSET)
        return RF_OK;
    return rfi_element_of(name, given, given.kind == RF_SCALAR_UNSIGNED ? RFI_UINT64 : RFI_INT64,
                          &setting->number);
}

/* Numbers for both the seed and the step leave nothing for a kernel to draw. */
static rf_status match_draw(const rf_sample_args *args, sample_job *job) {
    row_setting *seed = &job->settings[JOB_SEED], *step = &job->settings[JOB_STEP];
    RFI_TRY(rfi_match_integers("seed", args->seed, &job->problem.rows, seed));
    RFI_TRY(rfi_match_integers("step", args->step, &job->problem.rows, step));
    job->has_seeds = false;
    if (!args->seed.kind && args->step.kind)
        return RFI_FAIL(RF_ERROR_TYPE, "seed must be given with step, got none");
    if (!args->seed.kind)
        return args->uniform.kind
                   ? RF_OK
                   : RFI_FAIL(RF_ERROR_TYPE, "uniform must be given, or else seed, got neither");
    if (args->uniform.kind)
        return RFI_FAIL(RF_ERROR_VALUE,
                        "seed must not come with uniform, which it replaces, got both");
    job->has_seeds = seed->tensor.size || step->tensor.size;
    job->problem.numbers[SAMPLE_UNIFORM] = seeded_uniform(seed->number, step->number);
    return RF_OK;
}

static rf_status match_list(const char *name, const rf_tensor *list, const rf_tensor *logits,
                            row_list *matched) {
    *matched = (row_list){0};
    if (!list)
        return RF_OK;
    RFI_TRY(rfi_check_dimensions(name, list, 1, RF_MAX_DIMS));
    int64_t shape[RF_MAX_DIMS], length = list->shape[list->ndim - 1];
    if (length > INT32_MAX)
        return RFI_FAIL(RF_ERROR_VALUE, "%s must have under 2^31 entries in a row, got %" PRId64,
                        name, length);
    memcpy(shape, logits->shape, (size_t)logits->ndim * sizeof *shape);
    shape[logits->ndim - 1] = length;
    matched->length = (uint32_t)length;
    return rfi_broadcast(name, list, "a list for each row",
                         &(rf_tensor){.ndim = logits->ndim, .shape = shape}, &matched->tensor);
}

static rf_status match_biases(const rf_sample_args *args, sample_edits *edits) {
    row_list values;
    RFI_TRY(rfi_check_together("bias_tokens", args->bias_tokens, "bias_values", args->bias_values));
    RFI_TRY(match_list("bias_tokens", args->bias_tokens, args->logits, &edits->bias_tokens));
    RFI_TRY(match_list("bias_values", args->bias_values, args->logits, &values));
    if (values.length != edits->bias_tokens.length)
        return RFI_FAIL(RF_ERROR_VALUE,
                        "bias_values must have as many entries in a row as bias_tokens, %u, got %u",
                        edits->bias_tokens.length, values.length);
    edits->bias_values = values.tensor;
    edits->bias_type = rfi_type_in(args->bias_values);
    return RF_OK;
}

static rf_status match_penalty(int32_t setting, rf_scalar given, sample_job *job) {
    row_setting *penalty = &job->settings[JOB_REPETITION + setting - SAMPLE_REPETITION];
    float number = setting == SAMPLE_REPETITION ? 1 : 0;
    *penalty = (row_setting){.type = rfi_type_in(rfi_tensor_of_scalar(given))};
    if (given.kind == RF_SCALAR_TENSOR)
        return match_tensor(real_names[setting], given.tensor, &job->problem.rows,
                            &penalty->tensor);
    RFI_TRY(match_number(setting, given, &number));
    penalty->number = rfi_float_bits(number);
    return RF_OK;
}

static rf_status match_edits(const rf_sample_args *args, sample_job *job) {
    sample_edits *edits = &job->edits;
    RFI_TRY(rfi_check_type("allowed", args->allowed, RFI_INT32));
    RFI_TRY(match_list("allowed", args->allowed, args->logits, &edits->allowed));
    RFI_TRY(match_biases(args, edits));
    RFI_TRY(match_list("history", args->history, args->logits, &edits->history));
    row_setting *prompt_length = &job->settings[JOB_PROMPT_LENGTH];
    RFI_TRY(rfi_match_integers("prompt_lengths", args->prompt_lengths, &job->problem.rows,
                               prompt_length));
    if ((int64_t)prompt_length->number < 0)
        return rfi_refuse_setting(SAMPLE_FAULT_PROMPT_LENGTH, args->prompt_lengths);
    RFI_TRY(match_penalty(SAMPLE_REPETITION, args->repetition_penalty, job));
    RFI_TRY(match_penalty(SAMPLE_FREQUENCY, args->frequency_penalty, job));
    return match_penalty(SAMPLE_PRESENCE, args->presence_penalty, job);
}

/* Merges the rows of the tensors that are given, and sets the job's form by them. */
static void merge_rows(sample_job *job) {
    enum { PLAIN = 8, LISTS = 4 };
    sample_problem *problem = &job->problem;
    sample_edits *edits = &job->edits;
    rfi_operand *operands[PLAIN + LISTS + JOB_SETTINGS] = {
        &problem->logits,       &problem->tokens,
        &problem->logprobs,     &problem->top_k,
        &problem->reals[0],     &problem->reals[1],
        &problem->reals[2],     &problem->reals[3],
        &edits->allowed.tensor, &edits->bias_tokens.tensor,
        &edits->bias_values,    &edits->history.tensor};
    for (int32_t i = 0; i < JOB_SETTINGS; i++)
        operands[PLAIN + LISTS + i] = &job->settings[i].tensor;
    job->form = job->has_seeds ? SAMPLE_SEEDED : SAMPLE_PLAIN;
    for (int32_t i = PLAIN; i < PLAIN + LISTS + JOB_SEED; i++)
        job->form = operands[i]->size ? SAMPLE_EDITED : job->form;
    problem->has_tensors = job->form != SAMPLE_PLAIN || problem->top_k.size;
    for (int32_t setting = 0; setting < SAMPLE_REALS; setting++)
        problem->has_tensors |= problem->reals[setting].size > 0;
    rfi_merge_rows(&problem->rows, operands,
                   job->form == SAMPLE_PLAIN ? PLAIN : RFI_COUNT(operands));
}

rf_status rfi_match_logits(const rf_tensor *logits, rfi_rows *rows, uint32_t *length) {
    RFI_TRY(rfi_check_dimensions("logits", logits, 1, RF_MAX_DIMS));
    int64_t last = logits->shape[logits->ndim - 1];
    if (last > SAMPLE_LONGEST_ROW)
        return RFI_FAIL(RF_ERROR_VALUE,
                        "logits must have rows of at most 2^20 elements, got %" PRId64, last);
    *rows = rfi_rows_of(logits->ndim - 1, logits->shape);
    *length = (uint32_t)last;
    return RF_OK;
}

rf_status rfi_match_sample(const rf_sample_args *args, sample_job *job) {
    sample_problem *problem = &job->problem;
    *problem = (sample_problem){.type = rfi_type_in(args->logits),
                                .numbers = {[SAMPLE_TEMPERATURE] = 1, [SAMPLE_TOP_P] = 1}};
    RFI_TRY(rfi_match_logits(args->logits, &problem->rows, &problem->length));
    problem->logits = rfi_operand_of(args->logits, args->logits->ndim - 1);
    RFI_TRY(rfi_check_type("logprobs", args->logprobs, RFI_FLOAT32));
    RFI_TRY(rfi_match_rows("out", args->out, &problem->rows, NULL, &problem->tokens));
    RFI_TRY(rfi_match_rows("logprobs", args->logprobs, &problem->rows, NULL, &problem->logprobs));
    RFI_TRY(match_draw(args, job));
    RFI_TRY(match_settings(args, problem));
    RFI_TRY(match_edits(args, job));
    merge_rows(job);
    return RF_OK;
}

rf_status rf_sample(const rf_sample_args *args, const rf_exec *exec) {
    rfi_call call;
    sample_job job;
    RFI_TRY(rfi_begin_call(&call, &rfi_sample_operation, args, exec));
    RFI_TRY(rfi_match_sample(args, &job));
    return rfi_run(&call, RFI_CPU_KERNELS(rfi_sample_on_cpu), rfi_plan_sample, &job);
}
