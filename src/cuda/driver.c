#include "cuda/driver.h"

#include <dlfcn.h>
#include <pthread.h>

#include "core/text.h"

/* Functions are looked up at these versions, so a newer driver cannot change their signatures. */
enum { API_VERSION = 12000, GREEN_API_VERSION = 12040 };

rfi_driver_api rfi_driver;
static rfi_text why_missing;

static const char *error_text(rfi_cu_result result) {
    const char *text = NULL;
    rfi_driver.cuGetErrorString(result, &text);
    return text ? text : "unknown error";
}

static bool find_function(void *library, const char *name, void *slot, int version) {
    rfi_cu_result (*find)(const char *name, void *slot, int version, uint64_t flags, int *status);
    *(void **)&find = dlsym(library, "cuGetProcAddress_v2");
    int status = 0;
    return find && find(name, slot, version, RFI_CU_GET_PROC_ADDRESS_LEGACY_STREAM, &status) == 0 &&
           status == 0;
}

#define FIND_FUNCTION(name, parameters)                                                            \
    found = found && find_function(library, #name, &rfi_driver.name, version);

static bool find_functions(void *library) {
    int version = API_VERSION;
    bool found = true;
    RFI_DRIVER_FUNCTIONS(FIND_FUNCTION)
    if (found && rfi_driver.cuDriverGetVersion(&rfi_driver.version) == 0 &&
        rfi_driver.version >= GREEN_API_VERSION) {
        version = GREEN_API_VERSION;
        RFI_GREEN_FUNCTIONS(FIND_FUNCTION)
    }
    return found;
}

static void load(void) {
    void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
    if (!library) {
        rfi_append(&why_missing, "no NVIDIA driver was found (%s): install version 525 or later",
                   dlerror());
        return;
    }
    if (!find_functions(library)) {
        rfi_append(&why_missing, "the NVIDIA driver is too old: install version 525 or later");
        return;
    }
    rfi_cu_result result = rfi_driver.cuInit(0);
    if (result == 0)
        result = rfi_driver.cuDeviceGetCount(&rfi_driver.device_count);
    if (result != 0)
        rfi_append(&why_missing,
                   "the NVIDIA driver did not start (%s): check that nvidia-smi lists a GPU, and "
                   "that CUDA_VISIBLE_DEVICES does not hide it",
                   error_text(result));
}

rf_status rfi_load_driver(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load);
    return why_missing.length ? RFI_FAIL(RF_ERROR_UNAVAILABLE, "%s", why_missing.chars) : RF_OK;
}

rf_status rfi_driver_status(rfi_cu_result result, const char *function) {
    if (result == 0)
        return RF_OK;
    if (result == RFI_CU_ERROR_OUT_OF_MEMORY)
        return RFI_NO_MEMORY("%s on the GPU", function);
    return RFI_FAIL(RF_ERROR_DEVICE, "%s failed: %s (CUDA error %d)", function, error_text(result),
                    result);
}

rf_status rfi_read_arch(int device, int32_t *arch) {
    int major, minor;
    RFI_TRY(RFI_DRIVER(cuDeviceGetAttribute, &major,
                       RFI_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device));
    RFI_TRY(RFI_DRIVER(cuDeviceGetAttribute, &minor,
                       RFI_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device));
    *arch = 10 * major + minor;
    return RF_OK;
}
