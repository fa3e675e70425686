/* storing.c: the catalog as the store sees it: filled by recovery, and listed for snapshots. */
#include "base/log.h"
#include "engine/catalog/catalog.h"
#include "engine/catalog/deadline.h"
#include "engine/catalog/registry.h"
#include "engine/durable.h"

static enum status take_recovered(void *context, struct stored *stored, struct bytes name,
                                  int64_t expires_at_ms, struct filter *filter)
{
    struct engine *engine = context;
    struct entry *entry;
    struct bytes copy;
    registry_lock(engine, TRANSACTION_LISTS);
    bool is_taken = registry_named(engine, name);
    registry_unlock(engine, TRANSACTION_LISTS);
    if (is_taken) { /* if it is lost, damage hid its drop or its renaming */
        filter_free(filter);
        return stored->lost
                   ? STATUS_OK
                   : fail_with(STATUS_EXISTS, "the name %s is taken here", text_quote(name).text);
    }
    if (stored->lost)
        log_warning("%s is lost: it answers with an error until it is dropped or replaced",
                    text_quote(name).text);
    enum status status = entry_new(engine, filter, 0, &entry);
    if (status != STATUS_OK)
        return status;
    if ((status = registry_copy_name(engine, name, &copy)) != STATUS_OK) {
        entry_release(entry);
        return status;
    }
    registry_lock(engine, TRANSACTION_CATALOG); /* a replica recovers while it serves */
    rwlock_write(&entry->lock);
    *durable_stored(entry) = *stored;
    stored->filed = NULL;
    registry_link(entry, copy);
    struct instant at = deadline_from_date(expires_at_ms);
    if (at.steady_ms > stored->kept_until_ms) /* the clock is slow */
        at.steady_ms = stored->kept_until_ms;
    deadline_set(entry, at);
    rwlock_end_write(&entry->lock);
    registry_unlock(engine, TRANSACTION_CATALOG);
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
    bool is_small = filter_table_bytes(entry->filter) <= SNAPSHOT_SMALL_FILTER_BYTES / 4;
    rwlock_end_read(&entry->lock);
    return is_small;
}

/* A slow filter has a step to itself, so that it never keeps a dropped one from being freed. */
static void gather(struct engine *engine, struct step *step)
{
    step->n_items = step->names.size = 0;
    for (bool goes_on = true; goes_on && step->n_items < COUNT_OF(step->items);) {
        struct entry *entry = registry_next_to_list(engine);
        if (!entry)
            return;
        bool is_quick = is_quick_to_write(entry);
        if (!is_quick && step->n_items > 0)
            return;
        registry_note_listed(entry);
        struct bytes name = registry_name(entry);
        entry_retain(entry);
        step->entries[step->n_items] = entry;
        step->items[step->n_items++] = (struct snapshot_item){
            .stored = durable_stored(entry),
            .filter = entry->filter,
            .lock = &entry->lock,
            .dropped = &entry->dropped,
            .name.size = name.size,
            .expires_at_ms = entry_expires_at_ms(entry),
            .kept_until_ms = durable_stored(entry)->kept_until_ms,
        };
        buffer_append(&step->names, name.data, name.size);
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
    registry_lock(engine, TRANSACTION_LISTS);
    snapshot_list_begin(list);
    registry_begin_list(engine);
    while (status == STATUS_OK && (gather(engine, &step), step.n_items > 0)) {
        registry_unlock(engine, TRANSACTION_LISTS);
        status = list_step(list, &step);
        registry_lock(engine, TRANSACTION_LISTS); /* so a drop that the step saw has been logged */
    }
    registry_unlock(engine, TRANSACTION_LISTS);
    buffer_free(&step.names);
    if (status == STATUS_OK && engine->is_torn)
        return fail_with(STATUS_BUSY, "the filters in memory are not those of the log");
    /* Once tables are lost nothing is logged, not even the drops that the list reflects. */
    return status == STATUS_OK ? engine_check_tables(engine) : status;
}

struct store_catalog catalog_for_store(struct engine *engine)
{
    return (struct store_catalog){take_recovered, list_catalog, engine};
}
