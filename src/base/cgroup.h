/* cgroup.h: what a process's control groups, of version 1 or 2, allow it. Any thread may call. */
#pragma once

#include <stdint.h>

/* Each is the least up the hierarchy, as far as that is mounted; UINT64_MAX if there is none. */
struct cgroup_limits {
    uint64_t memory_bytes;
    uint64_t n_cores; /* the CPU quota, rounded up */
};

#define CGROUP_OWN_PROCESS "/proc/self"

/* `process` is a folder that has the files `cgroup` and `mountinfo`. Reads them at each call. */
struct cgroup_limits cgroup_read_limits(const char *process);
