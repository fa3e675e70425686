/* gpu_filter.h: what a job names: a tenant, and what launches remember of it. */
#pragma once

#include "gpu/copy/tenant.h"

/* What a launch can do for a filter. */
enum readiness { READY, DEFERRED, REFUSED };

struct gpu_filter {
    struct tenant tenant;

    /* gpu.c's. */
    struct gpu *gpu;
    pthread_mutex_t noting; /* among the threads that share one hold of the write lock */

    /* launch.c's. */
    uint64_t launch_serial; /* the launch that `readiness` is for */
    enum readiness readiness;
    uint64_t deferred_ns;       /* since when it has been deferred, or 0 */
    uint64_t n_launched_writes; /* the copy's count, as its latest launch began */
};
