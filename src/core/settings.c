#include "core/settings.h"

#include <pthread.h>
#include <stdlib.h>

#include "core/text.h"

static rfi_settings settings;

const char *rfi_variable(const char *name) {
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

static bool read_flag(const char *name, bool unset) {
    const char *value = rfi_variable(name);
    return value ? strcmp(value, "0") != 0 : unset;
}

/* The value is copied, since a later setenv may free the original. The copy is not on the heap,
 * where a failed allocation would lose the setting. */
static const char *read_string(const char *name, rfi_text *copy) {
    const char *value = rfi_variable(name);
    if (!value)
        return NULL;
    rfi_append(copy, "%s", value);
    return copy->chars;
}

static void read_settings(void) {
    static rfi_text threads, cpu_isa, cuda_features;
    settings.log = read_flag("ROWFOLD_LOG", false);
    settings.check = read_flag("ROWFOLD_CHECK", false);
    settings.dependent_launch = read_flag("ROWFOLD_PDL", true);
    settings.threads = read_string("ROWFOLD_THREADS", &threads);
    settings.cpu_isa = read_string("ROWFOLD_CPU_ISA", &cpu_isa);
    settings.cuda_features = read_string("ROWFOLD_CUDA_FEATURES", &cuda_features);
}

const rfi_settings *rfi_get_settings(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, read_settings);
    return &settings;
}
