/* naming.c: giving entries names and taking them away. */
#include "engine/naming.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <utlist.h>

#include "engine/turning.h"
#include "engine/upkeep.h"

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
    if (!*out || !entry_is_expired(*out, access->transaction->now_ms))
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
    if (status != STATUS_OK || !*out)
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
    catalog_begin_change(access, &own);
    status = naming_find_replaceable(access, name, flags, format, &replaced);
    catalog_end_change(access, &own);
    return status;
}

enum status naming_drop(struct access *access, struct entry *entry)
{
    if (!entry)
        return STATUS_OK;
    enum status status = entry_is_stored(entry)
                             ? record_drop(&access->transaction->record, &entry->stored)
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
    char *copy = malloc(name.size + 1); /* a name may be empty */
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
    free((void *)copy.data);
}

/* Returns the old copy. Either may be all zeros, for no name. */
static struct bytes swap_name(struct entry *entry, struct bytes copy)
{
    struct engine *engine = entry->engine;
    struct bytes old = entry->name.text;
    engine->catalog_version++;
    if (old.data)
        names_remove(&engine->names, &entry->name);
    entry->name.text = copy;
    if (copy.data)
        names_insert(&engine->names, &entry->name);
    engine->n_filters = engine->names.n_names;
    return old;
}

void naming_link(struct entry *entry, struct bytes copy)
{
    entry->serial = ++entry->engine->last_serial;
    DL_APPEND(entry->engine->entries, entry);
    swap_name(entry, copy);
    turning_schedule(entry);
}

void naming_move(struct entry *entry, struct bytes copy)
{
    naming_free_copy(entry->engine, swap_name(entry, copy));
}

/* Nothing can change a dropped entry, so it is not held until the commit: a flush would otherwise
 * hold every lock at once. */
struct bytes naming_vacate(struct access *access, struct entry *entry, uint64_t kept_bytes)
{
    bool held = transaction_holds(access->transaction, entry);
    if (!held)
        rwlock_write(&entry->lock);
    struct bytes copy = swap_name(entry, (struct bytes){0});
    if (entry->engine->next_to_list == entry)
        entry->engine->next_to_list = entry->next;
    DL_DELETE(entry->engine->entries, entry);
    entry->dropped = true;
    entry->engine->n_expiring -= entry->expires_at_ms != 0;
    entry_refund(entry, kept_bytes);
    upkeep_cancel(entry);
    if (!held)
        rwlock_end_write(&entry->lock);
    entry_release(entry);
    return copy;
}

void naming_unlink(struct access *access, struct entry *entry)
{
    naming_free_copy(access->engine, naming_vacate(access, entry, 0));
}

void naming_set_expiry(struct entry *entry, int64_t at_ms)
{
    struct engine *engine = entry->engine;
    engine->catalog_version++;
    engine->n_expiring += (at_ms != 0) - (entry->expires_at_ms != 0);
    entry->expires_at_ms = at_ms;
    if (at_ms != 0)
        upkeep_visit_by(entry, at_ms);
}
