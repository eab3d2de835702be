/* Calls at the edges of what sizes and strides allow, which test_bad_arguments.c meets
 * too rarely to be relied on. Some of them fail only under UBSan. */
#include "expect.h"

#define SHAPE(...) ((const int64_t[]){__VA_ARGS__})

/* A row-major view on the CPU. */
#define VIEW(data, dtype, ...)                                                                     \
    rf_tensor_of(data, rf_cpu(), dtype, sizeof SHAPE(__VA_ARGS__) / sizeof(int64_t),               \
                 SHAPE(__VA_ARGS__))

static rf_plan plan;
static const rf_exec plan_only = {.plan = &plan};

static void test_an_empty_tensor_may_have_no_data_and_any_strides(void) {
    int64_t tokens[] = {7, 7, 7};
    rf_tensor logits = VIEW(NULL, RF_FLOAT32, 3, 0), out = VIEW(tokens, RF_INT64, 3);
    logits.strides = SHAPE(-(1LL << 56), 1);
    EXPECT_OK(
        rf_sample(&(rf_sample_args){.logits = &logits, .uniform = rf_real(0), .out = &out}, NULL));
    CHECK(tokens[0] == -1 && tokens[2] == -1);

    float products[] = {7, 7, 7, 7};
    rf_tensor x = VIEW(NULL, RF_FLOAT32, 2, 2, 0), weight = VIEW(NULL, RF_FLOAT32, 1, 0);
    x.strides = SHAPE(-(1LL << 56), 1, 1);
    out = VIEW(products, RF_FLOAT32, 2, 2, 1);
    EXPECT_OK(rf_linear(&(rf_linear_args){.x = &x, .weight = &weight, .out = &out}, NULL));
    CHECK(products[0] == 0 && products[3] == 0);
}

static void test_a_plan_takes_windows_of_a_vast_row_and_a_vast_k(void) {
    const int64_t k = 1LL << 56;
    rf_tensor x = VIEW(NULL, RF_INT16, 1LL << 59), offsets = VIEW(NULL, RF_INT64, 4);
    rf_tensor values = VIEW(NULL, RF_INT16, 3, k), indices = VIEW(NULL, RF_INT64, 3, k);
    rf_topk_args args = {&x, k, &values, &indices, .offsets = &offsets};
    EXPECT_OK(rf_topk(&args, &plan_only));
    CHECK(strcmp(plan.strategy, "rows") == 0);
}

static void test_sums_that_are_never_stored_must_still_be_countable(void) {
    const int64_t rows = 1LL << 58;
    rf_tensor x = VIEW(NULL, RF_FLOAT16, rows, 0), weight = VIEW(NULL, RF_FLOAT16, 9, 0);
    rf_tensor values = VIEW(NULL, RF_FLOAT32, rows), indices = VIEW(NULL, RF_INT32, rows);
    EXPECT_ERROR(
        rf_linear_argmax(&(rf_linear_argmax_args){&x, &weight, &values, .indices = &indices},
                         &plan_only),
        VALUE, "x @ weight.T must span under 2^63 bytes");
}

static void test_all_blocks_together_must_fit_an_address_space(void) {
    rf_tensor like = VIEW(NULL, RF_UINT8, 1LL << 56);
    rf_views views = {.like = &like, .count = 127};
    EXPECT_OK(rf_copy_blocks(&(rf_copy_blocks_args){views, .destinations = views}, &plan_only));
    views.count = 128;
    EXPECT_ERROR(rf_copy_blocks(&(rf_copy_blocks_args){views, .destinations = views}, &plan_only),
                 VALUE, "destinations must hold under 2^63 bytes in all, got 128 blocks");

    rf_tensor empty = VIEW(NULL, RF_UINT8, 1LL << 40, 0);
    empty.strides = SHAPE(3, 1);
    views = (rf_views){.like = &empty, .count = 1LL << 40};
    EXPECT_OK(rf_copy_blocks(&(rf_copy_blocks_args){views, .destinations = views}, &plan_only));
    CHECK(strcmp(plan.strategy, "none") == 0);
}

static rf_status multiply(rf_matrix a, rf_matrix b, rf_matrix out) {
    rf_matrices list = {.count = 1, .device = rf_cpu(), .dtype = RF_FLOAT32};
    rf_grouped_gemm_lists_args args = {.a = list, .b = list, .out = list};
    args.a.table = &a, args.b.table = &b, args.out.table = &out;
    return rf_grouped_gemm_lists(&args, NULL);
}

static void test_a_listed_matrix_is_held_to_a_tensors_limits(void) {
    float row[] = {2, 3}, product = 0;
    const rf_matrix one_row = {row, 1, 2, INT64_MIN, 1}, out = {&product, 1, 1, INT64_MAX, 0};
    const rf_matrix spread = {row, 1, 2, 0, 1LL << 61}, wide = {row, 1, 1LL << 61, 0, 1};
    EXPECT_ERROR(multiply(one_row, spread, out), VALUE,
                 "b must have sizes of at least 0 and span under 2^63 bytes, got [1, 2] with "
                 "strides [0, 2305843009213693952] at position 0");
    EXPECT_ERROR(multiply(wide, wide, out), VALUE, "a must have sizes of at least 0 and span");
    CHECK(product == 0);
    EXPECT_OK(multiply(one_row, one_row, out));
    CHECK(product == 13);
    EXPECT_OK(multiply(one_row, (rf_matrix){&row[1], 1, 2, 1LL << 60, -1}, out));
    CHECK(product == 12);
}

int main(void) {
    test_an_empty_tensor_may_have_no_data_and_any_strides();
    test_a_plan_takes_windows_of_a_vast_row_and_a_vast_k();
    test_sums_that_are_never_stored_must_still_be_countable();
    test_all_blocks_together_must_fit_an_address_space();
    test_a_listed_matrix_is_held_to_a_tensors_limits();
    return 0;
}
