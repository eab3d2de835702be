/* A file is named after its key and holds a checksum, then the cubin. It is written under another
 * name and renamed, so processes that share a cache see each file whole or not at all. */
#include "cuda/disk_cache.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/settings.h"
#include "core/text.h"

enum { LARGEST_CUBIN = 1 << 28 };

void rfi_digest_bytes(rfi_digest *digest, const void *bytes, size_t size) {
    uint64_t first = digest->words[0], second = digest->words[1];
    for (size_t i = 0; i < size; i++) {
        first = (first + ((const uint8_t *)bytes)[i] + 1) * 0x9e3779b97f4a7c15;
        first ^= first >> 29;
        second = (second + first) * 0xd1342543de82ef95;
        second ^= second >> 32;
    }
    *digest = (rfi_digest){{first, second}};
}

/* The checksum starts from the key, so a file under the wrong name fails too. */
static rfi_digest checksum(rfi_digest key, rfi_blob cubin) {
    rfi_digest_bytes(&key, cubin.bytes, cubin.size);
    return key;
}

static bool find_path(rfi_digest key, rfi_text *path) {
    const char *folder;
    if ((folder = rfi_variable("ROWFOLD_CACHE_DIR")))
        rfi_append(path, "%s", folder);
    else if ((folder = rfi_variable("XDG_CACHE_HOME")))
        rfi_append(path, "%s/rowfold", folder);
    else if ((folder = rfi_variable("HOME")))
        rfi_append(path, "%s/.cache/rowfold", folder);
    rfi_append(path, "/%016" PRIx64 "%016" PRIx64 ".kernel", key.words[0], key.words[1]);
    return folder && path->length < sizeof path->chars - 16;
}

static bool read_checked(FILE *file, rfi_digest key, rfi_blob *cubin) {
    struct stat facts;
    rfi_digest stored;
    if (fstat(fileno(file), &facts) != 0 || facts.st_size <= (off_t)sizeof stored ||
        facts.st_size > LARGEST_CUBIN || fread(&stored, sizeof stored, 1, file) != 1)
        return false;
    cubin->size = (size_t)facts.st_size - sizeof stored;
    cubin->bytes = malloc(cubin->size);
    if (!cubin->bytes || fread(cubin->bytes, cubin->size, 1, file) != 1)
        return false;
    rfi_digest found = checksum(key, *cubin);
    return memcmp(&found, &stored, sizeof stored) == 0;
}

bool rfi_read_cached(rfi_digest key, rfi_blob *cubin) {
    *cubin = (rfi_blob){0};
    rfi_text path = {0};
    FILE *file = find_path(key, &path) ? fopen(path.chars, "rbe") : NULL;
    if (!file)
        return false;
    bool whole = read_checked(file, key, cubin);
    (void)fclose(file);
    if (!whole) {
        free(cubin->bytes);
        *cubin = (rfi_blob){0};
    }
    return whole;
}

/* The folders are private, since whoever can write a cubin can run code in this user's GPU
 * context. */
static void make_folders(char *path) {
    for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        (void)mkdir(path, 0700);
        *slash = '/';
    }
}

void rfi_write_cached(rfi_digest key, rfi_blob cubin) {
    rfi_text path = {0};
    if (!find_path(key, &path))
        return;
    make_folders(path.chars);
    rfi_text temporary = path;
    rfi_append(&temporary, ".XXXXXX");
    int file = mkostemp(temporary.chars, O_CLOEXEC);
    if (file < 0)
        return;
    rfi_digest sum = checksum(key, cubin);
    bool written = fchmod(file, 0644) == 0 && write(file, &sum, sizeof sum) == sizeof sum &&
                   write(file, cubin.bytes, cubin.size) == (ssize_t)cubin.size;
    if (close(file) != 0 || !written || rename(temporary.chars, path.chars) != 0)
        (void)unlink(temporary.chars);
}
