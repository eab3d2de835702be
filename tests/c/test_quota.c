/* Reading a CPU quota, from made-up control groups in a temporary directory. */
#include <ftw.h>
#include <sys/stat.h>
#include <unistd.h>

#include "check.h"
#include "cpu/quota.h"

/* Makes the file's directories too. */
static void put(const char *name, const char *text) {
    char path[256];
    for (const char *slash = name; (slash = strchr(slash + 1, '/'));) {
        (void)snprintf(path, sizeof path, "%.*s", (int)(slash - name), name);
        (void)mkdir(path, 0700);
    }
    FILE *file = fopen(name, "w");
    CHECK(file && fputs(text, file) >= 0 && fclose(file) == 0);
}

static int64_t quota_in(const char *groups) {
    put("self/cgroup", groups);
    return rfi_cpu_quota("self");
}

static void test_the_least_quota_of_nested_groups_holds_rounded_up(void) {
    put("self/mountinfo", "20 1 8:1 / / rw - ext4 /dev/root rw\n"
                          "30 20 0:26 / v2 rw,nosuid shared:4 - cgroup2 cgroup2 rw\n");
    put("v2/pod/cpu.max", "250000 100000\n");
    put("v2/pod/box/cpu.max", "max 100000\n");
    put("v2/pod/box/wide/cpu.max", "800000 100000\n");
    put("v2/pod/box/narrow/cpu.max", "5000 50000\n");
    CHECK(quota_in("0::/\n") == INT64_MAX);
    CHECK(quota_in("0::/pod/box\n") == 3);
    CHECK(quota_in("0::/pod/box/wide\n") == 3);
    CHECK(quota_in("0::/pod/box/narrow\n") == 1);
}

static void test_a_container_sees_its_own_group_as_the_root(void) {
    put("self/mountinfo", "30 20 0:26 / own rw - cgroup2 cgroup rw\n");
    put("own/cpu.max", "400000 100000\n");
    CHECK(quota_in("0::/\n") == 4);
    CHECK(quota_in("0::/../neighbour\n") == INT64_MAX);
}

static void test_version_1_is_read_where_its_cpu_controller_is_mounted(void) {
    put("self/mountinfo", "31 20 0:27 / sets rw - cgroup cgroup rw,cpuset\n"
                          "32 20 0:28 /a\\134x2db v\\0401 rw - cgroup cgroup rw,cpuacct,cpu\n");
    put("sets/cpu.cfs_quota_us", "1\n");
    put("sets/cpu.cfs_period_us", "1\n");
    put("v 1/cpu.cfs_quota_us", "600000\n");
    put("v 1/cpu.cfs_period_us", "100000\n");
    put("v 1/job/cpu.cfs_quota_us", "-1\n");
    put("v 1/job/step/cpu.cfs_quota_us", "100000\n");
    put("v 1/job/step/cpu.cfs_period_us", "50000\n");
    CHECK(quota_in("3:cpuset:/a\\x2db/job/step\n2:cpuacct,cpu:/a\\x2db/job\n0::/\n") == 6);
    CHECK(quota_in("2:cpuacct,cpu:/a\\x2db/job/step\n") == 2);
    CHECK(quota_in("2:cpuacct,cpu:/a\\x2dbc\n") == INT64_MAX);
}

static void test_what_cannot_be_read_sets_no_quota(void) {
    CHECK(rfi_cpu_quota("missing") == INT64_MAX);
    put("self/mountinfo", " - cgroup2 \n30 20 0:26 / odd rw - cgroup2 cgroup rw\n");
    put("odd/cpu.max", "100000\n");
    CHECK(quota_in("\n0\n0:\n0::/\n") == INT64_MAX);
}

static int remove_entry(const char *path, const struct stat *about, int kind, struct FTW *place) {
    (void)about, (void)kind, (void)place;
    return remove(path);
}

int main(void) {
    char directory[] = "/tmp/rowfold-quota-XXXXXX";
    CHECK(mkdtemp(directory) && chdir(directory) == 0);
    test_the_least_quota_of_nested_groups_holds_rounded_up();
    test_a_container_sees_its_own_group_as_the_root();
    test_version_1_is_read_where_its_cpu_controller_is_mounted();
    test_what_cannot_be_read_sets_no_quota();
    CHECK(nftw(directory, remove_entry, 8, FTW_DEPTH | FTW_PHYS) == 0);
    return 0;
}
