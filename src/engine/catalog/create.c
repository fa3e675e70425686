/* create.c: new filters in the catalog: created, cleared, installed or loaded. */
#include "engine/catalog/catalog.h"
#include "engine/catalog/naming.h"
#include "engine/turning.h"
#include "store/file.h"

/* A new entry, and what it will take the place of. */
struct arrival {
    struct entry *entry;
    struct bytes name;
    struct entry *replaced; /* or NULL */
    uint64_t kept_bytes;    /* of the replaced filter's charge, for the new one */
    struct instant expires;
};

static enum status commit_arrival(struct buffer *commit, const struct arrival *arrival)
{
    const struct entry *entry = arrival->entry;
    if (!entry_is_stored(entry))
        return STATUS_OK;
    size_t mark = commit->size;
    enum status status =
        arrival->replaced ? commit_add_drop(commit, &arrival->replaced->stored) : STATUS_OK;
    if (status == STATUS_OK)
        status = entry->saving
                     ? commit_add_adopt(commit, &entry->stored, arrival->name)
                     : commit_add_create(commit, &entry->stored, arrival->name, entry->filter);
    if (status == STATUS_OK && arrival->expires.unix_ms != 0)
        status = commit_add_expiry(commit, &entry->stored, arrival->expires.unix_ms);
    if (status != STATUS_OK)
        commit->size = mark;
    return status;
}

/* On STATUS_OK the catalog has the caller's reference, and the transaction holds the entry. */
static enum status admit(struct access *access, const struct arrival *arrival)
{
    struct entry *replaced = arrival->replaced;
    struct bytes copy = {0};
    enum status status = replaced ? STATUS_OK : naming_copy(access->engine, arrival->name, &copy);
    if (status == STATUS_OK)
        status = commit_arrival(&access->transaction->commit, arrival);
    if (status != STATUS_OK) {
        naming_free_copy(access->engine, copy);
        return status;
    }
    transaction_hold(access->transaction, arrival->entry);
    if (replaced)
        naming_succeed(access, replaced, arrival->kept_bytes, arrival->entry);
    else
        naming_link(arrival->entry, copy);
    naming_expire_at(arrival->entry, arrival->expires);
    return STATUS_OK;
}

static enum status enrol(struct engine *engine, struct filter *filter, unsigned flags,
                         struct entry **out)
{
    enum status status = entry_new(engine, filter, flags, out);
    if (status == STATUS_OK && entry_is_stored(*out))
        store_enrol(engine->store, &(*out)->stored);
    return status;
}

static enum status new_empty_entry(struct engine *engine, const struct filter_spec *spec,
                                   struct filter_memory memory, struct entry **out)
{
    struct filter *filter;
    enum status status = filter_new(spec, memory, &filter);
    return status == STATUS_OK ? enrol(engine, filter, 0, out) : status;
}

/* ---- Creating ---- */

/* *out is a new reference to what the name means afterwards, and *created says if that is new. */
static enum status create(struct access *access, struct bytes name, const struct filter_spec *spec,
                          struct entry **out, bool *created)
{
    struct engine *engine = access->engine;
    struct filter_memory memory = engine_filter_memory(engine);
    struct arrival arrival = {.name = name};
    enum status status = engine_writable(engine);
    if (status != STATUS_OK)
        return status;
    /* Allocating can be slow, so it comes before the lock. But lack of memory is not final: a
     * racing caller, or an expired filter of this name, may be what holds it. */
    status = new_empty_entry(engine, spec, memory, &arrival.entry);
    if (status != STATUS_OK && status != STATUS_NO_MEMORY)
        return status;

    struct transaction own;
    catalog_begin_change(access, &own, &name, 1);
    status = naming_find_changeable(access, name, out);
    if (status == STATUS_OK && !*out) {
        if (!arrival.entry)
            status = new_empty_entry(engine, spec, memory, &arrival.entry);
        if (status == STATUS_OK)
            status = admit(access, &arrival);
        *created = status == STATUS_OK;
        *out = arrival.entry;
    }
    if (status == STATUS_OK)
        entry_retain(*out);
    catalog_end_change(access, &own);
    if (!*created)
        entry_discard(arrival.entry);
    return status;
}

enum status engine_create(struct access *access, struct bytes name, const struct filter_spec *spec,
                          bool or_find, struct entry **out)
{
    bool created = false;
    struct entry *entry = engine_find(access, name);
    enum status status = entry ? STATUS_OK : create(access, name, spec, &entry, &created);
    while (status == STATUS_NO_MEMORY && turning_make_room(access))
        status = create(access, name, spec, &entry, &created);
    if (status != STATUS_OK)
        return status;
    if (!created && !or_find) {
        /* After a failure of the log, the filter may be one whose creation was refused. */
        status = entry->read_only ? STATUS_OK : engine_writable(access->engine);
        if (status == STATUS_OK) {
            if (!entry->read_only)
                access_rests_on(access, access->engine->catalog_log_position);
            status = naming_fail_taken(name);
        }
    }
    if (status == STATUS_OK && out)
        *out = entry;
    else
        entry_release(entry);
    return status;
}

/* ---- Clearing ---- */

/* The empty filter takes over the full one's charge, so that it fits at the memory limit. */
static enum status clear(struct access *access, struct bytes name, struct entry *full)
{
    struct engine *engine = access->engine;
    transaction_hold(access->transaction, full);
    struct filter_memory uncharged = {0};
    struct arrival arrival = {
        .name = name, .replaced = full, .expires = {full->expires_at_ms, full->expires_steady_ms}};
    enum status status =
        new_empty_entry(engine, filter_spec(full->filter), uncharged, &arrival.entry);
    if (status != STATUS_OK)
        return status;

    transaction_hold(access->transaction, arrival.entry);
    arrival.entry->stored.kept_until_ms = full->stored.kept_until_ms;
    uint64_t charge_bytes = filter_swap_budget(arrival.entry->filter, NULL);
    if (!full->borrowed)
        arrival.kept_bytes =
            min_u64(charge_bytes, filter_swap_budget(full->filter, &engine->memory));
    status = budget_take(&engine->memory, charge_bytes - arrival.kept_bytes);
    if (status == STATUS_OK && (status = admit(access, &arrival)) != STATUS_OK)
        budget_give(&engine->memory, charge_bytes - arrival.kept_bytes);
    if (status == STATUS_OK)
        filter_swap_budget(arrival.entry->filter, &engine->memory);
    else
        entry_release(arrival.entry);
    return status;
}

enum status engine_clear(struct access *access, struct bytes name)
{
    struct transaction own;
    struct entry *entry;
    catalog_begin_change(access, &own, &name, 1);
    enum status status = naming_find_existing(access, name, &entry);
    if (status == STATUS_OK)
        status = entry_check_sound(entry); /* its settings went with it */
    if (status == STATUS_OK)
        status = clear(access, name, entry);
    catalog_end_change(access, &own);
    return status;
}

/* ---- Installing ---- */

enum status engine_install(struct access *access, struct bytes name, struct filter *filter,
                           unsigned flags)
{
    struct engine *engine = access->engine;
    struct arrival arrival = {.name = name};
    enum status status = enrol(engine, filter, flags, &arrival.entry);
    if (status != STATUS_OK)
        return status;
    struct entry *entry = arrival.entry;
    struct key_format format = entry_key_format(entry);
    status = naming_check_replaceable(access, name, flags, format);
    if (status == STATUS_OK && entry_is_stored(entry)) {
        rwlock_read(&entry->lock); /* the placer may move a table */
        status = store_save_filter(engine->store, &entry->stored, filter);
        rwlock_end_read(&entry->lock);
        entry->saving = status == STATUS_OK;
    }
    /* The placer may be waiting for a lock that a transaction holds. */
    if (status == STATUS_OK && entry->placed && !access->transaction)
        gpu_settle(entry->placed);

    if (status == STATUS_OK) {
        struct transaction own;
        catalog_begin_change(access, &own, &name, 1);
        status = naming_find_replaceable(access, name, flags, format, &arrival.replaced);
        if (status == STATUS_OK)
            status = admit(access, &arrival);
        catalog_end_change(access, &own);
    }
    if (status != STATUS_OK) {
        if (entry->saving)
            store_end_save(engine->store, &entry->stored);
        entry_discard(entry);
    }
    return status;
}

enum status engine_load_file(struct engine *engine, struct bytes name, const char *path)
{
    struct access access = {.engine = engine};
    struct filter *filter;
    struct filter_file_info info;
    enum status status = filter_file_info(path, &info);
    if (status != STATUS_OK)
        return status;
    status = naming_check_replaceable(&access, name, INSTALL_READ_ONLY,
                                      filter_spec(info.outline)->key_format);
    struct filter_stats stats;
    filter_stats(info.outline, &stats);
    filter_free(info.outline);
    engine_await_memory(&access, stats.table_bytes, NULL);
    if (status == STATUS_OK)
        status = filter_file_load(path, engine_filter_memory(engine), &filter);
    return status == STATUS_OK ? engine_install(&access, name, filter, INSTALL_READ_ONLY) : status;
}
