/* Small cases of routing and of the expert layer, against the portable CPU kernels. Every tensor is
 * an allocation of its exact size, so that the sanitizers see any access past it.
 *
 *     test_experts_kernels cpu|cuda [CASE] */
#include <math.h>

#include "elements.h"
#include "kernel_driver.h"

typedef struct routing {
    int64_t experts, k, groups, top_groups;
    rf_score score;
} routing;

static const routing routings[] = {
    {256, 8, 8, 4, RF_SCORE_SIGMOID},
    {60, 4, 1, 1, RF_SCORE_SOFTMAX},
    {150, 40, 50, 20, RF_SCORE_SOFTMAX},
};

typedef struct layer {
    const char *strategy;
    rfi_type type;
    int64_t tokens, k, experts, width, inner;
} layer;

static const layer layers[] = {
    {"stream", RFI_BFLOAT16, 1, 3, 4, 136, 24},
    {"stream", RFI_BFLOAT16, 13, 2, 2, 72, 16},
    {"stream", RFI_FLOAT32, 3, 2, 3, 21, 13},
    {"tiles", RFI_FLOAT16, 70, 2, 2, 21, 69},
    {"bulk", RFI_BFLOAT16, 40, 2, 3, 136, 72},
    {"bulk,rows=256,cluster=2", RFI_FLOAT16, 300, 3, 2, 72, 8},
};

/* The elements are multiples of 1/8, from -1 to 1. */
static rf_tensor random_reals(rfi_type type, int32_t ndim, const int64_t *shape) {
    rf_dtype dtype;
    EXPECT_OK(rf_dtype_from_name(rfi_types[type].name, &dtype));
    rf_tensor tensor = allocated(dtype, ndim, shape);
    for (int64_t i = 0; i < rfi_element_count(&tensor); i++)
        set_element_bits(
            &tensor, i,
            rfi_cast(RFI_FLOAT32, type, rfi_float_bits((float)random_below(17) / 8 - 1)));
    return tensor;
}

static const rf_exec portable = {.instruction_set = "portable", .threads = 1};

enum { LOGITS, BIAS, CHOSEN_WEIGHTS, CHOSEN, ROUTE_TENSORS };

static void route(const routing *test, const rf_tensor *tensors, const rf_exec *exec) {
    rf_route_args args = {&tensors[LOGITS],
                          test->k,
                          &tensors[CHOSEN_WEIGHTS],
                          &tensors[CHOSEN],
                          .bias = test->groups > 1 ? &tensors[BIAS] : NULL,
                          .expert_groups = test->groups,
                          .top_groups = test->top_groups,
                          .score = test->score};
    EXPECT_OK(rf_route(&args, exec));
}

static void test_routing(const routing *test) {
    const int64_t shape[] = {9, test->experts}, chosen[] = {9, test->k};
    rf_tensor host[] = {random_reals(RFI_FLOAT32, 2, shape),
                        random_reals(RFI_FLOAT16, 1, &test->experts),
                        random_reals(RFI_FLOAT32, 2, chosen), allocated(RF_INT32, 2, chosen)};
    fill_elements(&host[CHOSEN], 0, 1);
    set_element_bits(&host[LOGITS], 1, rfi_float_bits(NAN));
    rf_tensor moved[ROUTE_TENSORS];
    copy_all_to(device, host, moved, ROUTE_TENSORS);
    route(test, host, &portable);
    route(test, moved, NULL);
    for (int32_t output = CHOSEN_WEIGHTS; output <= CHOSEN; output++) {
        rf_tensor found = copy_to(rf_cpu(), &moved[output]);
        CHECK(memcmp(found.data, host[output].data, (size_t)rfi_element_count(&found) * 4) == 0);
        release(&found, 1);
    }
    release(host, ROUTE_TENSORS), release(moved, ROUTE_TENSORS);
}

enum { X, EXPERTS, WEIGHTS, GATE_UP, DOWN, OUT, LAYER_TENSORS };

static void mix(const rf_tensor *tensors, const rf_exec *exec) {
    rf_mixture_of_experts_args args = {&tensors[X],       &tensors[EXPERTS], &tensors[WEIGHTS],
                                       &tensors[GATE_UP], &tensors[DOWN],    .out = &tensors[OUT]};
    EXPECT_OK(rf_mixture_of_experts(&args, exec));
}

static void expect_near(rfi_type type, const rf_tensor *result, const rf_tensor *expected) {
    rf_tensor found = copy_to(rf_cpu(), result);
    double error = 0, size = 0;
    for (int64_t i = 0; i < rfi_element_count(expected); i++) {
        double right = rfi_to_double(type, element_bits(expected, i));
        error = fmax(fabs(rfi_to_double(type, element_bits(&found, i)) - right), error);
        CHECK(!isnan(rfi_to_double(type, element_bits(&found, i))));
        size = fmax(fabs(right), size);
    }
    CHECK(size > 0 && error <= ldexp(size, 1 - (int)rfi_min(rfi_types[type].fraction_bits, 18)));
    release(&found, 1);
}

static void test_layer(const layer *test) {
    const int64_t x[] = {test->tokens, test->width}, pairs[] = {test->tokens, test->k},
                  gate_up[] = {test->experts, 2 * test->inner, test->width},
                  down[] = {test->experts, test->width, test->inner};
    rf_tensor host[] = {random_reals(test->type, 2, x),      allocated(RF_INT64, 2, pairs),
                        random_reals(RFI_FLOAT32, 2, pairs), random_reals(test->type, 3, gate_up),
                        random_reals(test->type, 3, down),   random_reals(test->type, 2, x)};
    fill_elements(&host[EXPERTS], -1, test->experts + 1);
    set_element_bits(&host[EXPERTS], 0, (uint64_t)test->experts - 1);
    rf_tensor moved[LAYER_TENSORS];
    copy_all_to(device, host, moved, LAYER_TENSORS);
    mix(host, &portable);
    mix(moved, &(rf_exec){.strategy = test->strategy});
    expect_near(test->type, &moved[OUT], &host[OUT]);
    release(host, LAYER_TENSORS), release(moved, LAYER_TENSORS);
}

static void test_kernels(void) {
    for (int32_t i = 0; i < RFI_COUNT(routings); i++)
        if (is_chosen(i))
            test_routing(&routings[i]);
    for (int32_t i = 0; i < RFI_COUNT(layers); i++)
        if (is_chosen(RFI_COUNT(routings) + i) && !skips(layers[i].strategy))
            test_layer(&layers[i]);
}
