/* replica.h: a second daemon that follows the stage's server, on the same disk and on the CPU. */
#pragma once

#include "bench/daemon.h"
#include "bench/stage.h"

/* All zeros is one that has not started. */
struct bench_replica {
    struct cell cell;
    struct daemon daemon;
};

/* Returns once it has its first copy and is in step. Whatever the status, call daemon_stop(). */
enum status replica_start(struct bench_replica *replica, const struct stage *stage, double *copy_s);

/* Fails if writes ever stopped waiting for it, since the rate would then be that of one server. */
enum status replica_check(const struct stage *stage);
