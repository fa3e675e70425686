/* workers.h: the threads that run what an event loop must not. Any thread may call.
 *
 * Jobs that may be waiting for the same thing share a lane, and no lane gets every thread. Nor do
 * all writes together, which a slow disk can hold up. If the usual threads are all taken, the first
 * two jobs of a lane get spare ones. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/status.h"

struct job {
    void (*run)(struct job *job); /* may free the job */
    uint32_t lane;
    bool writes;
    struct job *prev, *next;
};

struct workers;

/* Starts the usual threads now, so that a limit on processes shows at the start. */
enum status workers_start(unsigned n_per_lane, struct workers **out);
void workers_stop(struct workers *workers); /* once no job is left; NULL is fine */

void workers_submit(struct workers *workers, struct job *job);
