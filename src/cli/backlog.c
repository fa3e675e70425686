/* backlog.c: a thread waits for the signals, since the main one may be stuck on a full pipe or a
 * silent server. It gives that one a moment to print the backlog, and names what is left. */
#include "cli/backlog.h"

#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/thread.h"
#include "cli/line_output.h"

#define GRACE_NS UINT64_C(1000000000)
#define CLOSE_SIGNAL SIGRTMIN

enum stage { STAGE_SETTLED, STAGE_EXPECTED, STAGE_ADDED };

struct backlog {
    bool is_one_step;
    sigset_t signals;
    pthread_t watcher;
    _Atomic size_t n_done; /* of the batch's keys */

    pthread_mutex_t mutex; /* guards the rest, of which the watcher writes only is_stopping */
    pthread_cond_t settled;
    bool is_stopping;
    enum stage stage;
    struct key_batch batch;
    char failure[STATUS_MESSAGE_BYTES];
};

static uint64_t line_of(const struct key_batch *batch, size_t key)
{
    return batch->n_keys == 0 ? batch->first_line_number
                              : key_batch_line_number(batch, min_u64(key, batch->n_keys - 1));
}

enum status backlog_blame(const struct backlog *backlog, enum status status)
{
    if (status == STATUS_OK)
        return STATUS_OK;
    const struct key_batch *batch = &backlog->batch;
    uint64_t first = line_of(batch, backlog->n_done);
    const char *fate = backlog->stage == STAGE_ADDED ? "were added but not printed"
                                                     : "may have been added without being printed";
    if (backlog->is_one_step)
        return fail_with(status, "%s: line %" PRIu64 " and all those after it %s: %s",
                         batch->file_name, first, fate, status_message());
    return fail_with(
        status, "%s: lines %" PRIu64 " to %" PRIu64 " %s, and those after them were not added: %s",
        batch->file_name, first, line_of(batch, batch->n_keys), fate, status_message());
}

/* By the signal itself, so that a shell's loop stops too. Process 1 is immune to that. */
static _Noreturn void die_by(int signal_number)
{
    sigset_t only;
    sigemptyset(&only);
    sigaddset(&only, signal_number);
    pthread_sigmask(SIG_UNBLOCK, &only, NULL);
    raise(signal_number);
    _exit(128 + signal_number);
}

static void *watch(void *argument)
{
    struct backlog *backlog = argument;
    int signal_number;
    if (sigwait(&backlog->signals, &signal_number) != 0 || signal_number == CLOSE_SIGNAL)
        return NULL;
    uint64_t deadline_ns = clock_monotonic_ns() + GRACE_NS;
    pthread_mutex_lock(&backlog->mutex);
    backlog->is_stopping = true;
    while (backlog->stage != STAGE_SETTLED && clock_monotonic_ns() < deadline_ns)
        thread_wait_until(&backlog->settled, &backlog->mutex, deadline_ns);
    alarm(2); /* standard error may be the full pipe too */
    if (backlog->stage != STAGE_SETTLED) {
        (void)backlog_blame(backlog, fail_with(STATUS_IO, "%s", strsignal(signal_number)));
        log_error("%s", status_message());
    } else if (backlog->failure[0]) {
        log_error("%s", backlog->failure);
    }
    die_by(signal_number);
}

enum status backlog_open(bool is_one_step, struct backlog **out)
{
    struct backlog *backlog = malloc(sizeof *backlog);
    if (!backlog)
        return fail_no_memory();
    *backlog = (struct backlog){.is_one_step = is_one_step,
                                .mutex = PTHREAD_MUTEX_INITIALIZER,
                                .settled = PTHREAD_COND_INITIALIZER};
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    sigemptyset(&backlog->signals);
    const int watched[] = {SIGINT, SIGTERM, SIGHUP};
    for (size_t i = 0; i < COUNT_OF(watched); i++) {
        struct sigaction inherited; /* as from nohup */
        if (sigaction(watched[i], NULL, &inherited) == 0 && inherited.sa_handler != SIG_IGN)
            sigaddset(&backlog->signals, watched[i]);
    }
    sigaddset(&backlog->signals, CLOSE_SIGNAL);
    pthread_sigmask(SIG_BLOCK, &backlog->signals, NULL);
    enum status status = thread_start(&backlog->watcher, "signals", watch, backlog);
    if (status == STATUS_OK)
        *out = backlog;
    else
        free(backlog);
    return status;
}

void backlog_close(struct backlog *backlog)
{
    if (!backlog)
        return;
    pthread_kill(backlog->watcher, CLOSE_SIGNAL);
    pthread_join(backlog->watcher, NULL);
    free(backlog);
}

static void enter(struct backlog *backlog, enum stage stage, const struct key_batch *batch)
{
    pthread_mutex_lock(&backlog->mutex);
    while (backlog->is_stopping && backlog->stage == STAGE_SETTLED) /* until the process ends */
        pthread_cond_wait(&backlog->settled, &backlog->mutex);
    backlog->stage = stage;
    backlog->batch = *batch;
    backlog->n_done = 0;
    pthread_mutex_unlock(&backlog->mutex);
}

enum status backlog_expect(struct backlog *backlog, const struct key_batch *batch)
{
    enum status status = line_output_check();
    if (status == STATUS_OK)
        enter(backlog, STAGE_EXPECTED, batch);
    return status;
}

enum status backlog_print(struct backlog *backlog, const struct key_batch *batch)
{
    enter(backlog, STAGE_ADDED, batch);
    enum status status = line_output_header(batch);
    if (status == STATUS_OK)
        status = line_output_share(batch, &backlog->n_done);
    return backlog_blame(backlog, status);
}

enum status backlog_settle(struct backlog *backlog, enum status status)
{
    pthread_mutex_lock(&backlog->mutex);
    backlog->stage = STAGE_SETTLED;
    if (status != STATUS_OK)
        snprintf(backlog->failure, sizeof backlog->failure, "%s", status_message());
    pthread_cond_signal(&backlog->settled);
    pthread_mutex_unlock(&backlog->mutex);
    return status;
}
