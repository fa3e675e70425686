/* durable.c: the engine's side of the data directory: recovery, snapshots and waiting for syncs. */
#include <inttypes.h>

#include "base/log.h"
#include "engine/catalog/naming.h"
#include "engine/commits.h"
#include "engine/save.h"

static enum status take_recovered(void *context, const struct stored *stored, struct bytes name,
                                  int64_t expires_at_ms, struct filter *filter)
{
    struct engine *engine = context;
    struct entry *entry;
    struct bytes copy;
    if (stored->lost && entry_named(engine, name)) { /* damage hid its drop or its renaming */
        filter_free(filter);
        return STATUS_OK;
    }
    if (stored->lost)
        log_warning("%s is lost: it answers with an error until it is dropped or replaced",
                    text_quote(name).text);
    enum status status = entry_new(engine, filter, 0, &entry);
    if (status != STATUS_OK)
        return status;
    if ((status = naming_copy(engine, name, &copy)) != STATUS_OK) {
        entry_release(entry);
        return status;
    }
    entry->stored = *stored;
    naming_link(entry, copy);
    naming_set_expiry(entry, expires_at_ms);
    return STATUS_OK;
}

/* The entries that one hold of the catalog's lock yields, each retained. */
struct step {
    struct entry *entries[256];
    struct snapshot_item items[256];
    size_t n_items;
    struct buffer names;
};

static bool is_quick_to_write(struct entry *entry)
{
    if (!rwlock_try_read(&entry->lock))
        return false;
    const struct layer *newest = filter_layer(entry->filter, filter_n_layers(entry->filter) - 1);
    bool is_small = newest->size_bytes <= SNAPSHOT_SMALL_FILTER_BYTES / 8;
    rwlock_end_read(&entry->lock);
    return is_small;
}

/* A slow filter has a step to itself, so that it never keeps a dropped one from being freed. */
static void gather(struct engine *engine, uint64_t last_serial, struct step *step)
{
    step->n_items = step->names.size = 0;
    for (bool goes_on = true; goes_on && step->n_items < COUNT_OF(step->items);) {
        struct entry *entry = engine->next_to_list;
        if (!entry || entry->serial > last_serial)
            return;
        bool is_quick = is_quick_to_write(entry);
        if (!is_quick && step->n_items > 0)
            return;
        engine->next_to_list = entry->next;
        entry_retain(entry);
        step->entries[step->n_items] = entry;
        step->items[step->n_items++] = (struct snapshot_item){
            .stored = &entry->stored,
            .filter = entry->filter,
            .lock = &entry->lock,
            .dropped = (const void *)&entry->is_gone,
            .name.size = entry->name.text.size,
            .expires_at_ms = entry->expires_at_ms,
            .kept_until_ms = entry->stored.kept_until_ms,
        };
        buffer_append(&step->names, entry->name.text.data, entry->name.text.size);
        goes_on = is_quick && step->names.size < ENGINE_MAX_NAME_BYTES;
    }
}

static enum status list_step(struct snapshot_list *list, struct step *step)
{
    enum status status =
        buffer_reserve(&step->names, 0) && !step->names.failed ? STATUS_OK : STATUS_NO_MEMORY;
    const char *name = step->names.data;
    for (size_t i = 0; i < step->n_items; i++) {
        if (status == STATUS_OK) {
            step->items[i].name.data = name;
            name += step->items[i].name.size;
            status = snapshot_list_add(list, &step->items[i]);
        }
        entry_release(step->entries[i]);
    }
    return status;
}

static enum status list_catalog(void *context, struct snapshot_list *list)
{
    struct engine *engine = context;
    struct step step = {0};
    enum status status = STATUS_OK;
    rwlock_read(&engine->catalog_lock);
    snapshot_list_begin(list);
    uint64_t last_serial = engine->last_serial;
    engine->next_to_list = engine->entries;
    while (status == STATUS_OK && (gather(engine, last_serial, &step), step.n_items > 0)) {
        rwlock_end_read(&engine->catalog_lock);
        status = list_step(list, &step);
        rwlock_read(&engine->catalog_lock); /* so a drop that the step saw has been logged */
    }
    rwlock_end_read(&engine->catalog_lock);
    buffer_free(&step.names);
    /* Once tables are lost nothing is logged, not even the drops that the list reflects. */
    return status == STATUS_OK ? engine_check_tables(engine) : status;
}

enum status engine_recover(struct engine *engine, const struct engine_options *options)
{
    struct store_options store_options = {.path = options->data_dir,
                                          .fsync = options->fsync,
                                          .salvages = options->salvages,
                                          .commit_memory = options->commit_memory,
                                          .snapshot_log_bytes = options->snapshot_log_bytes,
                                          .memory = engine_filter_memory(engine),
                                          .catalog = {take_recovered, list_catalog, engine}};
    /* A table of copy counts may come back a size larger than it was, and filters of many tiny
     * layers take up to an eighth more than they did in the filterd that wrote format 1. */
    struct budget *memory = &engine->memory;
    uint64_t limit_bytes = memory->limit_bytes;
    uint64_t slack_bytes = max_u64(limit_bytes / 64, min_u64(limit_bytes / 8, 32 * MiB));
    memory->limit_bytes += min_u64(slack_bytes, UINT64_MAX - limit_bytes);
    enum status status = store_open(&store_options, &engine->store);
    memory->limit_bytes = limit_bytes;
    if (status == STATUS_NO_MEMORY)
        status_describe("cannot load the filters in %s within %s of %" PRIu64 ": %s",
                        options->data_dir, memory->name, limit_bytes, status_message());
    return status;
}

enum status engine_writable(struct engine *engine)
{
    if (engine->read_only)
        return fail_with(STATUS_READ_ONLY,
                         "this server takes no writes: start it with --data-dir to allow them");
    enum status status = engine_check_tables(engine);
    return status == STATUS_OK && engine->store ? store_writable(engine->store) : status;
}

#define NEVER_LOGGED UINT64_MAX

struct buffer engine_new_commit(struct engine *engine)
{
    return (struct buffer){.budget = engine->store ? store_commit_budget(engine->store) : NULL};
}

uint64_t engine_log_commit(struct engine *engine, struct buffer *commit)
{
    if (engine->tables_lost)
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

enum status engine_save(struct access *access)
{
    return access->engine->store ? store_snapshot(access->engine->store) : fail_without_store();
}

enum status engine_save_in_background(struct engine *engine)
{
    return engine->store ? store_snapshot_in_background(engine->store) : fail_without_store();
}

bool engine_disk_is_full(struct engine *engine)
{
    struct store_stats stats = {0};
    if (engine->store)
        store_stats(engine->store, &stats);
    return stats.full;
}
