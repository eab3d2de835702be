/* rf_convert, rf_add and rf_silu_mul check their arguments, and each states them as a map. */
#include "ops/elementwise/elementwise.h"

#include <float.h>
#include <math.h>

#include "core/convert.h"
#include "core/scalar.h"
#include "engines/map/map.h"
#include "rowfold/elementwise.h"

#define FLOATS  .types = RF_TYPES_FLOAT, .in_place = 1
#define NUMBERS .types = RF_TYPES_FLOAT | RF_TYPES_INTEGER, .in_place = 1

static const rf_field convert_fields[] = {
    {RFI_FIELD(rf_convert_args, x, TENSOR), FLOATS},
    {RFI_FIELD(rf_convert_args, out, TENSOR), FLOATS, .written = true},
    {RFI_FIELD(rf_convert_args, scale, SCALAR)},
};
RFI_DEFINE_OPERATION(convert, convert_fields);

static const rf_field add_fields[] = {
    {RFI_FIELD(rf_add_args, a, TENSOR), NUMBERS},
    {RFI_FIELD(rf_add_args, b, SCALAR), NUMBERS, .required = true},
    {RFI_FIELD(rf_add_args, out, TENSOR), NUMBERS, .written = true},
};
RFI_DEFINE_OPERATION(add, add_fields);

static const rf_field silu_mul_fields[] = {
    {RFI_FIELD(rf_silu_mul_args, gate, TENSOR), FLOATS},
    {RFI_FIELD(rf_silu_mul_args, up, TENSOR), FLOATS},
    {RFI_FIELD(rf_silu_mul_args, out, TENSOR), FLOATS, .written = true},
};
RFI_DEFINE_OPERATION(silu_mul, silu_mul_fields);

/* Dimensions are matched from the last, and one of 1 repeats. */
static rf_status broadcast(const rf_tensor *b, const rf_tensor *a, rfi_operand *operand) {
    *operand = rfi_operand_of(b, 0);
    int32_t lead = a->ndim - b->ndim;
    bool fits = lead >= 0;
    for (int32_t dim = 0; fits && dim < b->ndim; dim++) {
        fits = b->shape[dim] == 1 || b->shape[dim] == a->shape[lead + dim];
        operand->row_stride[lead + dim] =
            b->shape[dim] > 1 ? rfi_stride(b, dim) * operand->size : 0;
    }
    if (fits)
        return RF_OK;
    rfi_text shapes = {0};
    rfi_append_shape(&shapes, a->ndim, a->shape);
    rfi_append(&shapes, ", got ");
    rfi_append_shape(&shapes, b->ndim, b->shape);
    return RFI_FAIL(RF_ERROR_VALUE, "b must broadcast to the shape %s", shapes.chars);
}

/* An integer of either sign becomes 64 bits, whose sum wraps. */
static rf_status whole_number(rf_scalar number, uint64_t *bits) {
    return rfi_element_of("b", number, rfi_real_of(number) < 0 ? RFI_INT64 : RFI_UINT64, bits);
}

/* This says whether float32 would make the number infinite, or lose its digits among the
 * subnormals. */
static bool is_beyond_float32(rf_scalar number) {
    double magnitude = fabs(rfi_real_or(number, 1));
    return isfinite(magnitude) && magnitude != 0 && (magnitude > FLT_MAX || magnitude < FLT_MIN);
}

static rf_status run(const rfi_call *call, int32_t op, const rf_tensor *a, rf_scalar second,
                     const rf_tensor *out) {
    const rf_tensor *b = rfi_tensor_of_scalar(second);
    RFI_TRY(rfi_check_shape("out", out, a->ndim, a->shape));
    map_problem problem = {
        .spec = {op, rfi_type_in(a), rfi_type_in(b), RFI_UINT64, rfi_type_in(out)},
        .items = 1,
        .rows = rfi_rows_of(a->ndim, a->shape),
        .a = rfi_operand_of(a, a->ndim),
        .out = rfi_operand_of(out, a->ndim)};
    if (rfi_is_float(problem.spec.a))
        problem.spec.work =
            !b && is_beyond_float32(second) ? RFI_FLOAT64 : rfi_real_work_type(a, b, out);
    if (b)
        RFI_TRY(broadcast(b, a, &problem.b));
    else if (rfi_is_float(problem.spec.a))
        problem.number = rfi_narrow(problem.spec.work, rfi_real_or(second, 1));
    else
        RFI_TRY(whole_number(second, &problem.number));
    rfi_shape_map(&problem);
    return rfi_run_map(call, &problem);
}

rf_status rf_convert(const rf_convert_args *args, const rf_exec *exec) {
    rfi_call call;
    RFI_TRY(rfi_begin_call(&call, &rfi_convert_operation, args, exec));
    return run(&call, MAP_SCALE, args->x, args->scale, args->out);
}

rf_status rf_add(const rf_add_args *args, const rf_exec *exec) {
    rfi_call call;
    RFI_TRY(rfi_begin_call(&call, &rfi_add_operation, args, exec));
    const rf_tensor *b = rfi_tensor_of_scalar(args->b);
    bool is_float = rfi_is_float(rfi_type_in(args->a));
    const char *a_type = rf_dtype_name(args->a->dtype);
    if (!is_float && b && rfi_is_float(rfi_type_in(b)))
        return RFI_FAIL(RF_ERROR_TYPE, "b must be of an integer type for a of %s, got %s", a_type,
                        rf_dtype_name(b->dtype));
    if (is_float != rfi_is_float(rfi_type_in(args->out)))
        return RFI_FAIL(RF_ERROR_TYPE, "out must be of %s type for a of %s, got %s",
                        is_float ? "a float" : "an integer", a_type,
                        rf_dtype_name(args->out->dtype));
    return run(&call, MAP_ADD, args->a, args->b, args->out);
}

rf_status rf_silu_mul(const rf_silu_mul_args *args, const rf_exec *exec) {
    rfi_call call;
    RFI_TRY(rfi_begin_call(&call, &rfi_silu_mul_operation, args, exec));
    RFI_TRY(rfi_check_shape("up", args->up, args->gate->ndim, args->gate->shape));
    return run(&call, MAP_SILU_MUL, args->gate, rf_from_tensor(args->up), args->out);
}
