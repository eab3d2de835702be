/* Every sampling plan fits every chip. */
#include "check.h"
#include "problems.h"
#include "random.h"

static rfi_gpu_plan plan;

static void test_one_launch_fits_without_a_workspace(const rfi_gpu_facts *gpu) {
    static const char *const strategies[] = {NULL, "block",
                                             "block,threads=1024,stages=4,capacity=8192"};
    for (int32_t i = 0; i < 5000; i++) {
        int64_t rows = 1 + random_size(33), length = i < 18 ? SAMPLE_LONGEST_ROW : random_size(20);
        int32_t form = (int32_t)random_below(SAMPLE_EDITED + 1);
        rf_status status =
            plan_sample_case(rows, length, i % 6, form, strategies[i / 6 % 3], gpu, &plan);
        if (status != RF_OK) {
            CHECK(form == SAMPLE_EDITED && gpu->arch == 75 && length > 1 << 18);
            continue;
        }
        CHECK(plan.step_count == 1 && plan.workspace_bytes == 0 && step_fits(plan.steps, gpu));
        sample_settings settings;
        memcpy(&settings, plan.steps[0].settings, sizeof settings);
        CHECK(settings.stages * (uint32_t)plan.steps[0].threads / 32 <= SAMPLE_MOST_SLOTS);
        CHECK(settings.most_listed <= settings.capacity);
        CHECK(length <= settings.capacity || length >> SAMPLE_RUN_BITS >= settings.draws);
    }
}

static void test_the_usual_top_k_takes_one_pass(const rfi_gpu_facts *gpu) {
    for (int64_t length = 1000; length <= SAMPLE_LONGEST_ROW; length += length / 8) {
        CHECK(plan_sample_case(64, length, RFI_FLOAT32, SAMPLE_PLAIN, NULL, gpu, &plan) == RF_OK);
        CHECK(((const sample_settings *)plan.steps[0].settings)->most_listed >= 100);
    }
}

int main(void) {
    for (int32_t i = 0; i < CHIP_COUNT; i++) {
        rfi_gpu_facts gpu = nth_chip(i);
        test_one_launch_fits_without_a_workspace(&gpu);
        if (gpu.shared_bytes >= chip(80).shared_bytes)
            test_the_usual_top_k_takes_one_pass(&gpu);
    }
    return 0;
}
