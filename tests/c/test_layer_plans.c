/* Every plan of a layer kernel is one launch that fits every chip, with no workspace. */
#include "expect.h"
#include "layer_problems.h"
#include "problems.h"

int main(void) {
    static rfi_gpu_plan plan;
    for (int32_t i = 0; i < 100000; i++) {
        const rfi_gpu_facts facts = nth_chip(i), *gpu = &facts;
        EXPECT_OK(plan_random_layer(i, gpu, &plan));
        CHECK(plan.step_count == 1 && plan.workspace_bytes == 0 && step_fits(plan.steps, gpu));
        CHECK(plan.steps[0].threads % 32 == 0);
    }
    return 0;
}
