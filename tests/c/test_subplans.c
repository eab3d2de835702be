/* Plans that take other planners' steps. With a GPU, they also run. */
#include "cuda/launch.h"
#include "expect.h"
#include "problems.h"

enum { LENGTH = 50000, K = 20000, FIRST_K = 30000 };

static rfi_gpu_plan plan;

/* The best K of the best FIRST_K, which lie in the workspace. Both need zeroed memory. */
static rf_status plan_two_selections(const void *untyped, const rfi_gpu_facts *gpu,
                                     const char *strategy, rfi_gpu_plan *both) {
    topk_problem first = *(const topk_problem *)untyped, second = first;
    first.k = first.most_wanted = FIRST_K;
    first.values.data = second.x.data = rfi_add_operand(both, FIRST_K * sizeof(int32_t));
    first.indices.data = rfi_add_operand(both, FIRST_K * sizeof(int32_t));
    second.segments.row_length = FIRST_K;
    RFI_TRY(rfi_add_subplan(both, rfi_plan_topk, &first, sizeof first, gpu, strategy));
    return rfi_add_subplan(both, rfi_plan_topk, &second, sizeof second, gpu, strategy);
}

static topk_problem problem_of(const rf_tensor *x, const rf_tensor *values,
                               const rf_tensor *indices) {
    topk_problem problem;
    EXPECT_OK(rfi_match_topk(&(rf_topk_args){.x = x, .k = K, .values = values, .indices = indices},
                             &problem));
    return problem;
}

static void test_each_subplan_has_its_own_problem_workspace_and_zeros(void) {
    static _Alignas(16) char workspace[1 << 20];
    rf_tensor x = rf_tensor_of(NULL, rf_cuda(0), RF_INT32, 1, (int64_t[]){LENGTH});
    rf_tensor out = rf_tensor_of(NULL, rf_cuda(0), RF_INT32, 1, (int64_t[]){K});
    topk_problem problem = problem_of(&x, &out, &out);
    rfi_gpu_facts gpu = chip(90);
    EXPECT_OK(rfi_make_plan(&plan, plan_two_selections, &problem, &gpu, "grid", workspace));
    CHECK(plan.part_count == 3 && plan.has_operands && plan.zeroed_count == 2);
    CHECK(plan.steps[0].part == 1 && plan.steps[plan.step_count - 1].part == 2);
    const rfi_plan_part *first = &plan.parts[1], *second = &plan.parts[2];
    CHECK(((const topk_problem *)first->problem)->k == FIRST_K);
    CHECK(((const topk_problem *)second->problem)->x.data == workspace);
    CHECK(first->workspace_base >= FIRST_K * 8 && second->workspace_base > first->workspace_base);
    CHECK(plan.zeroed[0].offset == first->workspace_base &&
          plan.zeroed[1].offset == second->workspace_base);
}

typedef struct excess {
    int32_t steps, depth, zeroed;
    size_t settings_bytes;
} excess;

static rf_status plan_excess(const void *untyped, const rfi_gpu_facts *gpu, const char *strategy,
                             rfi_gpu_plan *all) {
    static const char settings[RFI_MAX_SETTINGS_BYTES + 1];
    excess asked = *(const excess *)untyped;
    for (int32_t i = 0; i < asked.steps; i++)
        rfi_add_step(all, (rfi_variant){0}, 1, 32, settings, asked.settings_bytes);
    for (int32_t i = 0; i < asked.zeroed; i++) {
        rfi_add_zeroed_workspace(all, 1);
        rfi_add_workspace(all, 1);
    }
    return asked.depth-- ? rfi_add_subplan(all, plan_excess, &asked, sizeof asked, gpu, strategy)
                         : RF_OK;
}

static rf_status make_excess(excess asked) {
    return rfi_make_plan(&plan, plan_excess, &asked, NULL, NULL, NULL);
}

static void test_a_plan_that_is_too_large_is_refused(void) {
    EXPECT_OK(make_excess((excess){RFI_MAX_STEPS, 0, RFI_MAX_ZEROED, RFI_MAX_SETTINGS_BYTES}));
    EXPECT_OK(make_excess((excess){.depth = RFI_MAX_PARTS - 1}));
    EXPECT_ERROR(make_excess((excess){.steps = RFI_MAX_STEPS + 1}), VALUE, "must fit a plan");
    EXPECT_ERROR(make_excess((excess){.steps = 1, .settings_bytes = RFI_MAX_SETTINGS_BYTES + 1}),
                 VALUE, "must fit a plan");
    EXPECT_ERROR(make_excess((excess){.depth = RFI_MAX_PARTS}), VALUE, "must fit a plan");
    EXPECT_ERROR(make_excess((excess){.zeroed = RFI_MAX_ZEROED + 1}), VALUE, "must fit a plan");
}

static void test_subplans_run_in_a_dirty_workspace(const char *strategy) {
    static int32_t ascending[LENGTH];
    for (int32_t i = 0; i < LENGTH; i++)
        ascending[i] = i;
    rf_tensor host = rf_tensor_of(ascending, rf_cpu(), RF_INT32, 1, (int64_t[]){LENGTH});
    rf_tensor some = rf_tensor_of(ascending, rf_cpu(), RF_INT32, 1, (int64_t[]){K});
    rf_tensor dirt = rf_tensor_of(&(uint8_t){0xee}, rf_cpu(), RF_UINT8, 1, (int64_t[]){1 << 22});
    dirt.strides = (int64_t[]){0};
    rf_tensor held[] = {copy_to(rf_cuda(0), &host), copy_to(rf_cuda(0), &some),
                        copy_to(rf_cuda(0), &some), copy_to(rf_cuda(0), &dirt)};
    topk_problem problem = problem_of(&held[0], &held[1], &held[2]);
    rf_exec exec = {.workspace = held[3].data, .workspace_bytes = 1 << 22, .strategy = strategy};
    rfi_call call = {.operation = &rfi_topk_operation, .exec = &exec, .device = rf_cuda(0)};
    EXPECT_OK(rfi_launch(&call, plan_two_selections, &problem));
    EXPECT_OK(rf_copy(&some, &held[1], NULL));
    for (int32_t i = 0; i < K; i++)
        CHECK(ascending[i] == LENGTH - 1 - i);
    release(held, RFI_COUNT(held));
}

int main(void) {
    test_each_subplan_has_its_own_problem_workspace_and_zeros();
    test_a_plan_that_is_too_large_is_refused();
    if (has_gpu()) {
        test_subplans_run_in_a_dirty_workspace("grid");
        test_subplans_run_in_a_dirty_workspace("ragged");
        test_subplans_run_in_a_dirty_workspace("radix");
    }
    return 0;
}
