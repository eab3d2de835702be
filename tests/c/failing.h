/* Makes one chosen allocation fail, and counts those still held. It defines the functions that the
 * linker's --wrap calls for, so one file of a program includes it. */
#pragma once

#include <errno.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <sys/wait.h>
#include <unistd.h>

#include "check.h"

static atomic_long until_failure; /* 1 fails the next request; 0 or less, none */
static atomic_long held_blocks;

static inline bool is_refused(void) {
    return until_failure-- == 1;
}

/* Stops refusing, and says whether the chosen request was made. */
static inline bool has_refused(void) {
    return atomic_exchange(&until_failure, 0) <= 0;
}

static inline void *held(void *block) {
    held_blocks += block != NULL;
    return block;
}

void *__real_malloc(size_t bytes);
void *__real_calloc(size_t count, size_t bytes);
void *__real_realloc(void *block, size_t bytes);
void *__real_aligned_alloc(size_t alignment, size_t bytes);
int __real_posix_memalign(void **block, size_t alignment, size_t bytes);
char *__real_strdup(const char *text);
void __real_free(void *block);

void *__wrap_malloc(size_t bytes) {
    return is_refused() ? NULL : held(__real_malloc(bytes));
}

void *__wrap_calloc(size_t count, size_t bytes) {
    return is_refused() ? NULL : held(__real_calloc(count, bytes));
}

void *__wrap_realloc(void *block, size_t bytes) {
    if (!block)
        return __wrap_malloc(bytes);
    return is_refused() ? NULL : __real_realloc(block, bytes);
}

void *__wrap_aligned_alloc(size_t alignment, size_t bytes) {
    return is_refused() ? NULL : held(__real_aligned_alloc(alignment, bytes));
}

int __wrap_posix_memalign(void **block, size_t alignment, size_t bytes) {
    int error = is_refused() ? ENOMEM : __real_posix_memalign(block, alignment, bytes);
    held_blocks += !error;
    return error;
}

char *__wrap_strdup(const char *text) {
    return is_refused() ? NULL : held(__real_strdup(text));
}

void __wrap_free(void *block) {
    held_blocks -= block != NULL;
    __real_free(block);
}

/* The library starts up once in a process, so a test of that needs a process of its own. */
static inline pid_t start_child(void (*test)(void)) {
    pid_t child = fork();
    CHECK(child >= 0);
    if (child == 0) {
        alarm(120);
        test();
        _exit(0);
    }
    return child;
}

static inline int exit_status_of(pid_t child) {
    int status;
    CHECK(waitpid(child, &status, 0) == child && WIFEXITED(status));
    return WEXITSTATUS(status);
}

static inline void run_in_child(void (*test)(void)) {
    CHECK(exit_status_of(start_child(test)) == 0);
}
