/* naming.c: giving entries names and taking them away. */
#include "engine/catalog/naming.h"

#include <inttypes.h>
#include <stdio.h>
#include <utlist.h>

#include "base/heap.h"
#include "engine/maintenance.h"
#include "engine/turning.h"

static enum status check_length(struct bytes name)
{
    if (name.size > ENGINE_MAX_NAME_BYTES)
        return fail_with(STATUS_INVALID, "a filter's name may have %d bytes, and this has %zu",
                         ENGINE_MAX_NAME_BYTES, name.size);
    return STATUS_OK;
}

enum status naming_find(struct access *access, struct bytes name, struct entry **out)
{
    *out = entry_named(access->engine, name);
    if (!*out || !entry_is_expired(*out, access->transaction->now))
        return STATUS_OK;
    enum status status = naming_drop(access, *out);
    access->engine->n_expired += status == STATUS_OK;
    *out = NULL;
    return status;
}

enum status naming_find_changeable(struct access *access, struct bytes name, struct entry **out)
{
    *out = NULL;
    enum status status = engine_writable(access->engine);
    if (status == STATUS_OK)
        status = naming_find(access, name, out);
    if (status != STATUS_OK)
        return status;
    if (*out && (*out)->read_only)
        return fail_with(STATUS_READ_ONLY, "%s is served read-only from a file",
                         text_quote(name).text);
    /* Even a refusal tells of earlier changes, which a crash may yet undo. */
    access_rests_on(access, access->engine->catalog_log_position);
    return STATUS_OK;
}

enum status naming_find_existing(struct access *access, struct bytes name, struct entry **out)
{
    enum status status = naming_find_changeable(access, name, out);
    return status == STATUS_OK && !*out ? naming_fail_missing(name) : status;
}

static struct short_text format_text(struct key_format format)
{
    struct short_text out;
    if (format.hex_bytes == 0)
        snprintf(out.text, sizeof out.text, "%s keys", key_type_name(format.type));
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

enum status naming_find_replaceable(struct access *access, struct bytes name, unsigned flags,
                                    struct key_format format, struct entry **out)
{
    enum status status = flags & INSTALL_READ_ONLY ? naming_find(access, name, out)
                                                   : naming_find_changeable(access, name, out);
    if (status != STATUS_OK || !*out || ((*out)->stored.lost && !(flags & INSTALL_READ_ONLY)))
        return status;
    if (flags & INSTALL_IF_ABSENT)
        return naming_fail_taken(name);
    if (flags & INSTALL_READ_ONLY && !(*out)->read_only)
        return fail_with(STATUS_EXISTS,
                         "%s already names a writable filter: load the file under another name, "
                         "or drop that filter first",
                         text_quote(name).text);
    return check_same_keys(name, *out, format);
}

enum status naming_check_replaceable(struct access *access, struct bytes name, unsigned flags,
                                     struct key_format format)
{
    struct transaction own;
    struct entry *replaced;
    enum status status = check_length(name);
    if (status != STATUS_OK)
        return status;
    catalog_begin_change(access, &own, &name, 1);
    status = naming_find_replaceable(access, name, flags, format, &replaced);
    catalog_end_change(access, &own);
    return status;
}

enum status naming_drop(struct access *access, struct entry *entry)
{
    if (!entry)
        return STATUS_OK;
    enum status status = entry_is_stored(entry)
                             ? commit_add_drop(&access->transaction->commit, &entry->stored)
                             : STATUS_OK;
    if (status == STATUS_OK)
        naming_unlink(access, entry);
    return status;
}

static uint64_t charge_bytes(struct bytes name)
{
    return name.size + sizeof(struct entry) + NAMES_MAX_BUCKETS_PER_NAME * sizeof(struct name *);
}

enum status naming_copy(struct engine *engine, struct bytes name, struct bytes *out)
{
    enum status status = check_length(name);
    if (status == STATUS_OK)
        status = budget_take(&engine->memory, charge_bytes(name));
    if (status != STATUS_OK)
        return status;
    char *copy = heap_alloc(name.size);
    if (!copy) {
        budget_give(&engine->memory, charge_bytes(name));
        return fail_no_memory();
    }
    if (name.size)
        memcpy(copy, name.data, name.size);
    *out = (struct bytes){copy, name.size};
    return STATUS_OK;
}

void naming_free_copy(struct engine *engine, struct bytes copy)
{
    if (!copy.data)
        return;
    budget_give(&engine->memory, charge_bytes(copy));
    heap_free((void *)copy.data, copy.size);
}

/* In one step, takes its name from `from` and gives `copy` to `to`. Either may be NULL, and they
 * may be the same. Returns the copy that `from` had. */
static struct bytes pass_name(struct entry *from, struct entry *to, struct bytes copy)
{
    struct engine *engine = (from ? from : to)->engine;
    struct bytes old = from ? from->name.text : (struct bytes){0};
    rwlock_write(&engine->names_lock);
    engine->catalog_version++;
    if (from) {
        names_remove(&engine->names, &from->name);
        from->name.text = (struct bytes){0};
    }
    if (to) {
        to->name.text = copy;
        to->has_removal = !to->read_only;
        names_insert(&engine->names, &to->name);
    }
    names_resize(&engine->names);
    engine->n_filters = engine->names.n_names;
    rwlock_end_write(&engine->names_lock);
    return old;
}

static struct entry **list_of(const struct entry *entry)
{
    return entry->read_only ? &entry->engine->files : &entry->engine->entries;
}

static void enlist(struct entry *entry)
{
    entry->serial = ++entry->engine->last_serial;
    DL_APPEND(*list_of(entry), entry);
    turning_schedule(entry);
}

void naming_link(struct entry *entry, struct bytes copy)
{
    pass_name(NULL, entry, copy);
    enlist(entry);
}

void naming_move(struct entry *entry, struct bytes copy)
{
    naming_free_copy(entry->engine, pass_name(entry, entry, copy));
}

/* Ends the hold on the entry, and releases the catalog's reference. */
static void mark_dropped(struct access *access, struct entry *entry, uint64_t kept_bytes)
{
    entry->is_gone = entry->dropped = true;
    turning_schedule(entry);
    entry->engine->n_expiring -= entry->expires_at_ms != 0;
    naming_set_hidden(entry, false);
    entry_refund(entry, kept_bytes);
    maintenance_cancel(entry);
    if (access->transaction && transaction_holds(access->transaction, entry))
        transaction_let_go(access->transaction, entry);
    else
        rwlock_end_write(&entry->lock);
    entry_release(entry);
}

void naming_succeed(struct access *access, struct entry *entry, uint64_t kept_bytes,
                    struct entry *successor)
{
    transaction_hold(access->transaction, entry);
    struct bytes copy = pass_name(entry, successor, entry->name.text);
    if (successor)
        enlist(successor);
    else
        naming_free_copy(access->engine, copy);
    if (entry->engine->next_to_list == entry)
        entry->engine->next_to_list = entry->next;
    DL_DELETE(*list_of(entry), entry);
    mark_dropped(access, entry, kept_bytes);
}

void naming_unlink(struct access *access, struct entry *entry)
{
    naming_succeed(access, entry, 0, NULL);
}

void naming_flush(struct access *access, struct names empty)
{
    struct engine *engine = access->engine;
    struct names full = engine->names;
    rwlock_write(&engine->names_lock);
    engine->catalog_version++;
    access->transaction->claims_all = true;
    engine->names = empty;
    for (struct entry *file = engine->files; file; file = file->next) {
        names_insert(&engine->names, &file->name);
        names_resize(&engine->names);
    }
    engine->n_filters = engine->names.n_names;
    rwlock_end_write(&engine->names_lock);
    names_destroy(&full);
    DL_CONCAT(access->transaction->flushed, engine->entries);
    engine->entries = engine->next_to_list = NULL;
}

void naming_drop_flushed(struct access *access, struct entry **flushed)
{
    struct entry *entry, *next;
    DL_FOREACH_SAFE(*flushed, entry, next)
    {
        if (!access->transaction)
            rwlock_write(&entry->lock);
        else if (!transaction_holds(access->transaction, entry) && !rwlock_try_write(&entry->lock))
            continue;
        DL_DELETE(*flushed, entry);
        naming_free_copy(access->engine, entry->name.text);
        entry->name.text = (struct bytes){0};
        mark_dropped(access, entry, 0);
    }
}

void naming_set_expiry(struct entry *entry, int64_t at_ms)
{
    struct instant at = expiry_instant(at_ms);
    if (at.steady_ms > entry->stored.kept_until_ms) /* the clock is slow */
        at.steady_ms = entry->stored.kept_until_ms;
    naming_expire_at(entry, at);
}

void naming_expire_at(struct entry *entry, struct instant at)
{
    struct engine *engine = entry->engine;
    struct instant now = instant_now();
    engine->catalog_version++;
    engine->n_expiring += (at.unix_ms != 0) - (entry->expires_at_ms != 0);
    entry->expires_steady_ms = at.steady_ms;
    entry->expires_at_ms = at.unix_ms;
    naming_set_hidden(entry, entry_is_expired(entry, now));
    if (at.unix_ms != 0)
        maintenance_visit_in(entry, at.steady_ms - now.steady_ms);
}

void naming_set_hidden(struct entry *entry, bool hidden)
{
    entry->engine->n_hidden += hidden - entry->hidden;
    entry->hidden = hidden;
}
