/* The planners of the reductions and aggregation, for chips that need not be present. */
#include "expect.h"
#include "fold_problems.h"
#include "problems.h"
#include "random.h"

static rfi_gpu_plan plan;

/* The kernels count a run's elements in 32 bits. */
static void check_that_rows_are_covered(const rfi_step *step, const fold_case *test) {
    reduce_rows_settings settings;
    memcpy(&settings, step->settings, sizeof settings);
    CHECK(settings.part_length <= FOLD_LONGEST_RUN);
    CHECK((int64_t)settings.parts * settings.part_length >= test->length ||
          (test->length == 1 && test->indexed));
    CHECK(settings.lanes <= 32 ? step->threads % 32 == 0
                               : step->threads == (int32_t)settings.lanes);
}

static void check_default_plan(fold_case test, const rfi_gpu_facts *gpu) {
    EXPECT_OK(plan_fold_case(test, gpu, &plan));
    CHECK(plan.step_count > 0 && plan.step_count <= RFI_MAX_STEPS);
    for (const rfi_step *step = plan.steps; step < plan.steps + plan.step_count; step++) {
        CHECK(step_fits(step, gpu));
        if (strcmp(step->variant.kernel->name, "reduce_rows") == 0)
            check_that_rows_are_covered(step, &test);
    }
    int64_t elements = test.segments * test.length * (test.form > ACROSS ? test.width : 1);
    if (test.form != TRANSPOSE)
        CHECK(plan.workspace_bytes <= elements / 4 + (4 << 20));
}

static void test_every_default_plan_fits_its_chip_and_has_a_small_workspace(void) {
    for (int32_t i = 0; i < 200000; i++) {
        fold_case test = made_valid((fold_case){
            (fold_form)random_below(FORM_COUNT), (rf_op)random_below(7),
            (rfi_type)random_below(RFI_BOOL), random_size(22), random_size(34), random_size(14),
            random_below(2), random_below(4) == 0, random_below(4) == 0, NULL, 0});
        int64_t longest = test.form >= GATHER_BACKWARD ? INT32_MAX / test.segments
                          : test.indexed               ? INT32_MAX
                                                       : INT64_MAX;
        test.length = rfi_min(test.length, rfi_min(longest, ((int64_t)1 << 38) / test.segments));
        rfi_gpu_facts gpu = nth_chip(i);
        check_default_plan(test, &gpu);
    }
}

static void expect_plan(fold_case test, int32_t arch, const char *strategy, int32_t launches) {
    rfi_gpu_facts gpu = chip(arch);
    EXPECT_OK(plan_fold_case(made_valid(test), &gpu, &plan));
    CHECK(strcmp(plan.strategy, strategy) == 0 && plan.step_count == launches);
}

static void test_each_shape_gets_its_strategy(void) {
    expect_plan((fold_case){WHOLE_ROWS, .segments = 9999, .length = 200}, 90, "rows", 1);
    expect_plan((fold_case){WHOLE_ROWS, .segments = 2, .length = 99999}, 90, "cluster", 1);
    expect_plan((fold_case){WHOLE_ROWS, .segments = 2, .length = 99999}, 80, "split", 2);
    expect_plan((fold_case){WHOLE_ROWS, .segments = 2, .length = 1 << 25}, 90, "split", 2);
    expect_plan((fold_case){OFFSETS, .segments = 99, .length = 9}, 90, "ragged", 1);
    expect_plan((fold_case){OFFSETS, .segments = 1 << 24, .length = 9}, 90, "scan", 3);
    expect_plan((fold_case){OFFSETS, .segments = 1 << 24, .length = 999}, 90, "ragged", 3);
    expect_plan((fold_case){OFFSETS, .segments = 1 << 24, .length = 9, .masked = true}, 90,
                "ragged", 3);
    expect_plan((fold_case){ACROSS, .segments = 99999, .length = 9}, 90, "columns", 1);
    expect_plan((fold_case){WHOLE_ROWS, .segments = 1 << 20, .length = 1}, 90, "columns", 1);
    expect_plan((fold_case){GATHER, .segments = 2, .length = 99999, .width = 1}, 90, "tiled", 2);
    expect_plan((fold_case){POPCOUNT, .segments = 1, .length = 4, .width = 24}, 90, "whole", 1);
    expect_plan((fold_case){GATHER, .segments = 50, .length = 20, .width = 64}, 90, "whole", 1);
    expect_plan((fold_case){GATHER, .segments = 1 << 20, .length = 20, .width = 64}, 90, "tiled",
                3);
    expect_plan((fold_case){GATHER, .segments = 0, .length = 20, .width = 64}, 90, "none", 0);
}

/* The planner cannot tell a graph whose edges are all one row's from an even one. */
static void test_a_small_graph_is_spread_or_tiled_if_one_row_could_hold_it_up(void) {
    expect_plan((fold_case){GATHER, .segments = 640, .length = 1, .width = 80}, 90, "whole", 1);
    expect_plan((fold_case){GATHER, .segments = 640, .length = 16, .width = 80}, 90, "whole", 1);
    CHECK(plan.steps[0].threads == COLUMNS_MAX_BLOCK);
    expect_plan((fold_case){GATHER, .segments = 640, .length = 24, .width = 80}, 90, "tiled", 2);
}

static void expect_refusal(fold_form form, int64_t length, const char *strategy, int32_t arch,
                           const char *words) {
    rfi_gpu_facts gpu = chip(arch);
    fold_case test = {form, .segments = 9, .length = length, .width = 9, .strategy = strategy};
    EXPECT_ERROR(plan_fold_case(test, &gpu, &plan), VALUE, words);
}

static void test_a_strategy_that_cannot_run_is_refused(void) {
    expect_refusal(WHOLE_ROWS, 99, "fast", 90,
                   "must be rows, split, cluster, ragged, scan or columns, got \"fast\"");
    expect_refusal(WHOLE_ROWS, 99, "ragged", 90, "needs offsets");
    expect_refusal(WHOLE_ROWS, 99, "scan", 90, "needs offsets");
    expect_refusal(WHOLE_ROWS, 99, "cluster", 80, "needs sm_90 or later, got sm_80");
    expect_refusal(WHOLE_ROWS, (int64_t)1 << 33, "rows", 90, "needs rows of at most 2^30 elements");
    expect_refusal(OFFSETS, 99, "columns", 90, "needs whole rows, got segments");
    expect_refusal(GATHER, 99, "rows", 90, "must be whole or tiled");
}

int main(void) {
    test_every_default_plan_fits_its_chip_and_has_a_small_workspace();
    test_each_shape_gets_its_strategy();
    test_a_small_graph_is_spread_or_tiled_if_one_row_could_hold_it_up();
    test_a_strategy_that_cannot_run_is_refused();
    return 0;
}
