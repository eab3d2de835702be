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

#include "../c/fake_answers.h"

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

static int load_library(void **library, const void *image) {
    if (memcmp(image, ELFMAG, SELFMAG) != 0)
        return 1;
    dl_iterate_phdr(list_if_nvrtc, NULL);
    return give_handle(library);
}

int cuGetProcAddress_v2(const char *name, void **function) {
    static const answer own[] = {
        {"cuDriverGetVersion", (void *)give_version},
        {"cuDeviceGetName", (void *)give_name},
        {"cuDeviceTotalMem", (void *)give_memory},
        {"cuDevicePrimaryCtxRetain", (void *)give_handle},
        {"cuCtxGetCurrent", (void *)give_handle},
        {"cuLibraryLoadData", (void *)load_library},
        {"cuLibraryGetKernel", (void *)give_handle},
        {"cuMemAlloc", (void *)allocate},
        {"cuMemHostAlloc", (void *)allocate},
        {"cuMemcpyAsync", (void *)copy},
    };
    *function = answer_to(name, own, RFI_COUNT(own));
    return 0;
}
