/* The main() of every test_*_kernels program, which defines test_kernels().
 *
 *     test_<family>_kernels cpu|cuda [CASE]
 *
 * CASE is a row of the program's table, where its usage line offers one. */
#pragma once

#include "expect.h"

static rf_device device;
static rf_device_info device_info;
static const char *chosen_case; /* NULL for all */

static void test_kernels(void);

static inline bool on_gpu(void) {
    return device.type == RF_CUDA;
}

static inline bool device_is(const char *instruction_set) {
    return strcmp(device_info.instruction_set, instruction_set) == 0;
}

static inline bool is_chosen(int32_t index) {
    return !chosen_case || index == strtol(chosen_case, NULL, 10);
}

/* A CPU ignores the strategy, which may be NULL. */
static inline bool lacks_clusters_for(const char *strategy) {
    return on_gpu() && strategy && strstr(strategy, "cluster") &&
           strtol(device_info.instruction_set + strlen("sm_"), NULL, 10) < 90;
}

/* Another instruction set than the CPU's best, unless that is the portable one. */
static inline const char *lesser_cpu_set(void) {
    return device_is("avx512") ? "avx2" : "portable";
}

int main(int count, char **words) {
    CHECK(count == 2 || count == 3);
    device = strcmp(words[1], "cuda") == 0 ? rf_cuda(0) : rf_cpu();
    if (on_gpu() && !has_gpu())
        return SKIPPED;
    EXPECT_OK(rf_query_device(device, &device_info));
    chosen_case = count == 3 ? words[2] : NULL;
    test_kernels();
    return 0;
}
