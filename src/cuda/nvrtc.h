/* These functions find NVRTC 12 or 13, and load the part of its API that rowfold uses. */
#pragma once

#include "cuda/driver.h"

#define RFI_NVRTC_FUNCTIONS(X)                                                                     \
    X(nvrtcVersion, (int *major, int *minor))                                                      \
    X(nvrtcGetNumSupportedArchs, (int *count))                                                     \
    X(nvrtcGetSupportedArchs, (int *archs))                                                        \
    X(nvrtcCreateProgram, (void **program, const char *source, const char *name, int header_count, \
                           const char *const *headers, const char *const *header_names))           \
    X(nvrtcCompileProgram, (void *program, int option_count, const char *const *options))          \
    X(nvrtcGetProgramLogSize, (void *program, size_t *size))                                       \
    X(nvrtcGetProgramLog, (void *program, char *log))                                              \
    X(nvrtcGetCUBINSize, (void *program, size_t *size))                                            \
    X(nvrtcGetCUBIN, (void *program, char *cubin))                                                 \
    X(nvrtcDestroyProgram, (void **program))

typedef struct rfi_nvrtc_api {
    RFI_NVRTC_FUNCTIONS(RFI_DECLARE_FUNCTION)
    int version; /* 1000 * major + 10 * minor, like the driver's */
} rfi_nvrtc_api;

/* The table is valid once rfi_load_nvrtc has succeeded. */
extern rfi_nvrtc_api rfi_nvrtc;

/* Loading NVRTC needs no driver. If there is one, the search skips an NVRTC whose output the driver
 * cannot load, and prefers one that knows every GPU present. */
rf_status rfi_load_nvrtc(void);

/* This does the same, but also refuses an NVRTC that cannot compile for `arch`. */
rf_status rfi_load_nvrtc_for(int32_t arch);
