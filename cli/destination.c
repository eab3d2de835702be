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
#include <strings.h>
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
    bool is_dash; /* given as STANDARD_STREAM, so it has no path */
    struct stat old;
} cli_destination;

/* These are global, so that an exit or a signal can find the temporaries. */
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

/* This is realpath for a file that need not exist. It stops in /proc, where /dev/stdout and /dev/fd
 * lead: those links stand for open descriptors, even when a regular file is behind them. */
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

/* This lists what to refuse and not what to accept, since names such as mktemp's and "best.1"
 * promise no format. */
static void refuse_other_formats(const cli_destination *destination, const char *path) {
    static const char *const suffixes[] = {
        /* Text and tables */
        "csv", "tsv", "tab", "txt", "text", "log", "md", "json", "jsonl", "ndjson", "xml", "html",
        "yaml", "yml", "toml", "xls", "xlsx", "ods", "parquet", "pq", "arrow", "feather", "orc",
        "avro", "db", "sqlite",
        /* Arrays and models */
        "npz", "raw", "pt", "pth", "ckpt", "safetensors", "gguf", "onnx", "pb", "pkl", "pickle",
        "joblib", "h5", "hdf", "hdf5", "nc", "zarr", "mat", "mtx", "fits", "rds",
        /* Archives and media */
        "gz", "bz2", "xz", "zst", "lz4", "zip", "7z", "tar", "tgz", "png", "jpg", "jpeg", "gif",
        "bmp", "tif", "tiff", "svg", "pdf", "wav"};
    const char *dot = strrchr(path, '.');
    for (size_t i = 0; dot && i < sizeof suffixes / sizeof *suffixes; i++)
        if (strcasecmp(dot + 1, suffixes[i]) == 0)
            fail(BAD_USAGE, "%s writes the .npy format, so its file must not end in %s, got '%s'",
                 destination->option, dot, path);
}

static void find_file(cli_destination *destination, const char *given) {
    refuse_other_formats(destination, given);
    destination->exists = stat(given, &destination->old) == 0;
    require(destination, destination->exists ? access(given, W_OK) == 0 : errno == ENOENT);
    if (destination->exists && S_ISDIR(destination->old.st_mode))
        fail_option(destination->line, destination->option, strerror(EISDIR));
    follow_links(destination, given);
    refuse_other_formats(destination, destination->path);
    destination->is_stream |= destination->exists && !S_ISREG(destination->old.st_mode);
}

static bool is_file(const cli_destination *destination, const struct stat *file) {
    return destination->exists && destination->old.st_dev == file->st_dev &&
           destination->old.st_ino == file->st_ino;
}

/* Two streams append, but replacing a file would lose what a stream has written to it. */
static bool collide(const cli_destination *a, const cli_destination *b) {
    if (a->is_stream != b->is_stream)
        return b->exists && is_file(a, &b->old);
    return !a->is_stream && strcmp(a->path, b->path) == 0;
}

void add_destination(const cli_line *line, const char *option) {
    cli_destination *destination = &destinations[destination_count++];
    const char *given = option_text(line, option);
    destination->line = line;
    destination->option = option;
    if (strcmp(given, STANDARD_STREAM) == 0) {
        destination->is_dash = destination->is_stream = destination->exists = true;
        require(destination, fstat(STDOUT_FILENO, &destination->old) == 0);
    } else {
        find_file(destination, given);
    }
    for (cli_destination *other = destinations; other < destination; other++)
        if (collide(other, destination))
            fail(BAD_USAGE, "%s and %s both name %s", other->option, option,
                 destination->is_stream ? other->path : given);
}

/* A device such as /dev/null keeps nothing that a table could spoil. */
const char *option_on_standard_output(void) {
    struct stat output;
    bool keeps = fstat(STDOUT_FILENO, &output) == 0 && !S_ISCHR(output.st_mode);
    for (int i = 0; i < destination_count; i++)
        if (destinations[i].is_dash || (keeps && is_file(&destinations[i], &output)))
            return destinations[i].option;
    return NULL;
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

/* The temporary gets the old file's permissions, and its owner as far as that is allowed. With no
 * old file, it gets the permissions of a new one. */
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
    if (destination->is_dash) {
        (void)fseek(stdout, 0,
                    SEEK_END); /* past what /dev/stdout has appended, if this is a file */
        require(destination, npy_write(stdout, tensor) && fflush(stdout) == 0);
        return;
    }
    FILE *file = fopen(destination->path, "ab");
    require(destination, file && npy_write(file, tensor) && fclose(file) == 0);
}

/* This swaps the temporary with the old file. Unlike a rename, doing it again undoes it. */
static bool exchange(const cli_destination *destination) {
#ifdef RENAME_EXCHANGE
    return renameat2(AT_FDCWD, destination->temporary, AT_FDCWD, destination->path,
                     RENAME_EXCHANGE) == 0;
#else
    return false;
#endif
}

void replace_destinations(void) {
    handle_interrupts(SIG_IGN); /* too late to stop */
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

void write_destinations(const rf_tensor *const *tensors) {
    atexit(remove_temporaries);
    handle_interrupts(clean_up_and_stop);
    for (int i = 0; i < destination_count; i++)
        if (!destinations[i].is_stream)
            write_temporary(&destinations[i], tensors[i]);
    for (int i = 0; i < destination_count; i++)
        if (destinations[i].is_stream)
            write_stream(&destinations[i], tensors[i]);
}
