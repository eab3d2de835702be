/* Small sorts that reach every kernel and path, on each instruction set of a device, against the
 * portable CPU kernel. Every tensor is an allocation of its exact size, so that ASan on the CPU and
 * compute-sanitizer on a GPU see any access past it.
 *
 *     test_sort_kernels cpu|cuda [CASE] */
#include "core/base.h"
#include "kernel_driver.h"
#include "random.h"

typedef struct scenario {
    const char *strategy;
    int64_t rows, length;
    int32_t size;
    enum { NOISE, TIES, FEW_DIGITS } data;
    enum { PLAIN, STRIDED, VALUES_ONLY, OFFSETS } form;
    const char *gpu_features;
} scenario;

static const scenario scenarios[] = {
    {"merge", 41, 27, 4, TIES, PLAIN, NULL},
    {"merge", 3, 2501, 4, NOISE, PLAIN, NULL},
    {"merge", 2, 777, 8, TIES, STRIDED, NULL},
    {"merge", 3, 1025, 2, NOISE, VALUES_ONLY, NULL},
    {"radix", 2, 16501, 4, NOISE, PLAIN, NULL},
    {"radix", 2, 4501, 8, FEW_DIGITS, STRIDED, NULL},
    {"radix", 1, 66001, 2, TIES, VALUES_ONLY, NULL},
    {"radix", 1, 12501, 4, FEW_DIGITS, PLAIN, "sm_75"},
    {"ragged", 17, 1201, 4, NOISE, OFFSETS, NULL},
    {"ragged,queue_threads=64", 14, 601, 8, FEW_DIGITS, OFFSETS, NULL},
};

enum { X, CUTS, VALUES, INDICES, TENSORS };

/* Each segment is twice as long as the last, and both ends of x are in none. */
static void fill(const scenario *test, const rf_tensor *host) {
    int64_t count = test->rows * test->length, *cuts = host[CUTS].data;
    for (int64_t i = 0; i < count; i++) {
        uint64_t bits = test->data == TIES ? random_word() % 5 * 0x3fffffffffffffff : random_word();
        bits &= test->data == FEW_DIGITS ? 0x00ff00000000ff00 : UINT64_MAX;
        rfi_store_bits(test->size, (char *)host[X].data + i * test->size, bits);
    }
    for (int64_t row = 0; row <= test->rows; row++)
        cuts[row] = 2 + ((count - 5) >> rfi_min(test->rows - row, 63));
}

static void run(const scenario *test, bool descending, const rf_tensor *tensors,
                const rf_exec *exec) {
    rf_tensor x = tensors[X];
    const int64_t column_major[] = {1, test->rows};
    x.strides = test->form == STRIDED ? column_major : NULL;
    rf_sort_args args = {.x = &x,
                         .values = &tensors[VALUES],
                         .indices = test->form == VALUES_ONLY ? NULL : &tensors[INDICES],
                         .descending = descending,
                         .offsets = test->form == OFFSETS ? &tensors[CUTS] : NULL};
    EXPECT_OK(rf_sort(&args, exec));
}

static void expect_same(const scenario *test, const rf_tensor *found, const rf_tensor *expected) {
    rf_tensor copy = copy_to(rf_cpu(), found);
    size_t bytes = (size_t)(test->rows * test->length * found->dtype.bits / 8);
    CHECK(memcmp(copy.data, expected->data, bytes) == 0);
    EXPECT_OK(rf_free(&copy));
}

/* Every other segment covers most of x, or a little of it, so that every table would overflow. */
static void run_with_overlaps(const scenario *test, rf_tensor *host, rf_tensor *moved,
                              const rf_exec *exec) {
    const int64_t ends[] = {test->rows * test->length, 1000, 40};
    for (int32_t turn = 0; turn < RFI_COUNT(ends); turn++) {
        for (int64_t row = 0; row <= test->rows; row++)
            ((int64_t *)host[CUTS].data)[row] = row % 2 * ends[turn];
        EXPECT_OK(rf_copy(&moved[CUTS], &host[CUTS], NULL));
        run(test, false, moved, exec);
        EXPECT_ERROR(rf_check(), VALUE, "rf_sort: offsets must not descend");
        expect_same(test, &moved[VALUES], &host[X]);
    }
}

static void compare_on(const char *instruction_set, const scenario *test, rf_tensor *host) {
    rf_exec exec = {.strategy = test->strategy, .instruction_set = instruction_set};
    rf_tensor moved[TENSORS];
    for (int i = 0; i < TENSORS; i++)
        moved[i] = copy_to(device, &host[i]);
    for (int32_t descending = 0; descending < 2; descending++) {
        run(test, descending, host, &(rf_exec){.instruction_set = "portable", .threads = 1});
        run(test, descending, moved, &exec);
        expect_same(test, &moved[VALUES], &host[VALUES]);
        if (test->form != VALUES_ONLY)
            expect_same(test, &moved[INDICES], &host[INDICES]);
    }
    if (test->form == OFFSETS && on_gpu())
        run_with_overlaps(test, host, moved, &exec);
    EXPECT_OK(rf_check());
    release(moved, TENSORS);
}

static void test_scenario(const scenario *test) {
    int64_t matrix[] = {test->rows, test->length}, count = test->rows * test->length;
    int64_t cuts = test->rows + 1, *shape = test->form == OFFSETS ? &count : matrix;
    int32_t ndim = test->form == OFFSETS ? 1 : 2;
    rf_dtype dtype = test->size == 8 ? RF_FLOAT64 : test->size == 4 ? RF_FLOAT32 : RF_BFLOAT16;
    rf_tensor host[TENSORS] = {allocated(dtype, ndim, shape), allocated(RF_INT64, 1, &cuts),
                               allocated(dtype, ndim, shape),
                               allocated(test->size == 8 ? RF_INT32 : RF_INT64, ndim, shape)};
    fill(test, host);
    compare_on(on_gpu() ? test->gpu_features : NULL, test, host);
    if (!on_gpu())
        compare_on(lesser_cpu_set(), test, host);
    release(host, TENSORS);
}

static void test_kernels(void) {
    for (int32_t i = 0; i < RFI_COUNT(scenarios); i++)
        if (is_chosen(i))
            test_scenario(&scenarios[i]);
}
