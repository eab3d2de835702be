/* What can go wrong on the way to a launch, with a fake GPU. Each case runs in a new process. */
#include <glob.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "expect.h"
#include "fake_gpu.h"

enum { NEVER_REFUSED = 3, NOBODY = 65534 };

static const int64_t length = 50000, k = 20000; /* sorted in the workspace, by several kernels */
static _Alignas(16) char memory[3][1 << 18];
static long failing;
static int kernels, start_line[2];

static rf_status select_on_gpu(const rf_exec *exec) {
    rf_tensor x = rf_tensor_of(memory[0], rf_cuda(0), RF_INT32, 1, &length);
    rf_tensor values = rf_tensor_of(memory[1], rf_cuda(0), RF_INT32, 1, &k);
    rf_tensor indices = rf_tensor_of(memory[2], rf_cuda(0), RF_INT32, 1, &k);
    void *callers_context = fake.context;
    fake.launches = 0;
    rf_status status =
        rf_topk(&(rf_topk_args){.x = &x, .k = k, .values = &values, .indices = &indices}, exec);
    CHECK(fake.device_blocks == 0 && fake.programs == 0 && fake.context == callers_context);
    return status;
}

static void expect_a_call_to_launch(void) {
    rf_plan plan;
    EXPECT_OK(select_on_gpu(&(rf_exec){.plan = &plan}));
    EXPECT_OK(select_on_gpu(NULL));
    CHECK(plan.workspace_bytes > 0 && fake.launches == plan.launches);
}

static void expect_the_cpu_to_work(void) {
    int32_t numbers[] = {4, 9, 2}, position = -1;
    rf_tensor x = rf_tensor_of(numbers, rf_cpu(), RF_INT32, 1, (int64_t[]){3});
    rf_tensor out = rf_tensor_of(&position, rf_cpu(), RF_INT32, 0, NULL);
    EXPECT_OK(rf_argmax(&(rf_argmax_args){.x = &x, .out = &out}, NULL));
    EXPECT_OK(rf_check());
    CHECK(position == 1);
}

static void expect_only_the_cpu_to_work(const char *advice) {
    EXPECT_ERROR(select_on_gpu(NULL), UNAVAILABLE, advice);
    EXPECT_ERROR(rf_query_device(rf_cuda(0), NULL), UNAVAILABLE, advice);
    expect_the_cpu_to_work();
}

static void test_no_driver(void) {
    fake.lacks_driver = true;
    expect_only_the_cpu_to_work("install version 525 or later");
    CHECK(rf_cuda_device_count() == 0);
}

static void test_an_old_driver(void) {
    fake.has_old_driver = true;
    expect_only_the_cpu_to_work("too old: install version 525 or later");
}

static void test_a_driver_without_a_gpu(void) {
    fake.lacks_device = true;
    expect_only_the_cpu_to_work("check that nvidia-smi lists a GPU");
}

static void test_no_nvrtc(void) {
    fake.lacks_nvrtc = true;
    expect_only_the_cpu_to_work("run `pip install nvidia-cuda-nvrtc`");
}

static void test_a_loaded_nvrtc_that_does_not_know_the_gpu_is_passed_over(void) {
    fake.has_old_nvrtc_loaded = true;
    expect_a_call_to_launch();
    CHECK(!fake.uses_old_nvrtc);
}

static void test_no_nvrtc_that_knows_the_gpu(void) {
    fake.has_old_nvrtc_loaded = fake.lacks_new_nvrtc = true;
    expect_only_the_cpu_to_work("NVRTC 12.0 cannot compile for sm_90: run `pip install --upgrade");
}

static void test_a_gpu_without_memory_pools_waits_for_its_workspace(void) {
    fake.lacks_pools = true;
    expect_a_call_to_launch();
    CHECK(fake.waits == 1);
    fake.is_capturing = true;
    EXPECT_ERROR(select_on_gpu(NULL), VALUE, "workspace or allocate must be given in a capture");
    CHECK(fake.launches == 0 && fake.waits == 1);
}

static void test_a_call_runs_in_the_context_of_its_stream(void) {
    fake_context own = {0, 132, 16}, of_stream = own, elsewhere = {1, 132, 16};
    fake.context = &own;
    EXPECT_OK(select_on_gpu(NULL));
    CHECK(fake.launch_context == &own);
    EXPECT_OK(select_on_gpu(&(rf_exec){.stream = &of_stream}));
    CHECK(fake.launch_context == &of_stream);
    EXPECT_ERROR(select_on_gpu(&(rf_exec){.stream = &elsewhere}), VALUE,
                 "stream must be on cuda:0 like the tensors, got one on cuda:1");
    fake.context = &elsewhere;
    EXPECT_OK(select_on_gpu(NULL));
    CHECK(fake.launch_context == &fake); /* the primary context */
}

static void test_a_plan_fits_the_context_of_its_stream(void) {
    fake_context part = {0, 10, 2};
    EXPECT_OK(select_on_gpu(&(rf_exec){.stream = &part, .strategy = "cluster"}));
    EXPECT_OK(select_on_gpu(&(rf_exec){.stream = &part, .strategy = "grid"}));
    CHECK(fake.largest_cluster == 2 && fake.most_blocks == 10);
}

static void expect_a_refusal_for_the_fork(void) {
    expect_only_the_cpu_to_work("start it with spawn or exec");
}

static void test_a_fork_leaves_the_gpu_to_the_parent(void) {
    expect_a_call_to_launch();
    run_in_child(expect_a_refusal_for_the_fork);
    expect_a_call_to_launch();
}

static void test_a_small_workspace_launches_nothing(void) {
    static _Alignas(16) char workspace[16];
    rf_exec exec = {.workspace = workspace, .workspace_bytes = sizeof workspace};
    EXPECT_ERROR(select_on_gpu(&exec), VALUE, "as a plan-only call reports, got 16");
    CHECK(fake.launches == 0);
    expect_a_call_to_launch();
}

static void test_a_workspace_may_not_overlap_a_tensor(void) {
    rf_exec exec = {.workspace = memory[1] + 4 * k - 16, .workspace_bytes = 1 << 16};
    EXPECT_ERROR(select_on_gpu(&exec), VALUE,
                 "workspace must have its own memory, got an overlap with values");
    CHECK(fake.launches == 0);
}

/* Returns how many files the cache holds. */
static int for_each_cached(int (*change)(const char *path)) {
    glob_t files = {0};
    int count = glob("cache/*", 0, NULL, &files) == 0 ? (int)files.gl_pathc : 0;
    for (int i = 0; change && i < count; i++)
        CHECK(change(files.gl_pathv[i]) == 0);
    globfree(&files);
    return count;
}

static int cut_off(const char *path) {
    return truncate(path, CUBIN_BYTES / 2);
}

static int corrupt(const char *path) {
    return cut_off(path) || truncate(path, CUBIN_BYTES + 16); /* as long as before */
}

static int replace_with_folder(const char *path) {
    return remove(path) || mkdir(path, 0700);
}

static void expect_every_kernel_to_compile(void) {
    expect_a_call_to_launch();
    CHECK(fake.compiles == kernels);
}

static void expect_no_kernel_to_compile(void) {
    expect_a_call_to_launch();
    CHECK(fake.compiles == 0);
}

static void test_damaged_kernels_are_replaced(int (*damage)(const char *path)) {
    CHECK(for_each_cached(damage) == kernels);
    run_in_child(expect_every_kernel_to_compile);
    run_in_child(expect_no_kernel_to_compile);
}

static void test_files_that_cannot_be_replaced_leave_no_litter(void) {
    CHECK(for_each_cached(replace_with_folder) == kernels);
    run_in_child(expect_every_kernel_to_compile);
    CHECK(for_each_cached(remove) == kernels);
}

static void test_a_full_disk_leaves_no_litter(void) {
    CHECK(signal(SIGXFSZ, SIG_IGN) != SIG_ERR);
    CHECK(setrlimit(RLIMIT_FSIZE, &(struct rlimit){CUBIN_BYTES / 2, CUBIN_BYTES / 2}) == 0);
    expect_every_kernel_to_compile();
    CHECK(for_each_cached(NULL) == 0);
}

/* Permissions do not bind root. */
static void compile_only_what_is_missing(void) {
    if (geteuid() == 0 && setuid(NOBODY) != 0)
        _exit(SKIPPED);
    int cached = for_each_cached(NULL);
    expect_a_call_to_launch();
    CHECK(fake.compiles == kernels - cached && for_each_cached(NULL) == cached);
}

static void test_a_read_only_cache_serves_what_it_holds(void) {
    CHECK(chmod(".", 0755) == 0 && chmod("cache", 0555) == 0);
    int status = exit_status_of(start_child(compile_only_what_is_missing));
    CHECK((status == 0 || status == SKIPPED) && chmod("cache", 0700) == 0);
    if (status == SKIPPED)
        (void)fprintf(stderr, "skipped the read-only cache: root is the only user\n");
}

static void launch_with_the_others(void) {
    char none;
    CHECK(close(start_line[1]) == 0 && read(start_line[0], &none, 1) == 0);
    expect_a_call_to_launch();
}

static void test_eight_processes_fill_one_cache(void) {
    for_each_cached(remove);
    CHECK(rmdir("cache") == 0 && pipe(start_line) == 0);
    pid_t children[8];
    for (int32_t i = 0; i < RFI_COUNT(children); i++)
        children[i] = start_child(launch_with_the_others);
    CHECK(close(start_line[0]) == 0 && close(start_line[1]) == 0);
    for (int32_t i = 0; i < RFI_COUNT(children); i++)
        CHECK(exit_status_of(children[i]) == 0);
    CHECK(for_each_cached(NULL) == kernels);
    run_in_child(expect_no_kernel_to_compile);
}

/* The call may also get by: without a compiler's log, or by compiling what it could not read. */
static void fail_one_request_of_a_first_call(void) {
    until_failure = failing;
    rf_status status = select_on_gpu(NULL);
    if (!has_refused())
        _exit(NEVER_REFUSED);
    if (status != RF_OK)
        EXPECT_ERROR(status, MEMORY, ": free some");
    expect_a_call_to_launch();
    CHECK(held_blocks == kernels); /* their entries in the table of loaded kernels */
}

static void fail_one_request_of_a_strided_copy(void) {
    int32_t host[8] = {0};
    static int32_t device[8];
    rf_tensor from = rf_tensor_of(host, rf_cpu(), RF_INT32, 1, (int64_t[]){4});
    rf_tensor to = rf_tensor_of(device, rf_cuda(0), RF_INT32, 1, from.shape);
    from.strides = to.strides = (int64_t[]){2};
    EXPECT_OK(rf_copy(&to, &from, NULL));
    long held_before = held_blocks;
    until_failure = failing;
    rf_status status = rf_copy(&to, &from, NULL);
    if (!has_refused())
        _exit(NEVER_REFUSED);
    EXPECT_ERROR(status, MEMORY, ": free some");
    CHECK(fake.device_blocks == 0 && held_blocks == held_before);
    EXPECT_OK(rf_copy(&to, &from, NULL));
}

static void test_each_request_may_fail(void (*fail_one_request)(void), bool empties_cache) {
    int status = 0;
    for (failing = 1; status == 0; failing++) {
        if (empties_cache)
            for_each_cached(remove);
        status = exit_status_of(start_child(fail_one_request));
    }
    CHECK(status == NEVER_REFUSED && failing > 4);
}

static void test_the_cache(void) {
    run_in_child(expect_a_call_to_launch);
    kernels = for_each_cached(NULL);
    CHECK(kernels > 1);
    test_damaged_kernels_are_replaced(cut_off);
    test_damaged_kernels_are_replaced(corrupt);
    test_a_read_only_cache_serves_what_it_holds();
    test_files_that_cannot_be_replaced_leave_no_litter();
    test_a_read_only_cache_serves_what_it_holds();
    run_in_child(test_a_full_disk_leaves_no_litter);
    test_eight_processes_fill_one_cache();
}

int main(void) {
    char folder[] = "faults-test-XXXXXX";
    CHECK(mkdtemp(folder) && chdir(folder) == 0);
    CHECK(setenv("ROWFOLD_CACHE_DIR", "cache", 1) == 0 && unsetenv("ROWFOLD_NVRTC") == 0);
    test_the_cache();
    run_in_child(test_no_driver);
    run_in_child(test_an_old_driver);
    run_in_child(test_a_driver_without_a_gpu);
    run_in_child(test_no_nvrtc);
    run_in_child(test_a_fork_leaves_the_gpu_to_the_parent);
    run_in_child(test_a_small_workspace_launches_nothing);
    run_in_child(test_a_workspace_may_not_overlap_a_tensor);
    run_in_child(test_a_loaded_nvrtc_that_does_not_know_the_gpu_is_passed_over);
    run_in_child(test_no_nvrtc_that_knows_the_gpu);
    run_in_child(test_a_gpu_without_memory_pools_waits_for_its_workspace);
    run_in_child(test_a_call_runs_in_the_context_of_its_stream);
    run_in_child(test_a_plan_fits_the_context_of_its_stream);
    test_each_request_may_fail(fail_one_request_of_a_first_call, true);
    test_each_request_may_fail(fail_one_request_of_a_first_call, false);
    test_each_request_may_fail(fail_one_request_of_a_strided_copy, false);
    for_each_cached(remove);
    CHECK(rmdir("cache") == 0 && chdir("..") == 0 && rmdir(folder) == 0);
    return 0;
}
