/* thread.h: starting background threads, their waits, and their failures. */
#pragma once

#include <pthread.h>
#include <semaphore.h>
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
void thread_await(sem_t *semaphore); /* through any signals */

/* The first failure of any of some threads, with its message, which is otherwise that thread's
 * alone. All zeros is none. */
struct failure {
    _Atomic enum status status;
    char message[STATUS_MESSAGE_BYTES];
};

void failure_note(struct failure *failure, enum status status); /* STATUS_OK changes nothing */
/* Makes it this thread's failure. No call of failure_note() may be under way. */
enum status failure_report(const struct failure *failure);
