/* daemon.h: `filterd serve` as a child process, with a temporary data directory on a disk that can
 * be made to stall. */
#pragma once

#include <pthread.h>
#include <stdio.h>

#include "bench/cell.h"
#include "bench/scratch.h"
#include "bench/setup.h"

/* Set the first three fields, and leave the rest zero. */
struct daemon {
    const struct bench_setup *setup;
    const struct cell *cell;
    uint16_t primary_port; /* on loopback; 0 unless it is to be a replica */

    uint16_t port;
    struct scratch_path scratch;
    FILE *log;
    int log_write_fd;
    pthread_t keeper;
    bool has_keeper;
    atomic_bool can_stall, is_stopping;
    _Atomic unsigned stall_ms;
};

/* Returns once it listens. Whatever the status, call daemon_stop(). */
enum status daemon_start(struct daemon *daemon);
void daemon_stop(struct daemon *daemon);

/* Its next sync takes this long, and any others wait behind it. Only for NEIGHBOUR_STALL. */
enum status daemon_stall(struct daemon *daemon, unsigned duration_ms);
