/* following.c: starting and ceasing to follow, and loading another copy. */
#include "engine/following.h"

#include "engine/agenda.h"
#include "engine/catalog/registry.h"
#include "engine/catalog/restores.h"
#include "engine/memory.h"
#include "store/incoming.h"

struct store *engine_store(struct engine *engine)
{
    return engine->store;
}

uint64_t engine_n_stored(const struct engine *engine)
{
    return registry_n_stored(engine);
}

uint64_t engine_max_kept_log_bytes(const struct engine *engine)
{
    return max_u64(256 * MiB, 2 * engine->memory.used_bytes);
}

void engine_set_following(struct engine *engine, bool is_following)
{
    engine->is_following = is_following;
}

static void revisit(void *context, struct bytes name, struct entry *entry)
{
    (void)context, (void)name;
    if (!entry->windowed && entry_expires_at_ms(entry) == 0)
        return;
    rwlock_write(&entry->lock);
    agenda_visit_in(entry, 0);
    rwlock_end_write(&entry->lock);
}

void engine_resume_upkeep(struct engine *engine)
{
    registry_lock(engine, TRANSACTION_LISTS);
    registry_scan(engine, 0, UINT64_MAX, (struct instant){0}, revisit, NULL);
    registry_unlock(engine, TRANSACTION_LISTS);
}

bool engine_is_torn(const struct engine *engine)
{
    return engine->is_torn;
}

enum status engine_accept_copy(struct engine *engine)
{
    engine->is_torn = true;
    return store_accept_copy(engine->store);
}

/* Logs nothing. */
static enum status drop_all(struct engine *engine)
{
    struct access access = {.engine = engine};
    struct transaction own;
    restores_abandon_until(engine, INT64_MAX);
    transaction_begin_change(&access, &own, NULL, 0);
    enum status status = registry_flush(engine, &own);
    registry_forget_log(engine);
    transaction_end_change(&access, &own);
    engine_await_memory(&access, engine->memory.limit_bytes, NULL);
    return status;
}

enum status engine_reload(struct engine *engine)
{
    engine->is_torn = true;
    engine->store_options.salvages = false;
    enum status status = store_halt(engine->store);
    if (status == STATUS_OK)
        status = drop_all(engine);
    if (status == STATUS_OK)
        status = store_reload(engine->store, &engine->store_options);
    engine->is_torn = status != STATUS_OK;
    return status;
}
