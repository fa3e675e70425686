/* unprinted.c: a thread waits for the signals, since the main one may be stuck on a full pipe or a
 * silent server. It gives that one a moment to print them, and names what is left. */
#include "cli/unprinted.h"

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

struct unprinted {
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

enum status unprinted_blame(const struct unprinted *unprinted, enum status status)
{
    if (status == STATUS_OK)
        return STATUS_OK;
    const struct key_batch *batch = &unprinted->batch;
    uint64_t first = key_batch_line_number(batch, unprinted->n_done);
    const char *fate = unprinted->stage == STAGE_ADDED
                           ? "were added but not printed"
                           : "may have been added without being printed";
    if (unprinted->is_one_step)
        return fail_with(status, "%s: line %" PRIu64 " and all those after it %s: %s",
                         batch->file_name, first, fate, status_message());
    return fail_with(
        status, "%s: lines %" PRIu64 " to %" PRIu64 " %s, and those after them were not added: %s",
        batch->file_name, first, key_batch_line_number(batch, batch->n_keys), fate,
        status_message());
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
    struct unprinted *unprinted = argument;
    int signal_number;
    if (sigwait(&unprinted->signals, &signal_number) != 0 || signal_number == CLOSE_SIGNAL)
        return NULL;
    uint64_t deadline_ns = clock_monotonic_ns() + GRACE_NS;
    pthread_mutex_lock(&unprinted->mutex);
    unprinted->is_stopping = true;
    while (unprinted->stage != STAGE_SETTLED && clock_monotonic_ns() < deadline_ns)
        thread_wait_until(&unprinted->settled, &unprinted->mutex, deadline_ns);
    alarm(2); /* standard error may be the full pipe too */
    if (unprinted->stage != STAGE_SETTLED) {
        (void)unprinted_blame(unprinted, fail_with(STATUS_IO, "%s", strsignal(signal_number)));
        log_error("%s", status_message());
    } else if (unprinted->failure[0]) {
        log_error("%s", unprinted->failure);
    }
    die_by(signal_number);
}

enum status unprinted_open(bool is_one_step, struct unprinted **out)
{
    struct unprinted *unprinted = malloc(sizeof *unprinted);
    if (!unprinted)
        return fail_no_memory();
    *unprinted = (struct unprinted){.is_one_step = is_one_step,
                                    .mutex = PTHREAD_MUTEX_INITIALIZER,
                                    .settled = PTHREAD_COND_INITIALIZER};
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    sigemptyset(&unprinted->signals);
    const int watched[] = {SIGINT, SIGTERM, SIGHUP};
    for (size_t i = 0; i < COUNT_OF(watched); i++) {
        struct sigaction inherited; /* as from nohup */
        if (sigaction(watched[i], NULL, &inherited) == 0 && inherited.sa_handler != SIG_IGN)
            sigaddset(&unprinted->signals, watched[i]);
    }
    sigaddset(&unprinted->signals, CLOSE_SIGNAL);
    pthread_sigmask(SIG_BLOCK, &unprinted->signals, NULL);
    enum status status = thread_start(&unprinted->watcher, "signals", watch, unprinted);
    if (status == STATUS_OK)
        *out = unprinted;
    else
        free(unprinted);
    return status;
}

void unprinted_close(struct unprinted *unprinted)
{
    if (!unprinted)
        return;
    pthread_kill(unprinted->watcher, CLOSE_SIGNAL);
    pthread_join(unprinted->watcher, NULL);
    free(unprinted);
}

static void enter(struct unprinted *unprinted, enum stage stage, const struct key_batch *batch)
{
    pthread_mutex_lock(&unprinted->mutex);
    while (unprinted->is_stopping && unprinted->stage == STAGE_SETTLED) /* until the process ends */
        pthread_cond_wait(&unprinted->settled, &unprinted->mutex);
    unprinted->stage = stage;
    unprinted->batch = *batch;
    unprinted->n_done = 0;
    pthread_mutex_unlock(&unprinted->mutex);
}

enum status unprinted_expect(struct unprinted *unprinted, const struct key_batch *batch)
{
    enum status status = line_output_check();
    if (status == STATUS_OK)
        enter(unprinted, STAGE_EXPECTED, batch);
    return status;
}

enum status unprinted_print(struct unprinted *unprinted, const struct key_batch *batch)
{
    enter(unprinted, STAGE_ADDED, batch);
    enum status status = line_output_header(batch);
    if (status == STATUS_OK)
        status = line_output_share(batch, &unprinted->n_done);
    return unprinted_blame(unprinted, status);
}

enum status unprinted_settle(struct unprinted *unprinted, enum status status)
{
    pthread_mutex_lock(&unprinted->mutex);
    unprinted->stage = STAGE_SETTLED;
    if (status != STATUS_OK)
        snprintf(unprinted->failure, sizeof unprinted->failure, "%s", status_message());
    pthread_cond_signal(&unprinted->settled);
    pthread_mutex_unlock(&unprinted->mutex);
    return status;
}
