#include "core/convert.h"

#include <math.h>

#include "core/tensor.h"

static double widen_magnitude(rfi_type type, uint64_t magnitude) {
    if (magnitude > rfi_types[type].highest)
        return NAN;
    if (magnitude == rfi_types[type].highest && rfi_has_infinity(type))
        return INFINITY;
    int fraction_bits = rfi_types[type].fraction_bits;
    uint64_t binades = (uint64_t)rfi_max((int64_t)(magnitude >> fraction_bits) - 1, 0);
    uint64_t units = magnitude - (binades << fraction_bits);
    return ldexp((double)units, rfi_least_exponent(type) + (int)binades - fraction_bits);
}

double rfi_widen(rfi_type type, uint64_t bits) {
    double magnitude = widen_magnitude(type, bits & (rfi_sign_bit(type) - 1));
    return bits & rfi_sign_bit(type) ? -magnitude : magnitude;
}

static uint64_t narrow_magnitude(rfi_type type, double magnitude) {
    uint64_t limit = rfi_rounding_limit(type);
    if (isnan(magnitude))
        return rfi_sign_bit(type) - 1;
    if (isinf(magnitude))
        return limit;
    if (magnitude == 0)
        return 0;

    int fraction_bits = rfi_types[type].fraction_bits;
    int exponent = (int)rfi_max(ilogb(magnitude), rfi_least_exponent(type));
    double exact = ldexp(magnitude, fraction_bits - exponent);
    uint64_t units = (uint64_t)exact;
    double rest = exact - (double)units;
    units += rest > 0.5 || (rest == 0.5 && units % 2 == 1);
    /* The leading one in `units` carries into the exponent field. */
    uint64_t bits = ((uint64_t)(exponent - rfi_least_exponent(type)) << fraction_bits) + units;
    return bits < limit ? bits : limit;
}

uint64_t rfi_narrow(rfi_type type, double value) {
    return narrow_magnitude(type, fabs(value)) | (signbit(value) ? rfi_sign_bit(type) : 0);
}

static rf_status check_float_element(rf_dtype dtype, const void *element) {
    RFI_TRY(rfi_check_dtype("dtype", dtype, RF_TYPES_FLOAT));
    if (!element || (uintptr_t)element % (dtype.bits / 8U) != 0)
        return RFI_FAIL(RF_ERROR_VALUE, "element must be an aligned address, got %p", element);
    return RF_OK;
}

rf_status rf_to_double(rf_dtype dtype, const void *element, double *value) {
    rfi_enter("to_double");
    RFI_TRY(check_float_element(dtype, element));
    if (!value)
        return RFI_FAIL(RF_ERROR_TYPE, "value must be given, got NULL");
    *value = rfi_widen(rfi_type_of(dtype), rfi_load_bits(dtype.bits / 8, element));
    return RF_OK;
}

rf_status rf_from_double(rf_dtype dtype, double value, void *element) {
    rfi_enter("from_double");
    RFI_TRY(check_float_element(dtype, element));
    rfi_store_bits(dtype.bits / 8, element, rfi_narrow(rfi_type_of(dtype), value));
    return RF_OK;
}
