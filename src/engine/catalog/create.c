/* create.c: new filters in the catalog: created, cleared, installed or loaded. */
#include <inttypes.h>
#include <stdio.h>

#include "engine/catalog/deadline.h"
#include "engine/catalog/steps.h"
#include "engine/memory.h"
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
    struct entry *entry = arrival->entry;
    if (!entry_is_stored(entry))
        return STATUS_OK;
    size_t mark = commit->size;
    enum status status =
        arrival->replaced ? commit_add_drop(commit, durable_stored(arrival->replaced)) : STATUS_OK;
    if (status == STATUS_OK)
        status =
            durable_is_saving(entry)
                ? commit_add_adopt(commit, durable_stored(entry), arrival->name)
                : commit_add_create(commit, durable_stored(entry), arrival->name, entry->filter);
    if (status == STATUS_OK && arrival->expires.unix_ms != 0)
        status = commit_add_expiry(commit, durable_stored(entry), arrival->expires.unix_ms);
    if (status != STATUS_OK)
        commit->size = mark;
    return status;
}

/* On STATUS_OK the catalog has the caller's reference, and the transaction holds the entry. */
static enum status admit(struct access *access, const struct arrival *arrival)
{
    struct entry *replaced = arrival->replaced;
    struct bytes copy = {0};
    enum status status =
        replaced ? STATUS_OK : registry_copy_name(access->engine, arrival->name, &copy);
    if (status == STATUS_OK)
        status = commit_arrival(&access->transaction->commit, arrival);
    if (status != STATUS_OK) {
        registry_free_name(access->engine, copy);
        return status;
    }
    locking_hold(access->transaction, arrival->entry);
    if (replaced)
        step_unlink(access, replaced, arrival->kept_bytes, arrival->entry);
    else
        registry_link(arrival->entry, copy);
    deadline_set(arrival->entry, arrival->expires);
    return STATUS_OK;
}

static enum status enrol(struct engine *engine, struct filter *filter, unsigned flags,
                         struct entry **out)
{
    enum status status = entry_new(engine, filter, flags, out);
    if (status == STATUS_OK && entry_is_stored(*out))
        store_enrol(engine->store, durable_stored(*out));
    return status;
}

static enum status new_empty_entry(struct engine *engine, const struct filter_spec *spec,
                                   struct filter_memory memory, struct entry **out)
{
    struct filter *filter;
    enum status status = filter_check_adds(spec->kind); /* or it would stay empty */
    if (status == STATUS_OK)
        status = filter_new(spec, memory, &filter);
    return status == STATUS_OK ? enrol(engine, filter, 0, out) : status;
}

/* ---- Creating ---- */

static enum status create(struct access *access, struct bytes name, const struct filter_spec *spec,
                          struct entry **out)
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
    struct entry *named;
    transaction_begin_change(access, &own, &name, 1);
    status = step_find_changeable(access, name, &named);
    if (status == STATUS_OK && named)
        status = step_fail_taken(name);
    if (status == STATUS_OK && !arrival.entry)
        status = new_empty_entry(engine, spec, memory, &arrival.entry);
    if (status == STATUS_OK)
        status = admit(access, &arrival);
    if (status == STATUS_OK && out)
        entry_retain(*out = arrival.entry);
    transaction_end_change(access, &own);
    if (status != STATUS_OK)
        memory_discard(arrival.entry);
    return status;
}

enum status engine_create(struct access *access, struct bytes name, const struct filter_spec *spec,
                          struct entry **out)
{
    enum status status = STATUS_OK;
    struct entry *entry = engine_find(access, name);
    if (!entry) {
        do
            status = create(access, name, spec, out);
        while (status == STATUS_NO_MEMORY && turning_make_room(access));
        return status;
    }
    /* After a failure of the log, the filter may be one whose creation was refused. */
    if (!entry->read_only && (status = engine_writable(access->engine)) == STATUS_OK)
        access_rests_on(access, registry_log_position(access->engine));
    entry_release(entry);
    return status == STATUS_OK ? step_fail_taken(name) : status;
}

/* ---- Clearing ---- */

/* The empty filter takes over the full one's charge, so that it fits at the memory limit. */
static enum status clear(struct access *access, struct bytes name, struct entry *full)
{
    struct engine *engine = access->engine;
    locking_hold(access->transaction, full);
    struct filter_memory uncharged = {0};
    struct arrival arrival = {.name = name, .replaced = full, .expires = deadline_of(full)};
    enum status status =
        new_empty_entry(engine, filter_spec(full->filter), uncharged, &arrival.entry);
    if (status != STATUS_OK)
        return status;

    locking_hold(access->transaction, arrival.entry);
    durable_stored(arrival.entry)->kept_until_ms = durable_stored(full)->kept_until_ms;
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
    transaction_begin_change(access, &own, &name, 1);
    enum status status = step_find_existing(access, name, &entry);
    if (status == STATUS_OK)
        status = entry_check_sound(entry); /* its settings went with it */
    if (status == STATUS_OK)
        status = clear(access, name, entry);
    transaction_end_change(access, &own);
    return status;
}

/* ---- Installing ---- */

static struct short_text format_text(struct key_format format)
{
    struct short_text out;
    if (format.hex_bytes == 0)
        snprintf(out.text, sizeof out.text, "%.20s keys", key_type_name(format).text);
    else
        snprintf(out.text, sizeof out.text, "hex keys of %" PRIu64 " digits",
                 2 * (uint64_t)format.hex_bytes);
    return out;
}

/* Running clients pack and hash keys as the old filter wanted them, and would miss silently. */
static enum status check_same_keys(struct bytes name, const struct entry *entry,
                                   struct key_format format)
{
    struct key_format old = entry_key_format(entry);
    if (key_formats_agree(old, format))
        return STATUS_OK;
    return fail_with(STATUS_INVALID, "%s has %s, but the new filter has %s: to change that, %s",
                     text_quote(name).text, format_text(old).text, format_text(format).text,
                     entry->read_only ? "restart the server" : "DEL the name first");
}

/* A file may replace only a file, a stored filter only a stored one, and either only with the same
 * keys. */
static enum status find_replaceable(struct access *access, struct bytes name, unsigned flags,
                                    struct key_format format, struct entry **out)
{
    enum status status = flags & INSTALL_READ_ONLY ? step_find(access, name, out)
                                                   : step_find_changeable(access, name, out);
    if (status != STATUS_OK || !*out ||
        (durable_stored(*out)->lost && !(flags & INSTALL_READ_ONLY)))
        return status;
    if (flags & INSTALL_IF_ABSENT)
        return step_fail_taken(name);
    if (flags & INSTALL_READ_ONLY && !(*out)->read_only)
        return fail_with(STATUS_EXISTS,
                         "%s already names a writable filter: load the file under another name, "
                         "or drop that filter first",
                         text_quote(name).text);
    return check_same_keys(name, *out, format);
}

enum status catalog_check_replaceable(struct access *access, struct bytes name, unsigned flags,
                                      struct key_format format)
{
    struct transaction own;
    struct entry *replaced;
    enum status status = registry_check_length(name);
    if (status != STATUS_OK)
        return status;
    transaction_begin_change(access, &own, &name, 1);
    status = find_replaceable(access, name, flags, format, &replaced);
    transaction_end_change(access, &own);
    return status;
}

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
    status = catalog_check_replaceable(access, name, flags, format);
    if (status == STATUS_OK && entry_is_stored(entry))
        status = durable_save(entry);
    /* The placer may be waiting for a lock that a transaction holds. */
    if (status == STATUS_OK && entry_gpu_filter(entry) && !access->transaction)
        gpu_settle(entry_gpu_filter(entry));

    if (status == STATUS_OK) {
        struct transaction own;
        transaction_begin_change(access, &own, &name, 1);
        status = find_replaceable(access, name, flags, format, &arrival.replaced);
        if (status == STATUS_OK)
            status = admit(access, &arrival);
        transaction_end_change(access, &own);
    }
    if (status != STATUS_OK) {
        durable_end_save(entry);
        memory_discard(entry);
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
    status = catalog_check_replaceable(&access, name, INSTALL_READ_ONLY,
                                       filter_spec(info.outline)->key_format);
    struct filter_stats stats;
    filter_stats(info.outline, &stats);
    filter_free(info.outline);
    engine_await_memory(&access, stats.table_bytes, NULL);
    if (status == STATUS_OK)
        status = filter_file_load(path, engine_filter_memory(engine), &filter);
    return status == STATUS_OK ? engine_install(&access, name, filter, INSTALL_READ_ONLY) : status;
}
