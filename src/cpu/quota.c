/* A process's `cgroup` file names its group in each hierarchy, and its `mountinfo` says where some
 * subtree of that hierarchy can be read. The least quota of the group and its ancestors holds. */
#include "cpu/quota.h"

#include <stdio.h>
#include <stdlib.h>

#include "core/text.h"

enum { LINE_BYTES = 4096 };

static FILE *open_in(const char *directory, const char *name) {
    rfi_text path = {0};
    rfi_append(&path, "%s/%s", directory, name);
    return fopen(path.chars, "re");
}

/* This returns the first or second number in a file, or 0. */
static int64_t read_number(const char *directory, const char *name, bool second) {
    FILE *file = open_in(directory, name);
    if (!file)
        return 0;
    char line[64], *rest;
    bool was_read = fgets(line, sizeof line, file) != NULL;
    (void)fclose(file);
    if (!was_read)
        return 0;
    int64_t first = strtoll(line, &rest, 10);
    return second ? strtoll(rest, NULL, 10) : first;
}

/* Without a quota, version 2 says "max" and version 1 says -1. */
static int64_t quota_of_group(const char *directory, bool is_v2) {
    int64_t time = read_number(directory, is_v2 ? "cpu.max" : "cpu.cfs_quota_us", false);
    if (time <= 0)
        return INT64_MAX;
    int64_t period = read_number(directory, is_v2 ? "cpu.max" : "cpu.cfs_period_us", is_v2);
    return period > 0 ? rfi_divide_up(time, period) : INT64_MAX;
}

/* `root` is the group that is mounted at `mount_point`. */
static int64_t quota_in_mount(const char *group, const char *root, const char *mount_point,
                              bool is_v2) {
    size_t prefix = strcmp(root, "/") == 0 ? 0 : strlen(root);
    if (strncmp(group, root, prefix) != 0 || (group[prefix] && group[prefix] != '/') ||
        strncmp(group + prefix, "/..", 3) == 0)
        return INT64_MAX;
    rfi_text directory = {0};
    rfi_append(&directory, "%s", mount_point);
    char *below = directory.chars + directory.length;
    rfi_append(&directory, "%s", group + prefix);
    int64_t least = quota_of_group(directory.chars, is_v2);
    for (char *slash; (slash = strrchr(below, '/'));) {
        *slash = '\0';
        least = rfi_min(least, quota_of_group(directory.chars, is_v2));
    }
    return least;
}

/* `list` is like "rw,cpu,cpuacct", and is overwritten. */
static bool lists_cpu(char *list) {
    while (list)
        if (strcmp(strsep(&list, ",\n"), "cpu") == 0)
            return true;
    return false;
}

/* mountinfo writes a space or a backslash in a path as a backslash and three octal digits. */
static const char *unescape(char *path) {
    char *to = path;
    for (const char *from = path; *from; to++) {
        bool is_escape = from[0] == '\\' && strspn(from + 1, "01234567") >= 3;
        *to = (char)(is_escape ? (from[1] & 7) << 6 | (from[2] & 7) << 3 | (from[3] & 7) : *from);
        from += is_escape ? 4 : 1;
    }
    *to = '\0';
    return path;
}

/* A line is "id parent device root mount-point options... - type source options". */
static int64_t quota_in_hierarchy(const char *process, const char *group, bool is_v2) {
    FILE *mounts = open_in(process, "mountinfo");
    if (!mounts)
        return INT64_MAX;
    int64_t least = INT64_MAX;
    for (char line[LINE_BYTES]; fgets(line, sizeof line, mounts);) {
        char *type = strstr(line, is_v2 ? " - cgroup2 " : " - cgroup ");
        if (!type || !(is_v2 || lists_cpu(strrchr(type, ' ') + 1)))
            continue;
        char *rest = line, *words[5];
        for (int32_t at = 0; at < RFI_COUNT(words); at++)
            words[at] = strsep(&rest, " ");
        if (rest)
            least = rfi_min(least,
                            quota_in_mount(group, unescape(words[3]), unescape(words[4]), is_v2));
    }
    (void)fclose(mounts);
    return least;
}

/* A line is "number:controllers:group", with no controllers for version 2. */
int64_t rfi_cpu_quota(const char *process) {
    FILE *groups = open_in(process, "cgroup");
    if (!groups)
        return INT64_MAX;
    int64_t least = INT64_MAX;
    for (char line[LINE_BYTES]; fgets(line, sizeof line, groups);) {
        char *rest = line;
        (void)strsep(&rest, ":");
        char *controllers = strsep(&rest, ":"), *group = strsep(&rest, "\n");
        bool is_v2 = group && !*controllers;
        if (is_v2 || (group && lists_cpu(controllers)))
            least = rfi_min(least, quota_in_hierarchy(process, group, is_v2));
    }
    (void)fclose(groups);
    return least;
}
