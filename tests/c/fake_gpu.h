/* A driver and an NVRTC that run nothing and keep count, put in place by wrapping dlopen. Whatever
 * takes a resource may be the request that failing.h refuses. */
#pragma once

#include <string.h>

#include "failing.h"
#include "fake_answers.h"

enum { CUBIN_BYTES = 20000, NO_DEVICE = 100, NVRTC_OUT_OF_MEMORY = 1 };

static struct {
    bool lacks_driver, has_old_driver, lacks_device, lacks_nvrtc;
    int compiles, launches, programs, device_blocks;
    void *context;
} fake;

static int take_resource(void) {
    return is_refused() ? RFI_CU_ERROR_OUT_OF_MEMORY : 0;
}

static int give_handle(void **handle) {
    int result = take_resource();
    if (result == 0)
        *handle = &fake;
    return result;
}

static int start_driver(void) {
    return fake.lacks_device ? NO_DEVICE : 0;
}

static int give_driver_version(int *version) {
    *version = 13000;
    return 0;
}

static int give_error_text(int error, const char **text) {
    *text = error == NO_DEVICE ? "no CUDA-capable device is detected" : "out of memory";
    return 0;
}

static int get_context(void **context) {
    *context = fake.context;
    return 0;
}

static int set_context(void *context) {
    fake.context = context;
    return 0;
}

static int allocate_mapped(void **address) {
    static uint64_t record[16];
    *address = record;
    return take_resource();
}

static int allocate_on_device(void **address) {
    static _Alignas(256) char never_touched[256];
    int result = take_resource();
    if (result == 0) {
        *address = never_touched + 16 * fake.device_blocks;
        fake.device_blocks++;
    }
    return result;
}

static int free_on_device(void) {
    fake.device_blocks--;
    return 0;
}

static int load_module(void **module, const unsigned char *cubin) {
    for (int i = 0; i < CUBIN_BYTES; i++)
        CHECK(cubin[i] == i % 251);
    return give_handle(module);
}

static int launch(const void *config, const void *function) {
    CHECK(config && function && fake.context);
    int result = take_resource();
    fake.launches += result == 0;
    return result;
}

static int give_nvrtc_version(int *major, int *minor) {
    *major = 13, *minor = 0;
    return 0;
}

static int create_program(void **program) {
    if (is_refused())
        return NVRTC_OUT_OF_MEMORY;
    *program = &fake;
    fake.programs++;
    return 0;
}

static int destroy_program(void) {
    fake.programs--;
    return 0;
}

static int compile_program(void) {
    fake.compiles++;
    return is_refused() ? NVRTC_OUT_OF_MEMORY : 0;
}

static int give_cubin_size(const void *program, size_t *size) {
    *size = CUBIN_BYTES;
    return program != &fake;
}

static int give_cubin(const void *program, unsigned char *cubin) {
    for (int i = 0; i < CUBIN_BYTES; i++)
        cubin[i] = (unsigned char)(i % 251);
    return program != &fake;
}

static int give_log_size(const void *program, size_t *size) {
    *size = 1;
    return program != &fake;
}

static int give_log(const void *program, char *log) {
    *log = '\0';
    return program != &fake;
}

static int find_function(const char *name, void **function) {
    static const answer own[] = {
        {"cuInit", (void *)start_driver},
        {"cuDriverGetVersion", (void *)give_driver_version},
        {"cuGetErrorString", (void *)give_error_text},
        {"cuGetProcAddress_v2", (void *)find_function},
        {"cuDevicePrimaryCtxRetain", (void *)give_handle},
        {"cuCtxGetCurrent", (void *)get_context},
        {"cuCtxSetCurrent", (void *)set_context},
        {"cuModuleLoadData", (void *)load_module},
        {"cuModuleGetFunction", (void *)give_handle},
        {"cuLaunchKernelEx", (void *)launch},
        {"cuMemAlloc", (void *)allocate_on_device},
        {"cuMemFree", (void *)free_on_device},
        {"cuMemHostAlloc", (void *)allocate_mapped},
        {"cuMemPoolCreate", (void *)give_handle},
        {"cuMemAllocFromPoolAsync", (void *)allocate_on_device},
        {"cuMemFreeAsync", (void *)free_on_device},
        {"nvrtcVersion", (void *)give_nvrtc_version},
        {"nvrtcCreateProgram", (void *)create_program},
        {"nvrtcDestroyProgram", (void *)destroy_program},
        {"nvrtcCompileProgram", (void *)compile_program},
        {"nvrtcGetCUBINSize", (void *)give_cubin_size},
        {"nvrtcGetCUBIN", (void *)give_cubin},
        {"nvrtcGetProgramLogSize", (void *)give_log_size},
        {"nvrtcGetProgramLog", (void *)give_log},
    };
    *function = answer_to(name, own, RFI_COUNT(own));
    return 0;
}

void *__real_dlopen(const char *path, int flags);
void *__real_dlsym(void *library, const char *name);

void *__wrap_dlopen(const char *path, int flags) {
    bool is_missing = strstr(path, "libnvrtc") ? fake.lacks_nvrtc : fake.lacks_driver;
    return is_missing ? __real_dlopen("/dev/null/missing.so", flags) : &fake;
}

void *__wrap_dlsym(void *library, const char *name) {
    if (library != &fake)
        return __real_dlsym(library, name);
    void *function = NULL;
    if (!fake.has_old_driver)
        find_function(name, &function);
    return function;
}
