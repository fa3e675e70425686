/* durable.c: what may be logged, and what an answer rests on. */
#include "engine/durable.h"

#include "engine/parts.h"

#define PART durable

/* Whatever was copied from the tables since the fault must not replace what the disk has. */
void durable_lose_tables(void *context)
{
    struct engine *engine = context;
    ENGINE_PART(engine)->tables_lost = true;
    pthread_mutex_lock(&ENGINE_PART(engine)->fault_mutex);
    if (ENGINE_PART(engine)->running_store)
        store_restart_snapshot(ENGINE_PART(engine)->running_store);
    pthread_mutex_unlock(&ENGINE_PART(engine)->fault_mutex);
    if (engine->gpu_options.on_tables_lost)
        engine->gpu_options.on_tables_lost(engine->gpu_options.context);
}

void durable_set_running_store(struct engine *engine, struct store *store)
{
    pthread_mutex_lock(&ENGINE_PART(engine)->fault_mutex);
    ENGINE_PART(engine)->running_store = store;
    pthread_mutex_unlock(&ENGINE_PART(engine)->fault_mutex);
}

enum status engine_check_tables(const struct engine *engine)
{
    return ENGINE_PART(engine)->tables_lost
               ? fail_with(STATUS_GPU, "a GPU fault may have destroyed filters in managed memory")
               : STATUS_OK;
}

enum status engine_writable(struct engine *engine)
{
    if (engine->read_only)
        return fail_with(STATUS_READ_ONLY,
                         "this server takes no writes: start it with --data-dir to allow them");
    if (engine->is_following)
        return fail_with(STATUS_READ_ONLY, "this server has stopped being the primary");
    enum status status = engine_check_tables(engine);
    return status == STATUS_OK && engine->store ? store_writable(engine->store) : status;
}

#define NEVER_LOGGED UINT64_MAX

struct buffer durable_new_commit(struct engine *engine)
{
    return (struct buffer){.budget = engine->store ? store_commit_budget(engine->store) : NULL};
}

uint64_t durable_log_commit(struct engine *engine, struct buffer *commit)
{
    if (ENGINE_PART(engine)->tables_lost)
        return NEVER_LOGGED;
    return engine->store && commit->size > 0 ? store_append(engine->store, commit) : 0;
}

enum durability engine_durability(struct engine *engine, uint64_t log_position)
{
    if (log_position == NEVER_LOGGED && engine_check_tables(engine) != STATUS_OK)
        return DURABILITY_FAILED;
    return engine->store ? store_durability(engine->store, log_position) : DURABILITY_DONE;
}

void engine_watch_durability(struct engine *engine, void (*notify)(void *context), void *context)
{
    if (engine->store)
        store_watch(engine->store, notify, context);
}

static enum status fail_without_store(void)
{
    return fail_with(STATUS_UNSUPPORTED, "there is no data directory to save to");
}

enum status engine_request_save(struct access *access)
{
    if (access->transaction)
        return fail_with(STATUS_INVALID, "SAVE is not allowed inside a transaction");
    if (!access->engine->store)
        return fail_without_store();
    access_rests_on(access, store_request_snapshot(access->engine->store));
    return STATUS_OK;
}

enum status engine_save_in_background(struct engine *engine)
{
    return engine->store ? store_snapshot_in_background(engine->store) : fail_without_store();
}

/* ---- An entry's place ---- */

const struct log_place *durable_place(const struct entry *entry)
{
    return ENTRY_PART(entry);
}

struct stored *durable_stored(struct entry *entry)
{
    return &ENTRY_PART(entry)->stored;
}

void entry_note_removal(struct entry *entry)
{
    WHOLE_ENTRY(entry)->has_removal = true;
}

uint64_t durable_note_commit(struct entry *entry, uint64_t log_position)
{
    return ENTRY_PART(entry)->position = max_u64(ENTRY_PART(entry)->position, log_position);
}

void durable_end_hold(struct entry *entry, uint64_t log_position)
{
    struct log_place *place = ENTRY_PART(entry);
    durable_note_commit(entry, log_position);
    if (WHOLE_ENTRY(entry)->has_removal)
        place->removal_position = place->position;
    WHOLE_ENTRY(entry)->has_removal = false;
}

enum status durable_save(struct entry *entry)
{
    rwlock_read(&entry->lock); /* the placer may move a table */
    enum status status =
        store_save_filter(entry->engine->store, durable_stored(entry), entry->filter);
    rwlock_end_read(&entry->lock);
    return status;
}

bool durable_is_saving(const struct entry *entry)
{
    return ENTRY_PART(entry)->stored.filed && ENTRY_PART(entry)->stored.filed->saving.number != 0;
}

void durable_end_save(struct entry *entry)
{
    if (durable_is_saving(entry))
        store_end_save(entry->engine->store, durable_stored(entry));
}
