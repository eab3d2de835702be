/* Every quantile plan fits every chip, within the workspace that docs/quantile.md states. */
#include "check.h"
#include "quantile_problems.h"
#include "random.h"

static rfi_gpu_plan plan;

static void check_team_step(const rfi_step *step, quantile_case shape, rfi_type type) {
    quantile_team_settings settings;
    memcpy(&settings, step->settings, sizeof settings);
    int64_t buckets = INT64_C(1) << settings.bucket_bits;
    CHECK(settings.capacity * (uint32_t)rfi_size_of(type) >= rfi_tile_bytes(type));
    CHECK(buckets >= 4 * shape.count); /* Each target's range can be halved. */
    CHECK(step->blocks % settings.blocks == 0 &&
          (settings.blocks == 1 || step->cooperative || step->cluster));
}

static void test_plans_fit(const rfi_gpu_facts *gpu) {
    static const char *const strategies[] = {
        NULL, NULL, "block", "grid", "ragged", "block,threads=1024,stages=4,buckets=256"};
    for (int32_t i = 0; i < 3000; i++) {
        quantile_case shape = {1 + random_size(24), random_size(30), 1 + random_size(6) % 64,
                               random_below(4) == 0, RANDOM_ENTRY(strategies)};
        rfi_type type = i % RFI_BOOL;
        CHECK(plan_quantile_case(shape, type, gpu, &plan) == RF_OK);
        int64_t queues = strcmp(plan.strategy, "ragged") == 0 ? 8 * shape.rows + 4096 : 0;
        CHECK(plan.workspace_bytes <= gpu->multiprocessors * (int64_t)(50 << 10) + queues);
        CHECK(plan.step_count >= 1 && plan.step_count <= 3);
        for (const rfi_step *step = plan.steps; step < plan.steps + plan.step_count; step++) {
            CHECK(step_fits(step, gpu));
            if (strcmp(step->variant.kernel->name, "quantile_team") == 0)
                check_team_step(step, shape, type);
        }
    }
}

static bool is_planned_as(const char *strategy, quantile_case shape) {
    rfi_gpu_facts gpu = chip(90);
    return plan_quantile_case(shape, RFI_FLOAT32, &gpu, &plan) == RF_OK &&
           strcmp(plan.strategy, strategy) == 0;
}

static void test_each_size_class_gets_its_strategy(void) {
    CHECK(is_planned_as("network", (quantile_case){.rows = 99999, .length = 20, .count = 1}));
    CHECK(is_planned_as("bisect", (quantile_case){.rows = 99999, .length = 1024, .count = 1}));
    CHECK(is_planned_as("network", (quantile_case){.rows = 99999, .length = 1024, .count = 9}));
    CHECK(is_planned_as("block", (quantile_case){.rows = 9999, .length = 99999, .count = 1}));
    CHECK(plan.workspace_bytes == 0);
    CHECK(is_planned_as("cluster", (quantile_case){.rows = 64, .length = 999999, .count = 1}));
    CHECK(is_planned_as("grid", (quantile_case){.rows = 3, .length = 1 << 24, .count = 1}));
    CHECK(plan.steps[0].blocks > 120);
}

int main(void) {
    for (int32_t i = 0; i < CHIP_COUNT; i++) {
        rfi_gpu_facts gpu = nth_chip(i);
        test_plans_fit(&gpu);
    }
    test_each_size_class_gets_its_strategy();
    return 0;
}
