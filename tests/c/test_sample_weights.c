/* These tests compare the weights that all back ends use with the C library's exp. */
#include "check.h"
#include "ops/sample/weights.h"

static float weight_of(float logit, float best, float temperature) {
    return exponentiate(RFI_FLOAT32, make_exp_scale(RFI_FLOAT32, rfi_float_bits(best), temperature),
                        rfi_float_bits(logit));
}

/* The exponent is rounded three times, so the error grows with it. */
static void test_weights_follow_the_exponential(float temperature) {
    for (int32_t step = 0; step < 1000000; step++) {
        float logit = -30e-6F * (float)step * temperature;
        double exponent = (double)logit / temperature, weight = weight_of(logit, 0, temperature);
        CHECK(fabs(weight / BEST_WEIGHT / exp(exponent) - 1) <= 2.5e-7 - 1.8e-7 * exponent);
        CHECK(weight <= BEST_WEIGHT);
    }
}

static void test_the_best_has_exactly_its_weight_and_minus_infinity_none(void) {
    const float bests[] = {0, -0x1p-149F, 0x3p-149F, 7.1F, -3e38F, 3e38F, INFINITY};
    const float temperatures[] = {0x1p-126F, 0.8F, 3e38F};
    for (int32_t i = 0; i < RFI_COUNT(bests); i++) {
        for (int32_t j = 0; j < RFI_COUNT(temperatures); j++) {
            CHECK(weight_of(bests[i], bests[i], temperatures[j]) == BEST_WEIGHT);
            CHECK(weight_of(-INFINITY, bests[i], temperatures[j]) < 1);
        }
    }
    CHECK(fabs(weight_of(-3e38F, 3e38F, 3e38F) / BEST_WEIGHT - exp(-2)) < 2e-6);
}

int main(void) {
    test_weights_follow_the_exponential(1);
    test_weights_follow_the_exponential(0.73F);
    test_the_best_has_exactly_its_weight_and_minus_infinity_none();
    return 0;
}
