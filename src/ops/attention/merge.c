/* This file checks the arguments of rf_attention_merge, and then picks the back end. */
#include "engines/run.h"
#include "ops/attention/attention.h"

#define FLOATS(member) RFI_FIELD(rf_attention_merge_args, member, TENSOR), .types = RF_TYPES_FLOAT
static const rf_field fields[] = {
    {FLOATS(outs)},
    {FLOATS(lses)},
    {FLOATS(out), .written = true},
    {FLOATS(lse), .written = true, .optional = true},
};

RFI_DEFINE_OPERATION(attention_merge, fields);

/* Returns the operand of part 0, and sets `*stride` to the bytes between parts. The tensor's first
 * dimension counts the parts, and `row_dims` dimensions of rows follow it. */
static rfi_operand first_part(const rf_tensor *tensor, int32_t row_dims, int64_t *stride) {
    rfi_operand part = rfi_operand_of(tensor, row_dims + 1);
    *stride = tensor->shape[0] > 1 ? part.row_stride[0] : 0;
    memmove(part.row_stride, part.row_stride + 1, (size_t)row_dims * sizeof *part.row_stride);
    part.row_stride[row_dims] = 0;
    return part;
}

rf_status rfi_match_attention_merge(const rf_attention_merge_args *args, merge_problem *problem) {
    const rf_tensor *outs = args->outs;
    RFI_TRY(rfi_check_dimensions("outs", outs, 2, RF_MAX_DIMS));
    RFI_TRY(rfi_check_shape("lses", args->lses, outs->ndim - 1, outs->shape));
    RFI_TRY(rfi_check_like("out", args->out, "outs", outs));
    RFI_TRY(rfi_check_type("lse", args->lse, RFI_FLOAT32));
    int32_t row_dims = outs->ndim - 2;
    *problem =
        (merge_problem){.spec = {rfi_type_in(outs), rfi_type_in(args->lses), rfi_type_in(outs),
                                 rfi_real_work_type(outs, args->lses, NULL)},
                        .rows = rfi_rows_of(row_dims, outs->shape + 1),
                        .parts = outs->shape[0],
                        .dim = outs->shape[outs->ndim - 1]};
    problem->outs = first_part(outs, row_dims, &problem->outs_stride);
    problem->lses = first_part(args->lses, row_dims, &problem->lses_stride);
    RFI_TRY(rfi_match_rows("out", args->out, &problem->rows, &problem->dim, &problem->out));
    RFI_TRY(rfi_match_rows("lse", args->lse, &problem->rows, NULL, &problem->lse));
    rfi_merge_rows(&problem->rows,
                   (rfi_operand *[]){&problem->outs, &problem->lses, &problem->out, &problem->lse},
                   4);
    return RF_OK;
}

rf_status rf_attention_merge(const rf_attention_merge_args *args, const rf_exec *exec) {
    rfi_call call;
    merge_problem problem;
    RFI_TRY(rfi_begin_call(&call, &rfi_attention_merge_operation, args, exec));
    RFI_TRY(rfi_match_attention_merge(args, &problem));
    return rfi_run(&call, RFI_CPU_KERNELS(rfi_attention_merge_on_cpu), rfi_plan_attention_merge,
                   &problem);
}
