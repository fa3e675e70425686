/* maintenance.c: one thread, a list of entries to free, and a heap of entries to visit. */
#include "engine/maintenance.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/thread.h"
#include "engine/catalog/catalog.h"
#include "engine/catalog/naming.h"
#include "engine/catalog/restores.h"
#include "engine/turning.h"

enum { RETRY_MS = 1000, MAX_NAP_MS = 60000 };

/* Within what the process may hold beyond its limits, so that small drops delay no write. */
#define UNFREED_SLACK_BYTES (8 * MiB)
/* A transaction may hold a lock that the last user of a dropped filter is waiting for. */
#define MAX_LOCKED_WAIT_NS UINT64_C(2000000000)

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

void upkeep_visit_in(struct entry *entry, int64_t delay_ms)
{
    struct upkeep *upkeep = entry->engine->upkeep;
    int64_t due_ms = filter_clock_ms() + delay_ms;
    pthread_mutex_lock(&upkeep->mutex);
    if (!entry->timer.is_set || due_ms < entry->timer.due_ms) {
        timers_set(&upkeep->timers, &entry->timer, due_ms);
        if (upkeep->timers.first->due_ms <= due_ms - delay_ms ||
            upkeep->timers.first == &entry->timer)
            pthread_cond_signal(&upkeep->changed);
    }
    pthread_mutex_unlock(&upkeep->mutex);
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

static enum status settle_named(struct access *access, struct bytes name, struct entry *entry)
{
    struct instant now = access->transaction->now;
    if (!entry_date_is_early(entry, now))
        return naming_find(access, name, &entry);
    int64_t at_ms = now.unix_ms + (entry->expires_steady_ms - now.steady_ms);
    return engine_expire(access, name, at_ms, 0, &(bool){false});
}

/* Drops a filter that has expired, or logs a later date for one whose date is early. */
static enum status settle_expiry(struct access *access, struct entry *entry)
{
    struct buffer copy = {0}; /* a rename would free the name itself */
    rwlock_read(&entry->lock);
    buffer_append(&copy, entry->name.text.data, entry->name.text.size);
    rwlock_end_read(&entry->lock);
    if (copy.failed)
        return STATUS_NO_MEMORY;
    struct transaction own;
    struct bytes name = buffer_bytes(&copy);
    catalog_begin_change(access, &own, &name, 1);
    enum status status =
        entry_named(access->engine, name) == entry ? settle_named(access, name, entry) : STATUS_OK;
    catalog_end_change(access, &own);
    buffer_free(&copy);
    return status;
}

/* A start cannot tell time that passed from a clock that is fast. So what has expired stays, out of
 * sight, until it has had all of its time while the daemon ran, unless its memory is needed. */
static bool may_drop(const struct entry *entry, struct instant now)
{
    const struct budget *memory = &entry->engine->memory;
    return now.steady_ms >= entry->stored.kept_until_ms ||
           memory->used_bytes > memory->limit_bytes / 2;
}

static int64_t expiry_delay_ms(const struct entry *entry, struct instant now)
{
    int64_t left_ms = entry->expires_steady_ms - now.steady_ms;
    if (left_ms > 0)
        return left_ms;
    /* Either clock is in doubt, so look again now and then. */
    left_ms = entry->hidden ? entry->stored.kept_until_ms - now.steady_ms
                            : expiry_left_ms(entry->expires_at_ms, now);
    return left_ms <= 0 ? RETRY_MS : (int64_t)min_u64((uint64_t)left_ms, MAX_NAP_MS);
}

static void visit(struct entry *entry)
{
    struct access access = {.engine = entry->engine};
    struct instant now = instant_now();
    enum status status = STATUS_OK;
    rwlock_read(&entry->lock);
    bool is_due = entry_is_expired(entry, now) && may_drop(entry, now);
    rwlock_end_read(&entry->lock);
    if (is_due || entry_date_is_early(entry, now))
        status = settle_expiry(&access, entry);
    if (status == STATUS_OK && entry->windowed)
        status = turning_turn(&access, entry);

    rwlock_write(&entry->lock);
    if (!entry->dropped && status != STATUS_OK && status != STATUS_READ_ONLY)
        upkeep_visit_in(entry, RETRY_MS);
    if (!entry->dropped && entry->expires_at_ms != 0) {
        naming_set_hidden(entry, entry_is_expired(entry, now));
        upkeep_visit_in(entry, expiry_delay_ms(entry, now));
    }
    rwlock_end_write(&entry->lock);
    entry_release(entry);
}

/* The three below are called with the mutex held, and let it go meanwhile. */

static bool free_one_entry(struct upkeep *upkeep)
{
    struct entry *entry = upkeep->freed;
    if (!entry)
        return false;
    upkeep->freed = entry->next_freed;
    pthread_mutex_unlock(&upkeep->mutex);
    entry_free(entry);
    pthread_mutex_lock(&upkeep->mutex);
    return true;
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

/* Restores keep Unix time. */
static int64_t restores_left_ms(const struct upkeep *upkeep)
{
    int64_t due_ms = upkeep->restores_due_ms;
    return due_ms == INT64_MAX ? INT64_MAX : due_ms - clock_unix_ms();
}

static void sleep_until_due(struct upkeep *upkeep)
{
    int64_t left_ms = restores_left_ms(upkeep);
    if (upkeep->timers.first && next_visit_ms(upkeep) - filter_clock_ms() < left_ms)
        left_ms = next_visit_ms(upkeep) - filter_clock_ms();
    if (left_ms == INT64_MAX)
        pthread_cond_wait(&upkeep->changed, &upkeep->mutex);
    else if (left_ms > 0) /* in naps, since the wait stands still while the machine sleeps */
        thread_wait_until(&upkeep->changed, &upkeep->mutex,
                          clock_monotonic_ns() + min_u64((uint64_t)left_ms, MAX_NAP_MS) * 1000000);
}

static void *run(void *context)
{
    struct upkeep *upkeep = context;
    pthread_mutex_lock(&upkeep->mutex);
    while (!upkeep->stopping) {
        free_one_entry(upkeep);
        if (restores_left_ms(upkeep) <= 0)
            abandon_idle_restores(upkeep);
        if (next_visit_ms(upkeep) <= filter_clock_ms())
            visit_first(upkeep);
        else if (!upkeep->freed && !upkeep->stopping)
            sleep_until_due(upkeep);
    }
    pthread_mutex_unlock(&upkeep->mutex);
    return NULL;
}

/* ---- Waiting for it ---- */

static bool would_overcommit(const struct engine *engine, uint64_t extra_bytes)
{
    uint64_t unfreed_bytes = engine->unfreed_bytes;
    return unfreed_bytes > UNFREED_SLACK_BYTES &&
           engine->memory.used_bytes + extra_bytes + unfreed_bytes - UNFREED_SLACK_BYTES >
               engine->memory.limit_bytes;
}

bool engine_is_overcommitted(const struct engine *engine)
{
    return would_overcommit(engine, 0);
}

void engine_await_memory(struct access *access, uint64_t extra_bytes, const struct entry *own)
{
    struct engine *engine = access->engine;
    /* Event loops may be waiting for the locks of a transaction that is not long. */
    bool may_wait = !access->gate && !access->is_freeing &&
                    (!access->transaction || access->transaction->is_long);
    if (!may_wait || !would_overcommit(engine, extra_bytes))
        return;
    struct upkeep *upkeep = engine->upkeep;
    uint64_t end_ns = access->transaction ? clock_monotonic_ns() + MAX_LOCKED_WAIT_NS : UINT64_MAX;
    engine->n_awaiting_memory++;
    while (would_overcommit(engine, extra_bytes) && !(own && own->is_gone) &&
           clock_monotonic_ns() < end_ns) {
        /* The thread itself may be waiting for one of the caller's locks. */
        pthread_mutex_lock(&upkeep->mutex);
        bool freed = free_one_entry(upkeep);
        pthread_mutex_unlock(&upkeep->mutex);
        if (!freed)
            nanosleep(&(struct timespec){.tv_nsec = 500000}, NULL);
    }
    engine->n_awaiting_memory--;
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
    pthread_mutex_lock(&upkeep->mutex);
    while (free_one_entry(upkeep))
        ;
    pthread_mutex_unlock(&upkeep->mutex);
    pthread_cond_destroy(&upkeep->changed);
    pthread_mutex_destroy(&upkeep->mutex);
    free(upkeep);
}
