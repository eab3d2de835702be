#include "engines/norm/factor.h"

#include "core/convert.h"
#include "core/scalar.h"
#include "core/status.h"

/* An eps that is positive stays so, or a row of zeros would give NaN. */
static rfi_norm_scaling scaling_by(int32_t exponent, double eps, rfi_type work) {
    uint64_t scaled_eps = rfi_narrow(work, ldexp(eps, 2 * exponent));
    return (rfi_norm_scaling){rfi_narrow(work, ldexp(1, exponent)),
                              scaled_eps == 0 && eps > 0 ? 1 : scaled_eps};
}

/* A huge row shrinks just enough for its squares to fit if each element is a sum of the greatest
 * two numbers. A tiny row grows until even the square of the least subnormal is normal. */
rf_status rfi_match_norm_rule(rf_scalar eps, int64_t width, rfi_type work, rfi_norm_rule *rule) {
    double value = rfi_real_or(eps, 1e-6);
    int32_t half_of_width = rfi_log2(width) / 2 + 1;
    *rule = (rfi_norm_rule){
        .per_element = rfi_narrow(work, 1 / (double)rfi_max(width, 1)),
        .eps = rfi_narrow(work, value),
        .for_huge = scaling_by((work == RFI_FLOAT32 ? -66 : -514) - half_of_width, value, work),
        .for_tiny = scaling_by(work == RFI_FLOAT32 ? 104 : 900, value, work)};
    if (value >= 0 && rule->eps != rfi_types[work].highest)
        return RF_OK;
    return RFI_FAIL(RF_ERROR_VALUE, "eps must be at least 0 and finite, got %.9g", value);
}
