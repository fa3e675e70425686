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

struct maintenance {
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

void maintenance_visit_in(struct entry *entry, int64_t delay_ms)
{
    struct maintenance *maintenance = entry->engine->maintenance;
    int64_t due_ms = filter_clock_ms() + delay_ms;
    pthread_mutex_lock(&maintenance->mutex);
    if (!entry->timer.is_set || due_ms < entry->timer.due_ms) {
        timers_set(&maintenance->timers, &entry->timer, due_ms);
        if (maintenance->timers.first->due_ms <= due_ms - delay_ms ||
            maintenance->timers.first == &entry->timer)
            pthread_cond_signal(&maintenance->changed);
    }
    pthread_mutex_unlock(&maintenance->mutex);
}

void maintenance_cancel(struct entry *entry)
{
    struct maintenance *maintenance = entry->engine->maintenance;
    pthread_mutex_lock(&maintenance->mutex);
    timers_cancel(&maintenance->timers, &entry->timer);
    pthread_mutex_unlock(&maintenance->mutex);
}

void maintenance_free(struct entry *entry)
{
    struct maintenance *maintenance = entry->engine->maintenance;
    pthread_mutex_lock(&maintenance->mutex);
    entry->next_freed = maintenance->freed;
    maintenance->freed = entry;
    pthread_cond_signal(&maintenance->changed);
    pthread_mutex_unlock(&maintenance->mutex);
}

void maintenance_look_at_restores(struct maintenance *maintenance)
{
    pthread_mutex_lock(&maintenance->mutex);
    if (maintenance->restores_due_ms == INT64_MAX) {
        maintenance->restores_due_ms = 0;
        pthread_cond_signal(&maintenance->changed);
    }
    pthread_mutex_unlock(&maintenance->mutex);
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
        maintenance_visit_in(entry, RETRY_MS);
    if (!entry->dropped && entry->expires_at_ms != 0) {
        naming_set_hidden(entry, entry_is_expired(entry, now));
        maintenance_visit_in(entry, expiry_delay_ms(entry, now));
    }
    rwlock_end_write(&entry->lock);
    entry_release(entry);
}

/* The three below are called with the mutex held, and let it go meanwhile. */

static bool free_one_entry(struct maintenance *maintenance)
{
    struct entry *entry = maintenance->freed;
    if (!entry)
        return false;
    maintenance->freed = entry->next_freed;
    pthread_mutex_unlock(&maintenance->mutex);
    entry_free(entry);
    pthread_mutex_lock(&maintenance->mutex);
    return true;
}

static void abandon_idle_restores(struct maintenance *maintenance)
{
    maintenance->restores_due_ms = INT64_MAX;
    pthread_mutex_unlock(&maintenance->mutex);
    int64_t due_ms = restores_abandon_idle(maintenance->engine->restores);
    pthread_mutex_lock(&maintenance->mutex);
    if (due_ms < maintenance->restores_due_ms)
        maintenance->restores_due_ms = due_ms;
}

static void visit_first(struct maintenance *maintenance)
{
    struct entry *entry = OWNER_OF(maintenance->timers.first, struct entry, timer);
    timers_cancel(&maintenance->timers, &entry->timer);
    entry_retain(entry);
    pthread_mutex_unlock(&maintenance->mutex);
    visit(entry);
    pthread_mutex_lock(&maintenance->mutex);
}

static int64_t next_visit_ms(const struct maintenance *maintenance)
{
    return maintenance->timers.first ? maintenance->timers.first->due_ms : INT64_MAX;
}

/* Restores keep Unix time. */
static int64_t restores_left_ms(const struct maintenance *maintenance)
{
    int64_t due_ms = maintenance->restores_due_ms;
    return due_ms == INT64_MAX ? INT64_MAX : due_ms - clock_unix_ms();
}

static void sleep_until_due(struct maintenance *maintenance)
{
    int64_t left_ms = restores_left_ms(maintenance);
    if (maintenance->timers.first && next_visit_ms(maintenance) - filter_clock_ms() < left_ms)
        left_ms = next_visit_ms(maintenance) - filter_clock_ms();
    if (left_ms == INT64_MAX)
        pthread_cond_wait(&maintenance->changed, &maintenance->mutex);
    else if (left_ms > 0) /* in naps, since the wait stands still while the machine sleeps */
        thread_wait_until(&maintenance->changed, &maintenance->mutex,
                          clock_monotonic_ns() + min_u64((uint64_t)left_ms, MAX_NAP_MS) * 1000000);
}

static void *run(void *context)
{
    struct maintenance *maintenance = context;
    pthread_mutex_lock(&maintenance->mutex);
    while (!maintenance->stopping) {
        free_one_entry(maintenance);
        if (restores_left_ms(maintenance) <= 0)
            abandon_idle_restores(maintenance);
        if (next_visit_ms(maintenance) <= filter_clock_ms())
            visit_first(maintenance);
        else if (!maintenance->freed && !maintenance->stopping)
            sleep_until_due(maintenance);
    }
    pthread_mutex_unlock(&maintenance->mutex);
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
    struct maintenance *maintenance = engine->maintenance;
    uint64_t end_ns = access->transaction ? clock_monotonic_ns() + MAX_LOCKED_WAIT_NS : UINT64_MAX;
    engine->n_awaiting_memory++;
    while (would_overcommit(engine, extra_bytes) && !(own && own->is_gone) &&
           clock_monotonic_ns() < end_ns) {
        /* The thread itself may be waiting for one of the caller's locks. */
        pthread_mutex_lock(&maintenance->mutex);
        bool freed = free_one_entry(maintenance);
        pthread_mutex_unlock(&maintenance->mutex);
        if (!freed)
            nanosleep(&(struct timespec){.tv_nsec = 500000}, NULL);
    }
    engine->n_awaiting_memory--;
}

/* ---- Starting and stopping ---- */

enum status maintenance_new(struct engine *engine, struct maintenance **out)
{
    if (!(*out = malloc(sizeof **out)))
        return fail_no_memory();
    **out = (struct maintenance){.engine = engine,
                                 .mutex = PTHREAD_MUTEX_INITIALIZER,
                                 .changed = PTHREAD_COND_INITIALIZER,
                                 .restores_due_ms = INT64_MAX};
    return STATUS_OK;
}

enum status maintenance_start(struct maintenance *maintenance)
{
    enum status status = thread_start(&maintenance->thread, "maintenance", run, maintenance);
    maintenance->started = status == STATUS_OK;
    return status;
}

void maintenance_stop(struct maintenance *maintenance)
{
    if (!maintenance->started)
        return;
    pthread_mutex_lock(&maintenance->mutex);
    maintenance->stopping = true;
    pthread_cond_signal(&maintenance->changed);
    pthread_mutex_unlock(&maintenance->mutex);
    pthread_join(maintenance->thread, NULL);
}

void maintenance_close(struct maintenance *maintenance)
{
    pthread_mutex_lock(&maintenance->mutex);
    while (free_one_entry(maintenance))
        ;
    pthread_mutex_unlock(&maintenance->mutex);
    pthread_cond_destroy(&maintenance->changed);
    pthread_mutex_destroy(&maintenance->mutex);
    free(maintenance);
}
