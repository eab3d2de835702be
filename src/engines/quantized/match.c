/* Checks an rf_quantized, and finds the parts of its memory. */
#include <inttypes.h>

#include "engines/quantized/quantized.h"

const char *const rfi_format_names[] = {"int4", "int8", "fp8", NULL};
const char *const rfi_scale_type_names[] = {"float32", "float16", "bfloat16", NULL};

static const rfi_type scale_types[] = {RFI_FLOAT32, RFI_FLOAT16, RFI_BFLOAT16};

/* These are in bytes, from the first. */
typedef struct parts {
    int64_t scales, zeros, end;
} parts;

static rf_status check_range(const char *name, const char *member, int64_t value, int64_t least,
                             int64_t most) {
    if (value >= least && value <= most)
        return RF_OK;
    return RFI_FAIL(RF_ERROR_VALUE,
                    "%s.%s must lie between %" PRId64 " and %" PRId64 ", got %" PRId64, name,
                    member, least, most, value);
}

static rf_status check_description(const char *name, const rf_quantized *given) {
    enum { MOST = INT32_MAX };
    RFI_TRY(check_range(name, "rows", given->rows, 0, MOST));
    RFI_TRY(check_range(name, "columns", given->columns, 0, MOST));
    /* This keeps every count of bytes under 2^63. */
    int64_t most_matrices = (INT64_MAX / 2) / (given->rows + 1) / (given->columns + PACKED_SPAN);
    RFI_TRY(check_range(name, "matrices", given->matrices, 0, rfi_min(most_matrices, MOST)));
    RFI_TRY(check_range(name, "block_rows", given->block_rows, 1, MOST));
    RFI_TRY(check_range(name, "block_columns", given->block_columns, 1, MOST));
    RFI_TRY(check_range(name, "format", given->format, 0, RF_FORMAT_FP8));
    RFI_TRY(check_range(name, "scale_type", given->scale_type, 0, RF_SCALES_BFLOAT16));
    int64_t wide = given->block_columns;
    if (wide < given->columns && (wide < PACKED_UNIT || (wide & (wide - 1))))
        return RFI_FAIL(RF_ERROR_VALUE,
                        "%s.block_columns must be a power of two from %d on, or all %" PRId64
                        " columns, got %" PRId64,
                        name, PACKED_UNIT, given->columns, wide);
    if (given->has_zeros && given->format != RF_FORMAT_INT4)
        return RFI_FAIL(RF_ERROR_VALUE, "%s.has_zeros must be false for %s, got true", name,
                        rfi_format_names[given->format]);
    return RF_OK;
}

/* This sets all of `weight` but its addresses. */
static parts lay_out(const rf_quantized *given, packed_weight *weight) {
    bool is_whole = given->block_columns >= given->columns;
    packed_spec spec = {(int8_t)(PACKED_INT4 + given->format),
                        (int8_t)(is_whole ? PACKED_WHOLE_ROW : rfi_log2(given->block_columns)),
                        (int8_t)scale_types[given->scale_type], given->has_zeros};
    int64_t down = rfi_divide_up(given->rows, given->block_rows),
            across = rfi_divide_up(given->columns, given->block_columns);
    *weight = (packed_weight){
        .spec = spec,
        .matrices = given->matrices,
        .rows = given->rows,
        .columns = given->columns,
        .row_bytes = packed_code_bytes(spec, rfi_round_up(given->columns, PACKED_SPAN)),
        .blocks = {.down = (uint32_t)down,
                   .across = (uint32_t)across,
                   .block_rows = rfi_reciprocal_of((uint32_t)given->block_rows)}};
    down *= given->matrices;
    parts at = {.scales = given->matrices * given->rows * weight->row_bytes};
    at.zeros = at.scales + rfi_round_up(down * across * rfi_size_of(spec.scale), 16);
    at.end = at.zeros + (spec.has_zeros ? rfi_round_up(down * rfi_divide_up(across, 2), 16) : 0);
    return at;
}

rf_status rfi_measure_quantized(const char *name, const rf_quantized *given, int64_t *bytes) {
    RFI_TRY(check_description(name, given));
    *bytes = lay_out(given, &(packed_weight){0}).end;
    return RF_OK;
}

static rf_status check_memory(const char *name, const rf_tensor *packed, int64_t bytes) {
    rfi_text member = {0};
    rfi_append(&member, "%s.packed", name);
    RFI_TRY(rfi_check_type(member.chars, packed, RFI_UINT8));
    RFI_TRY(rfi_check_dimensions(member.chars, packed, 1, 1));
    if (packed->shape[0] < bytes)
        return RFI_FAIL(RF_ERROR_VALUE, "%s must have at least %" PRId64 " bytes, got %" PRId64,
                        member.chars, bytes, packed->shape[0]);
    if (bytes > 0 && (rfi_stride(packed, 0) != 1 || (uintptr_t)rfi_first_byte(packed) % 16 != 0))
        return RFI_FAIL(
            RF_ERROR_VALUE,
            "%s must be contiguous and aligned to 16 bytes, got %p with stride %" PRId64,
            member.chars, (void *)rfi_first_byte(packed), rfi_stride(packed, 0));
    return RF_OK;
}

rf_status rfi_match_quantized(const char *name, const rf_quantized *given, packed_weight *weight) {
    RFI_TRY(check_description(name, given));
    parts at = lay_out(given, weight);
    RFI_TRY(check_memory(name, given->packed, at.end));
    weight->codes = rfi_first_byte(given->packed);
    if (weight->codes) {
        weight->blocks.scales = weight->codes + at.scales;
        weight->blocks.zeros = (uint8_t *)weight->codes + at.zeros;
    }
    return RF_OK;
}

rf_status rfi_match_weight(const char *name, const rf_tensor *plain, const char *quantized_name,
                           const rf_quantized *quantized, bool is_stack, rfi_weight *weight) {
    weight->tensor = plain;
    weight->packed.spec = (packed_spec){0};
    if (!quantized->packed)
        return plain ? RF_OK : RFI_FAIL(RF_ERROR_TYPE, "%s must be given, got none", name);
    if (plain)
        return RFI_FAIL(RF_ERROR_VALUE, "%s must be NULL if %s.packed is given, got a tensor", name,
                        quantized_name);
    RFI_TRY(rfi_match_quantized(quantized_name, quantized, &weight->packed));
    if (!is_stack && quantized->matrices != 1)
        return RFI_FAIL(RF_ERROR_VALUE, "%s.matrices must be 1, got %" PRId64, quantized_name,
                        quantized->matrices);
    const rf_dtype code_types[] = {RF_UINT8, RF_INT8, RF_FLOAT8_E4M3FN};
    memcpy(weight->shape, (int64_t[]){quantized->matrices, quantized->rows, quantized->columns},
           sizeof weight->shape);
    weight->codes = rf_tensor_of(NULL, quantized->packed->device, code_types[quantized->format],
                                 2 + is_stack, weight->shape + !is_stack);
    weight->tensor = &weight->codes;
    return RF_OK;
}
