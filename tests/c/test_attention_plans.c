/* These tests run attention's planner for chips that need not be present. */
#include "attention_problems.h"
#include "expect.h"
#include "ops/attention/schedule.h"

static rfi_gpu_plan plan;

static void test_every_plan_fits_its_chip(void) {
    for (int32_t i = 0; i < 50000; i++) {
        const rfi_gpu_facts facts = nth_chip(i), *gpu = &facts;
        attention_case test = random_attention_case();
        EXPECT_OK(i % 8 ? plan_attention_case(test, gpu, &plan) : plan_random_merge(gpu, &plan));
        for (int32_t step = 0; step < plan.step_count; step++)
            CHECK(step_fits(&plan.steps[step], gpu));
        CHECK(plan.step_count > 0 && plan.step_count <= 3 &&
              (plan.parts[plan.steps[0].part].map_count == 0 || gpu->arch == 90));
        CHECK(test.split_size || plan.workspace_bytes <= 128 << 20);
    }
}

/* However the lengths fall, the parts that the GPU chooses cover the keys and fit the slots. */
static void test_parts_fit_their_slots(void) {
    const rfi_gpu_facts gpu = chip(90);
    for (int32_t i = 0; i < 5000; i++) {
        attention_case test = random_attention_case();
        test.queries = 1, test.page_size = 0, test.has_lengths = true;
        EXPECT_OK(plan_attention_case(test, &gpu, &plan));
        const attention_settings *settings = (const attention_settings *)plan.steps[0].settings;
        if (plan.steps[0].cluster)
            continue;
        uint32_t lengths[256];
        int64_t all_keys = 0, parts = 0;
        for (int64_t at = 0; at < test.batch; at++)
            all_keys += lengths[at] = (uint32_t)rfi_min(random_size(18), test.keys);
        for (int64_t at = 0; at < test.batch; at++) {
            key_split split =
                split_keys(settings, choose_part_keys(settings, all_keys), lengths[at]);
            CHECK((split.parts - 1) * split.size < lengths[at] &&
                  split.parts * split.size >= lengths[at]);
            parts += split.parts;
        }
        CHECK(settings->tiles_per_part ? parts <= settings->slots : parts == test.batch);
    }
}

static void expect_plan(int64_t queries, int64_t dim, int32_t arch, const char *strategy,
                        int32_t launches) {
    rfi_gpu_facts gpu = chip(arch);
    attention_case test = {.q = RFI_BFLOAT16,
                           .kv = RFI_BFLOAT16,
                           .batch = 1,
                           .queries = queries,
                           .keys = 4096,
                           .kv_heads = 8,
                           .group = 4,
                           .dim = dim};
    EXPECT_OK(plan_attention_case(test, &gpu, &plan));
    CHECK(strcmp(plan.strategy, strategy) == 0 && plan.step_count == launches);
}

int main(void) {
    test_every_plan_fits_its_chip();
    test_parts_fit_their_slots();
    expect_plan(1, 128, 90, "warps", 1);
    expect_plan(64, 128, 90, "bulk", 2);
    expect_plan(4096, 80, 90, "bulk", 1);
    expect_plan(4096, 81, 90, "general", 1);
    expect_plan(4096, 256, 80, "warps", 1);
    expect_plan(4096, 128, 75, "general", 1);
    return 0;
}
