/* The matrix products' planner, for chips that need not be present. */
#include "expect.h"
#include "gemm_problems.h"

static rfi_gpu_plan plan;

static void test_every_plan_fits_its_chip(void) {
    for (int32_t i = 0; i < 50000; i++) {
        const rfi_gpu_facts facts = nth_chip(i), *gpu = &facts;
        gemm_case test = i % 3 ? random_gemm_case() : random_quantized_case();
        EXPECT_OK(plan_gemm_case(test, gpu, &plan));
        for (int32_t step = 0; step < plan.step_count; step++)
            CHECK(step_fits(&plan.steps[step], gpu));
        CHECK(plan.step_count > 0 &&
              (plan.parts[plan.steps[0].part].map_count == 0 || gpu->arch == 90));
        if (test.call == STACKED || (test.call == LISTED && test.k % 8 == 0))
            CHECK(plan.step_count == 1 && plan.workspace_bytes <= (test.call == LISTED) << 20);
        if (test.call == LINEAR)
            CHECK(plan.workspace_bytes <=
                  (18 << 20) + test.normalises * test.rows * test.k * rfi_size_of(test.a));
    }
}

static void expect_strategy(int64_t rows, int64_t k, int32_t arch, const char *strategy) {
    rfi_gpu_facts gpu = chip(arch);
    gemm_case test = {LINEAR, RFI_BFLOAT16, RFI_BFLOAT16, -1, RFI_BFLOAT16, rows, 4096,
                      k,      .groups = 1};
    EXPECT_OK(plan_gemm_case(test, &gpu, &plan));
    CHECK(strcmp(plan.strategy, strategy) == 0);
}

static int32_t launches_with_norm(int64_t rows, int64_t columns, int64_t k) {
    rfi_gpu_facts gpu = chip(90);
    gemm_case test = {LINEAR, RFI_BFLOAT16, RFI_BFLOAT16,      -1, RFI_BFLOAT16, rows, columns,
                      k,      .groups = 1,  .normalises = true};
    EXPECT_OK(plan_gemm_case(test, &gpu, &plan));
    return plan.step_count;
}

static void test_one_row_is_normalised_in_the_products_launch(void) {
    CHECK(launches_with_norm(1, 6144, 2560) == 1 && launches_with_norm(1, 28672, 4096) == 1);
    CHECK(launches_with_norm(2, 6144, 2560) == 2 && launches_with_norm(1, 151936, 2560) == 2);
}

int main(void) {
    test_one_row_is_normalised_in_the_products_launch();
    test_every_plan_fits_its_chip();
    expect_strategy(1, 4096, 90, "stream");
    expect_strategy(1000, 4096, 90, "bulk");
    expect_strategy(1 << 28, 64, 90, "bulk");
    expect_strategy(1 << 29, 64, 90, "tiles"); /* It may have 2^31 tiles. */
    expect_strategy(1000, 4097, 90, "tiles");
    expect_strategy(1000, 4096, 80, "tiles");
    expect_strategy(1000, 4096, 100, "tiles");
    return 0;
}
