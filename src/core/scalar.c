#include "core/scalar.h"

#include <inttypes.h>
#include <math.h>

#include "core/convert.h"
#include "core/status.h"

double rfi_real_of(rf_scalar number) {
    if (number.kind == RF_SCALAR_INTEGER)
        return (double)number.integer;
    return number.kind == RF_SCALAR_UNSIGNED ? (double)number.unsigned_integer : number.real;
}

void rfi_append_number(rfi_text *text, rf_scalar number) {
    if (number.kind == RF_SCALAR_INTEGER)
        rfi_append(text, "%" PRId64, number.integer);
    else if (number.kind == RF_SCALAR_UNSIGNED)
        rfi_append(text, "%" PRIu64, number.unsigned_integer);
    else
        rfi_append(text, "%.9g", number.real);
}

/* A real that is a whole number within 64 bits becomes an integer. */
static rf_scalar as_whole(rf_scalar number) {
    if (number.kind != RF_SCALAR_REAL || number.real != floor(number.real) ||
        number.real < -0x1p63 || number.real >= 0x1p64)
        return number;
    return number.real < 0 ? rf_integer((int64_t)number.real) : rf_unsigned((uint64_t)number.real);
}

static bool fits(rf_scalar whole, rfi_type type) {
    if (whole.kind == RF_SCALAR_INTEGER && whole.integer < 0)
        return rfi_is_signed_integer(type) && ~whole.unsigned_integer <= rfi_types[type].highest;
    return whole.kind != RF_SCALAR_REAL && whole.unsigned_integer <= rfi_types[type].highest;
}

rf_status rfi_element_of(const char *name, rf_scalar number, rfi_type type, uint64_t *bits) {
    if (rfi_is_float(type)) {
        double real = rfi_real_of(number);
        uint64_t extreme = real > 0 ? rfi_types[type].highest : rfi_types[type].lowest;
        *bits = isinf(real) ? extreme : rfi_narrow(type, real);
        return RF_OK;
    }
    rf_scalar whole = as_whole(number);
    if (fits(whole, type)) {
        *bits = whole.unsigned_integer & rfi_all_bits(type);
        return RF_OK;
    }
    rfi_text got = {0};
    rfi_append_number(&got, number);
    return RFI_FAIL(RF_ERROR_VALUE, "%s must be a whole number that %s holds, got %s", name,
                    rfi_types[type].name, got.chars);
}

rf_status rfi_check_scale(const char *name, rf_scalar scale) {
    double given = rfi_real_or(scale, 1);
    double rounded = rfi_widen(RFI_FLOAT32, rfi_narrow(RFI_FLOAT32, given));
    if (rounded >= 0x1p-126 && rounded <= 0x1p126)
        return RF_OK;
    return RFI_FAIL(RF_ERROR_VALUE, "%s must lie between 2^-126 and 2^126, got %.9g", name, given);
}
