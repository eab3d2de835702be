/* Small top-k cases that reach every kernel and path, on each instruction set of a device, against
 * the portable CPU kernel. Every tensor is an allocation of its exact size, so that ASan on the CPU
 * and compute-sanitizer on a GPU see any access past it.
 *
 *     test_topk_kernels cpu|cuda [CASE] */
#include "core/base.h"
#include "kernel_driver.h"
#include "random.h"

typedef struct scenario {
    const char *strategy;
    int64_t rows, length, k;
    enum { NOISE, TIES, MISLEADING } data;
    enum { PLAIN, EVERYTHING, STRIDED, OFFSETS, BAD_OFFSETS } form;
    bool wide;
    const char *gpu_features;
} scenario;

static const scenario scenarios[] = {
    {"lane", 71, 16, 4, NOISE, PLAIN, false, NULL},
    {"lane", 35, 51, 13, TIES, PLAIN, false, NULL},
    {"lane", 35, 5, 7, TIES, PLAIN, true, NULL},
    {"lane", 70, 37, 5, NOISE, STRIDED, false, NULL},
    {"lane", 21, 1301, 3, TIES, STRIDED, false, NULL},
    {"lane", 3, 700, 4, NOISE, STRIDED, true, NULL},
    {"lane", 9, 77, 8, TIES, EVERYTHING, false, NULL},
    {"lane", 5, 30, 2, TIES, BAD_OFFSETS, false, NULL},
    {"warp", 6, 128, 8, NOISE, PLAIN, false, NULL},
    {"warp", 3, 1001, 100, NOISE, PLAIN, false, NULL},
    {"warp", 2, 4096, 500, TIES, PLAIN, false, NULL},
    {"warp,chunk_bytes=2048", 2, 3001, 40, NOISE, PLAIN, false, NULL},
    {"warp", 19, 2301, 33, NOISE, STRIDED, false, NULL},
    {"warp", 5, 301, 9, NOISE, PLAIN, false, "sm_75"},
    {"warp", 5, 77, 32, TIES, PLAIN, false, NULL},
    {"warp", 5, 1501, 20, TIES, EVERYTHING, true, NULL},
    {"copy", 5, 2101, 2200, NOISE, PLAIN, false, NULL},
    {"copy", 9, 13, 13, NOISE, STRIDED, false, NULL},
    {"pairs", 401, 13, 5, TIES, PLAIN, false, NULL},
    {"pairs", 401, 13, 5, TIES, STRIDED, true, NULL},
    {"pairs", 3, 301, 310, NOISE, STRIDED, true, NULL},
    {"pairs", 5, 30, 9, TIES, BAD_OFFSETS, false, NULL},
    {"radix", 2, 17001, 9000, TIES, STRIDED, false, NULL},
    {"radix", 1, 3001, 3100, NOISE, PLAIN, true, NULL},
    {"block", 2, 20001, 300, NOISE, PLAIN, false, NULL},
    {"block", 2, 3001, 2500, TIES, PLAIN, false, NULL},
    {"block", 2, 9001, 50, TIES, EVERYTHING, true, NULL},
    {"block", 2, 5001, 50, NOISE, STRIDED, false, NULL},
    {"block,threads=128,stages=1,stride=128", 1, 16384, 40, MISLEADING, PLAIN, false, NULL},
    {"block,run=8", 2, 9001, 300, NOISE, PLAIN, false, NULL},
    {"block", 2, 20001, 300, NOISE, PLAIN, false, "sm_75"},
    {"cluster,blocks=3", 2, 30001, 200, TIES, PLAIN, false, NULL},
    {"cluster,threads=128,stride=128", 1, 16384, 40, MISLEADING, PLAIN, false, NULL},
    {"cluster", 1, 30001, 16000, NOISE, PLAIN, false, NULL},
    {"cluster,blocks=5", 1, 30001, 1500, NOISE, PLAIN, false, NULL},
    {"cluster", 2, 8191, 2000, NOISE, PLAIN, false, NULL},
    {"cluster", 1, 4001, 2000, TIES, PLAIN, true, NULL},
    {"cluster", 3, 9001, 60, NOISE, EVERYTHING, true, NULL},
    {"sieve", 35, 3001, 20, NOISE, STRIDED, false, NULL},
    {"sieve", 3, 9001, 300, TIES, EVERYTHING, true, NULL},
    {"sieve", 1, 70001, 15000, NOISE, PLAIN, false, NULL},
    {"sieve,stride=128", 1, 16384, 40, MISLEADING, PLAIN, false, NULL},
    {"grid,blocks=8,threads=128", 2, 30001, 100, NOISE, PLAIN, false, NULL},
    {"grid,blocks=3", 1, 30001, 16000, TIES, PLAIN, false, NULL},
    {"ragged,short_length=500,medium_length=4000", 7, 3000, 10, NOISE, OFFSETS, false, NULL},
    {"ragged,short_length=500,medium_length=4000", 7, 3000, 90, TIES, BAD_OFFSETS, false, NULL},
    {NULL, 1, 300001, 30, TIES, PLAIN, false, NULL},
};

static void fill_keys(const scenario *test, const rf_tensor *x) {
    for (int64_t i = 0; i < test->rows * test->length; i++) {
        uint64_t bits = test->data == TIES ? random_word() % 5 * 0x3333333333333333 : random_word();
        memcpy((char *)x->data + i * x->dtype.bits / 8, &bits, x->dtype.bits / 8U);
    }
    /* The highest floats, just where 128 threads draw one sample each (see guess.cuh). */
    for (uint32_t run = 0; test->data == MISLEADING && run < 8; run++) {
        uint64_t share = UINT32_MAX / 32, phase = run * share + ((run * 0x9e3779b9U) * share >> 32);
        memset((float *)x->data + 4 * (phase * (uint64_t)(test->length / 4) >> 32), 0xff, 16);
    }
    for (int64_t i = 0; test->data == MISLEADING && i < test->length; i++)
        ((uint32_t *)x->data)[i] &=
            ((uint32_t *)x->data)[i] == UINT32_MAX ? UINT32_MAX : 0xbfffffff;
}

enum { X, MASK, IDS, LENGTHS, CUTS, VALUES, INDICES, TENSORS };

static void fill_index_data(const scenario *test, const rf_tensor *host) {
    int64_t count = test->rows * test->length, *cuts = host[CUTS].data;
    for (int64_t i = 0; i < count; i++) {
        ((bool *)host[MASK].data)[i] = random_word() % 4 > 0;
        ((int32_t *)host[IDS].data)[i] = (int32_t)(count - i);
    }
    for (int64_t row = 0; row < test->rows; row++)
        ((int64_t *)host[LENGTHS].data)[row] = test->length / (row * row + 1);
    for (int64_t row = 0; row <= test->rows; row++)
        cuts[row] = row == 0 ? 0 : count >> rfi_min(test->rows - row, 63);
}

static void run(const scenario *test, int32_t turn, const rf_tensor *tensors, const rf_exec *exec) {
    rf_tensor x = tensors[X];
    const int64_t column_major[] = {1, test->rows};
    x.strides = test->form == STRIDED ? column_major : NULL;
    bool copies = test->strategy && strcmp(test->strategy, "copy") == 0;
    bool sorts = test->strategy && strstr(test->strategy, "radix");
    rf_topk_args args = {.x = &x,
                         .k = test->k,
                         .values = &tensors[VALUES],
                         .indices = &tensors[INDICES],
                         .smallest = turn % 3 == 1,
                         .order = copies || (turn % 2 && !sorts) ? RF_ORDER_INDEX : RF_ORDER_VALUE,
                         .ties = turn % 3 == 2 ? RF_TIES_LAST : RF_TIES_FIRST,
                         .offsets = test->form >= OFFSETS ? &tensors[CUTS] : NULL};
    if (test->form == EVERYTHING) {
        args.mask = &tensors[MASK];
        args.ids = &tensors[IDS];
        args.lengths = args.row_k = &tensors[LENGTHS];
    }
    EXPECT_OK(rf_topk(&args, exec));
}

static void expect_same(const rf_tensor *found, const rf_tensor *expected) {
    rf_tensor copy = copy_to(rf_cpu(), found);
    size_t bytes = (size_t)(found->shape[0] * found->shape[1] * found->dtype.bits / 8);
    CHECK(memcmp(copy.data, expected->data, bytes) == 0);
    EXPECT_OK(rf_free(&copy));
}

static void compare_on(const char *instruction_set, const scenario *test, rf_tensor *host) {
    rf_exec exec = {.strategy = test->strategy, .instruction_set = instruction_set};
    rf_tensor moved[TENSORS];
    for (int i = 0; i < TENSORS; i++)
        moved[i] = copy_to(device, &host[i]);
    for (int32_t turn = 0; turn < 3; turn++) {
        run(test, turn, host, &(rf_exec){.instruction_set = "portable", .threads = 1});
        run(test, turn, moved, &exec);
        expect_same(&moved[VALUES], &host[VALUES]);
        expect_same(&moved[INDICES], &host[INDICES]);
    }
    if (test->form == BAD_OFFSETS && on_gpu()) {
        int64_t *cuts = host[CUTS].data;
        cuts[1] = INT64_MAX, cuts[3] = cuts[test->rows], cuts[4] = 0;
        EXPECT_OK(rf_copy(&moved[CUTS], &host[CUTS], NULL));
        run(test, 0, moved, &exec);
        EXPECT_ERROR(rf_check(), VALUE, "rf_topk: offsets must");
    }
    EXPECT_OK(rf_check());
    release(moved, TENSORS);
}

static void test_scenario(const scenario *test) {
    int64_t in[] = {test->rows, test->length}, out[] = {test->rows, test->k};
    int64_t count = test->rows * test->length, cuts = test->rows + 1;
    rf_dtype dtype = test->wide ? RF_FLOAT64 : RF_FLOAT32;
    rf_tensor host[TENSORS] = {test->form >= OFFSETS ? allocated(dtype, 1, &count)
                                                     : allocated(dtype, 2, in),
                               allocated(RF_BOOL, 2, in),
                               allocated(RF_INT32, 2, in),
                               allocated(RF_INT64, 1, in),
                               allocated(RF_INT64, 1, &cuts),
                               allocated(dtype, 2, out),
                               allocated(RF_INT32, 2, out)};
    fill_keys(test, &host[X]);
    fill_index_data(test, host);
    if (!on_gpu()) {
        compare_on(NULL, test, host);
        compare_on(lesser_cpu_set(), test, host);
    } else if (!skips(test->strategy)) {
        compare_on(test->gpu_features, test, host);
    }
    release(host, TENSORS);
}

static void test_kernels(void) {
    for (int32_t i = 0; i < RFI_COUNT(scenarios); i++)
        if (is_chosen(i))
            test_scenario(&scenarios[i]);
}
