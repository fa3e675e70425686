/* pulse.h: the thread that tells the primary how far a replica is, and gets its leases.
 *
 * It has a connection of its own, so that neither waits behind a long stretch of the log. */
#pragma once

#include "base/thread.h"
#include "replication/link.h"

struct pulser {
    struct link link;
    pthread_t thread;
    atomic_bool is_stopping;
    struct failure failure;
};

/* When it fails, it breaks every link. After STATUS_OK, pulser_stop() is owed. */
enum status pulser_start(struct pulser *pulser, const struct link *beside);
enum status pulser_stop(struct pulser *pulser); /* gives its failure, if it had one before */
