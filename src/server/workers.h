/* workers.h: the threads that run what an event loop must not. Any thread may call.
 *
 * Tasks that may be waiting for the same thing share a topic, and no topic gets every thread. Nor
 * do all writes together, which a slow disk can hold up. If the usual threads are all taken, the
 * first two tasks of a topic get spare ones. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/status.h"

struct task {
    void (*run)(struct task *task); /* may free the task */
    uint32_t topic;
    bool writes;
    struct task *prev, *next;
};

struct workers;

/* Starts the usual threads now, so that a limit on processes shows at the start. */
enum status workers_start(unsigned n_per_topic, struct workers **out);
void workers_stop(struct workers *workers); /* once no task is left; NULL is fine */

void workers_submit(struct workers *workers, struct task *task);
