/* thread.c: starting background threads, their timed waits, and their failures. */
#include "base/thread.h"

#include <errno.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <unistd.h>

#include "base/bytes.h"
#include "base/cgroup.h"

enum status thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *argument)
{
    /* The thread's own faults must still reach a handler, such as a sanitizer's. */
    sigset_t blocked, before;
    sigfillset(&blocked);
    sigdelset(&blocked, SIGSEGV);
    sigdelset(&blocked, SIGBUS);
    pthread_sigmask(SIG_SETMASK, &blocked, &before);
    int error = pthread_create(thread, NULL, run, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (error != 0) {
        errno = error;
        return fail_errno("cannot start the %s thread", name);
    }
    pthread_setname_np(*thread, name);
    return STATUS_OK;
}

void thread_wait_until(pthread_cond_t *condition, pthread_mutex_t *mutex, uint64_t deadline_ns)
{
    struct timespec deadline = {(time_t)(deadline_ns / 1000000000), deadline_ns % 1000000000};
    if (deadline_ns == THREAD_FOREVER)
        pthread_cond_wait(condition, mutex);
    else
        pthread_cond_clockwait(condition, mutex, CLOCK_MONOTONIC, &deadline);
}

void thread_await(sem_t *semaphore)
{
    while (sem_wait(semaphore) != 0)
        continue;
}

unsigned thread_cap_to_quota(unsigned n_threads)
{
    return (unsigned)min_u64(n_threads, cgroup_read_limits(CGROUP_OWN_PROCESS).n_cores);
}

unsigned thread_usable_cores(void)
{
    cpu_set_t cores; /* too small past 1,024 cores, where the call fails */
    long n_cores = sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores)
                                                                   : sysconf(_SC_NPROCESSORS_ONLN);
    return thread_cap_to_quota((unsigned)n_cores);
}

void failure_note(struct failure *failure, enum status status)
{
    enum status none = STATUS_OK;
    if (status != STATUS_OK && atomic_compare_exchange_strong(&failure->status, &none, status))
        snprintf(failure->message, sizeof failure->message, "%s", status_message());
}

enum status failure_report(const struct failure *failure)
{
    return failure->status == STATUS_OK ? STATUS_OK
                                        : fail_with(failure->status, "%s", failure->message);
}
