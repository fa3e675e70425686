/* transaction.c: taking a transaction's locks, and committing it.
 *
 * It gets all of its locks within moments, or lets them all go and waits for the one that is busy.
 * So a long transaction holds up only those who need its own filters. */
#include "engine/transaction.h"

#include <assert.h>
#include <stdlib.h>

#include "engine/catalog/steps.h"
#include "engine/dumps.h"

/* ---- Beginning ---- */

/* Gives each binding a reference. Returns whether every name means a filter. */
static bool bind_names(struct transaction *transaction, struct engine *engine, bool *is_claimed)
{
    bool all_found = true;
    transaction->now = instant_now();
    for (size_t i = 0; i < transaction->claims.n_bindings; i++) {
        struct binding *binding = &transaction->claims.bindings[i];
        if (transaction->scope != TRANSACTION_CATALOG)
            *is_claimed |= !registry_try_find(engine, binding->name, &binding->entry);
        else if ((binding->entry = registry_named(engine, binding->name))) /* even if expired */
            entry_retain(binding->entry);
        all_found &= binding->entry != NULL;
    }
    return all_found;
}

static void each_bound(struct transaction *transaction, void (*call)(struct gate *))
{
    for (size_t i = 0; transaction->is_long && i < transaction->claims.n_bindings; i++)
        if (transaction->claims.bindings[i].entry)
            call(&transaction->claims.bindings[i].entry->gate);
}

/* Locks every bound entry, or none, and then gives a reference to the busy one. */
static struct entry *lock_bound(struct transaction *transaction)
{
    struct entry *busy = NULL;
    each_bound(transaction, gate_close);
    each_bound(transaction, gate_await_empty);
    for (size_t i = 0; !busy && i < transaction->claims.n_bindings; i++) {
        struct entry *entry = transaction->claims.bindings[i].entry;
        if (entry && !locking_try_hold(transaction, entry)) {
            locking_unlock_all(transaction, i);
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
    for (size_t i = 0; stand && i < transaction->claims.n_bindings; i++) {
        struct entry *entry;
        stand = registry_try_find(engine, transaction->claims.bindings[i].name, &entry) &&
                entry == transaction->claims.bindings[i].entry;
        entry_release(entry);
    }
    return stand;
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
    uint64_t version = engine_catalog_version(engine);
    bool is_claimed = false;
    registry_lock(engine, scope);
    /* A write to a name that means nothing may create it. */
    bool may_create = !bind_names(transaction, engine, &is_claimed) && scope == TRANSACTION_WRITES;
    struct entry *busy = is_claimed || may_create ? NULL : lock_bound(transaction);
    bool is_locked = !is_claimed && !may_create && !busy;
    if (is_locked && (scope == TRANSACTION_READS || scope == TRANSACTION_WRITES) &&
        engine_catalog_version(engine) != version &&
        !(is_locked = bindings_stand(transaction, engine)))
        locking_unlock_all(transaction, transaction->claims.n_bindings);
    for (size_t i = 0; i < transaction->claims.n_bindings; i++)
        entry_release(transaction->claims.bindings[i].entry);
    if (is_locked)
        return true;

    registry_unlock(engine, scope);
    if (busy)
        await_busy(transaction, busy);
    for (size_t i = 0; is_claimed && i < transaction->claims.n_bindings; i++)
        entry_release(registry_find(engine, transaction->claims.bindings[i].name));
    if (may_create && !is_claimed)
        transaction->scope = TRANSACTION_CATALOG;
    return false;
}

static void begin(struct access *access, struct transaction *transaction, const struct bytes *names,
                  size_t n_names)
{
    struct engine *engine = access->engine;
    transaction->commit = durable_new_commit(engine);
    claims_fill(&transaction->claims, names, n_names);
    if (transaction->scope >= TRANSACTION_WRITES)
        access_throttle(access, WRITE_SMALL);
    if (transaction->is_long) {
        gate_close(&engine->gate);
        gate_await_empty(&engine->gate);
    }
    while (!try_to_lock(transaction, engine))
        ;
    if (transaction->scope == TRANSACTION_CATALOG)
        registry_claim(engine, &transaction->claims);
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
    *transaction =
        (struct transaction){.scope = scope, .claims.bindings = (void *)(transaction + 1)};
    for (size_t i = 0; i < n_names && scope >= TRANSACTION_WRITES && !access->gate; i++) {
        struct entry *entry;
        if (registry_try_find(access->engine, names[i], &entry) && entry)
            dumps_keep_up(entry);
        entry_release(entry);
    }
    transaction->is_long =
        !access->gate && (access->is_long || registry_any_slow(access->engine, names, n_names,
                                                               scope >= TRANSACTION_WRITES));
    begin(access, transaction, names, n_names);
    return STATUS_OK;
}

void transaction_begin_change(struct access *access, struct transaction *own,
                              const struct bytes *names, size_t n_names)
{
    if (!access->transaction) {
        assert(n_names <= COUNT_OF(own->own_bindings));
        *own = (struct transaction){.scope = TRANSACTION_CATALOG,
                                    .claims.bindings = own->own_bindings};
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
    uint64_t log_position = durable_log_commit(engine, &transaction->commit);
    access_rests_on(access, log_position);
    locking_note_commit(transaction, log_position);
    locking_unlock_all(transaction, transaction->claims.n_bindings);

    if (transaction->scope == TRANSACTION_CATALOG)
        registry_end_claims(engine, log_position);
    registry_unlock(engine, transaction->scope);
    if (transaction->is_long)
        gate_open(&engine->gate);
    buffer_free(&transaction->commit);
    access->transaction = NULL;
    step_drop_flushed(access, &transaction->flushed);
}

void engine_commit(struct access *access)
{
    struct transaction *transaction = access->transaction;
    finish(access);
    free(transaction);
}

void transaction_end_change(struct access *access, struct transaction *own)
{
    if (access->transaction == own)
        finish(access);
    else
        step_drop_flushed(access, &access->transaction->flushed);
}
