/* load.h: threads that send a workload, check its answers and time them. */
#pragma once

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

struct load;

/* Connects. Borrows the workload. Whatever the status, call load_free(). */
enum status load_new(struct workload *workload, struct load **out);
void load_free(struct load *load); /* NULL is fine */

/* Every start needs a finish, which waits for the replies in flight and reports any failure. */
void load_start(struct load *load, struct load_limits limits);
enum status load_finish(struct load *load, struct tally *out);
enum status load_stop(struct load *load, struct tally *out); /* finishes before the limits */

/* A short untimed run before one of `duration_ns`, which lets buffers and windows grow. */
enum status load_warm_up(struct load *load, uint64_t duration_ns);

/* Makes the workload, runs it once, judges it and frees it. */
enum status load_run_once(struct workload *workload, uint64_t n_distinct_keys,
                          struct load_limits limits, struct tally *out);
