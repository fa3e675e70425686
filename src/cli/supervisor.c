/* supervisor.c: the thread that waits for signals. With nothing due, it sleeps with no timeout. */
#include "cli/supervisor.h"

#include <inttypes.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#include "base/bytes.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/thread.h"

#define WAKE_SIGNAL SIGRTMIN
#define NEVER UINT64_MAX

enum {
    NS_PER_MS = 1000000,
    EXTEND_EVERY_MS = 1000,
    EXTEND_BY_MS = 120000, /* long enough for one slow fsync, during which nothing seems to move */
    FAILURE_GRACE_MS = 1000, /* to send the errors that requests in flight have earned */
};

enum phase { PHASE_STARTING, PHASE_READY, PHASE_RELOADING, PHASE_STOPPING, PHASE_OVER };

struct supervisor {
    pthread_t thread;
    sigset_t signals;
    bool supervised;
    uint64_t watchdog_ms; /* 0 if there is none */
    atomic_bool failed;

    pthread_mutex_t mutex; /* guards the rest, and is held during a probe */
    pthread_cond_t requested;
    enum phase phase;
    bool stop_wanted, reload_wanted;
    supervisor_probe_fn *probe;
    void *context;
    uint64_t extend_at_ms, feed_at_ms, give_up_at_ms;
    uint64_t worked_ms;
};

static uint64_t now_ms(void)
{
    return clock_monotonic_ns() / NS_PER_MS;
}

static void extend_timeout(void)
{
    sd_notifyf(0, "EXTEND_TIMEOUT_USEC=%d", EXTEND_BY_MS * 1000);
}

/* Only while other threads use the CPU, so that systemd still ends a start or a stop that hangs. */
static void extend_if_working(struct supervisor *supervisor)
{
    uint64_t own_ns = clock_read_ns(CLOCK_THREAD_CPUTIME_ID);
    uint64_t all_ns = max_u64(clock_read_ns(CLOCK_PROCESS_CPUTIME_ID), own_ns);
    uint64_t worked_ms = (all_ns - own_ns) / NS_PER_MS;
    if (worked_ms > supervisor->worked_ms + 1)
        extend_timeout();
    supervisor->worked_ms = worked_ms;
    supervisor->extend_at_ms = now_ms() + EXTEND_EVERY_MS;
}

static void feed_watchdog(struct supervisor *supervisor)
{
    uint64_t period_ms = max_u64(supervisor->watchdog_ms / 4, 1);
    if (supervisor->probe(supervisor->context, (unsigned)min_u64(period_ms, 1000)))
        sd_notify(0, "WATCHDOG=1");
    supervisor->feed_at_ms = now_ms() + period_ms;
}

/* With the mutex held. */
static void enter_phase(struct supervisor *supervisor, enum phase phase)
{
    supervisor->phase = phase;
    supervisor->extend_at_ms = NEVER;
    if (supervisor->supervised && phase != PHASE_READY && phase != PHASE_OVER) {
        extend_timeout();
        supervisor->extend_at_ms = now_ms() + EXTEND_EVERY_MS;
    }
    bool serving = phase == PHASE_READY || phase == PHASE_RELOADING;
    supervisor->feed_at_ms = serving && supervisor->watchdog_ms ? 0 : NEVER;
}

static void take_signal(struct supervisor *supervisor, int signal_number)
{
    bool failed = supervisor->failed;
    supervisor->reload_wanted |= signal_number == SIGHUP;
    supervisor->stop_wanted |= signal_number == SIGTERM || signal_number == SIGINT;
    if (supervisor->phase == PHASE_STARTING && (supervisor->stop_wanted || failed)) {
        /* No client was served yet, and recovery is safe to break off at any point. */
        log_info("stopped while starting");
        _exit(failed ? EXIT_FAILURE : EXIT_SUCCESS);
    }
    if (failed && supervisor->phase == PHASE_RELOADING)
        _exit(EXIT_FAILURE); /* the main thread cannot stop the server until its load ends */
    if (failed)
        supervisor->give_up_at_ms = min_u64(supervisor->give_up_at_ms, now_ms() + FAILURE_GRACE_MS);
    pthread_cond_signal(&supervisor->requested);
}

/* Returns the signal, or -1 once the time has come. */
static int wait_for_signal(const sigset_t *signals, uint64_t until_ms)
{
    uint64_t left_ms = until_ms - min_u64(until_ms, now_ms());
    struct timespec timeout = {(time_t)(left_ms / 1000), (long)(left_ms % 1000) * NS_PER_MS};
    return sigtimedwait(signals, NULL, until_ms == NEVER ? NULL : &timeout);
}

static void *watch(void *argument)
{
    struct supervisor *supervisor = argument;
    pthread_mutex_lock(&supervisor->mutex);
    while (supervisor->phase != PHASE_OVER) {
        if (now_ms() >= supervisor->give_up_at_ms)
            _exit(EXIT_FAILURE);
        if (now_ms() >= supervisor->extend_at_ms)
            extend_if_working(supervisor);
        if (now_ms() >= supervisor->feed_at_ms)
            feed_watchdog(supervisor);
        uint64_t until_ms = min_u64(supervisor->give_up_at_ms,
                                    min_u64(supervisor->extend_at_ms, supervisor->feed_at_ms));
        pthread_mutex_unlock(&supervisor->mutex);
        int signal_number = wait_for_signal(&supervisor->signals, until_ms);
        pthread_mutex_lock(&supervisor->mutex);
        take_signal(supervisor, signal_number);
    }
    pthread_mutex_unlock(&supervisor->mutex);
    return NULL;
}

enum status supervisor_start(struct supervisor **out)
{
    struct supervisor *supervisor = malloc(sizeof *supervisor);
    if (!supervisor)
        return fail_no_memory();
    uint64_t watchdog_us = 0;
    sd_watchdog_enabled(0, &watchdog_us);
    *supervisor = (struct supervisor){.supervised = getenv("NOTIFY_SOCKET") != NULL,
                                      .watchdog_ms = divide_up(watchdog_us, 1000),
                                      .mutex = PTHREAD_MUTEX_INITIALIZER,
                                      .requested = PTHREAD_COND_INITIALIZER,
                                      .give_up_at_ms = NEVER};

    /* A closed peer and a file-size limit are then errors, which their callers handle. */
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    sigemptyset(&supervisor->signals);
    const int taken[] = {SIGTERM, SIGINT, SIGHUP, WAKE_SIGNAL};
    for (size_t i = 0; i < COUNT_OF(taken); i++)
        sigaddset(&supervisor->signals, taken[i]);
    pthread_sigmask(SIG_BLOCK, &supervisor->signals, NULL);

    enter_phase(supervisor, PHASE_STARTING);
    enum status status = thread_start(&supervisor->thread, "supervisor", watch, supervisor);
    if (status != STATUS_OK) {
        free(supervisor);
        return status;
    }
    *out = supervisor;
    return STATUS_OK;
}

/* Releases the mutex, and has the thread look at its deadlines again. */
static void change_phase(struct supervisor *supervisor, enum phase phase)
{
    enter_phase(supervisor, phase);
    pthread_kill(supervisor->thread, WAKE_SIGNAL);
    pthread_mutex_unlock(&supervisor->mutex);
}

void supervisor_free(struct supervisor *supervisor)
{
    pthread_mutex_lock(&supervisor->mutex);
    change_phase(supervisor, PHASE_OVER);
    pthread_join(supervisor->thread, NULL);
    free(supervisor);
}

void supervisor_ready(struct supervisor *supervisor, const char *status_text,
                      supervisor_probe_fn *probe, void *context)
{
    pthread_mutex_lock(&supervisor->mutex);
    supervisor->probe = probe;
    supervisor->context = context;
    sd_notifyf(0, "READY=1\nSTATUS=%s", status_text);
    change_phase(supervisor, PHASE_READY);
}

enum supervisor_request supervisor_wait(struct supervisor *supervisor)
{
    pthread_mutex_lock(&supervisor->mutex);
    while (!supervisor->failed && !supervisor->stop_wanted && !supervisor->reload_wanted)
        pthread_cond_wait(&supervisor->requested, &supervisor->mutex);
    enum supervisor_request request = supervisor->failed        ? SUPERVISOR_FAILED
                                      : supervisor->stop_wanted ? SUPERVISOR_STOP
                                                                : SUPERVISOR_RELOAD;
    supervisor->reload_wanted = false;
    if (request == SUPERVISOR_RELOAD)
        sd_notifyf(0, "RELOADING=1\nMONOTONIC_USEC=%" PRIu64, clock_monotonic_ns() / 1000);
    else
        sd_notify(0, "STOPPING=1");
    change_phase(supervisor, request == SUPERVISOR_RELOAD ? PHASE_RELOADING : PHASE_STOPPING);
    return request;
}

void supervisor_fail(struct supervisor *supervisor)
{
    supervisor->failed = true;
    pthread_kill(supervisor->thread, WAKE_SIGNAL);
}
