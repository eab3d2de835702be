/* This file checks the arguments of the conversions between a quantised weight and plain arrays. */
#include "ops/quantized/quantized.h"

#include <inttypes.h>

#define FLOATS(type, member) RFI_FIELD(type, member, TENSOR), .types = RF_TYPES_FLOAT
#define CODES(type, member)                                                                        \
    RFI_FIELD(type, member, TENSOR), .types = RF_TYPES_INTEGER | RF_TYPES_FLOAT
#define ZEROS(type, member)                                                                        \
    RFI_FIELD(type, member, TENSOR), .types = RF_TYPES_INTEGER, .optional = true

static const rf_field pack_fields[] = {
    {CODES(rf_pack_weight_args, codes)},
    {FLOATS(rf_pack_weight_args, scales)},
    {ZEROS(rf_pack_weight_args, zeros)},
    RFI_QUANTIZED_FIELDS(rf_pack_weight_args, quantized, .written = true),
};

static const rf_field unpack_fields[] = {
    RFI_QUANTIZED_FIELDS(rf_unpack_weight_args, quantized, .written = false),
    {CODES(rf_unpack_weight_args, codes), .written = true},
    {FLOATS(rf_unpack_weight_args, scales), .written = true},
    {ZEROS(rf_unpack_weight_args, zeros), .written = true},
};

static const rf_field quantize_fields[] = {
    {FLOATS(rf_quantize_args, weight)},
    RFI_QUANTIZED_FIELDS(rf_quantize_args, quantized, .written = true),
};

static const rf_field dequantize_fields[] = {
    RFI_QUANTIZED_FIELDS(rf_dequantize_args, quantized, .written = false),
    {FLOATS(rf_dequantize_args, out), .written = true},
};

RFI_DEFINE_OPERATION(pack_weight, pack_fields);
RFI_DEFINE_OPERATION(unpack_weight, unpack_fields);
RFI_DEFINE_OPERATION(quantize, quantize_fields);
RFI_DEFINE_OPERATION(dequantize, dequantize_fields);

rf_status rf_packed_bytes(const rf_quantized *quantized, int64_t *bytes) {
    rfi_enter("packed_bytes");
    if (!quantized || !bytes)
        return RFI_FAIL(RF_ERROR_TYPE, "%s must be given, got NULL",
                        quantized ? "bytes" : "quantized");
    return rfi_measure_quantized("quantized", quantized, bytes);
}

/* `tensor` is optional, and has the leading sizes of `model`. */
static rf_status check_stack(const char *name, const rf_tensor *tensor, const rf_tensor *model,
                             int64_t rows, int64_t columns) {
    int64_t shape[RF_MAX_DIMS];
    memcpy(shape, model->shape, (size_t)model->ndim * sizeof *shape);
    shape[model->ndim - 2] = rows, shape[model->ndim - 1] = columns;
    return tensor ? rfi_check_shape(name, tensor, model->ndim, shape) : RF_OK;
}

/* `plain` has the codes or the elements. */
static rf_status match_plain(int32_t action, const char *name, const rf_tensor *plain,
                             const rf_quantized *quantized, quantized_problem *problem) {
    *problem = (quantized_problem){.action = action, .plain_type = rfi_type_in(plain)};
    RFI_TRY(rfi_match_quantized("quantized", quantized, &problem->weight));
    RFI_TRY(rfi_check_dimensions(name, plain, 2, RF_MAX_DIMS));
    RFI_TRY(check_stack(name, plain, plain, quantized->rows, quantized->columns));
    int64_t matrices = rfi_rows_of(plain->ndim - 2, plain->shape).count;
    if (matrices != quantized->matrices)
        return RFI_FAIL(RF_ERROR_VALUE, "%s must have %" PRId64 " matrices, got %" PRId64, name,
                        quantized->matrices, matrices);
    problem->rows = rfi_rows_of(plain->ndim - 1, plain->shape);
    problem->plain = rfi_operand_of(plain, plain->ndim - 1);
    rfi_merge_rows(&problem->rows, (rfi_operand *[]){&problem->plain}, 1);
    return RF_OK;
}

static rf_status match_arrays(int32_t action, const rf_pack_weight_args *args,
                              quantized_problem *problem) {
    const rf_tensor *codes = args->codes, *scales = args->scales, *zeros = args->zeros;
    RFI_TRY(match_plain(action, "codes", codes, &args->quantized, problem));
    const packed_weight *weight = &problem->weight;
    if (!zeros != !weight->spec.has_zeros)
        return RFI_FAIL(RF_ERROR_VALUE,
                        "zeros must be given just if quantized.has_zeros is set, got %s",
                        zeros ? "a tensor" : "NULL");
    RFI_TRY(rfi_check_type("codes", codes, packed_code_type(weight->spec)));
    RFI_TRY(rfi_check_type("scales", scales, weight->spec.scale));
    RFI_TRY(rfi_check_type("zeros", zeros, RFI_UINT8));
    RFI_TRY(check_stack("scales", scales, codes, weight->blocks.down, weight->blocks.across));
    RFI_TRY(check_stack("zeros", zeros, codes, weight->blocks.down, weight->blocks.across));
    problem->block_rows = rfi_rows_of(scales->ndim - 1, scales->shape);
    problem->scales = rfi_operand_of(scales, scales->ndim - 1);
    problem->zeros = rfi_operand_of(zeros, scales->ndim - 1);
    return RF_OK;
}

rf_status rf_pack_weight(const rf_pack_weight_args *args, const rf_exec *exec) {
    rfi_call call;
    quantized_problem problem;
    RFI_TRY(rfi_begin_call(&call, &rfi_pack_weight_operation, args, exec));
    RFI_TRY(match_arrays(QUANTIZED_PACK, args, &problem));
    return rfi_run_quantized(&call, &problem);
}

rf_status rf_unpack_weight(const rf_unpack_weight_args *args, const rf_exec *exec) {
    rfi_call call;
    quantized_problem problem;
    RFI_TRY(rfi_begin_call(&call, &rfi_unpack_weight_operation, args, exec));
    rf_pack_weight_args arrays = {.codes = args->codes,
                                  .scales = args->scales,
                                  .zeros = args->zeros,
                                  .quantized = args->quantized};
    RFI_TRY(match_arrays(QUANTIZED_UNPACK, &arrays, &problem));
    return rfi_run_quantized(&call, &problem);
}

rf_status rf_quantize(const rf_quantize_args *args, const rf_exec *exec) {
    rfi_call call;
    quantized_problem problem;
    RFI_TRY(rfi_begin_call(&call, &rfi_quantize_operation, args, exec));
    if (args->quantized.has_zeros)
        return RFI_FAIL(RF_ERROR_VALUE, "quantized.has_zeros must be false, got true");
    RFI_TRY(match_plain(QUANTIZED_ROUND, "weight", args->weight, &args->quantized, &problem));
    return rfi_run_quantized(&call, &problem);
}

rf_status rf_dequantize(const rf_dequantize_args *args, const rf_exec *exec) {
    rfi_call call;
    quantized_problem problem;
    RFI_TRY(rfi_begin_call(&call, &rfi_dequantize_operation, args, exec));
    RFI_TRY(match_plain(QUANTIZED_EXPAND, "out", args->out, &args->quantized, &problem));
    return rfi_run_quantized(&call, &problem);
}
