/* The top-k planner, for chips that need not be present. */
#include "expect.h"
#include "problems.h"
#include "random.h"

static rfi_gpu_plan plan;

static bool runs(const rfi_step *step, const char *kernel) {
    return strcmp(step->variant.kernel->name, kernel) == 0;
}

/* The launches after the teams read what every row spilled. */
static void check_that_all_teams_spill_or_none(void) {
    const rfi_step *last = &plan.steps[plan.step_count - 1];
    bool reads_spill = runs(last, "topk_merge") || runs(last, "topk_write_columns");
    for (const rfi_step *step = plan.steps; step <= last; step++) {
        topk_team_settings settings;
        memcpy(&settings, step->settings, sizeof settings);
        if (runs(step, "topk_team") || runs(step, "topk_warp"))
            CHECK(!reads_spill);
        if (runs(step, "topk_radix_select"))
            CHECK((settings.spill.row_capacity > 0) == reads_spill);
    }
}

static void check_default_plan(topk_case shape, rfi_type type, const rfi_gpu_facts *gpu) {
    EXPECT_OK(plan_topk_case(shape, type, gpu, &plan));
    CHECK(plan.step_count > 0 && plan.step_count <= RFI_MAX_STEPS);
    for (int32_t i = 0; i < plan.step_count; i++)
        CHECK(step_fits(&plan.steps[i], gpu));
    check_that_all_teams_spill_or_none();
    int64_t input = shape.rows * shape.length * rfi_size_of(type);
    int64_t output = shape.rows * shape.k * (rfi_size_of(type) + 4);
    CHECK(plan.workspace_bytes <= input / 10 + 4 * output + (1 << 20));
}

static void test_every_default_plan_fits_its_chip_and_the_workspace_bound(void) {
    for (int32_t i = 0; i < 200000; i++) {
        topk_case shape = {.order = (rf_order)(i % 3),
                           .has_offsets = i % 5 == 0,
                           .has_lengths = i % 5 == 1,
                           .has_columns = random_below(3) == 0};
        shape.rows = random_size(22);
        shape.length = rfi_min(random_size(31), INT32_MAX);
        shape.k = random_size(i % 2 ? 31 : 14);
        rfi_gpu_facts gpu = nth_chip(i / RFI_BOOL);
        check_default_plan(shape, i % RFI_BOOL, &gpu);
    }
}

static void expect_strategy(topk_case shape, int32_t arch, const char *strategy) {
    rfi_gpu_facts gpu = chip(arch);
    EXPECT_OK(plan_topk_case(shape, RFI_FLOAT32, &gpu, &plan));
    CHECK(strcmp(plan.strategy, strategy) == 0);
}

static void test_each_shape_gets_its_strategy(void) {
    expect_strategy((topk_case){.rows = 9999, .length = 200, .k = 8}, 90, "warp");
    expect_strategy((topk_case){.rows = 9999, .length = 99999, .k = 40}, 90, "block");
    expect_strategy((topk_case){.rows = 999999, .length = 20, .k = 4}, 90, "lane");
    expect_strategy((topk_case){.rows = 999, .length = 99999, .k = 9, .has_columns = true}, 90,
                    "sieve");
    expect_strategy((topk_case){.rows = 4, .length = 1 << 24, .k = 1 << 20}, 90, "sieve");
    expect_strategy((topk_case){.rows = 3, .length = 99999, .k = 40}, 90, "cluster");
    expect_strategy((topk_case){.rows = 3, .length = 99999, .k = 40}, 80, "block");
    expect_strategy((topk_case){.rows = 1, .length = 1 << 25, .k = 40}, 90, "grid");
    expect_strategy((topk_case){.rows = 999, .length = 999, .k = 9, .has_offsets = true}, 90,
                    "ragged");
    expect_strategy((topk_case){.rows = 9, .length = 99, .k = 99, .order = RF_ORDER_ANY}, 90,
                    "copy");
    expect_strategy((topk_case){.rows = 999, .length = 20, .k = 8}, 90, "pairs");
    expect_strategy((topk_case){.rows = 9, .length = 2, .k = 2048}, 90, "radix");
    expect_strategy((topk_case){.rows = 9, .length = 999999, .k = 999999}, 90, "radix");
    expect_strategy((topk_case){.rows = 9, .length = 99, .k = 0}, 90, "none");
}

static void test_every_strategy_takes_empty_rows(void) {
    static const char *const names[] = {"block", "cluster", "grid",  "ragged", "sieve",
                                        "warp",  "lane",    "pairs", "copy",   "radix"};
    for (int32_t i = 0; i < RFI_COUNT(names); i++)
        expect_strategy((topk_case){.rows = 3, .k = 2, .strategy = names[i]}, 90, names[i]);
}

static void expect_refusal(const char *strategy, int32_t arch, const char *words) {
    rfi_gpu_facts gpu = chip(arch);
    topk_case shape = {.rows = 200, .length = 99999, .k = 600, .strategy = strategy};
    EXPECT_ERROR(plan_topk_case(shape, RFI_FLOAT32, &gpu, &plan), VALUE, words);
}

static void test_a_strategy_that_cannot_run_is_refused(void) {
    expect_refusal("fast", 90,
                   "must be block, cluster, grid, ragged, sieve, warp, lane, pairs, copy or radix, "
                   "got \"fast\"");
    expect_refusal("warp", 90, "needs k of at most 512, or a length of at most 1024, got k=600");
    expect_refusal("lane", 90, "needs k of at most 32 and a length of at most 65535, got k=600");
    expect_refusal("copy", 90, "needs k of at least the length");
    expect_refusal("pairs", 90, "needs a length of at most 1024, got 99999");
    expect_refusal("grid", 90, "needs at most 66 rows, got 200");
    expect_refusal("cluster", 80, "needs sm_90 or later, got sm_80");
    expect_refusal("cluster,blocks=17", 90, "needs at most 16 blocks, got 17");
    expect_refusal("threads=300", 90, "threads to a power of two from 128 to 1024");
    expect_refusal("block,speed=9", 90, "must name a known setting, got \"speed=9\"");

    rfi_gpu_facts gpu = chip(90);
    topk_case crowded = {.rows = 200, .length = 99999, .k = 40, .strategy = "threads=1024"};
    EXPECT_ERROR(plan_topk_case(crowded, RFI_FLOAT64, &gpu, &plan), VALUE, "must fit the GPU");
}

int main(void) {
    test_every_default_plan_fits_its_chip_and_the_workspace_bound();
    test_each_shape_gets_its_strategy();
    test_every_strategy_takes_empty_rows();
    test_a_strategy_that_cannot_run_is_refused();
    return 0;
}
