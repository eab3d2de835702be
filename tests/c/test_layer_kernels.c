/* A decoder layer's small kernels in a row, at shapes that reach every path, against the portable
 * CPU kernels. Every tensor is an allocation of its exact size, so that ASan on the CPU and
 * compute-sanitizer on a GPU see any access past it.
 *
 *     test_layer_kernels cpu|cuda */
#include <math.h>

#include "core/cast.h"
#include "elements.h"
#include "kernel_driver.h"
#include "problems.h"
#include "random.h"

typedef struct scenario {
    rfi_type type, cache;
    int64_t tokens, heads, dim, pairs;
    bool interleaved;
    const char *map, *norm, *on_heads; /* strategies */
} scenario;

static const scenario scenarios[] = {
    {RFI_BFLOAT16, RFI_BFLOAT16, 5, 6, 128, 64, false, "turns=4", NULL, "heads=2"},
    {RFI_BFLOAT16, RFI_FLOAT8_E4M3FN, 19, 1, 80, 16, true, NULL, "lanes=4", NULL},
    {RFI_FLOAT32, RFI_FLOAT32, 3, 3, 77, 35, false, "turns=2", NULL, "lanes=8"},
    {RFI_FLOAT64, RFI_FLOAT16, 2, 2, 300, 150, false, NULL, "lanes=64", NULL},
};

enum { PAGE_SIZE = 7 };

/* The inputs come first. */
enum {
    TABLE,
    WEIGHT,
    HEAD_WEIGHT,
    INV_FREQ,
    NUMBERS,
    EMBEDDED,
    RESIDUAL,
    NORMED,
    GATED,
    SUMMED,
    TURNED,
    Q_OUT,
    K_OUT,
    K_CACHE,
    V_CACHE,
    TENSORS
};

typedef struct layer {
    int64_t shapes[TENSORS][4];
    rf_tensor at[TENSORS];
} layer;

static void describe(const scenario *test, rf_device where, layer *made) {
    for (int32_t i = 0; i < TENSORS; i++) {
        bool is_cache = i >= K_CACHE, is_line = i >= WEIGHT && i <= NUMBERS;
        int64_t *shape = made->shapes[i],
                lines[] = {0, test->heads * test->dim, test->dim, test->pairs, test->tokens};
        memcpy(shape, (int64_t[]){test->tokens, test->heads, test->dim, 0}, sizeof made->shapes[i]);
        if (is_cache)
            memcpy(shape,
                   (int64_t[]){rfi_divide_up(test->tokens, PAGE_SIZE), PAGE_SIZE, test->heads,
                               test->dim},
                   sizeof made->shapes[i]);
        shape[0] = is_line ? lines[i] : shape[0];
        rfi_type type = is_cache        ? test->cache
                        : i == NUMBERS  ? RFI_INT32
                        : i == INV_FREQ ? RFI_FLOAT32
                                        : test->type;
        made->at[i] = rf_tensor_of(NULL, where, dtype_of(type),
                                   is_cache  ? 4
                                   : is_line ? 1
                                             : 3,
                                   shape);
        EXPECT_OK(rf_alloc(&made->at[i]));
    }
}

/* The numbers serve as ids, positions and slots. They descend to -1. */
static void fill(const scenario *test, const layer *host) {
    for (int32_t i = 0; i < TENSORS; i++) {
        rfi_type type = rfi_type_in(&host->at[i]);
        for (int64_t at = 0; at < rfi_element_count(&host->at[i]); at++) {
            uint64_t real = rfi_float_bits((float)random_below(2000) / 1000 - 1);
            set_element_bits(&host->at[i], at,
                             i == NUMBERS ? (uint64_t)(test->tokens - 2 - at)
                                          : rfi_cast(RFI_FLOAT32, type, real));
        }
    }
}

static rf_tensor as_rows(const layer *tensors, int32_t index, int64_t *shape) {
    shape[0] = tensors->shapes[index][0], shape[1] = tensors->shapes[WEIGHT][0];
    return rf_tensor_of(tensors->at[index].data, tensors->at[index].device,
                        tensors->at[index].dtype, 2, shape);
}

/* Each step reads only inputs, so that no rounding carries over. */
static void run(const scenario *test, const layer *tensors, const char *instruction_set) {
    const rf_tensor *at = tensors->at, *x = &at[TABLE];
    rf_scalar numbers = rf_from_tensor(&at[NUMBERS]);
    rf_exec exec = {.strategy = test->map, .instruction_set = instruction_set};
    EXPECT_OK(rf_gather_rows(
        &(rf_gather_rows_args){.table = x, .ids = numbers, .out = &at[EMBEDDED]}, &exec));
    EXPECT_OK(
        rf_silu_mul(&(rf_silu_mul_args){.gate = x, .up = &at[GATED], .out = &at[GATED]}, &exec));
    EXPECT_OK(rf_add(
        &(rf_add_args){.a = x, .b = rf_from_tensor(&at[HEAD_WEIGHT]), .out = &at[SUMMED]}, &exec));
    EXPECT_OK(rf_convert(
        &(rf_convert_args){.x = &at[SUMMED], .out = &at[SUMMED], .scale = rf_real(0.5)}, &exec));

    int64_t shape[2];
    rf_tensor rows = as_rows(tensors, TABLE, shape), residual = as_rows(tensors, RESIDUAL, shape);
    rf_tensor normed = as_rows(tensors, NORMED, shape);
    exec.strategy = test->norm;
    EXPECT_OK(rf_rms_norm(&(rf_rms_norm_args){.x = &rows,
                                              .weight = &at[WEIGHT],
                                              .out = &normed,
                                              .residual = &residual,
                                              .residual_out = &residual},
                          &exec));

    exec.strategy = test->on_heads;
    EXPECT_OK(rf_rope(&(rf_rope_args){.x = x,
                                      .positions = rf_integer(999999),
                                      .inv_freq = &at[INV_FREQ],
                                      .out = &at[TURNED],
                                      .interleaved = test->interleaved},
                      &exec));
    EXPECT_OK(rf_kv_cache_write(&(rf_kv_cache_write_args){.k = x,
                                                          .v = &at[EMBEDDED],
                                                          .k_cache = &at[K_CACHE],
                                                          .v_cache = &at[V_CACHE],
                                                          .slots = rf_integer(0)},
                                &exec));
    rf_qkv_prepare_args prepare = {.q = x,
                                   .k = &at[K_OUT],
                                   .v = x,
                                   .positions = numbers,
                                   .inv_freq = &at[INV_FREQ],
                                   .q_out = &at[Q_OUT],
                                   .k_out = &at[K_OUT],
                                   .q_weight = &at[HEAD_WEIGHT],
                                   .k_weight = &at[HEAD_WEIGHT],
                                   .interleaved = test->interleaved,
                                   .k_cache = &at[K_CACHE],
                                   .v_cache = &at[V_CACHE],
                                   .slots = numbers,
                                   .v_scale = rf_real(2)};
    EXPECT_OK(rf_qkv_prepare(&prepare, &exec));
}

/* Within a step of the type, for a rounding that went the other way, or a few of float32's. */
static void expect_close(const rf_tensor *moved, const rf_tensor *expected) {
    rf_tensor found = copy_to(rf_cpu(), moved);
    rfi_type type = rfi_type_in(expected);
    int32_t size = rfi_size_of(type);
    for (int64_t at = 0; at < rfi_element_count(expected); at++) {
        double right = rfi_to_double(type, element_bits(expected, at));
        double error = fabs(rfi_to_double(type, element_bits(&found, at)) - right);
        double step = ldexp(fmax(fabs(right), ldexp(1, rfi_least_exponent(type))),
                            -rfi_types[type].fraction_bits);
        CHECK(error <= step + (size == 8 ? 1e-14 : 1e-6));
    }
    EXPECT_OK(rf_free(&found));
}

static void test_scenario(const scenario *test) {
    layer host, moved;
    describe(test, rf_cpu(), &host);
    describe(test, device, &moved);
    fill(test, &host);
    for (int32_t i = 0; i < TENSORS; i++)
        EXPECT_OK(rf_copy(&moved.at[i], &host.at[i], NULL));
    run(test, &host, "portable");
    run(test, &moved, NULL);
    for (int32_t i = EMBEDDED; i < TENSORS; i++)
        expect_close(&moved.at[i], &host.at[i]);
    EXPECT_OK(rf_check());
    if (on_gpu()) {
        memcpy(host.at[NUMBERS].data, (int32_t[]){-2, INT32_MAX}, sizeof(int32_t[2]));
        EXPECT_OK(rf_copy(&moved.at[NUMBERS], &host.at[NUMBERS], NULL));
        run(test, &moved, NULL);
        EXPECT_ERROR(rf_check(), VALUE, " must be -1 or name a ");
    }
    for (int32_t i = 0; i < TENSORS; i++) {
        EXPECT_OK(rf_free(&host.at[i]));
        EXPECT_OK(rf_free(&moved.at[i]));
    }
}

static void test_kernels(void) {
    for (int32_t i = 0; i < RFI_COUNT(scenarios); i++)
        test_scenario(&scenarios[i]);
}
