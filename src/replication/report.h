/* report.h: a node's part in replication, as INFO, ROLE and the metrics show it. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { REPLICATION_MAX_REPLICAS = 16 };

struct address {
    char host[256];
    uint16_t port;
};

struct replica_report {
    struct address address; /* where it listens */
    bool is_copying, is_in_step;
    uint64_t position;  /* it has applied and logged this much */
    uint64_t silent_ms; /* since it was last heard */
};

enum link_state { LINK_DOWN, LINK_COPYING, LINK_UP };

struct replication_report {
    bool is_replica;
    bool answers_lookups;
    uint64_t position; /* in the log; comparable between the nodes */
    uint64_t min_replicas;
    uint64_t n_copies, n_resumes; /* that this process has taken */
    uint64_t n_dropped;           /* replicas that it has stopped waiting for */
    char problem[256];            /* why it cannot follow, or empty; one printable line */

    /* A primary's. */
    size_t n_replicas, n_in_step;
    struct replica_report replicas[REPLICATION_MAX_REPLICAS];

    /* A replica's. */
    struct address primary;
    enum link_state link;
    unsigned priority;
    uint64_t silent_ms; /* since the primary was last heard, or since the role began */
    uint64_t lag_bytes; /* as of then */
};

struct replication;

/* Any thread may call, and it waits for nothing. */
void replication_report(struct replication *self, struct replication_report *out);
