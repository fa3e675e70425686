/* catalog.c: finding, listing, dropping, renaming and expiring filters by name. */
#include "engine/catalog/catalog.h"

#include "engine/catalog/naming.h"
#include "engine/catalog/restores.h"

/* ---- Reading ---- */

struct entry *engine_find(struct access *access, struct bytes name)
{
    struct entry *entry = access->entered;
    if (access->transaction)
        entry = transaction_find(access, name);
    else if (!entry || entry->is_gone || !bytes_equal(name, access->entered_name))
        return catalog_find(access->engine, name);
    if (entry)
        entry_retain(entry);
    return entry;
}

uint64_t engine_catalog_version(const struct engine *engine)
{
    return engine->catalog_version;
}

uint64_t engine_count(struct access *access)
{
    catalog_begin_read(access);
    uint64_t n_filters = access->engine->names.n_names;
    n_filters -= min_u64(access->engine->n_hidden, n_filters);
    catalog_end_read(access);
    return n_filters;
}

struct scan {
    engine_visit_fn *visit;
    void *context;
    struct instant now;
    uint64_t n_seen;
};

static void visit_live(void *context, struct name *name)
{
    struct scan *scan = context;
    struct entry *entry = OWNER_OF(name, struct entry, name);
    scan->n_seen++;
    if (!entry_is_expired(entry, scan->now))
        scan->visit(scan->context, name->text, entry);
}

uint64_t engine_scan(struct access *access, uint64_t cursor, uint64_t n_wanted,
                     engine_visit_fn *visit, void *context)
{
    catalog_begin_read(access);
    struct scan scan = {.visit = visit, .context = context};
    scan.now = access->transaction ? access->transaction->now : instant_now();
    /* A catalog that fits the request is finished by it, as clients have come to expect. */
    bool whole = access->engine->names.n_names <= n_wanted;
    do
        cursor = names_scan(&access->engine->names, cursor, visit_live, &scan);
    while (cursor != 0 && (whole || scan.n_seen < n_wanted));
    catalog_end_read(access);
    return cursor;
}

uint64_t entry_scan_place(const struct entry *entry)
{
    return entry->name.hash;
}

struct round {
    struct access *access;
    engine_visit_fn *visit;
    void *context;
    struct buffer busy; /* names, each after its size */
};

/* To wait for a long holder here would hold up every change to the catalog. */
static void visit_unless_busy(void *context, struct bytes name, struct entry *entry)
{
    struct round *round = context;
    gate_stay(&entry->gate);
    char *later = entry->gate.n_closers > 0 && !round->access->transaction
                      ? buffer_extend(&round->busy, sizeof(uint64_t) + name.size)
                      : NULL;
    if (later) {
        store_u64(later, name.size);
        memcpy(later + sizeof(uint64_t), name.data, name.size);
    } else {
        round->visit(round->context, name, entry);
    }
    gate_leave(&entry->gate);
}

void engine_each(struct access *access, engine_visit_fn *visit, void *context)
{
    enum { STEP_FILTERS = 1024 };
    struct round round = {access, visit, context, {0}};
    uint64_t cursor = 0;
    do
        cursor = engine_scan(access, cursor, STEP_FILTERS, visit_unless_busy, &round);
    while (cursor != 0);

    for (size_t at = 0; at < round.busy.size;) {
        const char *commit = round.busy.data + at;
        struct bytes name = {commit + sizeof(uint64_t), load_u64(commit)};
        at += sizeof(uint64_t) + name.size;
        struct entry *entry = engine_find(access, name);
        if (entry)
            visit(context, name, entry);
        entry_release(entry);
    }
    buffer_free(&round.busy);
}

/* ---- Dropping ---- */

enum status engine_drop(struct access *access, struct bytes name)
{
    struct transaction own;
    struct entry *entry;
    catalog_begin_change(access, &own, &name, 1);
    enum status status = naming_find_existing(access, name, &entry);
    if (status == STATUS_OK)
        status = naming_drop(access, entry);
    catalog_end_change(access, &own);
    return status;
}

void engine_drop_if_unused(struct access *access, struct bytes name, struct entry *entry)
{
    char cause[STATUS_MESSAGE_BYTES];
    memcpy(cause, status_message(), strlen(status_message()) + 1);
    struct transaction own;
    struct entry *named;
    catalog_begin_change(access, &own, &name, 1);
    if (naming_find_changeable(access, name, &named) == STATUS_OK && named == entry) {
        struct filter_stats stats;
        filter_stats(entry->filter, &stats);
        if (stats.n_keys == 0 && stats.n_deletes == 0 && entry->expires_at_ms == 0)
            naming_drop(access, entry);
    }
    catalog_end_change(access, &own);
    status_describe("%s", cause);
}

enum status engine_flush(struct access *access)
{
    struct engine *engine = access->engine;
    enum status status = engine_writable(engine);
    if (status != STATUS_OK)
        return status;
    restores_abandon_all(engine->restores);

    struct transaction own;
    struct names empty;
    catalog_begin_change(access, &own, NULL, 0);
    status = names_init(&empty, engine->names.seed);
    if (status == STATUS_OK)
        status = commit_add_flush(&access->transaction->commit);
    if (status == STATUS_OK)
        naming_flush(access, empty);
    else
        names_destroy(&empty);
    catalog_end_change(access, &own);
    return status;
}

/* ---- Renaming ---- */

static enum status rename_entry(struct access *access, struct entry *entry, struct bytes to,
                                bool replace)
{
    struct entry *replaced;
    enum status status = naming_find_changeable(access, to, &replaced);
    if (status == STATUS_OK && replaced && !replace)
        return naming_fail_taken(to);
    if (status != STATUS_OK || replaced == entry)
        return status;

    struct buffer *commit = &access->transaction->commit;
    size_t mark = commit->size;
    struct bytes copy = {0};
    status = naming_copy(access->engine, to, &copy);
    if (status == STATUS_OK && replaced)
        status = commit_add_drop(commit, &replaced->stored);
    if (status == STATUS_OK)
        status = commit_add_rename(commit, &entry->stored, to);
    if (status != STATUS_OK) {
        commit->size = mark;
        naming_free_copy(access->engine, copy);
        return status;
    }
    if (replaced)
        naming_unlink(access, replaced);
    transaction_hold(access->transaction, entry);
    naming_move(entry, copy);
    return STATUS_OK;
}

enum status engine_rename(struct access *access, struct bytes from, struct bytes to, bool replace)
{
    struct transaction own;
    struct entry *entry;
    catalog_begin_change(access, &own, (struct bytes[]){from, to}, 2);
    enum status status = naming_find_existing(access, from, &entry);
    if (status == STATUS_OK)
        status = entry_check_sound(entry);
    if (status == STATUS_OK)
        status = rename_entry(access, entry, to, replace);
    catalog_end_change(access, &own);
    return status;
}

/* ---- Expiry ---- */

static enum status change_expiry(struct access *access, struct entry *entry, int64_t at_ms)
{
    struct instant at = expiry_instant(at_ms);
    int64_t old_ms = entry->stored.kept_until_ms;
    transaction_hold(access->transaction, entry);
    entry->stored.kept_until_ms = at.steady_ms;
    enum status status = commit_add_expiry(&access->transaction->commit, &entry->stored, at_ms);
    if (status == STATUS_OK) {
        naming_expire_at(entry, at);
        entry->has_removal = true;
    } else {
        entry->stored.kept_until_ms = old_ms;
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
    catalog_begin_change(access, &own, &name, 1);
    enum status status = naming_find_existing(access, name, &entry);
    *changed = status == STATUS_OK && conditions_hold(conditions, entry->expires_at_ms, at_unix_ms);
    if (*changed)
        status = at_unix_ms <= access->transaction->now.unix_ms
                     ? naming_drop(access, entry)
                     : change_expiry(access, entry, at_unix_ms);
    catalog_end_change(access, &own);
    return status;
}

enum status engine_persist(struct access *access, struct bytes name, bool *changed)
{
    struct transaction own;
    struct entry *entry;
    catalog_begin_change(access, &own, &name, 1);
    enum status status = naming_find_existing(access, name, &entry);
    *changed = status == STATUS_OK && entry->expires_at_ms != 0;
    if (*changed)
        status = change_expiry(access, entry, 0);
    catalog_end_change(access, &own);
    return status;
}
