/* What the stand-ins for NVIDIA's driver answer alike. Each function ignores the arguments after
 * those that it declares. */
#pragma once

#include "cuda/driver.h"

typedef struct answer {
    const char *name;
    void *function;
} answer;

static int succeed(void) {
    return 0;
}

static int give_zero(int *value) {
    *value = 0;
    return 0;
}

static int give_one(int *value) {
    *value = 1;
    return 0;
}

static int give_attribute(int *value, int attribute) {
    static const int h100[] = {
        [RFI_CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT] = 132,
        [RFI_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR] = 9,
        [RFI_CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN] = 227 * 1024,
        [RFI_CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED] = 1,
    };
    *value = attribute < RFI_COUNT(h100) ? h100[attribute] : 0;
    return 0;
}

static void *look_up(const answer *answers, int32_t count, const char *name, void *otherwise) {
    for (int32_t i = 0; i < count; i++)
        if (strcmp(name, answers[i].name) == 0)
            return answers[i].function;
    return otherwise;
}

/* The caller's own answer, or else that of a machine with one H100 on which everything succeeds. */
static void *answer_to(const char *name, const answer *own, int32_t count) {
    static const answer usual[] = {
        {"cuDeviceGetCount", (void *)give_one},
        {"cuDeviceGet", (void *)give_zero},
        {"cuDeviceGetAttribute", (void *)give_attribute},
        {"cuKernelGetAttribute", (void *)give_zero},
        {"cuCtxGetDevice", (void *)give_zero},
    };
    return look_up(own, count, name, look_up(usual, RFI_COUNT(usual), name, (void *)succeed));
}
