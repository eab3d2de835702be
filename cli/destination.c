/* Each file is written to a temporary beside it, and none is renamed until all are whole. Streams
 * (pipes, devices and open descriptors) cannot be replaced or taken back, so they are written
 * directly, after the temporaries and before the renames. */
#include "destination.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "fail.h"
#include "npy.h"

enum { MAX_DESTINATIONS = 4, MAX_LINKS = 40 };

typedef struct cli_destination {
    const cli_line *line;
    const char *option;
    char directory[PATH_MAX], path[PATH_MAX]; /* absolute, and free of symbolic links */
    char temporary[PATH_MAX];                 /* empty until it is made */
    bool is_stream, exists;
    struct stat old;
} cli_destination;

/* Global, so that an exit or a signal can find the temporaries. */
static cli_destination destinations[MAX_DESTINATIONS];
static int destination_count;

static void require(const cli_destination *destination, bool succeeded) {
    if (!succeeded)
        fail_option(destination->line, destination->option, strerror(errno));
}

static bool join(char path[PATH_MAX], const char *directory, const char *name) {
    errno = ENAMETOOLONG;
    return snprintf(path, PATH_MAX, "%s/%s", name[0] == '/' ? "" : directory, name) < PATH_MAX;
}

/* realpath for a file that need not exist. It stops in /proc, where /dev/stdout and /dev/fd lead:
 * those links stand for open descriptors, even when a regular file is behind them. */
static void follow_links(cli_destination *destination, const char *given) {
    char path[PATH_MAX], target[PATH_MAX];
    require(destination, join(path, ".", given));
    for (int links = 0; links < MAX_LINKS; links++) {
        char *name = strrchr(path, '/');
        *name++ = '\0';
        require(destination, realpath(path, destination->directory) &&
                                 join(destination->path, destination->directory, name));
        destination->is_stream = strncmp(destination->path, "/proc/", 6) == 0;
        ssize_t length = readlink(destination->path, target, sizeof target - 1);
        if (length < 0 || destination->is_stream)
            return;
        target[length] = '\0';
        require(destination, join(path, destination->directory, target));
    }
}

void add_destination(const cli_line *line, const char *option) {
    cli_destination *destination = &destinations[destination_count++];
    const char *given = option_text(line, option);
    destination->line = line;
    destination->option = option;
    destination->exists = stat(given, &destination->old) == 0;
    require(destination, destination->exists ? access(given, W_OK) == 0 : errno == ENOENT);
    if (destination->exists && S_ISDIR(destination->old.st_mode))
        fail_option(line, option, strerror(EISDIR));
    follow_links(destination, given);
    destination->is_stream |= destination->exists && !S_ISREG(destination->old.st_mode);
    for (cli_destination *other = destinations; other < destination; other++)
        if (!destination->is_stream && strcmp(other->path, destination->path) == 0)
            fail(BAD_USAGE, "%s and %s both name %s", other->option, option, given);
}

static void remove_temporaries(void) {
    for (int i = 0; i < destination_count; i++)
        if (destinations[i].temporary[0])
            unlink(destinations[i].temporary);
}

static void clean_up_and_stop(int number) {
    remove_temporaries();
    signal(number, SIG_DFL);
    raise(number);
}

/* Signals that were being ignored, as under nohup, stay so. */
static void handle_interrupts(void (*handler)(int)) {
    static const int numbers[] = {SIGHUP, SIGINT, SIGTERM};
    for (size_t i = 0; i < sizeof numbers / sizeof *numbers; i++)
        if (signal(numbers[i], SIG_IGN) != SIG_IGN)
            signal(numbers[i], handler);
}

/* The old file's permissions, and its owner as far as that is allowed; or those of a new file. */
static bool set_permissions(const cli_destination *destination, int descriptor) {
    const struct stat *old = &destination->old;
    mode_t mask = umask(0);
    umask(mask);
    if (!destination->exists)
        return fchmod(descriptor, 0666 & ~mask) == 0;
    bool same_group = fchown(descriptor, old->st_uid, old->st_gid) == 0 ||
                      fchown(descriptor, (uid_t)-1, old->st_gid) == 0;
    return fchmod(descriptor, old->st_mode & (same_group ? 0777 : 0707)) == 0;
}

static void write_temporary(cli_destination *destination, const rf_tensor *tensor) {
    char path[PATH_MAX]; /* apart, so that a name that was cut short is never unlinked */
    require(destination, join(path, destination->directory, ".rowfold-XXXXXX"));
    int descriptor = mkstemp(memcpy(destination->temporary, path, sizeof path));
    /* Some file systems, such as FAT, have no permissions to set. */
    require(destination,
            descriptor >= 0 && (set_permissions(destination, descriptor) || errno == EPERM));
    FILE *file = fdopen(descriptor, "wb");
    require(destination, file && npy_write(file, tensor) && fflush(file) == 0 &&
                             fsync(descriptor) == 0 && fclose(file) == 0);
}

static void write_stream(const cli_destination *destination, const rf_tensor *tensor) {
    FILE *file = fopen(destination->path, "ab");
    require(destination, file && npy_write(file, tensor) && fclose(file) == 0);
}

/* Swaps the temporary with the old file. Unlike a rename, doing it again undoes it. */
static bool exchange(const cli_destination *destination) {
#ifdef RENAME_EXCHANGE
    return renameat2(AT_FDCWD, destination->temporary, AT_FDCWD, destination->path,
                     RENAME_EXCHANGE) == 0;
#else
    return false;
#endif
}

static void replace_files(void) {
    for (cli_destination *next = destinations; next < destinations + destination_count; next++) {
        if (next->is_stream || exchange(next) || rename(next->temporary, next->path) == 0)
            continue;
        const char *cause = strerror(errno);
        for (cli_destination *done = destinations; done < next; done++)
            if (!done->is_stream && !exchange(done) && !done->exists)
                unlink(done->path);
        fail_option(next->line, next->option, cause);
    }
}

void save_to_destinations(const rf_tensor *const *tensors) {
    atexit(remove_temporaries);
    handle_interrupts(clean_up_and_stop);
    for (int i = 0; i < destination_count; i++)
        if (!destinations[i].is_stream)
            write_temporary(&destinations[i], tensors[i]);
    for (int i = 0; i < destination_count; i++)
        if (destinations[i].is_stream)
            write_stream(&destinations[i], tensors[i]);
    handle_interrupts(SIG_IGN); /* too late to stop */
    replace_files();
}
