/* Fails each allocation of each example call on the CPU in turn, and the start of each thread. A
 * call then says so, writes nothing and keeps nothing, and the next one is right. CTest gives it
 * four threads. */
#include <pthread.h>

#include "call_memory.h"
#include "failing.h"

typedef struct trial {
    const rf_operation *operation;
    built_call call;
    uint64_t poisoned, expected; /* checksums of the outputs */
} trial;

static trial trials[2 * RFI_COUNT(examples)];
static int32_t trial_count;

static void add_trial(draft sketch) {
    trial *added = &trials[trial_count++];
    added->operation = sketch.operation;
    build_call(&sketch, &added->call);
    added->poisoned = checksum(&added->call, OUTPUTS);
}

static rf_status run(const trial *test) {
    const built_call *call = &test->call;
    for (const call_block *at = call->blocks; at < call->blocks + call->block_count; at++)
        if (at->role == OUTPUTS)
            memset(at->bytes, POISON, at->size);
    long held_before = held_blocks;
    rf_status status = test->operation->call(call->args, NULL);
    CHECK(held_blocks == held_before);
    return status;
}

static bool has_written(const trial *test, uint64_t sum) {
    return checksum(&test->call, OUTPUTS) == sum;
}

static void expect_the_same_result(const trial *test) {
    EXPECT_OK(run(test));
    CHECK(has_written(test, test->expected));
}

static atomic_int threads_allowed, threads_refused;

int __real_pthread_create(pthread_t *thread, const pthread_attr_t *attributes,
                          void *(*start)(void *), void *argument);

int __wrap_pthread_create(pthread_t *thread, const pthread_attr_t *attributes,
                          void *(*start)(void *), void *argument) {
    if (threads_allowed == 0) {
        threads_refused++;
        return EAGAIN;
    }
    threads_allowed--;
    return __real_pthread_create(thread, attributes, start, argument);
}

static void test_settings_are_read_without_memory(void) {
    CHECK(setenv("ROWFOLD_THREADS", "37", 1) == 0);
    until_failure = 1;
    rf_device_info info;
    EXPECT_OK(rf_query_device(rf_cpu(), &info));
    CHECK(info.processors == 37);
}

/* Leaves the results, from one thread, in `expected`. */
static void test_calls_work_while_no_thread_can_start(void) {
    for (trial *test = trials; test < trials + trial_count; test++) {
        EXPECT_OK(run(test));
        test->expected = checksum(&test->call, OUTPUTS);
        CHECK(test->expected != test->poisoned);
    }
    CHECK(threads_refused > 0);
}

static void test_threads_start_once_they_can(void) {
    for (int helpers = 1; helpers < 4; helpers++) {
        threads_allowed = 1;
        for (int32_t i = 0; i < trial_count; i++)
            expect_the_same_result(&trials[i]);
        CHECK(threads_allowed == 0);
    }
}

/* A cache write whose k and v differ in type takes a pass for each, and each pass allocates once.
 * So k has been written when the memory for v is refused. */
static bool is_in_a_second_pass(const trial *test, long allocation) {
    return strcmp(test->operation->name, "kv_cache_write") == 0 && allocation == 2;
}

/* Returns how many allocations the call makes. */
static long fail_each_allocation(const trial *test) {
    for (long failing = 1;; failing++) {
        until_failure = failing;
        rf_status status = run(test);
        if (!has_refused()) {
            EXPECT_OK(status);
            return failing - 1;
        }
        EXPECT_ERROR(status, MEMORY, ": free some");
        CHECK(strstr(rf_last_error(), test->operation->name));
        CHECK(has_written(test, test->poisoned) || is_in_a_second_pass(test, failing));
        expect_the_same_result(test);
    }
}

static void test_a_call_without_memory_writes_nothing_and_the_next_is_right(void) {
    long failures = 0;
    for (const trial *test = trials; test < trials + trial_count; test++) {
        long allocations = fail_each_allocation(test);
        printf("%s: %ld allocations\n", test->operation->name, allocations);
        failures += allocations;
    }
    CHECK(failures >= trial_count);
}

static void test_a_tensor_without_memory_has_no_data(void) {
    rf_tensor tensor = rf_tensor_of(NULL, rf_cpu(), RF_FLOAT32, 1, (int64_t[]){1000});
    until_failure = 1;
    EXPECT_ERROR(rf_alloc(&tensor), MEMORY, "4000 bytes: free some");
    CHECK(!tensor.data);
    EXPECT_OK(rf_alloc(&tensor));
    EXPECT_OK(rf_free(&tensor));
}

int main(void) {
    run_in_child(test_settings_are_read_without_memory);
    for (const example *given = examples; given < examples + RFI_COUNT(examples); given++) {
        add_trial(draft_of(given, example_sizes));
        if (has_large_sizes(given))
            add_trial(large_draft_of(given));
    }
    test_calls_work_while_no_thread_can_start();
    test_threads_start_once_they_can();
    test_a_call_without_memory_writes_nothing_and_the_next_is_right();
    test_a_tensor_without_memory_has_no_data();
    for (int32_t i = 0; i < trial_count; i++)
        free_call(&trials[i].call);
    return 0;
}
