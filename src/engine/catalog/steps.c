/* steps.c: finding what a change will touch, and taking names away. */
#include "engine/catalog/steps.h"

#include "engine/agenda.h"
#include "engine/catalog/deadline.h"
#include "engine/catalog/early_expiry.h"
#include "engine/memory.h"
#include "engine/windows.h"

enum status step_find(struct access *access, struct bytes name, struct entry **out)
{
    *out = registry_named(access->engine, name);
    if (!*out || !deadline_has_passed(*out, access->transaction->now))
        return STATUS_OK;
    locking_hold(access->transaction, *out);
    int64_t at_ms = entry_expires_at_ms(*out), kept_until_ms = durable_stored(*out)->kept_until_ms;
    enum status status = step_drop(access, *out);
    *out = NULL;
    if (status != STATUS_OK || bytes_equal(name, bytes_of(EARLY_EXPIRY_MARKER)))
        return status;
    deadline_count_expired(access->engine);
    bool is_early = access->transaction->now.steady_ms < kept_until_ms;
    return is_early ? early_expiry_note(access, at_ms, kept_until_ms) : STATUS_OK;
}

enum status step_find_changeable(struct access *access, struct bytes name, struct entry **out)
{
    *out = NULL;
    enum status status = engine_writable(access->engine);
    if (status == STATUS_OK)
        status = step_find(access, name, out);
    if (status != STATUS_OK)
        return status;
    if (*out && (*out)->read_only)
        return fail_with(STATUS_READ_ONLY, "%s is served read-only from a file",
                         text_quote(name).text);
    /* Even a refusal tells of earlier changes, which a crash may yet undo. */
    access_rests_on(access, registry_log_position(access->engine));
    return STATUS_OK;
}

enum status step_find_existing(struct access *access, struct bytes name, struct entry **out)
{
    enum status status = step_find_changeable(access, name, out);
    return status == STATUS_OK && !*out ? fail_no_such_filter(name) : status;
}

enum status step_drop(struct access *access, struct entry *entry)
{
    enum status status = entry_is_stored(entry)
                             ? commit_add_drop(&access->transaction->commit, durable_stored(entry))
                             : STATUS_OK;
    if (status == STATUS_OK)
        step_unlink(access, entry, 0, NULL);
    return status;
}

/* Ends the hold on the entry, and releases the catalog's reference. */
static void mark_dropped(struct access *access, struct entry *entry, uint64_t kept_bytes)
{
    entry->dropped = true;
    windows_schedule(entry);
    deadline_note_dropped(entry);
    memory_refund(entry, kept_bytes);
    agenda_cancel(entry);
    if (access->transaction && locking_holds(access->transaction, entry))
        locking_let_go(access->transaction, entry);
    else
        rwlock_end_write(&entry->lock);
    entry_release(entry);
}

void step_unlink(struct access *access, struct entry *entry, uint64_t kept_bytes,
                 struct entry *successor)
{
    locking_hold(access->transaction, entry);
    registry_unlink(entry, successor);
    mark_dropped(access, entry, kept_bytes);
}

void step_drop_flushed(struct access *access, struct listed **flushed)
{
    for (struct entry *entry = registry_next_flushed(*flushed, NULL), *next; entry; entry = next) {
        next = registry_next_flushed(*flushed, entry);
        if (!access->transaction)
            rwlock_write(&entry->lock);
        else if (!locking_holds(access->transaction, entry) && !rwlock_try_write(&entry->lock))
            continue;
        registry_forget_flushed(flushed, entry);
        mark_dropped(access, entry, 0);
    }
}
