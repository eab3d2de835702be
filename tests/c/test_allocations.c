/* Fails each allocation of each CPU operation in turn, and the start of each thread. A call then
 * says so, writes nothing and keeps nothing, and the next one is right. CTest gives it four
 * threads. */
#include <pthread.h>

#include "expect.h"
#include "failing.h"

enum { LENGTH = 1 << 19, WIDTH = 16, ROWS = LENGTH / WIDTH, POISON = 0xa5 };

static float numbers[LENGTH];
static int32_t sources[ROWS];

typedef struct outputs {
    float values[4096];
    int32_t indices[3][256];
} outputs;

static outputs out;

#define SHAPE(...) (int32_t)(sizeof((int64_t[]){__VA_ARGS__}) / 8), ((int64_t[]){__VA_ARGS__})
#define VIEW(data, dtype, ...)                                                                     \
    ((rf_tensor[]){rf_tensor_of(data, rf_cpu(), dtype, SHAPE(__VA_ARGS__))})
#define FLOATS(data, ...) VIEW(data, RF_FLOAT32, __VA_ARGS__)
#define INTS(data, ...)   VIEW(data, RF_INT32, __VA_ARGS__)

static rf_status topk(void) {
    return rf_topk(&(rf_topk_args){FLOATS(numbers, LENGTH), 9, FLOATS(out.values, 9),
                                   .indices = INTS(out.indices[0], 9)},
                   NULL);
}

static rf_status reduce(void) {
    return rf_reduce(&(rf_reduce_args){FLOATS(numbers, LENGTH), RF_OP_SUM,
                                       .out = FLOATS(out.values, 2),
                                       .offsets = INTS(((int32_t[]){0, 5, LENGTH}), 3)},
                     NULL);
}

static rf_status argmax(void) {
    return rf_argmax(
        &(rf_argmax_args){FLOATS(numbers, 2, LENGTH / 2), .out = INTS(out.indices[0], 2)}, NULL);
}

static rf_status argmin(void) {
    return rf_argmin(
        &(rf_argmin_args){FLOATS(numbers, 2, LENGTH / 2), .out = INTS(out.indices[0], 2)}, NULL);
}

static rf_status popcount(void) {
    return rf_popcount(&(rf_popcount_args){INTS(numbers, 1, ROWS, WIDTH), RF_BITWISE_XOR, true,
                                           .out = INTS(out.indices[0], 1)},
                       NULL);
}

static rf_status aggregate(void) {
    return rf_aggregate(&(rf_aggregate_args){INTS(((int32_t[]){0, 5, ROWS}), 3),
                                             INTS(sources, ROWS), FLOATS(numbers, ROWS, WIDTH),
                                             RF_OP_SUM, .out = FLOATS(out.values, 2, WIDTH)},
                        NULL);
}

static rf_status transpose_graph(void) {
    return rf_transpose_graph(&(rf_transpose_graph_args){.col_idx = INTS(sources, 200),
                                                         .source_ptr = INTS(out.indices[0], 101),
                                                         .destinations = INTS(out.indices[1], 200),
                                                         .edges = INTS(out.indices[2], 200)},
                              NULL);
}

static rf_status aggregate_backward(void) {
    return rf_aggregate_backward(
        &(rf_aggregate_backward_args){.row_ptr = INTS(((int32_t[]){0, 1, 3}), 3),
                                      .col_idx = INTS(((int32_t[]){1, 0, 1}), 3),
                                      .x = FLOATS(numbers, 2, WIDTH),
                                      .op = RF_OP_SUM,
                                      .weights = FLOATS(numbers + 100, 3),
                                      .grad_out = FLOATS(numbers + 200, 2, WIDTH),
                                      .source_ptr = INTS(((int32_t[]){0, 1, 3}), 3),
                                      .destinations = INTS(((int32_t[]){1, 0, 1}), 3),
                                      .edges = INTS(((int32_t[]){1, 0, 2}), 3),
                                      .grad_x = FLOATS(out.values, 2, WIDTH),
                                      .grad_weights = FLOATS(out.values + 100, 3)},
        NULL);
}

static rf_status sample(void) {
    return rf_sample(&(rf_sample_args){FLOATS(numbers, 8, 5000), rf_real(0.4),
                                       .out = INTS(out.indices[0], 8), .top_p = rf_real(0.9)},
                     NULL);
}

static rf_status gather_rows(void) {
    return rf_gather_rows(&(rf_gather_rows_args){FLOATS(numbers, ROWS, WIDTH), rf_integer(7),
                                                 .out = FLOATS(out.values, WIDTH)},
                          NULL);
}

static rf_status kv_cache_write(void) {
    return rf_kv_cache_write(&(rf_kv_cache_write_args){FLOATS(numbers, 3, 2, WIDTH),
                                                       FLOATS(numbers + 99, 3, 2, WIDTH),
                                                       FLOATS(out.values, 2, 4, 2, WIDTH),
                                                       FLOATS(out.values + 2048, 2, 4, 2, WIDTH),
                                                       .slots = rf_integer(2)},
                             NULL);
}

static rf_status copy_blocks(void) {
    const rf_tensor *like = FLOATS(NULL, WIDTH);
    return rf_copy_blocks(
        &(rf_copy_blocks_args){
            .sources = {like, (void *[]){numbers, numbers + 99}, 2, false},
            .destinations = {like, (void *[]){out.values + 99, out.values}, 2, false}},
        NULL);
}

static rf_status convert(void) {
    return rf_convert(
        &(rf_convert_args){FLOATS(numbers, 999), .out = VIEW(out.values, RF_FLOAT16, 999)}, NULL);
}

static rf_status add(void) {
    return rf_add(&(rf_add_args){FLOATS(numbers, 999), rf_real(2), .out = FLOATS(out.values, 999)},
                  NULL);
}

static rf_status silu_mul(void) {
    return rf_silu_mul(&(rf_silu_mul_args){FLOATS(numbers, 999), FLOATS(numbers + 999, 999),
                                           .out = FLOATS(out.values, 999)},
                       NULL);
}

static rf_status rms_norm(void) {
    return rf_rms_norm(
        &(rf_rms_norm_args){FLOATS(numbers, 4, 999), .out = FLOATS(out.values, 4, 999)}, NULL);
}

static rf_status rope(void) {
    return rf_rope(&(rf_rope_args){FLOATS(numbers, 3, 2, WIDTH), rf_integer(5),
                                   FLOATS(numbers + 999, WIDTH / 2),
                                   .out = FLOATS(out.values, 3, 2, WIDTH)},
                   NULL);
}

static rf_status qkv_prepare(void) {
    return rf_qkv_prepare(&(rf_qkv_prepare_args){.q = FLOATS(numbers, 3, 2, WIDTH),
                                                 .k = FLOATS(numbers + 99, 3, 1, WIDTH),
                                                 .q_weight = FLOATS(numbers + 999, WIDTH),
                                                 .q_out = FLOATS(out.values, 3, 2, WIDTH),
                                                 .k_out = FLOATS(out.values + 999, 3, 1, WIDTH)},
                          NULL);
}

static rf_status linear(void) {
    return rf_linear(&(rf_linear_args){FLOATS(numbers, 20, 64), FLOATS(numbers + 99, 200, 64),
                                       .out = FLOATS(out.values, 20, 200)},
                     NULL);
}

static rf_status linear_argmax(void) {
    return rf_linear_argmax(
        &(rf_linear_argmax_args){FLOATS(numbers, 3, 64), FLOATS(numbers + 99, 900, 64),
                                 FLOATS(out.values, 3), .indices = INTS(out.indices[0], 3)},
        NULL);
}

static rf_status grouped_gemm(void) {
    return rf_grouped_gemm(&(rf_grouped_gemm_args){FLOATS(numbers, 20, 64),
                                                   FLOATS(numbers + 99, 2, 100, 64),
                                                   INTS(((int32_t[]){1, 5, 19}), 3),
                                                   .out = FLOATS(out.values, 20, 100)},
                           NULL);
}

static rf_status grouped_gemm_lists(void) {
    rf_matrices a = {&(rf_matrix){numbers, 20, 64, 64, 1}, 1, rf_cpu(), RF_FLOAT32, false};
    rf_matrices b = a, products = a;
    b.table = &(rf_matrix){numbers + 99, 100, 64, 64, 1};
    products.table = &(rf_matrix){out.values, 20, 100, 100, 1};
    return rf_grouped_gemm_lists(&(rf_grouped_gemm_lists_args){a, b, .out = products}, NULL);
}

static rf_status attention(void) {
    const rf_tensor *keys = FLOATS(numbers, 1, 8192, 1, WIDTH);
    return rf_attention(&(rf_attention_args){FLOATS(numbers + 99, 1, 1, 2, WIDTH), keys, keys,
                                             FLOATS(out.values, 1, 1, 2, WIDTH),
                                             .split_size = rf_integer(1024)},
                        NULL);
}

static rf_status attention_merge(void) {
    return rf_attention_merge(&(rf_attention_merge_args){FLOATS(numbers, 3, 5, WIDTH),
                                                         FLOATS(numbers + 999, 3, 5),
                                                         .out = FLOATS(out.values, 5, WIDTH)},
                              NULL);
}

/* Long inputs are cut into parts, whose results need scratch too. */
static const struct {
    const char *name;
    rf_status (*call)(void);
} operations[] = {
#define NAMED(function) {#function, function}
    NAMED(topk),
    NAMED(reduce),
    NAMED(argmax),
    NAMED(argmin),
    NAMED(popcount),
    NAMED(aggregate),
    NAMED(aggregate_backward),
    NAMED(transpose_graph),
    NAMED(sample),
    NAMED(gather_rows),
    NAMED(kv_cache_write),
    NAMED(copy_blocks),
    NAMED(convert),
    NAMED(add),
    NAMED(silu_mul),
    NAMED(rms_norm),
    NAMED(rope),
    NAMED(qkv_prepare),
    NAMED(linear),
    NAMED(linear_argmax),
    NAMED(grouped_gemm),
    NAMED(grouped_gemm_lists),
    NAMED(attention),
    NAMED(attention_merge),
};

enum { OPERATIONS = sizeof operations / sizeof *operations };

static unsigned char poisoned[sizeof out], expected[OPERATIONS][sizeof out];

static rf_status run(int32_t operation) {
    memset(&out, POISON, sizeof out);
    long held_before = held_blocks;
    rf_status status = operations[operation].call();
    CHECK(held_blocks == held_before);
    return status;
}

static bool has_written(const unsigned char *bytes) {
    return memcmp((const unsigned char *)&out, bytes, sizeof out) == 0;
}

static void expect_the_same_results(void) {
    for (int32_t operation = 0; operation < OPERATIONS; operation++) {
        EXPECT_OK(run(operation));
        CHECK(has_written(expected[operation]));
    }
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

static void test_every_operation_is_listed(void) {
    for (int32_t i = 0; i < OPERATIONS; i++)
        CHECK(strcmp(rf_operation_at(i)->name, operations[i].name) == 0);
    CHECK(!rf_operation_at(OPERATIONS));
}

/* Leaves the results, from one thread, in `expected`. */
static void test_calls_work_while_no_thread_can_start(void) {
    for (int32_t operation = 0; operation < OPERATIONS; operation++) {
        EXPECT_OK(run(operation));
        CHECK(!has_written(poisoned));
        memcpy(expected[operation], &out, sizeof out);
    }
    CHECK(threads_refused > 0);
}

static void test_threads_start_once_they_can(void) {
    for (int helpers = 1; helpers < 4; helpers++) {
        threads_allowed = 1;
        expect_the_same_results();
        CHECK(threads_allowed == 0);
    }
}

/* Returns how many allocations the operation makes. */
static long fail_each_allocation(int32_t operation) {
    for (long failing = 1;; failing++) {
        until_failure = failing;
        rf_status status = run(operation);
        if (!has_refused()) {
            EXPECT_OK(status);
            return failing - 1;
        }
        EXPECT_ERROR(status, MEMORY, ": free some");
        CHECK(strstr(rf_last_error(), operations[operation].name) && has_written(poisoned));
        EXPECT_OK(run(operation));
        CHECK(has_written(expected[operation]));
    }
}

static void test_a_call_without_memory_writes_nothing_and_the_next_is_right(void) {
    long failures = 0;
    for (int32_t operation = 0; operation < OPERATIONS; operation++) {
        long allocations = fail_each_allocation(operation);
        printf("%s: %ld allocations\n", operations[operation].name, allocations);
        failures += allocations;
    }
    CHECK(failures >= OPERATIONS);
}

static void test_a_tensor_without_memory_has_no_data(void) {
    rf_tensor *tensor = FLOATS(NULL, 1000);
    until_failure = 1;
    EXPECT_ERROR(rf_alloc(tensor), MEMORY, "4000 bytes: free some");
    CHECK(!tensor->data);
    EXPECT_OK(rf_alloc(tensor));
    EXPECT_OK(rf_free(tensor));
}

int main(void) {
    memset(poisoned, POISON, sizeof poisoned);
    for (int32_t i = 0; i < LENGTH; i++)
        numbers[i] = (float)(i * 37 % 1009) / 256 - 2;
    for (int32_t i = 0; i < ROWS; i++)
        sources[i] = i * 7 % 100;
    run_in_child(test_settings_are_read_without_memory);
    test_every_operation_is_listed();
    test_calls_work_while_no_thread_can_start();
    test_threads_start_once_they_can();
    test_a_call_without_memory_writes_nothing_and_the_next_is_right();
    test_a_tensor_without_memory_has_no_data();
    return 0;
}
