/* The sort's planner, for chips that need not be present. */
#include "expect.h"
#include "random.h"
#include "sort_problems.h"

static rfi_gpu_plan plan;

static void check_default_plan(sort_case shape, rfi_type type, const rfi_gpu_facts *gpu) {
    EXPECT_OK(plan_sort_case(shape, type, gpu, &plan));
    CHECK(plan.step_count > 0);
    for (int32_t i = 0; i < plan.step_count; i++)
        CHECK(step_fits(&plan.steps[i], gpu));
    int64_t output = (shape.has_offsets ? 1 : shape.rows) * shape.length * (rfi_size_of(type) + 4);
    CHECK(plan.workspace_bytes <= output + output / 10 + (1 << 20));
    CHECK(plan.workspace_bytes == 0 || strcmp(plan.strategy, "merge") != 0);
}

static void test_every_default_plan_fits_its_chip_and_the_workspace_bound(void) {
    for (int32_t i = 0; i < 50000; i++) {
        sort_case shape = {.has_offsets = random_below(2), .lacks_indices = random_below(4) == 0};
        shape.length = shape.has_offsets ? random_size(36) : rfi_min(random_size(31), INT32_MAX);
        shape.rows = random_size(30);
        if (!shape.has_offsets)
            shape.rows = rfi_min(shape.rows, ((int64_t)1 << 38) / shape.length);
        rfi_gpu_facts gpu = nth_chip(i / RFI_BOOL);
        check_default_plan(shape, i % RFI_BOOL, &gpu);
    }
}

/* These have the most tables for their elements. */
static void test_rows_just_too_long_for_a_block_or_a_tile_keep_the_bound(void) {
    for (int32_t i = 0; i < CHIP_COUNT * RFI_BOOL; i++) {
        rfi_gpu_facts gpu = nth_chip(i / RFI_BOOL);
        for (int64_t length = 257; length < 40000; length += 256)
            check_default_plan((sort_case){.rows = 99999, .length = length}, i % RFI_BOOL, &gpu);
    }
}

static void expect_strategy(sort_case shape, int32_t arch, const char *strategy) {
    rfi_gpu_facts gpu = chip(arch);
    EXPECT_OK(plan_sort_case(shape, RFI_FLOAT32, &gpu, &plan));
    CHECK(strcmp(plan.strategy, strategy) == 0);
}

static void test_each_shape_gets_its_strategy(void) {
    expect_strategy((sort_case){.rows = 9999, .length = 20}, 90, "merge");
    expect_strategy((sort_case){.rows = 9999, .length = 9999}, 90, "merge");
    expect_strategy((sort_case){.rows = 9999, .length = 9999}, 75, "radix");
    expect_strategy((sort_case){.rows = 1, .length = 999999}, 90, "radix");
    expect_strategy((sort_case){.rows = 0, .length = 9, .has_offsets = true}, 90, "ragged");
    expect_strategy((sort_case){.rows = 9, .length = 0}, 90, "none");
}

static void expect_refusal(const char *strategy, bool has_offsets, const char *words) {
    rfi_gpu_facts gpu = chip(90);
    sort_case shape = {
        .rows = 9, .length = 99999, .has_offsets = has_offsets, .strategy = strategy};
    EXPECT_ERROR(plan_sort_case(shape, RFI_FLOAT32, &gpu, &plan), VALUE, words);
}

static void test_a_strategy_that_cannot_run_is_refused(void) {
    expect_refusal("warp", false, "must be merge, radix or ragged, got \"warp\"");
    expect_refusal("merge", false, "needs a length of at most 16384, got 99999");
    expect_refusal("ragged", false, "needs offsets, got whole rows");
    expect_refusal("radix", true, "needs whole rows, got offsets");
}

int main(void) {
    test_every_default_plan_fits_its_chip_and_the_workspace_bound();
    test_rows_just_too_long_for_a_block_or_a_tile_keep_the_bound();
    test_each_shape_gets_its_strategy();
    test_a_strategy_that_cannot_run_is_refused();
    return 0;
}
