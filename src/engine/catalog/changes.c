/* changes.c: dropping and renaming filters. */
#include "engine/catalog/restores.h"
#include "engine/catalog/steps.h"

/* ---- Dropping ---- */

enum status engine_drop(struct access *access, struct bytes name)
{
    struct transaction own;
    struct entry *entry;
    transaction_begin_change(access, &own, &name, 1);
    enum status status = step_find_existing(access, name, &entry);
    if (status == STATUS_OK)
        status = step_drop(access, entry);
    transaction_end_change(access, &own);
    return status;
}

void engine_drop_if_unused(struct access *access, struct bytes name, struct entry *entry)
{
    char cause[STATUS_MESSAGE_BYTES];
    memcpy(cause, status_message(), strlen(status_message()) + 1);
    struct transaction own;
    struct entry *named;
    transaction_begin_change(access, &own, &name, 1);
    if (step_find_changeable(access, name, &named) == STATUS_OK && named == entry) {
        struct filter_stats stats;
        filter_stats(entry->filter, &stats);
        if (stats.n_keys == 0 && stats.n_deletes == 0 && entry_expires_at_ms(entry) == 0)
            step_drop(access, entry);
    }
    transaction_end_change(access, &own);
    status_describe("%s", cause);
}

enum status engine_flush(struct access *access)
{
    struct engine *engine = access->engine;
    enum status status = engine_writable(engine);
    if (status != STATUS_OK)
        return status;
    restores_abandon_until(engine, INT64_MAX);

    struct transaction own;
    transaction_begin_change(access, &own, NULL, 0);
    struct buffer *commit = &access->transaction->commit;
    size_t mark = commit->size;
    status = engine_writable(engine); /* under the lock, which a new replica waits for */
    if (status == STATUS_OK)
        status = commit_add_flush(commit);
    if (status == STATUS_OK && (status = registry_flush(engine, access->transaction)) != STATUS_OK)
        commit->size = mark;
    transaction_end_change(access, &own);
    return status;
}

/* ---- Renaming ---- */

static enum status rename_entry(struct access *access, struct entry *entry, struct bytes to,
                                bool replace)
{
    struct entry *replaced;
    enum status status = step_find_changeable(access, to, &replaced);
    if (status == STATUS_OK && replaced && !replace)
        return step_fail_taken(to);
    if (status != STATUS_OK || replaced == entry)
        return status;

    struct buffer *commit = &access->transaction->commit;
    size_t mark = commit->size;
    struct bytes copy = {0};
    status = registry_copy_name(access->engine, to, &copy);
    if (status == STATUS_OK && replaced)
        status = commit_add_drop(commit, durable_stored(replaced));
    if (status == STATUS_OK)
        status = commit_add_rename(commit, durable_stored(entry), to);
    if (status != STATUS_OK) {
        commit->size = mark;
        registry_free_name(access->engine, copy);
        return status;
    }
    if (replaced)
        step_unlink(access, replaced, 0, NULL);
    locking_hold(access->transaction, entry);
    registry_move(entry, copy);
    return STATUS_OK;
}

enum status engine_rename(struct access *access, struct bytes from, struct bytes to, bool replace)
{
    struct transaction own;
    struct entry *entry;
    transaction_begin_change(access, &own, (struct bytes[]){from, to}, 2);
    enum status status = step_find_existing(access, from, &entry);
    if (status == STATUS_OK)
        status = entry_check_sound(entry);
    if (status == STATUS_OK)
        status = rename_entry(access, entry, to, replace);
    transaction_end_change(access, &own);
    return status;
}
