/* upkeep.c: one thread, a list of entries to free, and a heap of entries to visit. */
#include "engine/upkeep.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/thread.h"
#include "engine/naming.h"
#include "engine/restores.h"
#include "engine/turning.h"

enum { RETRY_MS = 1000 };

struct upkeep {
    struct engine *engine;
    pthread_t thread;
    bool started;

    pthread_mutex_t mutex;
    pthread_cond_t changed;
    bool stopping;
    struct entry *freed;
    struct timers timers; /* hold no reference: an entry leaves before it loses the catalog's */
    int64_t restores_due_ms;
};

/* ---- Giving work ---- */

void upkeep_visit_by(struct entry *entry, int64_t unix_ms)
{
    struct upkeep *upkeep = entry->engine->upkeep;
    pthread_mutex_lock(&upkeep->mutex);
    if (!entry->timer.is_set || unix_ms < entry->timer.due_ms) {
        timers_set(&upkeep->timers, &entry->timer, unix_ms);
        if (upkeep->timers.first == &entry->timer)
            pthread_cond_signal(&upkeep->changed);
    }
    pthread_mutex_unlock(&upkeep->mutex);
}

void upkeep_visit_in(struct entry *entry, int64_t delay_ms)
{
    upkeep_visit_by(entry, clock_unix_ms() + delay_ms);
}

void upkeep_cancel(struct entry *entry)
{
    struct upkeep *upkeep = entry->engine->upkeep;
    pthread_mutex_lock(&upkeep->mutex);
    timers_cancel(&upkeep->timers, &entry->timer);
    pthread_mutex_unlock(&upkeep->mutex);
}

void upkeep_free(struct entry *entry)
{
    struct upkeep *upkeep = entry->engine->upkeep;
    pthread_mutex_lock(&upkeep->mutex);
    entry->next_freed = upkeep->freed;
    upkeep->freed = entry;
    pthread_cond_signal(&upkeep->changed);
    pthread_mutex_unlock(&upkeep->mutex);
}

void upkeep_look_at_restores(struct upkeep *upkeep)
{
    pthread_mutex_lock(&upkeep->mutex);
    if (upkeep->restores_due_ms == INT64_MAX) {
        upkeep->restores_due_ms = 0;
        pthread_cond_signal(&upkeep->changed);
    }
    pthread_mutex_unlock(&upkeep->mutex);
}

/* ---- Doing it ---- */

static enum status expire(struct access *access, struct entry *entry)
{
    struct transaction own;
    struct entry *live;
    catalog_begin_change(access, &own);
    enum status status =
        entry->name.text.data ? naming_find(access, entry->name.text, &live) : STATUS_OK;
    catalog_end_change(access, &own);
    return status;
}

static void visit(struct entry *entry)
{
    struct access access = {.engine = entry->engine};
    enum status status = STATUS_OK;
    if (entry_is_expired(entry, clock_unix_ms()))
        status = expire(&access, entry);
    if (status == STATUS_OK && entry->windowed)
        status = turning_turn(&access, entry);

    rwlock_write(&entry->lock);
    if (!entry->dropped && (status == STATUS_NO_MEMORY || status == STATUS_FULL))
        upkeep_visit_by(entry, clock_unix_ms() + RETRY_MS);
    else if (!entry->dropped && entry->expires_at_ms != 0)
        upkeep_visit_by(entry, entry->expires_at_ms);
    rwlock_end_write(&entry->lock);
    entry_release(entry);
}

static void free_entries(struct entry *entry)
{
    while (entry) {
        struct entry *next = entry->next_freed;
        entry_free(entry);
        entry = next;
    }
}

/* The three below are called with the mutex held, and let it go meanwhile. */

static void free_waiting_entries(struct upkeep *upkeep)
{
    struct entry *freed = upkeep->freed;
    upkeep->freed = NULL;
    pthread_mutex_unlock(&upkeep->mutex);
    free_entries(freed);
    pthread_mutex_lock(&upkeep->mutex);
}

static void abandon_idle_restores(struct upkeep *upkeep)
{
    upkeep->restores_due_ms = INT64_MAX;
    pthread_mutex_unlock(&upkeep->mutex);
    int64_t due_ms = restores_abandon_idle(upkeep->engine->restores);
    pthread_mutex_lock(&upkeep->mutex);
    if (due_ms < upkeep->restores_due_ms)
        upkeep->restores_due_ms = due_ms;
}

static void visit_first(struct upkeep *upkeep)
{
    struct entry *entry = OWNER_OF(upkeep->timers.first, struct entry, timer);
    timers_cancel(&upkeep->timers, &entry->timer);
    entry_retain(entry);
    pthread_mutex_unlock(&upkeep->mutex);
    visit(entry);
    pthread_mutex_lock(&upkeep->mutex);
}

static int64_t next_visit_ms(const struct upkeep *upkeep)
{
    return upkeep->timers.first ? upkeep->timers.first->due_ms : INT64_MAX;
}

static void sleep_until_due(struct upkeep *upkeep)
{
    int64_t due_ms = next_visit_ms(upkeep);
    if (upkeep->restores_due_ms < due_ms)
        due_ms = upkeep->restores_due_ms;
    if (due_ms == INT64_MAX) {
        pthread_cond_wait(&upkeep->changed, &upkeep->mutex);
    } else if (due_ms > 0) {
        struct timespec due = {due_ms / 1000, due_ms % 1000 * 1000000};
        pthread_cond_timedwait(&upkeep->changed, &upkeep->mutex, &due);
    }
}

static void *run(void *context)
{
    struct upkeep *upkeep = context;
    pthread_mutex_lock(&upkeep->mutex);
    while (!upkeep->stopping) {
        if (upkeep->freed)
            free_waiting_entries(upkeep);
        if (upkeep->restores_due_ms <= clock_unix_ms())
            abandon_idle_restores(upkeep);
        if (next_visit_ms(upkeep) <= clock_unix_ms())
            visit_first(upkeep);
        else if (!upkeep->freed && !upkeep->stopping)
            sleep_until_due(upkeep);
    }
    pthread_mutex_unlock(&upkeep->mutex);
    return NULL;
}

/* ---- Starting and stopping ---- */

enum status upkeep_new(struct engine *engine, struct upkeep **out)
{
    if (!(*out = malloc(sizeof **out)))
        return fail_no_memory();
    **out = (struct upkeep){.engine = engine,
                            .mutex = PTHREAD_MUTEX_INITIALIZER,
                            .changed = PTHREAD_COND_INITIALIZER,
                            .restores_due_ms = INT64_MAX};
    return STATUS_OK;
}

enum status upkeep_start(struct upkeep *upkeep)
{
    enum status status = thread_start(&upkeep->thread, "upkeep", run, upkeep);
    upkeep->started = status == STATUS_OK;
    return status;
}

void upkeep_stop(struct upkeep *upkeep)
{
    if (!upkeep->started)
        return;
    pthread_mutex_lock(&upkeep->mutex);
    upkeep->stopping = true;
    pthread_cond_signal(&upkeep->changed);
    pthread_mutex_unlock(&upkeep->mutex);
    pthread_join(upkeep->thread, NULL);
}

void upkeep_close(struct upkeep *upkeep)
{
    free_entries(upkeep->freed);
    pthread_cond_destroy(&upkeep->changed);
    pthread_mutex_destroy(&upkeep->mutex);
    free(upkeep);
}
