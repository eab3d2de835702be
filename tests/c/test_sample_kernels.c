/* Small sampling cases that reach every pass and fallback, against the portable CPU kernel. Each is
 * a batch with one row for each setting. Every tensor is an allocation of its exact size, so that
 * ASan on the CPU and compute-sanitizer on a GPU see any access past it.
 *
 *     test_sample_kernels cpu|cuda [CASE] */
#include <math.h>

#include "core/base.h"
#include "core/cast.h"
#include "elements.h"
#include "kernel_driver.h"
#include "random.h"

typedef struct scenario {
    const char *strategy;
    int64_t length;
    enum { PEAKED, FLAT, EQUAL, FEW, MASKED, INFINITE, WITH_NAN } data;
    rfi_type type;
    bool strided;
    const char *gpu_features;
    int64_t history; /* With one, the case has every edit, and a seed. */
} scenario;

static const scenario scenarios[] = {
    {"block", 1, PEAKED, RFI_FLOAT32, false, NULL, 0},
    {"block", 777, PEAKED, RFI_FLOAT32, false, NULL, 0},
    {"block", 9001, PEAKED, RFI_FLOAT32, false, NULL, 0},
    {"block", 5003, FLAT, RFI_FLOAT32, true, NULL, 0},
    {"block", 9001, EQUAL, RFI_FLOAT32, false, NULL, 0},
    {"block", 5003, WITH_NAN, RFI_FLOAT32, false, NULL, 0},
    {"block,threads=128,capacity=32", 5003, FEW, RFI_FLOAT32, false, NULL, 0},
    {"block", 5003, PEAKED, RFI_FLOAT32, false, "sm_75", 0},
    {"block", 5003, PEAKED, RFI_FLOAT64, false, NULL, 0},
    {"cluster,blocks=3", 20001, PEAKED, RFI_FLOAT32, false, NULL, 0},
    {"cluster,blocks=3", 9001, MASKED, RFI_FLOAT32, false, NULL, 0},
    {"cluster,blocks=2", 9001, INFINITE, RFI_FLOAT32, false, NULL, 0},
    {"cluster,blocks=2", 5003, WITH_NAN, RFI_FLOAT32, false, NULL, 0},
    {"cluster,blocks=2,threads=128,capacity=64", 5003, FEW, RFI_FLOAT32, false, NULL, 0},
    {"cluster,blocks=2", 9001, FLAT, RFI_FLOAT8_E4M3FN, false, NULL, 0},
    {"block", 1501, PEAKED, RFI_BFLOAT16, true, "sm_75", 90},
    {"block,threads=128,capacity=32", 1501, FEW, RFI_FLOAT64, false, NULL, 8200},
    {"cluster,blocks=2", 5003, PEAKED, RFI_FLOAT32, false, NULL, 700},
};

enum { ROWS = 8, BIASES = 40, TOP = 3 };
enum { LOGITS, UNIFORM, TEMPERATURE, TOP_K, TOP_P, MIN_P, TOKENS, LOGPROBS, RANKS };
enum { ALLOWED = RANKS + 1, BIAS_TOKENS, BIAS_VALUES, HISTORY, TOP_LOGPROBS, TOP_TOKENS, TENSORS };

static const float reals[][ROWS] = {[UNIFORM] = {0.3F, 0.9F, 0.5F, 1, 0.71F, 0, 0.99F, 0.42F},
                                    [TEMPERATURE] = {0, 0.8F, 1, 0.8F, 1, 2, 90, 0.01F},
                                    [TOP_P] = {1, 0.9F, 1, 0.9F, 1, 0.8F, 0.5F, 0.99F},
                                    [MIN_P] = {0, 0, 0, 0, 0.05F, 0, 0.9F, 0}};
static const int32_t top_ks[ROWS] = {0, 50, 0, 0, 0, 3000, 0, 2500};

static float logit_for(const scenario *test) {
    float noise = (float)(random_below(1000) + random_below(1000) + random_below(1000)) / 500 - 3;
    switch (test->data) {
    case FLAT:
        return noise / 10;
    case EQUAL:
        return 1;
    case FEW:
        return roundf(noise * 2);
    case MASKED:
        return random_below(300) ? -INFINITY : noise;
    case INFINITE:
        return random_below(300) ? noise : INFINITY;
    case WITH_NAN:
        return random_below(5000) ? noise : NAN;
    default:
        return 3 * noise;
    }
}

/* Without `logprobs`, rf_logprobs finds those instead. */
static void run(const scenario *test, const rf_tensor *tensors, const rf_tensor *logprobs,
                const rf_exec *exec) {
    rf_tensor logits = tensors[LOGITS];
    const int64_t column_major[] = {1, ROWS};
    logits.strides = test->strided ? column_major : NULL;
    rf_sample_args args = {.logits = &logits,
                           .uniform = rf_from_tensor(&tensors[UNIFORM]),
                           .tokens = &tensors[TOKENS],
                           .logprobs = logprobs,
                           .temperature = rf_from_tensor(&tensors[TEMPERATURE]),
                           .top_k = rf_from_tensor(&tensors[TOP_K]),
                           .top_p = rf_from_tensor(&tensors[TOP_P]),
                           .min_p = rf_from_tensor(&tensors[MIN_P])};
    if (test->history) {
        args.uniform = (rf_scalar){0};
        args.seed = args.prompt_lengths = args.top_k;
        args.allowed = &tensors[ALLOWED], args.history = &tensors[HISTORY];
        args.bias_tokens = &tensors[BIAS_TOKENS], args.bias_values = &tensors[BIAS_VALUES];
        args.repetition_penalty = rf_real(1.2), args.frequency_penalty = args.min_p;
    }
    EXPECT_OK(rf_sample(&args, exec));
    if (logprobs)
        return;
    rf_logprobs_args again = {&logits,
                              rf_from_tensor(&tensors[TOKENS]),
                              TOP,
                              &tensors[LOGPROBS],
                              &tensors[RANKS],
                              &tensors[TOP_LOGPROBS],
                              .top_tokens = &tensors[TOP_TOKENS]};
    EXPECT_OK(rf_logprobs(&again, &(rf_exec){.instruction_set = exec->instruction_set}));
}

static void expect_same(const rf_tensor *found, const rf_tensor *expected) {
    rf_tensor tokens = copy_to(rf_cpu(), &found[TOKENS]);
    rf_tensor logprobs = copy_to(rf_cpu(), &found[LOGPROBS]);
    for (int32_t row = 0; row < ROWS; row++) {
        int32_t token = ((int32_t *)tokens.data)[row],
                right = ((int32_t *)expected[TOKENS].data)[row];
        if (token != right)
            printf("row %d: token %d, not %d\n", row, token, right);
        CHECK(token == right);
        float logprob = ((float *)logprobs.data)[row];
        CHECK(token < 0 ? isnan(logprob) : logprob == ((float *)expected[LOGPROBS].data)[row]);
    }
    EXPECT_OK(rf_free(&tokens));
    EXPECT_OK(rf_free(&logprobs));
}

static void compare_on(const char *instruction_set, const scenario *test, const rf_tensor *host) {
    rf_exec exec = {.strategy = test->strategy, .instruction_set = instruction_set};
    rf_tensor moved[TENSORS];
    copy_all_to(device, host, moved, TENSORS);
    run(test, host, &host[LOGPROBS], &(rf_exec){.instruction_set = "portable", .threads = 1});
    run(test, moved, &moved[LOGPROBS], &exec);
    expect_same(moved, host);
    EXPECT_OK(rf_copy(&moved[TOKENS], &host[TOP_K], NULL));
    EXPECT_OK(rf_copy(&moved[LOGPROBS], &host[TOP_P], NULL));
    run(test, moved, NULL, &exec); /* whose last pass a team ends in another way */
    expect_same(moved, host);
    EXPECT_OK(rf_check());
    if (on_gpu() && test->length < 9001) {
        EXPECT_OK(rf_copy(&moved[TOP_P], &host[LOGPROBS], NULL));
        run(test, moved, &moved[LOGPROBS], &exec);
        if (test->length > 1)
            EXPECT_ERROR(rf_check(), VALUE, "rf_sample: top_p must be at least 0");
    }
    release(moved, TENSORS);
}

static void test_scenario(const scenario *test) {
    int64_t shape[] = {ROWS, test->length};
    rf_dtype dtype;
    EXPECT_OK(rf_dtype_from_name(rfi_types[test->type].name, &dtype));
    rf_tensor host[TENSORS] = {allocated(dtype, 2, shape)};
    for (int i = UNIFORM; i <= RANKS; i++) {
        host[i] =
            allocated(i == TOP_K || i == TOKENS || i == RANKS ? RF_INT32 : RF_FLOAT32, 1, shape);
        memcpy(host[i].data, i == TOP_K || i > MIN_P ? (const void *)top_ks : reals[i],
               sizeof top_ks);
    }
    const int64_t lists[][2] = {{ROWS, test->length / 32}, {ROWS, BIASES}, {ROWS, BIASES},
                                {ROWS, test->history},     {ROWS, TOP},    {ROWS, TOP}};
    for (int i = ALLOWED; i < TENSORS; i++) {
        host[i] = allocated(i == BIAS_VALUES || i == TOP_LOGPROBS ? RF_FLOAT32 : RF_INT32, 2,
                            lists[i - ALLOWED]);
        fill_elements(&host[i], -1,
                      i == ALLOWED       ? INT32_MAX
                      : i == BIAS_VALUES ? 9
                                         : test->length + 1);
    }
    for (int64_t i = 0; i < ROWS * test->length; i++)
        set_element_bits(&host[LOGITS], i,
                         rfi_cast(RFI_FLOAT32, test->type, rfi_float_bits(logit_for(test))));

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
