/* setup.h: the settings that hold for every cell of a run. */
#pragma once

#include <signal.h>

#include "bench/target.h"

struct bench_setup {
    double seconds; /* timed, in each cell */
    uint64_t max_memory_bytes;
    const char *dir;            /* for temporary files */
    const char *daemon_program; /* that serves cells with a neighbour */
    int device;
    bool no_ceilings;
    struct target remote; /* has ports only if the servers are another's */
    const volatile sig_atomic_t *interrupted;
};

static inline bool setup_is_remote(const struct bench_setup *setup)
{
    return setup->remote.n_ports > 0;
}

static inline uint64_t setup_duration_ns(const struct bench_setup *setup)
{
    return (uint64_t)(setup->seconds * 1e9);
}
