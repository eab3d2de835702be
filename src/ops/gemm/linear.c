/* rf_linear and rf_linear_argmax: they check the arguments, and state them as a batch of groups. */
#include <inttypes.h>

#include "engines/fold/rows/rows.h"
#include "engines/run.h"
#include "ops/gemm/gemm.h"

#define FLOATS(type, member) RFI_FIELD(type, member, TENSOR), .types = RF_TYPES_FLOAT
static const rf_field linear_fields[] = {
    {FLOATS(rf_linear_args, x)},
    {FLOATS(rf_linear_args, weight), .optional = true},
    {FLOATS(rf_linear_args, bias), .optional = true},
    {FLOATS(rf_linear_args, out), .written = true},
    RFI_QUANTIZED_FIELDS(rf_linear_args, quantized, .optional = true),
};

static const rf_field argmax_fields[] = {
    {FLOATS(rf_linear_argmax_args, x)},
    {FLOATS(rf_linear_argmax_args, weight), .optional = true},
    {FLOATS(rf_linear_argmax_args, values), .written = true},
    {RFI_FIELD(rf_linear_argmax_args, indices, TENSOR), .types = RF_TYPES_INDEX, .written = true},
    RFI_QUANTIZED_FIELDS(rf_linear_argmax_args, quantized, .optional = true),
};

RFI_DEFINE_OPERATION(linear, linear_fields);
RFI_DEFINE_OPERATION(linear_argmax, argmax_fields);

/* Makes the innermost of the merged dimensions the rows, and leaves the others as the batch. */
static void split_batch(gemm_problem *problem) {
    rfi_rows *batch = &problem->batch;
    rfi_operand *a = &problem->a_batch, *out = &problem->out_batch;
    rfi_merge_rows(batch, (rfi_operand *[]){a, out}, 2);
    int32_t inner = batch->dims - 1;
    gemm_group *whole = &problem->whole;
    whole->rows = inner < 0 ? 1 : batch->extent[inner];
    whole->a = (gemm_matrix){a->data, inner < 0 ? 0 : a->row_stride[inner], a->step};
    whole->out = (gemm_matrix){out->data, inner < 0 ? 0 : out->row_stride[inner], out->step};
    problem->groups = whole->rows ? batch->count / whole->rows : 0;
    batch->dims = inner < 0 ? 0 : inner;
}

/* rf_linear_argmax passes no `out`. */
rf_status rfi_match_linear(const rf_linear_args *args, gemm_job *job) {
    rfi_weight given;
    RFI_TRY(rfi_match_weight("weight", args->weight, "quantized", &args->quantized, false, &given));
    const rf_tensor *x = args->x, *weight = given.tensor;
    RFI_TRY(rfi_check_dimensions("x", x, 1, RF_MAX_DIMS));
    RFI_TRY(rfi_check_dimensions("weight", weight, 2, 2));
    int64_t columns = weight->shape[0], k = x->shape[x->ndim - 1];
    RFI_TRY(rfi_check_shape("weight", weight, 2, (int64_t[]){columns, k}));
    gemm_problem *problem = &job->problem;
    *problem =
        (gemm_problem){.spec = {.form = GEMM_BATCH,
                                .epilogue = args->out ? GEMM_EPILOGUE_STORE : GEMM_EPILOGUE_ARGMAX,
                                .a = rfi_type_in(x),
                                .bias = rfi_type_in(args->bias),
                                .work = rfi_real_work_type(x, weight, args->out),
                                .out = rfi_type_in(args->out)},
                       .batch = rfi_rows_of(x->ndim - 1, x->shape),
                       .a_batch = rfi_operand_of(x, x->ndim - 1)};
    rfi_gemm_set_weight(problem, &given);
    RFI_TRY(rfi_match_line("bias", args->bias, columns, &problem->bias));
    RFI_TRY(rfi_match_rows("out", args->out, &problem->batch, &columns, &problem->out_batch));
    if (!args->out) /* It is never used, but a group's address is still counted from it. */
        problem->out_batch.data = problem->a_batch.data;
    split_batch(problem);
    return RF_OK;
}

rf_status rfi_match_linear_argmax(const rf_linear_argmax_args *args, gemm_job *job) {
    const rf_tensor *x = args->x;
    RFI_TRY(rfi_match_linear(
        &(rf_linear_args){.x = x, .weight = args->weight, .quantized = args->quantized}, job));
    int64_t columns = job->problem.whole.columns;
    if (columns > rfi_longest_segment(true))
        return RFI_FAIL(RF_ERROR_VALUE, "weight must have under 2^31 rows, got %" PRId64, columns);
    RFI_TRY(rfi_check_type("values", args->values, job->problem.spec.work));
    RFI_TRY(rfi_check_shape("values", args->values, x->ndim - 1, x->shape));

    int64_t shape[RF_MAX_DIMS];
    memcpy(shape, x->shape, (size_t)x->ndim * sizeof *shape);
    shape[x->ndim - 1] = columns;
    rf_tensor product = rf_tensor_of(NULL, x->device, args->values->dtype, x->ndim, shape);
    RFI_TRY(rfi_check_view("x @ weight.T", &product, 0));
    return rfi_match_reduce(
        &(rf_reduce_args){
            .x = &product, .op = RF_OP_MAX, .out = args->values, .indices = args->indices},
        &job->ranking);
}

rf_status rf_linear(const rf_linear_args *args, const rf_exec *exec) {
    rfi_call call;
    gemm_job job;
    RFI_TRY(rfi_begin_call(&call, &rfi_linear_operation, args, exec));
    RFI_TRY(rfi_match_linear(args, &job));
    return rfi_run_gemm(&call, &job);
}

rf_status rf_linear_argmax(const rf_linear_argmax_args *args, const rf_exec *exec) {
    rfi_call call;
    gemm_job job;
    RFI_TRY(rfi_begin_call(&call, &rfi_linear_argmax_operation, args, exec));
    RFI_TRY(rfi_match_linear_argmax(args, &job));
    return rfi_run_gemm(&call, &job);
}
