/* load.h: threads that send a workload, check its answers and time them. */
#pragma once

#include "base/thread.h"
#include "bench/tally.h"
#include "bench/workload.h"

/* No request starts after `duration_ns`, or once a write's keys run out. Zeros mean no limit. */
struct load_limits {
    uint64_t duration_ns;
    uint64_t max_requests; /* on each connection */
    uint64_t keys_per_s;   /* on each connection */
};

/* Long enough to time a daemon that a neighbour has frozen. */
enum { LOAD_SILENCE_LIMIT_MS = 300000 };

/* An untimed run, this many times shorter than a cell, first lets buffers and windows grow. */
enum { LOAD_WARM_UP_DIVISOR = 5 };

/* Set `limits` and the caller's part of `workload`, and leave the rest zero. */
struct load {
    struct load_limits limits;
    uint64_t started_ns;
    atomic_bool is_stopped; /* set it to finish before the limits */
    struct flow *flows;
    struct pollfd *watched;
    struct worker *workers;
    size_t n_flows, n_workers, n_running;
    struct failure failure;

    struct workload workload;
    struct tally tally; /* of the last run */
};

/* Makes the workload and connects. Whatever the status, call load_close(). A load that was never
 * opened may be started, finished and closed, and does nothing. */
enum status load_open(struct load *load);
void load_close(struct load *load);

/* Every start needs a finish, which waits for the replies in flight and reports any failure. */
void load_start(struct load *load);
enum status load_finish(struct load *load);

/* Sets that limit, starts and finishes. */
enum status load_run_for(struct load *load, uint64_t duration_ns);

/* Opens the load, runs it with no limit of time, judges it and closes it. */
enum status load_run_once(struct load *load);
