/* thread.h: starting background threads, and their timed waits. */
#pragma once

#include <pthread.h>
#include <stdint.h>

#include "base/status.h"

/* The thread takes none of the program's signals. `name` has at most 15 bytes. */
enum status thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *argument);

/* Both read the cgroup's files, so neither is for a hot path. */
unsigned thread_cap_to_quota(unsigned n_threads); /* no more than its CPU quota keeps running */
unsigned thread_usable_cores(void); /* those that this thread may run on, within that quota */

#define THREAD_FOREVER UINT64_MAX

/* `deadline_ns` is on clock_monotonic_ns(), or THREAD_FOREVER. */
void thread_wait_until(pthread_cond_t *condition, pthread_mutex_t *mutex, uint64_t deadline_ns);
