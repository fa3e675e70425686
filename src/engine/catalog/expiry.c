/* expiry.c: giving filters an expiry, taking it away, and acting on it. */
#include "engine/catalog/deadline.h"
#include "engine/catalog/steps.h"

static enum status change_expiry(struct access *access, struct entry *entry, int64_t at_ms)
{
    struct instant at = deadline_from_date(at_ms);
    struct stored *stored = durable_stored(entry);
    int64_t old_ms = stored->kept_until_ms;
    locking_hold(access->transaction, entry);
    stored->kept_until_ms = at.steady_ms;
    enum status status = commit_add_expiry(&access->transaction->commit, stored, at_ms);
    if (status == STATUS_OK) {
        deadline_set(entry, at);
        entry_note_removal(entry);
    } else {
        stored->kept_until_ms = old_ms;
    }
    return status;
}

static bool conditions_hold(unsigned conditions, int64_t old_ms, int64_t new_ms)
{
    unsigned holding = old_ms == 0 ? EXPIRY_IF_NONE : EXPIRY_IF_SET;
    if (old_ms != 0 && new_ms > old_ms)
        holding |= EXPIRY_IF_LATER;
    if (old_ms == 0 || new_ms < old_ms)
        holding |= EXPIRY_IF_EARLIER;
    return (conditions & ~holding) == 0;
}

enum status engine_expire(struct access *access, struct bytes name, int64_t at_unix_ms,
                          unsigned conditions, bool *changed)
{
    struct transaction own;
    struct entry *entry;
    transaction_begin_change(access, &own, &name, 1);
    enum status status = step_find_existing(access, name, &entry);
    *changed =
        status == STATUS_OK && conditions_hold(conditions, entry_expires_at_ms(entry), at_unix_ms);
    if (*changed)
        status = at_unix_ms <= access->transaction->now.unix_ms
                     ? step_drop(access, entry)
                     : change_expiry(access, entry, at_unix_ms);
    transaction_end_change(access, &own);
    return status;
}

enum status engine_persist(struct access *access, struct bytes name, bool *changed)
{
    struct transaction own;
    struct entry *entry;
    transaction_begin_change(access, &own, &name, 1);
    enum status status = step_find_existing(access, name, &entry);
    *changed = status == STATUS_OK && entry_expires_at_ms(entry) != 0;
    if (*changed)
        status = change_expiry(access, entry, 0);
    transaction_end_change(access, &own);
    return status;
}

static enum status settle_named(struct access *access, struct bytes name, struct entry *entry)
{
    struct instant now = access->transaction->now;
    if (!deadline_date_is_early(entry, now))
        return step_find(access, name, &entry);
    int64_t at_ms = now.unix_ms + (deadline_of(entry).steady_ms - now.steady_ms);
    return engine_expire(access, name, at_ms, 0, &(bool){false});
}

enum status catalog_settle_expiry(struct access *access, struct entry *entry)
{
    struct buffer copy = {0}; /* a rename would free the name itself */
    rwlock_read(&entry->lock);
    buffer_append(&copy, registry_name(entry).data, registry_name(entry).size);
    rwlock_end_read(&entry->lock);
    if (copy.failed)
        return STATUS_NO_MEMORY;
    struct transaction own;
    struct bytes name = buffer_bytes(&copy);
    transaction_begin_change(access, &own, &name, 1);
    enum status status = registry_named(access->engine, name) == entry
                             ? settle_named(access, name, entry)
                             : STATUS_OK;
    transaction_end_change(access, &own);
    buffer_free(&copy);
    return status;
}
