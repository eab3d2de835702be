/* What only a C caller does on a GPU: workspaces, strided copies, and contexts of its own or none.
 */
#include <dlfcn.h>
#include <pthread.h>

#include "cuda/workspace.h"
#include "expect.h"

enum { LENGTH = 50000, K = 20000 }; /* sorted in the workspace */

static const int64_t length = LENGTH, k = K;
static rf_tensor x;

/* x ascends. */
static rf_status select_and_check(const rf_exec *exec) {
    rf_tensor values = rf_tensor_of(NULL, rf_cuda(0), RF_INT32, 1, &k), indices = values;
    EXPECT_OK(rf_alloc(&values));
    EXPECT_OK(rf_alloc(&indices));
    rf_status status =
        rf_topk(&(rf_topk_args){.x = &x, .k = K, .values = &values, .indices = &indices}, exec);
    if (status == RF_OK && !exec->plan) {
        rf_tensor found = copy_to(rf_cpu(), &indices);
        for (int32_t i = 0; i < K; i++)
            CHECK(((int32_t *)found.data)[i] == LENGTH - 1 - i);
        EXPECT_OK(rf_free(&found));
    }
    EXPECT_OK(rf_free(&values));
    EXPECT_OK(rf_free(&indices));
    return status;
}

static void *hand_out(void *memory, size_t bytes) {
    (void)bytes;
    return memory;
}

static void test_a_dirty_workspace_of_the_planned_size_serves(const char *strategy) {
    rf_plan plan;
    EXPECT_OK(select_and_check(&(rf_exec){.plan = &plan, .strategy = strategy}));
    CHECK(plan.workspace_bytes > 0 && plan.launches > 1 && strcmp(plan.strategy, strategy) == 0);
    int64_t bytes = (int64_t)plan.workspace_bytes;
    rf_tensor dirt = rf_tensor_of(&(uint8_t){0xee}, rf_cpu(), RF_UINT8, 1, &bytes);
    dirt.strides = (int64_t[]){0};
    rf_tensor workspace = copy_to(rf_cuda(0), &dirt);

    rf_exec exec = {.workspace = workspace.data,
                    .workspace_bytes = plan.workspace_bytes - 1,
                    .strategy = strategy};
    EXPECT_ERROR(select_and_check(&exec), VALUE, "workspace_bytes must be at least");
    exec.workspace_bytes++;
    EXPECT_OK(select_and_check(&exec));
    exec = (rf_exec){.allocate = hand_out, .strategy = strategy};
    EXPECT_ERROR(select_and_check(&exec), MEMORY, "allocate must return");
    exec.allocate_context = workspace.data;
    EXPECT_OK(select_and_check(&exec));
    EXPECT_OK(rf_free(&workspace));
}

static void *test_a_new_thread_uses_the_pool(void *unused) {
    EXPECT_OK(select_and_check(&(rf_exec){0}));
    return unused;
}

static rf_status ask_the_pool(rfi_gpu *gpu, void *bytes) {
    rfi_workspace workspace;
    return rfi_acquire_workspace(gpu, &(rf_exec){0}, (size_t)*(int64_t *)bytes, &workspace);
}

static void test_the_gpu_works_after_running_out_of_memory(void) {
    int64_t tebibyte = (int64_t)1 << 40;
    rf_tensor huge = rf_tensor_of(NULL, rf_cuda(0), RF_UINT8, 1, &tebibyte);
    EXPECT_ERROR(rf_alloc(&huge), MEMORY, "1099511627776 bytes on cuda:0: free some");
    CHECK(!huge.data);
    EXPECT_ERROR(rfi_on_gpu(0, NULL, ask_the_pool, &tebibyte), MEMORY,
                 "bytes of workspace on cuda:0");
    EXPECT_OK(select_and_check(&(rf_exec){0}));
}

static void test_a_gpu_without_pools_allocates_the_workspace(void) {
    rfi_gpu_in_use(0)->has_pools = false;
    EXPECT_OK(select_and_check(&(rf_exec){0}));
    rfi_gpu_in_use(0)->has_pools = true;
}

/* Kernels that were loaded before a context was made serve it too, and outlive it. */
static void test_calls_run_in_the_programs_own_contexts(void) {
    void *driver = dlopen("libcuda.so.1", RTLD_NOW), *context, *current;
    int (*create)(void **context, unsigned flags, int device), (*destroy)(void *context);
    *(void **)&create = dlsym(driver, "cuCtxCreate_v2");
    *(void **)&destroy = dlsym(driver, "cuCtxDestroy_v2");
    rf_tensor in_primary = x, host = copy_to(rf_cpu(), &x);
    for (int turn = 0; turn < 2; turn++) {
        CHECK(create(&context, 0, 0) == 0);
        x = copy_to(rf_cuda(0), &host);
        EXPECT_OK(select_and_check(&(rf_exec){0}));

        rf_tensor out = rf_tensor_of(NULL, rf_cuda(0), RF_INT32, 0, NULL);
        EXPECT_OK(rf_alloc(&out));
        rf_tensor length_too_long = copy_to(
            rf_cuda(0),
            &(rf_tensor){.data = &(int32_t){LENGTH + 1}, .device = rf_cpu(), .dtype = RF_INT32});
        EXPECT_OK(
            rf_argmax(&(rf_argmax_args){.x = &x, .lengths = &length_too_long, .out = &out}, NULL));
        EXPECT_ERROR(rf_check(), VALUE, "rf_argmax: lengths must");
        CHECK(rfi_driver.cuCtxGetCurrent(&current) == 0 && current == context);
        CHECK(destroy(context) == 0);
    }
    x = in_primary;
    EXPECT_OK(rf_check());
    EXPECT_OK(select_and_check(&(rf_exec){0}));
    EXPECT_OK(rf_free(&host));
}

static void test_copies_follow_strides_on_both_sides(void) {
    int32_t host[5][2] = {{0}};
    const int64_t five = 5;
    rf_tensor backwards = rf_tensor_of(x.data, rf_cuda(0), RF_INT32, 1, &five);
    backwards.byte_offset = 12 * sizeof(int32_t);
    backwards.strides = (int64_t[]){-3};
    rf_tensor column = rf_tensor_of(host, rf_cpu(), RF_INT32, 1, &five);
    column.strides = (int64_t[]){2};
    EXPECT_OK(rf_copy(&column, &backwards, NULL));
    for (int i = 0; i < 5; i++)
        CHECK(host[i][0] == 12 - 3 * i && host[i][1] == 0);
}

/* Frees `from`. */
static rf_tensor moved_to(rf_device device, rf_tensor from) {
    rf_tensor copy = copy_to(device, &from);
    EXPECT_OK(rf_free(&from));
    return copy;
}

static rf_tensor reversed(rf_tensor from) {
    from.byte_offset = (uint64_t)from.shape[0] - 1;
    from.strides = (int64_t[]){-1};
    return moved_to(from.device, from);
}

static void test_copies_may_pass_2_to_the_32_bytes(void) {
    enum { PERIOD = 65521 }; /* a prime, so that an offset that wraps finds other bytes */
    const int64_t bytes = (((int64_t)1 << 32) / PERIOD + 2) * PERIOD;
    static uint8_t pattern[PERIOD];
    for (int32_t i = 0; i < PERIOD; i++)
        pattern[i] = (uint8_t)(i % 251);
    rf_tensor data = allocated(RF_UINT8, 1, &bytes);
    for (int64_t at = 0; at < bytes; at += PERIOD)
        memcpy((char *)data.data + at, pattern, PERIOD);
    data = moved_to(rf_cuda(0), moved_to(rf_cuda(0), data));
    data = reversed(moved_to(rf_cpu(), reversed(data)));
    for (int64_t at = 0; at < bytes; at += PERIOD)
        CHECK(memcmp((char *)data.data + at, pattern, PERIOD) == 0);
    EXPECT_OK(rf_free(&data));
}

int main(void) {
    if (!has_gpu())
        return SKIPPED;
    static int32_t ascending[LENGTH];
    for (int32_t i = 0; i < LENGTH; i++)
        ascending[i] = i;
    rf_tensor host = rf_tensor_of(ascending, rf_cpu(), RF_INT32, 1, &length);
    x = copy_to(rf_cuda(0), &host);

    pthread_t threads[3];
    for (int i = 0; i < 3; i++)
        CHECK(!pthread_create(&threads[i], NULL, test_a_new_thread_uses_the_pool, NULL));
    for (int i = 0; i < 3; i++)
        CHECK(!pthread_join(threads[i], NULL));
    test_a_dirty_workspace_of_the_planned_size_serves("grid");
    test_a_dirty_workspace_of_the_planned_size_serves("ragged");
    test_a_gpu_without_pools_allocates_the_workspace();
    test_calls_run_in_the_programs_own_contexts();
    test_copies_follow_strides_on_both_sides();
    test_copies_may_pass_2_to_the_32_bytes();
    test_the_gpu_works_after_running_out_of_memory();
    EXPECT_OK(rf_free(&x));
    return 0;
}
