/* A stand-in for NVIDIA's driver, with one GPU that runs nothing, so that the search for NVRTC and
 * a compile can be watched on any machine. It has the version in STUB_DRIVER_VERSION, and it lists
 * the process's NVRTC libraries on stderr when it is given a cubin. */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MULTIPROCESSORS = 16, ARCH_MAJOR = 75, SHARED_BYTES = 97 }; /* the driver's attributes */

static int succeed(void) {
    return 0;
}

static int give_one(int *value) {
    *value = 1;
    return 0;
}

static int give_zero(int *value) {
    *value = 0;
    return 0;
}

static int give_handle(void **handle) {
    static char object;
    *handle = &object;
    return 0;
}

static int give_version(int *version) {
    const char *text = getenv("STUB_DRIVER_VERSION");
    *version = text ? (int)strtol(text, NULL, 10) : 0;
    return 0;
}

static int give_name(char *name, int size) {
    (void)snprintf(name, (size_t)size, "stub");
    return 0;
}

static int give_memory(size_t *bytes) {
    *bytes = (size_t)1 << 30;
    return 0;
}

static int give_attribute(int *value, int attribute) {
    static const int h100[] = {
        [MULTIPROCESSORS] = 132, [ARCH_MAJOR] = 9, [SHARED_BYTES] = 227 << 10};
    *value = attribute <= SHARED_BYTES ? h100[attribute] : 0;
    return 0;
}

static int allocate(void **address, size_t bytes) {
    *address = calloc(1, bytes);
    return *address == NULL;
}

static int copy(void *destination, const void *source, size_t bytes) {
    memcpy(destination, source, bytes);
    return 0;
}

static int list_if_nvrtc(struct dl_phdr_info *library, size_t size, void *unused) {
    (void)size, (void)unused;
    if (strstr(library->dlpi_name, "/libnvrtc"))
        (void)fprintf(stderr, "compiled with %s\n", library->dlpi_name);
    return 0;
}

static int load_module(void **module, const void *image) {
    if (memcmp(image, ELFMAG, SELFMAG) != 0)
        return 1;
    dl_iterate_phdr(list_if_nvrtc, NULL);
    return give_handle(module);
}

/* Each function ignores the arguments after those that it declares. */
int cuGetProcAddress_v2(const char *name, void **function) {
    static const struct {
        const char *name;
        void *function;
    } functions[] = {
        {"cuDriverGetVersion", (void *)give_version},
        {"cuDeviceGetCount", (void *)give_one},
        {"cuDeviceGet", (void *)give_zero},
        {"cuDeviceGetName", (void *)give_name},
        {"cuDeviceTotalMem", (void *)give_memory},
        {"cuDeviceGetAttribute", (void *)give_attribute},
        {"cuDevicePrimaryCtxRetain", (void *)give_handle},
        {"cuCtxGetCurrent", (void *)give_handle},
        {"cuModuleLoadData", (void *)load_module},
        {"cuModuleGetFunction", (void *)give_handle},
        {"cuFuncGetAttribute", (void *)give_zero},
        {"cuMemAlloc", (void *)allocate},
        {"cuMemHostAlloc", (void *)allocate},
        {"cuMemcpyAsync", (void *)copy},
    };
    *function = (void *)succeed;
    for (size_t i = 0; i < sizeof functions / sizeof *functions; i++)
        if (strcmp(name, functions[i].name) == 0)
            *function = functions[i].function;
    return 0;
}
