/* The kernels' casts, which work on bits, against core/convert.h, which works on real numbers. */
#include <math.h>

#include "check.h"
#include "core/cast.h"
#include "core/convert.h"

static const rfi_type short_floats[] = {RFI_BFLOAT16, RFI_FLOAT16, RFI_FLOAT8_E4M3FN,
                                        RFI_FLOAT8_E5M2};

static void check_narrowing(rfi_type type, double value) {
    CHECK(rfi_cast(RFI_FLOAT64, type, rfi_double_bits(value)) == rfi_narrow(type, value));
    float single = (float)value;
    CHECK(rfi_cast(RFI_FLOAT32, type, rfi_float_bits(single)) == rfi_narrow(type, single));
}

/* Every value, the tie between it and the next, and the nearest doubles and floats around that. */
static void test_every_pattern_widens_exactly_and_every_tie_rounds_to_even(rfi_type type) {
    for (uint64_t bits = 0; bits <= rfi_all_bits(type); bits++) {
        double value = rfi_widen(type, bits), found = rfi_to_double(type, bits);
        CHECK(isnan(value) ? isnan(found) : rfi_double_bits(found) == rfi_double_bits(value));
        if (isnan(value))
            continue;
        double next = rfi_widen(type, bits + 1);
        double tie =
            isfinite(next) ? (value + next) / 2 : value + (value - rfi_widen(type, bits - 1)) / 2;
        const double near[] = {value,
                               tie,
                               nextafter(tie, 0),
                               nextafter(tie, 2 * tie),
                               nextafterf((float)tie, 0),
                               nextafterf((float)tie, (float)(2 * tie))};
        for (int32_t i = 0; i < RFI_COUNT(near); i++)
            check_narrowing(type, near[i]);
    }
    check_narrowing(type, 1e300);
    check_narrowing(type, -1e-300);
    CHECK(isnan(rfi_widen(type, rfi_cast(RFI_FLOAT32, type, 0xff800001))));
}

static void test_integers_extend_by_their_own_sign_and_wrap(void) {
    CHECK(rfi_cast(RFI_INT8, RFI_UINT32, 0x80) == 0xffffff80);
    CHECK(rfi_cast(RFI_UINT8, RFI_INT64, 0x80) == 0x80);
    CHECK(rfi_cast(RFI_INT64, RFI_INT16, 0x12345678) == 0x5678);
    CHECK(rfi_to_double(RFI_UINT64, UINT64_MAX) == 0x1p64 &&
          rfi_to_float(RFI_INT64, UINT64_MAX) == -1);
    /* Rounding to float32 first would make this a tie, which goes down. */
    CHECK(rfi_cast(RFI_INT32, RFI_BFLOAT16, 0x40400001) == rfi_narrow(RFI_BFLOAT16, 0x40800000));
    /* And so would rounding to float64. */
    int64_t over_a_tie = (0x101LL << 54) + 1;
    CHECK(rfi_cast(RFI_INT64, RFI_BFLOAT16, (uint64_t)over_a_tie) == 0x5e81);
    CHECK(rfi_cast(RFI_INT64, RFI_BFLOAT16, (uint64_t)-over_a_tie) == 0xde81);
    CHECK(rfi_cast(RFI_UINT64, RFI_BFLOAT16, (uint64_t)over_a_tie - 1) == 0x5e80);
}

int main(void) {
    for (int32_t i = 0; i < RFI_COUNT(short_floats); i++)
        test_every_pattern_widens_exactly_and_every_tie_rounds_to_even(short_floats[i]);
    test_integers_extend_by_their_own_sign_and_wrap();
    return 0;
}
