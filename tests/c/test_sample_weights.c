/* These tests compare the arithmetic that all back ends share with the C library's, and Philox with
 * its authors' test vectors. */
#include "check.h"
#include "ops/sample/philox.h"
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

static void test_the_logarithm_of_a_total_is_far_finer_than_float32(void) {
    CHECK(log_of_total((uint64_t)BEST_WEIGHT) == 0);
    for (uint64_t more = 1; more < (uint64_t)1 << 62; more += more / 100 + 1) {
        double expected = log1p((double)more / BEST_WEIGHT);
        CHECK(fabs(log_of_total((uint64_t)BEST_WEIGHT + more) / expected - 1) < 1e-12);
    }
}

/* These are Random123's known answers for philox4x32 with 10 rounds. */
static void test_philox_gives_the_published_answers(void) {
    const struct {
        philox_words counter;
        uint64_t key;
        philox_words answer;
    } vectors[] = {
        {{{0, 0, 0, 0}}, 0, {{0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8}}},
        {{{~0U, ~0U, ~0U, ~0U}}, UINT64_MAX, {{0x408f276d, 0x41c83b0e, 0xa20bc7c6, 0x6d5451fd}}},
        {{{0x243f6a88, 0x85a308d3, 0x13198a2e, 0x03707344}},
         0x299f31d0a4093822,
         {{0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1}}},
    };
    for (int32_t i = 0; i < RFI_COUNT(vectors); i++) {
        philox_words found = philox(vectors[i].counter, vectors[i].key);
        CHECK(memcmp(&found, &vectors[i].answer, sizeof found) == 0);
    }
    CHECK(seeded_uniform(0, 0) == 0x6627e8 * 0x1p-24F);
}

int main(void) {
    test_the_logarithm_of_a_total_is_far_finer_than_float32();
    test_philox_gives_the_published_answers();
    test_weights_follow_the_exponential(1);
    test_weights_follow_the_exponential(0.73F);
    test_the_best_has_exactly_its_weight_and_minus_infinity_none();
    return 0;
}
