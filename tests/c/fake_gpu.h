/* A driver and an NVRTC that run nothing and keep count, put in place by wrapping dlopen. Whatever
 * takes a resource may be the request that failing.h refuses. */
#pragma once

#include <dlfcn.h>
#include <string.h>

#include "failing.h"
#include "fake_answers.h"

enum { CUBIN_BYTES = 20000, NO_DEVICE = 100, NVRTC_OUT_OF_MEMORY = 1 };

/* A context or a stream of the caller's. Either is a pointer to one of these. */
typedef struct fake_context {
    int device, multiprocessors, max_cluster;
} fake_context;

static struct {
    bool lacks_driver, has_old_driver, lacks_device, lacks_nvrtc, lacks_pools, is_capturing;
    bool has_old_nvrtc_loaded, lacks_new_nvrtc; /* the old one does not know the GPU */
    bool uses_old_nvrtc;
    int compiles, launches, programs, device_blocks, waits;
    void *context, *launch_context;
    uint32_t most_blocks, largest_cluster; /* of the cooperative launches, and of any */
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

static int give_own_attribute(int *value, int attribute) {
    give_attribute(value, attribute);
    if (attribute == RFI_CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED)
        *value = !fake.lacks_pools;
    return 0;
}

static int give_context_of(void *stream, void **context) {
    *context = stream;
    return 0;
}

static int give_current_device(int *device) {
    *device = ((const fake_context *)fake.context)->device;
    return 0;
}

static int give_resource(const fake_context *context, rfi_cu_resource *resource) {
    resource->multiprocessors = (uint32_t)context->multiprocessors;
    return 0;
}

static int give_max_cluster(int *blocks) {
    *blocks = ((const fake_context *)fake.context)->max_cluster;
    return 0;
}

static int tell_if_capturing(const void *stream, int *status) {
    (void)stream;
    *status = fake.is_capturing;
    return 0;
}

static int wait_for_stream(void) {
    fake.waits++;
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

static int load_library(void **library, const unsigned char *cubin) {
    for (int i = 0; i < CUBIN_BYTES; i++)
        CHECK(cubin[i] == i % 251);
    return give_handle(library);
}

static int launch(const rfi_cu_launch_config *config, const void *kernel) {
    CHECK(kernel && fake.context);
    fake.launch_context = fake.context;
    for (uint32_t i = 0; i < config->attribute_count; i++) {
        if (config->attributes[i].id == RFI_CU_LAUNCH_ATTRIBUTE_COOPERATIVE)
            fake.most_blocks = (uint32_t)rfi_max(fake.most_blocks, config->grid[0]);
        if (config->attributes[i].id == RFI_CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION)
            fake.largest_cluster =
                (uint32_t)rfi_max(fake.largest_cluster, config->attributes[i].value[0]);
    }
    int result = take_resource();
    fake.launches += result == 0;
    return result;
}

static int give_nvrtc_version(int *major, int *minor) {
    *major = fake.uses_old_nvrtc ? 12 : 13, *minor = 0;
    return 0;
}

static int give_arch(int *archs) {
    *archs = fake.uses_old_nvrtc ? 80 : 90;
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
        {"cuDeviceGetAttribute", (void *)give_own_attribute},
        {"cuCtxGetDevice", (void *)give_current_device},
        {"cuCtxGetDevResource", (void *)give_resource},
        {"cuStreamGetCtx", (void *)give_context_of},
        {"cuStreamIsCapturing", (void *)tell_if_capturing},
        {"cuStreamSynchronize", (void *)wait_for_stream},
        {"cuOccupancyMaxPotentialClusterSize", (void *)give_max_cluster},
        {"cuLibraryLoadData", (void *)load_library},
        {"cuLibraryGetKernel", (void *)give_handle},
        {"cuLaunchKernelEx", (void *)launch},
        {"cuMemAlloc", (void *)allocate_on_device},
        {"cuMemFree", (void *)free_on_device},
        {"cuMemHostAlloc", (void *)allocate_mapped},
        {"cuMemPoolCreate", (void *)give_handle},
        {"cuMemAllocFromPoolAsync", (void *)allocate_on_device},
        {"cuMemFreeAsync", (void *)free_on_device},
        {"nvrtcVersion", (void *)give_nvrtc_version},
        {"nvrtcGetNumSupportedArchs", (void *)give_one},
        {"nvrtcGetSupportedArchs", (void *)give_arch},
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
    if (strstr(path, "libnvrtc.so") && fake.has_old_nvrtc_loaded) {
        fake.uses_old_nvrtc = flags & RTLD_NOLOAD;
        is_missing = !fake.uses_old_nvrtc && fake.lacks_new_nvrtc;
    }
    return is_missing ? __real_dlopen("/dev/null/missing.so", flags) : &fake;
}

int __wrap_dlclose(void *library) {
    return library != &fake;
}

void *__wrap_dlsym(void *library, const char *name) {
    if (library != &fake)
        return __real_dlsym(library, name);
    void *function = NULL;
    if (!fake.has_old_driver)
        find_function(name, &function);
    return function;
}
