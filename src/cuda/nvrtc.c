#include "cuda/nvrtc.h"

#include <dlfcn.h>
#include <errno.h>
#include <glob.h>
#include <limits.h>
#include <pthread.h>
#include <stdlib.h>

#include "core/settings.h"
#include "core/text.h"

enum { OLDEST_MAJOR = 12, NEWEST_MAJOR = 13 };

rfi_nvrtc_api rfi_nvrtc;
static rfi_text why_missing;
static bool must_know_every_gpu; /* in this round of the search */

/* This appends the folder of the binary that holds `symbol`. */
static bool append_folder_of(rfi_text *path, const void *symbol) {
    Dl_info info;
    if (!dladdr(symbol, &info))
        return false;
    const char *file = info.dli_fname;
#ifdef __linux__
    /* For the program itself that is only argv[0]: a bare name, perhaps, or a link. */
    char program[PATH_MAX];
    if (strcmp(file, program_invocation_name) == 0 && realpath("/proc/self/exe", program))
        file = program;
#endif
    const char *slash = strrchr(file, '/');
    if (slash)
        rfi_append(path, "%.*s", (int)(slash - file), file);
    return slash != NULL;
}

/* NVRTC opens its builtins by bare name, which fails off the loader's path unless
 * they are loaded. */
static void load_builtins(void *library, int major, int minor) {
    rfi_text path = {0};
    if (!append_folder_of(&path, dlsym(library, "nvrtcVersion")))
        return;
    rfi_append(&path, "/libnvrtc-builtins.so.%d.%d", major, minor);
    (void)dlopen(path.chars, RTLD_NOW | RTLD_LOCAL);
}

static bool knows(int32_t arch) {
    int count = 0, archs[256];
    if (rfi_nvrtc.nvrtcGetNumSupportedArchs(&count) != 0 || count > RFI_COUNT(archs) ||
        rfi_nvrtc.nvrtcGetSupportedArchs(archs) != 0)
        return false;
    while (count > 0 && archs[count - 1] != arch)
        count--;
    return count > 0;
}

static bool knows_every_gpu(void) {
    for (int ordinal = 0, device; ordinal < rfi_driver.device_count; ordinal++) {
        int32_t arch;
        if (rfi_driver.cuDeviceGet(&device, ordinal) == 0 &&
            rfi_read_arch(device, &arch) == RF_OK && arch >= RFI_OLDEST_ARCH && !knows(arch))
            return false;
    }
    return true;
}

static bool adopt(const char *path, int flags) {
#define LIST_FUNCTION(name, parameters) {#name, &rfi_nvrtc.name},
    static const struct {
        const char *name;
        void *slot;
    } functions[] = {RFI_NVRTC_FUNCTIONS(LIST_FUNCTION)};

    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL | flags);
    if (!library)
        return false;
    bool complete = true;
    for (int32_t i = 0; i < RFI_COUNT(functions); i++)
        complete &= (*(void **)functions[i].slot = dlsym(library, functions[i].name)) != NULL;
    int major = 0, minor = 0;
    if (!complete || rfi_nvrtc.nvrtcVersion(&major, &minor) != 0 || major < OLDEST_MAJOR ||
        (must_know_every_gpu && !knows_every_gpu())) {
        dlclose(library);
        return false;
    }
    load_builtins(library, major, minor);
    rfi_nvrtc.version = 1000 * major + 10 * minor;
    return true;
}

/* This tries the libraries in the folders that `root`, which may be NULL, and a glob pattern
 * name. */
static bool adopt_under(const char *root, const char *folders, const char *name) {
    if (!root)
        return false;
    rfi_text pattern = {0};
    for (; *root; root++)
        rfi_append(&pattern, "%s%c", strchr("*?[\\", *root) ? "\\" : "", *root);
    rfi_append(&pattern, "/%s/%s", folders, name);
    glob_t matches = {0};
    bool found = false;
    if (glob(pattern.chars, 0, NULL, &matches) == 0)
        for (size_t i = 0; !found && i < matches.gl_pathc; i++)
            found = adopt(matches.gl_pathv[i], 0);
    globfree(&matches);
    return found;
}

static bool adopt_installed(const char *name) {
    static const char wheels[] = "lib*/python3*/*-packages/nvidia/*/lib";
    rfi_text here = {0}, prefix = {0};
    if (!append_folder_of(&here, &why_missing))
        rfi_append(&here, "/usr/bin");
    rfi_append(&prefix, "%s/..", here.chars);
    return adopt_under(prefix.chars, "nvidia/*/lib", name) || /* beside the Python package */
           adopt_under(prefix.chars, wheels, name) ||         /* from an environment's bin or lib */
           adopt_under(rfi_variable("VIRTUAL_ENV"), wheels, name) ||
           adopt_under(rfi_variable("CONDA_PREFIX"), wheels, name) ||
           adopt_under(rfi_variable("CONDA_PREFIX"), "lib", name) || adopt(name, 0) ||
           adopt_under(rfi_variable("CUDA_HOME"), "lib*", name) ||
           adopt_under("/usr/local", "cuda*/lib*", name);
}

/* The driver cannot load what a newer major version than its own has compiled. */
static int newest_usable_major(void) {
    return rfi_driver.version ? (int)rfi_min(rfi_driver.version / 1000, NEWEST_MAJOR)
                              : NEWEST_MAJOR;
}

static bool adopt_any(void) {
    static const char *const names[] = {"libnvrtc.so.12", "libnvrtc.so.13"};
    for (int major = newest_usable_major(); major >= OLDEST_MAJOR; major--)
        if (adopt(names[major - OLDEST_MAJOR], RTLD_NOLOAD))
            return true;
    for (int major = newest_usable_major(); major >= OLDEST_MAJOR; major--)
        if (adopt_installed(names[major - OLDEST_MAJOR]))
            return true;
    return false;
}

static const char *package_name(void) {
    return newest_usable_major() == OLDEST_MAJOR ? "nvidia-cuda-nvrtc-cu12" : "nvidia-cuda-nvrtc";
}

static void load(void) {
    const char *forced = rfi_variable("ROWFOLD_NVRTC");
    if (forced) {
        if (!adopt(forced, 0))
            rfi_append(&why_missing,
                       "ROWFOLD_NVRTC must be the path of libnvrtc.so, version 12 or later, got %s",
                       forced);
        return;
    }
    must_know_every_gpu = true;
    if (adopt_any())
        return;
    must_know_every_gpu = false; /* it may still serve some of them */
    if (!adopt_any())
        rfi_append(&why_missing,
                   "NVRTC was not found: run `pip install %s`, install the CUDA %d toolkit, or set "
                   "ROWFOLD_NVRTC to the path of libnvrtc.so.%d",
                   package_name(), newest_usable_major(), newest_usable_major());
}

rf_status rfi_load_nvrtc(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load);
    return why_missing.length ? RFI_FAIL(RF_ERROR_UNAVAILABLE, "%s", why_missing.chars) : RF_OK;
}

rf_status rfi_load_nvrtc_for(int32_t arch) {
    RFI_TRY(rfi_load_nvrtc());
    if (knows(arch))
        return RF_OK;
    return RFI_FAIL(RF_ERROR_UNAVAILABLE,
                    "NVRTC %d.%d cannot compile for sm_%d: run `pip install --upgrade %s`, or set "
                    "ROWFOLD_NVRTC to the path of a newer libnvrtc.so",
                    rfi_nvrtc.version / 1000, rfi_nvrtc.version % 1000 / 10, arch, package_name());
}
