/* test_cgroup.c: limits are found in made-up trees, laid out as hosts and containers have them. */
#include "tests/unit/unit.h"

#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/cgroup.h"

#define NONE UINT64_MAX
#define V2_MOUNT(root, place) "35 24 0:30 " root " " place " rw shared:9 - cgroup2 cgroup2 rw\n"
#define V1_MOUNT(root, place, controllers)                                                         \
    "40 36 0:36 " root " " place " rw,relatime - cgroup cgroup rw," controllers "\n"

static char folder[64];

/* Each test runs in a folder of its own, which stands for /proc/self and holds the mounts. */
static int enter_folder(void **state __attribute__((unused)))
{
    snprintf(folder, sizeof folder, "/tmp/filterd-cgroup-XXXXXX");
    return mkdtemp(folder) ? chdir(folder) : -1;
}

static int remove_one(const char *path, const struct stat *info __attribute__((unused)),
                      int type __attribute__((unused)), struct FTW *walk __attribute__((unused)))
{
    return remove(path);
}

static int remove_folder(void **state __attribute__((unused)))
{
    return nftw(folder, remove_one, 8, FTW_DEPTH | FTW_PHYS);
}

static void put(const char *path, const char *text)
{
    for (const char *slash = path; (slash = strchr(slash, '/')) != NULL; slash++) {
        char parent[128];
        snprintf(parent, sizeof parent, "%.*s", (int)(slash - path), path);
        mkdir(parent, 0700);
    }
    FILE *file = fopen(path, "w");
    assert_non_null(file);
    fputs(text, file);
    assert_int_equal(fclose(file), 0);
}

static void assert_limits(uint64_t memory_bytes, uint64_t n_cores)
{
    struct cgroup_limits limits = cgroup_read_limits(".");
    assert_int_equal(limits.memory_bytes, memory_bytes);
    assert_int_equal(limits.n_cores, n_cores);
}

TEST(the_least_limit_up_a_version_2_tree_counts)
{
    put("cgroup", "0::/a.slice/b.slice/c:d.service\n");
    put("mountinfo", "24 1 8:1 / / rw - ext4 /dev/sda1 rw\n" V2_MOUNT("/", "fs"));
    put("fs/a.slice/b.slice/c:d.service/memory.max", "max\n");
    put("fs/a.slice/b.slice/c:d.service/cpu.max", "max 100000\n");
    put("fs/a.slice/other/memory.max", "1\n");
    put("memory.max", "1\n");
    assert_limits(NONE, NONE);
    put("fs/a.slice/b.slice/c:d.service/memory.max", "9000\n");
    put("fs/a.slice/b.slice/c:d.service/cpu.max", "400000 100000\n");
    assert_limits(9000, 4);
    put("fs/a.slice/memory.max", "5000\n");
    put("fs/a.slice/b.slice/memory.max", "7000\n");
    put("fs/a.slice/b.slice/cpu.max", "125000 50000\n");
    assert_limits(5000, 3);
    put("fs/memory.high", "4000\n");
    put("fs/cpu.max", "1000 100000\n");
    assert_limits(4000, 1);
}

TEST(version_1_has_a_tree_for_each_controller)
{
    put("cgroup", "5:cpuset:/pinned\n4:memory:/jobs/one\n3:cpu,cpuacct:/batch\n0::/\n");
    put("mountinfo", V1_MOUNT("/", "set", "cpuset") V1_MOUNT("/", "mem", "memory")
                         V1_MOUNT("/", "cpu", "cpuacct,cpu") V2_MOUNT("/", "unified"));
    put("mem/jobs/one/memory.limit_in_bytes", "9223372036854771712\n");
    put("mem/jobs/memory.limit_in_bytes", "6000\n");
    put("mem/batch/memory.limit_in_bytes", "1\n");
    put("cpu/pinned/cpu.cfs_quota_us", "1000\n");
    put("cpu/pinned/cpu.cfs_period_us", "100000\n");
    put("cpu/batch/cpu.cfs_quota_us", "-1\n");
    put("cpu/batch/cpu.cfs_period_us", "100000\n");
    assert_limits(6000, NONE);
    put("cpu/batch/cpu.cfs_quota_us", "150000\n");
    assert_limits(6000, 2);
}

TEST(a_container_sees_only_the_group_that_is_mounted)
{
    put("mountinfo", V2_MOUNT("/pods/a\\134x2db", "my\\040fs"));
    put("my fs/memory.max", "8000\n");
    put("my fs/inner/memory.max", "3000\n");
    put("cgroup", "0::/pods/a\\x2db\n");
    assert_limits(8000, NONE);
    put("cgroup", "0::/pods/a\\x2db/inner\n");
    assert_limits(3000, NONE);
    put("cgroup", "0::/pods/a\\x2dbc\n");
    assert_limits(NONE, NONE);

    put("mountinfo", V2_MOUNT("/", "my\\040fs")); /* with a namespace of its own */
    put("cgroup", "0::/\n");
    assert_limits(8000, NONE);
    put("cgroup", "0::/../outside\n");
    assert_limits(NONE, NONE);
}

TEST(what_is_missing_or_makes_no_sense_is_no_limit)
{
    assert_limits(NONE, NONE);
    put("cgroup", "\n0\n0:\n0::/a");
    assert_limits(NONE, NONE);
    put("mountinfo", "\n - \n1 - cgroup2 none rw\n" V2_MOUNT("/", "fs"));
    put("fs/a/memory.max", "");
    put("fs/a/cpu.max", "100000 0\n");
    put("fs/memory.max", "12MiB\n");
    put("fs/memory.high", "99999999999999999999\n");
    assert_limits(NONE, NONE);
}

#define IN_FOLDER(test) cmocka_unit_test_setup_teardown(test, enter_folder, remove_folder)

int main(void)
{
    const struct CMUnitTest tests[] = {
        IN_FOLDER(the_least_limit_up_a_version_2_tree_counts),
        IN_FOLDER(version_1_has_a_tree_for_each_controller),
        IN_FOLDER(a_container_sees_only_the_group_that_is_mounted),
        IN_FOLDER(what_is_missing_or_makes_no_sense_is_no_limit),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
