/* setup.h: the settings that hold for every cell of a run, and where its loads go. */
#pragma once

#include <signal.h>

#include "engine/engine.h"

enum { TARGET_MAX_PORTS = 64 };

/* The filter that a load is aimed at. */
struct target {
    char name[48];
    uint16_t ports[TARGET_MAX_PORTS]; /* on loopback; each server holds the same keys */
    size_t n_ports;
    const char *socket_path; /* if set, in place of the one port */
    const char *tls_ca_file; /* NULL for plain TCP */
    const char *key_format;  /* to state; NULL for another server, which may not know how */
    struct engine *engine;   /* both NULL if the filter is in another process */
    struct entry *entry;
};

struct bench_setup {
    double seconds; /* timed, in each cell */
    uint64_t max_memory_bytes;
    const char *dir;            /* for temporary files */
    const char *daemon_program; /* for cells with a neighbour or a corpus */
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
