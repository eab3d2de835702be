/* This file finds DLPack's types by name and by family. core/tensor.h declares its functions. */
#include "core/tensor.h"

rfi_type rfi_type_of(rf_dtype dtype) {
    for (rfi_type type = 0; type < RFI_TYPE_COUNT && dtype.lanes == 1; type++)
        if (dtype.code == rfi_types[type].dlpack_code && dtype.bits == 8 * rfi_size_of(type))
            return type;
    return -1;
}

const char *rf_dtype_name(rf_dtype dtype) {
    rfi_type type = rfi_type_of(dtype);
    return type < 0 ? NULL : rfi_types[type].name;
}

rf_status rf_dtype_from_name(const char *name, rf_dtype *dtype) {
    rfi_enter("dtype_from_name");
    if (!name || !dtype)
        return RFI_FAIL(RF_ERROR_TYPE, "%s must be given, got NULL", name ? "dtype" : "name");
    rfi_text names = {0};
    for (rfi_type type = 0; type < RFI_TYPE_COUNT; type++) {
        if (strcmp(name, rfi_types[type].name) == 0) {
            *dtype =
                rf_dtype_of((uint8_t)rfi_types[type].dlpack_code, (uint8_t)(8 * rfi_size_of(type)));
            return RF_OK;
        }
        rfi_append_separator(&names, type, RFI_TYPE_COUNT);
        rfi_append(&names, "%s", rfi_types[type].name);
    }
    return RFI_FAIL(RF_ERROR_TYPE, "name must be %s, got \"%s\"", names.chars, name);
}

void rfi_append_dtype(rfi_text *text, rf_dtype dtype) {
    enum { DLPACK_COMPLEX = 5 };
    const char *name = rf_dtype_name(dtype);
    if (name)
        rfi_append(text, "%s", name);
    else if (dtype.code == DLPACK_COMPLEX && dtype.lanes == 1)
        rfi_append(text, "complex%d", dtype.bits);
    else
        rfi_append(text, "DLPack type (code %d, %d bits, %d lanes)", dtype.code, dtype.bits,
                   dtype.lanes);
}

static uint32_t families_of(rfi_type type) {
    if (type < 0)
        return 0;
    if (type == RFI_BOOL)
        return RF_TYPES_BOOL;
    if (type == RFI_INT32 || type == RFI_INT64)
        return RF_TYPES_INTEGER | RF_TYPES_INDEX;
    return rfi_is_float(type) ? RF_TYPES_FLOAT : RF_TYPES_INTEGER;
}

static const char *families_in_words(uint32_t families) {
    switch (families) {
    case RF_TYPES_FLOAT:
        return "of a float type";
    case RF_TYPES_INTEGER:
        return "of an integer type";
    case RF_TYPES_FLOAT | RF_TYPES_INTEGER:
        return "of a float or integer type";
    case RF_TYPES_INDEX:
        return "int32 or int64";
    case RF_TYPES_BOOL:
        return "bool";
    default:
        return "of a type of 1, 2, 4, 8 or 16 bytes";
    }
}

rf_status rfi_check_dtype(const char *name, rf_dtype dtype, uint32_t families) {
    int64_t bits = (int64_t)dtype.bits * dtype.lanes;
    bool whole_bytes = bits >= 8 && bits <= 128 && (bits & (bits - 1)) == 0;
    if (families ? (families & families_of(rfi_type_of(dtype))) != 0 : whole_bytes)
        return RF_OK;
    rfi_text got = {0};
    rfi_append_dtype(&got, dtype);
    return RFI_FAIL(RF_ERROR_TYPE, "%s must be %s, got %s", name, families_in_words(families),
                    got.chars);
}
