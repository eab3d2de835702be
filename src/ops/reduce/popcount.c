/* rf_popcount is a bitwise fold across rows whose results are counted instead of stored. */
#include "ops/reduce/reduce.h"

static const char *const op_names[] = {"or", "and", "xor", NULL};
static const rfi_op operators[] = {RFI_OP_OR, RFI_OP_AND, RFI_OP_XOR};

#define FIELD(member, kind) RFI_FIELD(rf_popcount_args, member, kind)
static const rf_field fields[] = {
    {FIELD(bitmaps, TENSOR), .types = RF_TYPES_INTEGER},
    {FIELD(op, CHOICE), .choices = op_names},
    {FIELD(total, FLAG)},
    {FIELD(out, TENSOR), .types = RF_TYPES_FLOAT | RF_TYPES_INTEGER, .written = true},
};

RFI_DEFINE_OPERATION(popcount, fields);

/* Words have no sign here, so the unsigned kernels serve both. */
static rf_status match_types(const rf_popcount_args *args, fold_spec *spec) {
    int32_t size = rfi_element_size(args->bitmaps);
    *spec = (fold_spec){.op = operators[args->op],
                        .in = rfi_unsigned_of_size(size),
                        .work = size == 8 ? RFI_UINT64 : RFI_UINT32,
                        .out = rfi_type_of(args->out->dtype)};
    if (rfi_is_float(spec->out) && spec->out != RFI_FLOAT32)
        return RFI_FAIL(RF_ERROR_TYPE, "out must be of an integer type or float32, got %s",
                        rfi_types[spec->out].name);
    return RF_OK;
}

/* A total is over the last dimension alone, so that one must be the width. */
static void shape_totals(const rf_popcount_args *args, columns_problem *problem) {
    int32_t planes = args->bitmaps->ndim - 2;
    problem->width = args->bitmaps->shape[planes + 1];
    problem->x.column_step = problem->x.planes.row_stride[planes];
    problem->planes = rfi_rows_of(planes, args->bitmaps->shape);
    rfi_merge_rows(&problem->planes, (rfi_operand *[]){&problem->x.planes, &problem->out.planes},
                   2);
}

rf_status rfi_match_popcount(const rf_popcount_args *args, columns_problem *problem) {
    const rf_tensor *bitmaps = args->bitmaps;
    RFI_TRY(rfi_check_dimensions("bitmaps", bitmaps, 2, RF_MAX_DIMS));
    int32_t axis = bitmaps->ndim - 2;
    int64_t shape[RF_MAX_DIMS], rows = bitmaps->shape[axis];
    memcpy(shape, bitmaps->shape, (size_t)axis * sizeof *shape);
    shape[axis] = bitmaps->shape[axis + 1];
    RFI_TRY(rfi_check_shape("out", args->out, axis + !args->total, shape));

    *problem = (columns_problem){.purpose = args->total ? COLUMNS_TOTAL_BITS : COLUMNS_COUNT_BITS,
                                 .graph = {.destinations = 1, .sources = rows, .edges = rows},
                                 .weight_type = -1,
                                 .planes = rfi_rows_of(axis + 1, shape),
                                 .x = rfi_matrix_of(bitmaps, axis),
                                 .out = rfi_matrix_of(args->out, -1)};
    if (args->total)
        shape_totals(args, problem);
    else
        rfi_shape_columns(problem);
    return match_types(args, &problem->spec);
}

rf_status rf_popcount(const rf_popcount_args *args, const rf_exec *exec) {
    rfi_call call;
    columns_problem problem;
    RFI_TRY(rfi_begin_call(&call, &rfi_popcount_operation, args, exec));
    RFI_TRY(rfi_match_popcount(args, &problem));
    return rfi_fold_columns(&call, &problem);
}
