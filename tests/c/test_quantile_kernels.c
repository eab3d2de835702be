/* Small quantile cases that reach every kernel and path, on each instruction set of a device,
 * against the portable CPU kernel. Every tensor is an allocation of its exact size, so that ASan on
 * the CPU and compute-sanitizer on a GPU see any access past it.
 *
 *     test_quantile_kernels cpu|cuda [CASE] */
#include "core/base.h"
#include "kernel_driver.h"
#include "random.h"

typedef struct scenario {
    const char *strategy;
    int64_t rows, length, count;
    uint8_t bits;
    enum { NOISE, TIES } data;
    enum { PLAIN, MASKED, STRIDED, OFFSETS, BAD_OFFSETS } form;
    const char *gpu_features;
} scenario;

static const scenario scenarios[] = {
    {"bisect", 5, 1001, 1, 32, NOISE, PLAIN, NULL},
    {"bisect", 7, 201, 2, 64, TIES, MASKED, NULL},
    {"bisect", 2, 2500, 2, 32, NOISE, MASKED, NULL},
    {"network", 41, 13, 9, 32, TIES, STRIDED, NULL},
    {"network", 2, 1500, 9, 32, NOISE, MASKED, NULL},
    {"block", 2, 3001, 1, 32, NOISE, PLAIN, NULL},
    {"block,threads=64", 2, 9001, 1, 32, NOISE, MASKED, NULL},
    {"block,threads=64,margin=1", 2, 9001, 1, 64, NOISE, STRIDED, NULL},
    {"block,threads=64", 1, 9001, 64, 32, NOISE, PLAIN, NULL},
    {"block,threads=64", 1, 20001, 9, 8, TIES, PLAIN, "sm_75"},
    {"cluster,blocks=3,threads=256,list_bytes=2048", 2, 20001, 1, 32, NOISE, PLAIN, NULL},
    {"grid,blocks=3,threads=64,list_bytes=2048", 2, 9001, 9, 32, NOISE, PLAIN, NULL},
    {"ragged,threads=64,medium_length=1500,long_length=3000", 7, 2000, 1, 32, NOISE, OFFSETS, NULL},
    {"ragged,threads=64,medium_length=1500", 7, 2000, 3, 32, TIES, BAD_OFFSETS, NULL},
    {"grid", 1, 300001, 1, 32, TIES, PLAIN, NULL},
};

enum { X, MASK, LENGTHS, CUTS, OUT, TENSORS };

static void fill_inputs(const scenario *test, const rf_tensor *host) {
    int64_t count = test->rows * test->length, *cuts = host[CUTS].data;
    for (int64_t i = 0; i < count; i++) {
        uint64_t bits = test->data == TIES ? random_word() % 5 * 0x3333333333333333 : random_word();
        memcpy((char *)host[X].data + i * test->bits / 8, &bits, test->bits / 8U);
        ((bool *)host[MASK].data)[i] = random_word() % 4 > 0;
    }
    for (int64_t row = 0; row < test->rows; row++)
        ((int64_t *)host[LENGTHS].data)[row] = test->length / (row * row + 1);
    for (int64_t row = 0; row <= test->rows; row++)
        cuts[row] = row == 0 ? 0 : count >> rfi_min(test->rows - row, 63);
}

static void run(const scenario *test, const rf_tensor *tensors, const rf_exec *exec) {
    double q[RF_MAX_QUANTILES];
    for (int64_t i = 0; i < test->count; i++)
        q[i] = (double)(test->count - i) / (double)(test->count + 1);
    rf_tensor x = tensors[X];
    const int64_t column_major[] = {1, test->rows};
    x.strides = test->form == STRIDED ? column_major : NULL;
    rf_quantile_args args = {.x = &x,
                             .q = {q, test->count},
                             .out = &tensors[OUT],
                             .offsets = test->form >= OFFSETS ? &tensors[CUTS] : NULL,
                             .lengths = test->form == MASKED ? &tensors[LENGTHS] : NULL,
                             .mask = test->form == MASKED ? &tensors[MASK] : NULL};
    EXPECT_OK(rf_quantile(&args, exec));
}

static void compare_on(const char *instruction_set, const scenario *test, rf_tensor *host) {
    rf_exec exec = {.strategy = test->strategy, .instruction_set = instruction_set};
    rf_tensor moved[TENSORS];
    memset(host[OUT].data, 0, (size_t)(test->count * test->rows) * sizeof(double));
    for (int i = 0; i < TENSORS; i++)
        moved[i] = copy_to(device, &host[i]);
    run(test, host, &(rf_exec){.instruction_set = "portable", .threads = 1});
    run(test, moved, &exec);
    rf_tensor found = copy_to(rf_cpu(), &moved[OUT]);
    CHECK(!memcmp(found.data, host[OUT].data, (size_t)(test->count * test->rows) * sizeof(double)));
    EXPECT_OK(rf_free(&found));
    if (test->form == BAD_OFFSETS && on_gpu()) {
        int64_t *cuts = host[CUTS].data;
        cuts[1] = INT64_MAX, cuts[3] = cuts[test->rows], cuts[4] = 0;
        EXPECT_OK(rf_copy(&moved[CUTS], &host[CUTS], NULL));
        run(test, moved, &exec);
        EXPECT_ERROR(rf_check(), VALUE, "rf_quantile: offsets must");
    }
    EXPECT_OK(rf_check());
    release(moved, TENSORS);
}

static void test_scenario(const scenario *test) {
    int64_t in[] = {test->rows, test->length}, out[] = {test->count, test->rows};
    int64_t count = test->rows * test->length, cuts = test->rows + 1;
    rf_dtype dtype = rf_dtype_of(RF_INT8.code, test->bits);
    rf_tensor host[TENSORS] = {test->form >= OFFSETS ? allocated(dtype, 1, &count)
                                                     : allocated(dtype, 2, in),
                               allocated(RF_BOOL, 2, in), allocated(RF_INT64, 1, in),
                               allocated(RF_INT64, 1, &cuts), allocated(RF_FLOAT64, 2, out)};
    fill_inputs(test, host);
    if (!skips(test->strategy))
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
