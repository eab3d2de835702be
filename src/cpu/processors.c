/* The caller's affinity mask says which processors are allowed, unless OpenMP has narrowed it.
 * Under OMP_PROC_BIND a runtime divides the mask into places and binds the main thread to the
 * first, as soon as PyTorch is imported. Its places are then the only record of the user's mask. */
#include "cpu/processors.h"

#include <unistd.h>

#ifdef __linux__
#include <dlfcn.h>
#include <link.h>
#include <sched.h>

#include "core/settings.h"
#include "core/text.h"
#include "cpu/quota.h"

typedef struct runtime_search {
    int32_t to_skip;
    rfi_text path;
} runtime_search;

/* Wheels rename their copies, as in libgomp-a34b3233.so.1, and a process may hold several. */
static int match_runtime(struct dl_phdr_info *library, size_t size, void *context) {
    (void)size;
    runtime_search *search = context;
    const char *name = strrchr(library->dlpi_name, '/');
    bool is_runtime =
        name && (strstr(name, "/libgomp") || strstr(name, "/libomp") || strstr(name, "/libiomp"));
    if (!is_runtime || search->to_skip-- > 0)
        return 0;
    rfi_append(&search->path, "%s", library->dlpi_name);
    return 1;
}

/* This adds all of a runtime's places to `allowed`, if `mask` is the first of them. Any other mask
 * was set by the user. */
static void add_places(void *runtime, const cpu_set_t *mask, cpu_set_t *allowed) {
    int (*count_places)(void) = (int (*)(void))dlsym(runtime, "omp_get_num_places");
    int (*count_ids)(int) = (int (*)(int))dlsym(runtime, "omp_get_place_num_procs");
    void (*list_ids)(int, int *) = (void (*)(int, int *))dlsym(runtime, "omp_get_place_proc_ids");
    int places = count_places && count_ids && list_ids ? count_places() : 0;
    for (int place = 0; place < places; place++) {
        int ids[CPU_SETSIZE], count = count_ids(place);
        if (count > CPU_SETSIZE)
            return;
        list_ids(place, ids);
        cpu_set_t members;
        CPU_ZERO(&members);
        for (int at = 0; at < count; at++)
            CPU_SET(ids[at], &members);
        if (place == 0 && !CPU_EQUAL(&members, mask))
            return;
        CPU_OR(allowed, allowed, &members);
    }
}

/* Asking may start a runtime, so none is asked unless it was told to bind. */
static bool openmp_may_bind(void) {
    return rfi_variable("OMP_PROC_BIND") || rfi_variable("OMP_PLACES") ||
           rfi_variable("GOMP_CPU_AFFINITY") || rfi_variable("KMP_AFFINITY");
}

static bool find_allowed(cpu_set_t *allowed) {
    cpu_set_t mask;
    if (sched_getaffinity(0, sizeof mask, &mask) != 0)
        return false;
    *allowed = mask;
    for (int32_t number = 0; openmp_may_bind(); number++) {
        runtime_search search = {.to_skip = number};
        if (!dl_iterate_phdr(match_runtime, &search))
            break;
        void *runtime = dlopen(search.path.chars, RTLD_LAZY | RTLD_NOLOAD);
        if (runtime) {
            add_places(runtime, &mask, allowed);
            dlclose(runtime);
        }
    }
    return true;
}

int64_t rfi_processor_count(void) {
    cpu_set_t allowed;
    int64_t count = find_allowed(&allowed) ? CPU_COUNT(&allowed) : sysconf(_SC_NPROCESSORS_ONLN);
    return rfi_min(count, rfi_cpu_quota("/proc/self"));
}

/* After a failure the thread keeps the caller's mask, and is only slower. */
void rfi_unbind_thread(pthread_t thread) {
    cpu_set_t allowed;
    if (openmp_may_bind() && find_allowed(&allowed))
        (void)pthread_setaffinity_np(thread, sizeof allowed, &allowed);
}
#else
int64_t rfi_processor_count(void) {
    return sysconf(_SC_NPROCESSORS_ONLN);
}

void rfi_unbind_thread(pthread_t thread) {
    (void)thread;
}
#endif
