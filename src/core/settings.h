/* These environment variables steer the library. They are read once, at first use. */
#pragma once

#include "core/base.h"

typedef struct rfi_settings {
    bool log;                  /* ROWFOLD_LOG */
    bool check;                /* ROWFOLD_CHECK */
    bool dependent_launch;     /* ROWFOLD_PDL */
    const char *threads;       /* ROWFOLD_THREADS; like the rest, NULL when unset or empty */
    const char *cpu_isa;       /* ROWFOLD_CPU_ISA */
    const char *cuda_features; /* ROWFOLD_CUDA_FEATURES */
} rfi_settings;

const rfi_settings *rfi_get_settings(void);

/* This is getenv, but it counts an empty value as unset. */
const char *rfi_variable(const char *name);
