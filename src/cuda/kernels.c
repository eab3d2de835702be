/* The cache is a hash table of linked entries that are only ever added, so readers need no lock.
 * Kernels are compiled outside the lock too: two threads may both compile one, and the first to
 * load it wins. */
#include "cuda/kernels.h"

#include <stdlib.h>
#include <time.h>

#include "cuda/compile.h"
#include "cuda/nvrtc.h"

enum { BUCKET_BITS = 8 };

typedef struct descriptor {
    rfi_variant variant;
    int32_t ordinal, arch;
} descriptor;
_Static_assert(sizeof(descriptor) == sizeof(void *) + (RFI_MAX_CONSTANTS + 2) * sizeof(int32_t),
               "it is compared by bytes, so it must have no padding");

typedef struct entry {
    descriptor key;
    void *handle;
    struct entry *next;
} entry;

static _Atomic(entry *) buckets[1 << BUCKET_BITS];

static _Atomic(entry *) *bucket_of(const descriptor *key) {
    uint64_t hash = (uintptr_t)key->variant.kernel + (uint64_t)key->ordinal;
    for (int32_t i = 0; i < RFI_MAX_CONSTANTS; i++)
        hash = (hash + (uint64_t)key->variant.constants[i]) * 0x9e3779b97f4a7c15;
    return &buckets[hash >> (64 - BUCKET_BITS)];
}

static void *look_up(const descriptor *key) {
    for (const entry *found = *bucket_of(key); found; found = found->next)
        if (memcmp(&found->key, key, sizeof *key) == 0)
            return found->handle;
    return NULL;
}

/* This allows the largest launch that any plan may ask for. Asking for the function loads the code
 * into the current context, which the driver would otherwise put off until the first launch. */
static rf_status prepare_kernel(const rfi_gpu *gpu, void *library, const char *name,
                                void **handle) {
    void *function;
    int static_bytes;
    RFI_TRY(RFI_DRIVER(cuLibraryGetKernel, handle, library, name));
    RFI_TRY(RFI_DRIVER(cuKernelGetFunction, &function, *handle));
    RFI_TRY(RFI_DRIVER(cuKernelGetAttribute, &static_bytes, RFI_CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES,
                       *handle, gpu->device));
    RFI_TRY(RFI_DRIVER(cuKernelSetAttribute, RFI_CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                       gpu->facts.shared_bytes - static_bytes, *handle, gpu->device));
    if (gpu->facts.max_cluster <= 8)
        return RF_OK;
    return RFI_DRIVER(cuKernelSetAttribute, RFI_CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED,
                      1, *handle, gpu->device);
}

typedef struct load_request {
    const descriptor *key;
    rfi_blob cubin;
} load_request;

static rf_status load(rfi_gpu *gpu, void *argument) {
    const load_request *request = argument;
    if (look_up(request->key))
        return RF_OK;
    void *library = NULL, *handle = NULL;
    RFI_TRY(RFI_DRIVER(cuLibraryLoadData, &library, request->cubin.bytes, NULL, NULL, 0, NULL, NULL,
                       0));
    const char *name = request->key->variant.kernel->name;
    rf_status status = prepare_kernel(gpu, library, name, &handle);
    entry *added = status == RF_OK ? malloc(sizeof *added) : NULL;
    if (!added) {
        rfi_driver.cuLibraryUnload(library);
        return status != RF_OK ? status : RFI_NO_MEMORY("the kernel %s", name);
    }
    *added = (entry){*request->key, handle, *bucket_of(request->key)};
    *bucket_of(request->key) = added;
    return RF_OK;
}

static double milliseconds_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
}

rf_status rfi_find_kernel(rfi_gpu *gpu, const rfi_gpu_facts *facts, const rfi_variant *variant,
                          rfi_found_kernel *found) {
    descriptor key = {*variant, gpu->ordinal, facts->arch};
    *found = (rfi_found_kernel){.handle = look_up(&key), .origin = RFI_FROM_MEMORY};
    if (found->handle)
        return RF_OK;

    double start = milliseconds_now();
    RFI_TRY(rfi_load_nvrtc_for(facts->hardware));
    rfi_digest digest = rfi_variant_digest(variant, facts);
    load_request request = {.key = &key};
    found->origin = rfi_read_cached(digest, &request.cubin) ? RFI_FROM_DISK : RFI_FROM_COMPILER;
    if (found->origin == RFI_FROM_COMPILER) {
        RFI_TRY(rfi_compile(variant, facts, &request.cubin, NULL));
        rfi_write_cached(digest, request.cubin);
    }
    rf_status status = rfi_set_up(gpu, load, &request);
    free(request.cubin.bytes);
    found->handle = look_up(&key);
    found->milliseconds = milliseconds_now() - start;
    return status;
}
