/* Small cases that reach every kernel and path of the operations on segments and groups, against
 * the portable CPU kernel. Every tensor is an allocation of its exact size, so that ASan on the CPU
 * and compute-sanitizer on a GPU see any access past it.
 *
 *     test_summary_kernels cpu|cuda [CASE] */
#include <math.h>

#include "elements.h"
#include "kernel_driver.h"
#include "summary_problems.h"

#define RESULT  SUMMARY_RESULT
#define SOFTMAX SUMMARY_SOFTMAX, RF_OP_LOGSUMEXP
#define LOG     SUMMARY_LOG_SOFTMAX, RF_OP_LOGSUMEXP
#define PIECES  "teams,tile=16,heavy=3"

static const summary_case cases[] = {
    {SOFTMAX, RFI_FLOAT32, UNCUT, 9, 1000, .cuts = 1},
    {LOG, RFI_BFLOAT16, UNCUT, 2, 40001, .cuts = 1},
    {SOFTMAX, RFI_FLOAT32, BETWEEN_OFFSETS, 8, 900, 50, .across = true, .strategy = PIECES},
    {LOG, RFI_FLOAT64, BY_GROUPS, 3, 500, 9, .across = true, .masked = true, .strategy = PIECES},
    {SOFTMAX, RFI_FLOAT16, IN_WINDOWS_OF_ROWS, 5, 301, .cuts = 1},
    {RESULT, RF_OP_LOGSUMEXP, RFI_FLOAT32, BETWEEN_OFFSETS, 2, 9001, 6, .strategy = NULL},
    {RESULT, RF_OP_STD, RFI_FLOAT32, UNCUT, 132, 700, 1, .across = true},
    {RESULT, RF_OP_VAR, RFI_FLOAT64, BY_GROUPS, 1, 700, 300, .masked = true},
    {RESULT, RF_OP_STD, RFI_FLOAT64, BETWEEN_OFFSETS, 6, 900, 20, true, .strategy = PIECES},
    {RESULT, RF_OP_MAX, RFI_INT8, BETWEEN_OFFSETS, 12, 400, 9, true, true, true, PIECES},
    {RESULT, RF_OP_MIN, RFI_FLOAT32, BY_GROUPS, 20, 300, 40, .across = true, .indexed = true},
    {RESULT, RF_OP_MEAN, RFI_FLOAT32, BY_GROUPS, 1, 90000, 3000, .strategy = "atomic,parts=2"},
    {RESULT, RF_OP_MAX, RFI_FLOAT16, BY_GROUPS, 2, 9000, 40, .masked = true, .indexed = true},
};

/* The first element is in no segment, and the middle segment or the first group has half. */
static void fill_inputs(const summary_case *test, const fold_tensors *host) {
    fill_elements(given(host, X), -9, 19);
    fill_elements(given(host, MASK), 0, 2);
    fill_elements(given(host, LENGTHS), 0, test->length + 1);
    fill_elements(given(host, GROUPS), -1, test->cuts + 1);
    for (int64_t i = 0; given(host, GROUPS) && i < test->length; i += 2)
        set_element_bits(given(host, GROUPS), i, 0);
    for (int64_t cut = 0; given(host, CUTS) && cut <= test->cuts; cut++)
        set_element_bits(given(host, CUTS), cut,
                         (uint64_t)(1 + cut * (test->length / 2 - 2) / test->cuts +
                                    (2 * cut > test->cuts) * (test->length / 2)));
}

static void run(const summary_case *test, const fold_tensors *all, const rf_exec *exec) {
    summary_views views;
    view_summary(test, all, &views);
    rf_reduce_args args = {.x = &views.x,
                           .op = test->op,
                           .out = &views.out,
                           .indices = views.request.indices,
                           .offsets = views.form.offsets,
                           .lengths = views.form.lengths,
                           .mask = views.request.mask,
                           .groups = views.form.groups,
                           .num_groups = views.form.num_groups};
    rf_softmax_args softmax = {args.x,       args.out,    test->output == SUMMARY_LOG_SOFTMAX,
                               args.offsets, NULL,        args.lengths,
                               args.mask,    args.groups, .num_groups = args.num_groups};
    EXPECT_OK(test->output == RESULT ? rf_reduce(&args, exec) : rf_softmax(&softmax, exec));
}

static void expect_close(const rf_tensor *found, const rf_tensor *expected) {
    rf_tensor copy = copy_to(rf_cpu(), found);
    for (int64_t i = 0; i < rfi_element_count(found); i++) {
        double a = rfi_to_double(rfi_type_in(found), element_bits(&copy, i)),
               b = rfi_to_double(rfi_type_in(found), element_bits(expected, i));
        CHECK(a == b || fabs(a - b) <= 1e-5 * fabs(b) + 1e-6 * (b < 0));
    }
    EXPECT_OK(rf_free(&copy));
}

/* A GPU must stay in bounds whatever the index data. */
static void run_on_bad_index_data(const summary_case *test, const fold_tensors *host,
                                  const fold_tensors *moved, const rf_exec *exec) {
    int which = test->form == BY_GROUPS ? GROUPS : test->form == BETWEEN_OFFSETS ? CUTS : LENGTHS;
    set_element_bits(given(host, which), 0, (uint64_t)test->length + 1);
    set_element_bits(given(host, which), rfi_element_count(given(host, which)) - 1, (uint64_t)-2);
    EXPECT_OK(rf_copy(&moved->at[which], &host->at[which], NULL));
    run(test, moved, exec);
    EXPECT_ERROR(rf_check(), VALUE, " must ");
}

static void test_case(const summary_case *test, const char *instruction_set) {
    fold_tensors host, moved;
    describe_summary(test, &host);
    describe_summary(test, &moved);
    for (int i = 0; i < FOLD_TENSORS; i++)
        if (given(&host, i))
            EXPECT_OK(rf_alloc(&host.at[i]));
    fill_inputs(test, &host);
    for (int i = 0; i < FOLD_TENSORS; i++)
        if (given(&host, i))
            moved.at[i] = copy_to(device, &host.at[i]);

    rf_exec exec = {.strategy = test->strategy, .instruction_set = instruction_set};
    run(test, &host, &(rf_exec){.instruction_set = "portable", .threads = 1});
    run(test, &moved, &exec);
    for (int i = OUT; i <= INDICES; i++)
        if (given(&host, i))
            expect_close(&moved.at[i], &host.at[i]);
    EXPECT_OK(rf_check());
    if (on_gpu() && test->form != UNCUT)
        run_on_bad_index_data(test, &host, &moved, &exec);
    for (int i = 0; i < FOLD_TENSORS; i++) {
        if (given(&host, i)) {
            EXPECT_OK(rf_free(&host.at[i]));
            EXPECT_OK(rf_free(&moved.at[i]));
        }
    }
}

static void test_kernels(void) {
    for (int32_t i = 0; i < RFI_COUNT(cases); i++) {
        if (!is_chosen(i))
            continue;
        test_case(&cases[i], NULL);
        if (device_is("avx512"))
            test_case(&cases[i], "avx2");
    }
}
