/* maintenance.c: one piece of each kind of work in turn. */
#include "engine/maintenance.h"

#include "base/thread.h"
#include "engine/agenda.h"
#include "engine/catalog/catalog.h"
#include "engine/catalog/restores.h"
#include "engine/dumps.h"
#include "engine/memory.h"
#include "engine/parts.h"
#include "engine/turning.h"

#define PART maintenance

static void visit(struct entry *entry)
{
    struct access access = {.engine = entry->engine};
    struct instant now = instant_now();
    enum status status =
        deadline_needs_settling(entry, now) ? catalog_settle_expiry(&access, entry) : STATUS_OK;
    if (status == STATUS_OK && entry->windowed)
        status = turning_turn(&access, entry);

    rwlock_write(&entry->lock);
    if (!entry->dropped && status != STATUS_OK && status != STATUS_READ_ONLY)
        agenda_visit_in(entry, AGENDA_RETRY_MS);
    deadline_end_visit(entry, now);
    rwlock_end_write(&entry->lock);
    entry_release(entry);
}

static void *run(void *context)
{
    struct engine *engine = context;
    while (ENGINE_PART(engine)->is_running) {
        memory_free_one(engine);
        int64_t restores_due_ms = restores_abandon_until(engine, clock_unix_ms());
        int64_t dumps_due_ms = dumps_end_idle(engine);
        struct entry *entry = agenda_take_visit(engine, entry_retain);
        if (entry)
            visit(entry);
        else
            agenda_await(engine, dumps_due_ms < restores_due_ms ? dumps_due_ms : restores_due_ms);
    }
    return NULL;
}

enum status maintenance_start(struct engine *engine)
{
    ENGINE_PART(engine)->is_running = true;
    enum status status = thread_start(&ENGINE_PART(engine)->thread, "maintenance", run, engine);
    ENGINE_PART(engine)->is_running = status == STATUS_OK;
    return status;
}

void maintenance_stop(struct engine *engine)
{
    if (!atomic_exchange(&ENGINE_PART(engine)->is_running, false))
        return;
    agenda_wake(engine);
    pthread_join(ENGINE_PART(engine)->thread, NULL);
}
