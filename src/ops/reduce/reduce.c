/* rf_reduce, rf_argmax and rf_argmin: they check the arguments, then pick the back end. */
#include "ops/reduce/reduce.h"

#include <stdlib.h>

#include "cuda/launch.h"

enum { NUMBERS = RF_TYPES_FLOAT | RF_TYPES_INTEGER };

#define SEGMENT_FIELDS(type)                                                                       \
    {RFI_FIELD(type, offsets, TENSOR), .types = RF_TYPES_INDEX, .optional = true},                 \
        {RFI_FIELD(type, starts, TENSOR), .types = RF_TYPES_INDEX, .optional = true},              \
        {RFI_FIELD(type, lengths, TENSOR), .types = RF_TYPES_INDEX, .optional = true}, {           \
        RFI_FIELD(type, mask, TENSOR), .types = RF_TYPES_BOOL, .optional = true                    \
    }

#define FIELD(member, kind) RFI_FIELD(rf_reduce_args, member, kind)
static const rf_field reduce_fields[] = {
    {FIELD(x, TENSOR), .types = NUMBERS},
    {FIELD(op, CHOICE), .choices = rfi_op_names},
    {FIELD(out, TENSOR), .types = NUMBERS, .written = true},
    {FIELD(indices, TENSOR), .types = RF_TYPES_INDEX, .written = true, .optional = true},
    {FIELD(empty, SCALAR)},
    SEGMENT_FIELDS(rf_reduce_args),
};

static const rf_field arg_fields[] = {
    {RFI_FIELD(rf_argmax_args, x, TENSOR), .types = NUMBERS},
    {RFI_FIELD(rf_argmax_args, out, TENSOR), .types = RF_TYPES_INDEX, .written = true},
    SEGMENT_FIELDS(rf_argmax_args),
};

RFI_DEFINE_OPERATION(reduce, reduce_fields);
RFI_DEFINE_OPERATION(argmax, arg_fields);
RFI_DEFINE_OPERATION(argmin, arg_fields);

rf_status rfi_match_reduce(const rf_reduce_args *args, reduce_problem *problem) {
    rfi_segments *segments = &problem->segments;
    rfi_rows *rows = &segments->rows;
    RFI_TRY(rfi_match_segments(args->indices != NULL, args->x, args->offsets, args->starts,
                               args->lengths, segments));
    fold_request request = {.op = args->op,
                            .x = args->x,
                            .mask = args->mask,
                            .out = args->out,
                            .indices = args->indices,
                            .empty = args->empty,
                            .longest = segments->row_length};
    RFI_TRY(rfi_match_fold(&request, &problem->spec, &problem->ending));
    RFI_TRY(rfi_match_elements("x", args->x, args->x, &problem->x));
    RFI_TRY(rfi_match_elements("mask", args->mask, args->x, &problem->mask));
    RFI_TRY(rfi_match_rows("out", args->out, rows, NULL, &problem->out));
    RFI_TRY(rfi_match_rows(args->out ? "indices" : "out", args->indices, rows, NULL,
                           &problem->indices));

    rfi_operand *operands[] = {&problem->x,       &problem->mask,    &problem->out,
                               &problem->indices, &segments->starts, &segments->lengths};
    rfi_merge_rows(rows, operands, RFI_COUNT(operands));
    return RF_OK;
}

bool rfi_reduce_as_columns(const reduce_problem *rows, columns_problem *columns) {
    int64_t length = rows->segments.row_length;
    *columns = (columns_problem){.spec = rows->spec,
                                 .ending = rows->ending,
                                 .graph = {.destinations = 1, .sources = length, .edges = length},
                                 .weight_type = -1,
                                 .planes = rows->segments.rows,
                                 .x = {.planes = rows->x},
                                 .out = {.planes = rows->out},
                                 .indices = {.planes = rows->indices}};
    columns->out.planes.step = columns->indices.planes.step = 0;
    columns->x.planes.step = length > 1 ? rows->x.step : 0;
    rfi_shape_columns(columns);
    int64_t apart = llabs(columns->x.column_step);
    return apart > 0 && (apart < llabs(rows->x.step) || length == 1);
}

static rf_status run_on_cpu(const rfi_call *call, const reduce_problem *problem) {
    enum { LEAST_WIDTH = 8 }; /* for a vector of columns to pay */
    columns_problem columns;
    if (!problem->segments.windowed && !problem->mask.size &&
        rfi_reduce_as_columns(problem, &columns) && columns.width >= LEAST_WIDTH)
        return rfi_fold_columns(call, &columns);
    return rfi_run_on_cpu(call, RFI_CPU_KERNELS(rfi_reduce_on_cpu), problem);
}

static rf_status run(const rfi_call *call, const rf_reduce_args *args) {
    reduce_problem problem;
    RFI_TRY(rfi_match_reduce(args, &problem));
    if (call->device.type == RF_CPU)
        return run_on_cpu(call, &problem);
    reduce_launch chosen;
    rfi_planner *planner;
    RFI_TRY(rfi_choose_reduce_planner(&problem, call->exec->strategy, &chosen, &planner));
    return rfi_launch(call, planner, &chosen);
}

rf_status rf_reduce(const rf_reduce_args *args, const rf_exec *exec) {
    rfi_call call;
    RFI_TRY(rfi_begin_call(&call, &rfi_reduce_operation, args, exec));
    return run(&call, args);
}

static rf_status find_winners(const rf_operation *operation, rf_op op, const rf_argmax_args *args,
                              const rf_exec *exec) {
    rfi_call call;
    RFI_TRY(rfi_begin_call(&call, operation, args, exec));
    return run(&call, &(rf_reduce_args){.x = args->x,
                                        .op = op,
                                        .indices = args->out,
                                        .offsets = args->offsets,
                                        .starts = args->starts,
                                        .lengths = args->lengths,
                                        .mask = args->mask});
}

rf_status rf_argmax(const rf_argmax_args *args, const rf_exec *exec) {
    return find_winners(&rfi_argmax_operation, RF_OP_MAX, args, exec);
}

rf_status rf_argmin(const rf_argmin_args *args, const rf_exec *exec) {
    return find_winners(&rfi_argmin_operation, RF_OP_MIN, args, exec);
}
