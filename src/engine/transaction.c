/* transaction.c: taking a transaction's locks, and committing it.
 *
 * It gets all of its locks within moments, or lets them all go and waits for the one that is busy.
 * So a long transaction holds up only those who need its own filters. */
#include <assert.h>
#include <stdlib.h>
#include <utlist.h>

#include "engine/catalog/naming.h"
#include "engine/commits.h"

/* ---- What a transaction holds ---- */

bool transaction_holds(const struct transaction *transaction, const struct entry *entry)
{
    return atomic_load_explicit(&entry->holder, memory_order_relaxed) == transaction;
}

static void keep_locked(struct transaction *transaction, struct entry *entry)
{
    entry_retain(entry);
    if (transaction->is_long)
        gate_close(&entry->gate);
    if (transaction->scope < TRANSACTION_WRITES)
        return;
    atomic_store_explicit(&entry->holder, transaction, memory_order_relaxed);
    DL_APPEND2(transaction->held, entry, prev_held, next_held);
}

void transaction_hold(struct transaction *transaction, struct entry *entry)
{
    if (transaction_holds(transaction, entry))
        return;
    while (!rwlock_write_soon(&entry->lock)) /* entries have no order: see state.h */
        ;
    keep_locked(transaction, entry);
}

static void unlock(struct transaction *transaction, struct entry *entry)
{
    if (transaction->scope < TRANSACTION_WRITES) {
        rwlock_end_read(&entry->lock);
    } else {
        /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): it misreads the list */
        DL_DELETE2(transaction->held, entry, prev_held, next_held);
        atomic_store_explicit(&entry->holder, NULL, memory_order_relaxed);
        rwlock_end_write(&entry->lock);
    }
    if (transaction->is_long)
        gate_open(&entry->gate);
    entry_release(entry);
}

void transaction_let_go(struct transaction *transaction, struct entry *entry)
{
    if (!entry->saving) /* its file must stay until the commit that names it is logged */
        unlock(transaction, entry);
}

static void unlock_all(struct transaction *transaction, size_t n_bindings)
{
    while (transaction->held)
        unlock(transaction, transaction->held);
    for (size_t i = 0; transaction->scope < TRANSACTION_WRITES && i < n_bindings; i++)
        if (transaction->bindings[i].entry)
            unlock(transaction, transaction->bindings[i].entry);
}

/* ---- Its names ---- */

static int compare_names(const void *left, const void *right)
{
    struct bytes a = ((const struct binding *)left)->name;
    struct bytes b = ((const struct binding *)right)->name;
    if (a.size != b.size)
        return a.size < b.size ? -1 : 1;
    return a.size ? memcmp(a.data, b.data, a.size) : 0;
}

static void list_distinct_names(struct transaction *transaction, const struct bytes *names,
                                size_t n_names)
{
    /* A pipeline mostly repeats one name, which then needs no sorting. */
    struct binding *bindings = transaction->bindings;
    for (size_t i = 0; i < n_names; i++)
        if (i == 0 || !bytes_equal(names[i], names[i - 1]))
            bindings[transaction->n_bindings++] = (struct binding){.name = names[i]};
    qsort(bindings, transaction->n_bindings, sizeof *bindings, compare_names);
    size_t n_distinct = 0;
    for (size_t i = 0; i < transaction->n_bindings; i++)
        if (i == 0 || !bytes_equal(bindings[i].name, bindings[n_distinct - 1].name))
            bindings[n_distinct++] = bindings[i];
    transaction->n_bindings = n_distinct;
}

static const struct binding *binding_of(const struct transaction *transaction, struct bytes name)
{
    return bsearch(&(struct binding){.name = name}, transaction->bindings, transaction->n_bindings,
                   sizeof(struct binding), compare_names);
}

bool transaction_claims(const struct transaction *transaction, struct bytes name)
{
    return transaction->claims_all || binding_of(transaction, name);
}

static struct entry *live_entry(const struct engine *engine, struct bytes name, struct instant now)
{
    struct entry *entry = entry_named(engine, name);
    return entry && !entry_is_expired(entry, now) ? entry : NULL;
}

struct entry *transaction_find(const struct access *access, struct bytes name)
{
    const struct transaction *transaction = access->transaction;
    if (transaction->scope == TRANSACTION_CATALOG)
        return live_entry(access->engine, name, transaction->now);
    const struct binding *binding = binding_of(transaction, name);
    assert(binding && "the name was not given to engine_begin()");
    return binding->entry;
}

/* ---- Beginning ---- */

/* Gives each binding a reference. Returns whether every name means a filter. */
static bool bind_names(struct transaction *transaction, struct engine *engine, bool *is_claimed)
{
    bool all_found = true;
    transaction->now = instant_now();
    for (size_t i = 0; i < transaction->n_bindings; i++) {
        struct binding *binding = &transaction->bindings[i];
        if (transaction->scope != TRANSACTION_CATALOG)
            *is_claimed |= !catalog_try_find(engine, binding->name, &binding->entry);
        else if ((binding->entry = entry_named(engine, binding->name))) /* it may drop an expired */
            entry_retain(binding->entry);
        all_found &= binding->entry != NULL;
    }
    return all_found;
}

static void each_bound(struct transaction *transaction, void (*call)(struct gate *))
{
    for (size_t i = 0; transaction->is_long && i < transaction->n_bindings; i++)
        if (transaction->bindings[i].entry)
            call(&transaction->bindings[i].entry->gate);
}

/* Locks every bound entry, or none, and then gives a reference to the busy one. */
static struct entry *lock_bound(struct transaction *transaction)
{
    struct entry *busy = NULL;
    each_bound(transaction, gate_close);
    each_bound(transaction, gate_await_empty);
    for (size_t i = 0; !busy && i < transaction->n_bindings; i++) {
        struct entry *entry = transaction->bindings[i].entry;
        if (!entry || transaction_holds(transaction, entry))
            continue;
        bool writes = transaction->scope >= TRANSACTION_WRITES;
        if ((writes ? rwlock_write_soon : rwlock_read_soon)(&entry->lock)) {
            keep_locked(transaction, entry);
        } else {
            unlock_all(transaction, i);
            entry_retain(busy = entry);
        }
    }
    each_bound(transaction, gate_open);
    return busy;
}

/* Whether the names still mean what they did, now that their entries cannot be changed. */
static bool bindings_stand(const struct transaction *transaction, struct engine *engine)
{
    bool stand = true;
    for (size_t i = 0; stand && i < transaction->n_bindings; i++) {
        struct entry *entry;
        stand = catalog_try_find(engine, transaction->bindings[i].name, &entry) &&
                entry == transaction->bindings[i].entry;
        entry_release(entry);
    }
    return stand;
}

static void lock_catalog(struct engine *engine, enum transaction_scope scope)
{
    if (scope == TRANSACTION_CATALOG)
        rwlock_write(&engine->catalog_lock);
    else if (scope == TRANSACTION_LISTS)
        rwlock_read(&engine->catalog_lock);
}

static void unlock_catalog(struct engine *engine, enum transaction_scope scope)
{
    if (scope == TRANSACTION_CATALOG)
        rwlock_end_write(&engine->catalog_lock);
    else if (scope == TRANSACTION_LISTS)
        rwlock_end_read(&engine->catalog_lock);
}

static void await_busy(struct transaction *transaction, struct entry *busy)
{
    bool writes = transaction->scope >= TRANSACTION_WRITES;
    (writes ? rwlock_write : rwlock_read)(&busy->lock);
    (writes ? rwlock_end_write : rwlock_end_read)(&busy->lock);
    entry_release(busy);
}

/* On false it holds nothing, and has waited for whatever stood in its way. */
static bool try_to_lock(struct transaction *transaction, struct engine *engine)
{
    enum transaction_scope scope = transaction->scope;
    uint64_t version = engine->catalog_version;
    bool is_claimed = false;
    lock_catalog(engine, scope);
    /* A write to a name that means nothing may create it. */
    bool may_create = !bind_names(transaction, engine, &is_claimed) && scope == TRANSACTION_WRITES;
    struct entry *busy = is_claimed || may_create ? NULL : lock_bound(transaction);
    bool is_locked = !is_claimed && !may_create && !busy;
    if (is_locked && (scope == TRANSACTION_READS || scope == TRANSACTION_WRITES) &&
        engine->catalog_version != version && !(is_locked = bindings_stand(transaction, engine)))
        unlock_all(transaction, transaction->n_bindings);
    for (size_t i = 0; i < transaction->n_bindings; i++)
        entry_release(transaction->bindings[i].entry);
    if (is_locked)
        return true;

    unlock_catalog(engine, scope);
    if (busy)
        await_busy(transaction, busy);
    for (size_t i = 0; is_claimed && i < transaction->n_bindings; i++)
        entry_release(catalog_find(engine, transaction->bindings[i].name));
    if (may_create && !is_claimed)
        transaction->scope = TRANSACTION_CATALOG;
    return false;
}

static void publish_claims(struct engine *engine, struct transaction *transaction)
{
    rwlock_write(&engine->names_lock);
    engine->changing = transaction;
    engine->catalog_version++;
    rwlock_end_write(&engine->names_lock);
}

static void begin(struct access *access, struct transaction *transaction, const struct bytes *names,
                  size_t n_names)
{
    struct engine *engine = access->engine;
    transaction->commit = engine_new_commit(engine);
    list_distinct_names(transaction, names, n_names);
    if (transaction->scope >= TRANSACTION_WRITES)
        access_throttle(access, WRITE_SMALL);
    if (transaction->is_long) {
        gate_close(&engine->gate);
        gate_await_empty(&engine->gate);
    }
    while (!try_to_lock(transaction, engine))
        ;
    if (transaction->scope == TRANSACTION_CATALOG)
        publish_claims(engine, transaction);
    access->transaction = transaction;
}

enum status engine_begin(struct access *access, enum transaction_scope scope,
                         const struct bytes *names, size_t n_names)
{
    assert(!access->transaction);
    struct transaction *transaction =
        malloc(sizeof *transaction + n_names * sizeof(struct binding));
    if (!transaction)
        return fail_no_memory();
    *transaction = (struct transaction){.scope = scope, .bindings = (void *)(transaction + 1)};
    transaction->is_long =
        !access->gate && (access->is_long || names_are_slow(access->engine, names, n_names,
                                                            scope >= TRANSACTION_WRITES));
    begin(access, transaction, names, n_names);
    return STATUS_OK;
}

void catalog_begin_change(struct access *access, struct transaction *own, const struct bytes *names,
                          size_t n_names)
{
    if (!access->transaction) {
        assert(n_names <= COUNT_OF(own->own_bindings));
        *own = (struct transaction){.scope = TRANSACTION_CATALOG, .bindings = own->own_bindings};
        begin(access, own, names, n_names);
    }
    assert(access->transaction->scope == TRANSACTION_CATALOG);
    access->transaction->commit.failed = false;
}

/* ---- Committing ---- */

/* The commit is in the log before any lock is let go, but for those of dropped entries, for which
 * the catalog's stands in. So a snapshot that copies part of the transaction is published only with
 * a log that holds all of it. */
static void finish(struct access *access)
{
    struct engine *engine = access->engine;
    struct transaction *transaction = access->transaction;
    uint64_t log_position = engine_log_commit(engine, &transaction->commit);
    access_rests_on(access, log_position);
    for (struct entry *entry = transaction->held; entry; entry = entry->next_held) {
        entry_note_write(entry, log_position);
        if (entry->saving)
            store_end_save(engine->store, &entry->stored);
        entry->saving = false;
    }
    unlock_all(transaction, transaction->n_bindings);

    if (transaction->scope == TRANSACTION_CATALOG) {
        engine->catalog_log_position = max_u64(engine->catalog_log_position, log_position);
        publish_claims(engine, NULL);
        pthread_mutex_lock(&engine->claims_mutex);
        pthread_cond_broadcast(&engine->claims_ended);
        pthread_mutex_unlock(&engine->claims_mutex);
    }
    unlock_catalog(engine, transaction->scope);
    if (transaction->is_long)
        gate_open(&engine->gate);
    buffer_free(&transaction->commit);
    access->transaction = NULL;
    naming_drop_flushed(access, &transaction->flushed);
}

void engine_commit(struct access *access)
{
    struct transaction *transaction = access->transaction;
    finish(access);
    free(transaction);
}

void catalog_end_change(struct access *access, struct transaction *own)
{
    if (access->transaction == own)
        finish(access);
    else
        naming_drop_flushed(access, &access->transaction->flushed);
}
