/* locking.c: the locks that single calls take. */
#include "engine/locking.h"

#include <assert.h>

#include "engine/maintenance.h"

/* The first write to a huge page clears it, which takes up to a millisecond. */
#define SLOW_UNWRITTEN_BYTES (32 * MiB)

/* ---- The catalog ---- */

bool catalog_try_find(struct engine *engine, struct bytes name, struct entry **out)
{
    rwlock_read(&engine->names_lock);
    struct entry *entry = entry_named(engine, name);
    bool is_claimed = engine->changing && transaction_claims(engine->changing, name) &&
                      !(entry && entry->read_only); /* a file is only ever swapped, in one step */
    if (is_claimed || (entry && entry->expires_at_ms && entry_is_expired(entry, instant_now())))
        entry = NULL;
    if (entry)
        entry_retain(entry);
    rwlock_end_read(&engine->names_lock);
    *out = entry;
    return !is_claimed;
}

struct entry *catalog_find(struct engine *engine, struct bytes name)
{
    struct entry *entry;
    if (catalog_try_find(engine, name, &entry))
        return entry;
    pthread_mutex_lock(&engine->claims_mutex);
    while (!catalog_try_find(engine, name, &entry))
        pthread_cond_wait(&engine->claims_ended, &engine->claims_mutex);
    pthread_mutex_unlock(&engine->claims_mutex);
    return entry;
}

void catalog_begin_read(struct access *access)
{
    if (access->transaction)
        assert(access->transaction->scope == TRANSACTION_CATALOG ||
               access->transaction->scope == TRANSACTION_LISTS);
    else
        rwlock_read(&access->engine->catalog_lock);
}

void catalog_end_read(struct access *access)
{
    if (!access->transaction)
        rwlock_end_read(&access->engine->catalog_lock);
}

/* ---- Entries ---- */

bool entry_is_slow(const struct entry *entry, bool writes)
{
    if (entry->placed && (writes ? gpu_write_may_stall : gpu_read_may_stall)(entry->placed))
        return true;
    int64_t from_ms = writes ? entry->slow_from_ms : INT64_MAX;
    return from_ms != INT64_MAX && from_ms <= filter_clock_ms();
}

bool names_are_slow(struct engine *engine, const struct bytes *names, size_t n_names, bool writes)
{
    bool is_slow = false;
    for (size_t i = 0; i < n_names && !is_slow; i++) {
        if (i > 0 && bytes_equal(names[i], names[i - 1]))
            continue;
        rwlock_read(&engine->names_lock);
        const struct entry *entry = entry_named(engine, names[i]);
        is_slow = entry && entry_is_slow(entry, writes);
        rwlock_end_read(&engine->names_lock);
    }
    return is_slow;
}

void entry_note_write(struct entry *entry, uint64_t log_position)
{
    entry->log_position = max_u64(entry->log_position, log_position);
    if (entry->has_removal)
        entry->removal_position = entry->log_position;
    entry->has_removal = false;
    if (entry->expires_at_ms && !entry->dropped && entry_date_is_early(entry, instant_now()))
        maintenance_visit_in(entry, 0);

    const struct filter *filter = entry->filter;
    int64_t from_ms = INT64_MAX;
    if (filter_unwritten_bytes(filter, SMALL_WRITE_KEYS) >= SLOW_UNWRITTEN_BYTES)
        from_ms = INT64_MIN;
    else if (entry->windowed && filter_unwritten_bytes(filter, SIZE_MAX) >= SLOW_UNWRITTEN_BYTES)
        from_ms = filter_next_generation_ms(filter);
    if (entry->slow_from_ms != from_ms)
        entry->slow_from_ms = from_ms;
}

void entry_begin_read(struct access *access, struct entry *entry)
{
    if (!access->transaction)
        rwlock_read(&entry->lock);
    else if (access->transaction->scope >= TRANSACTION_WRITES)
        entry_begin_write(access, entry);
}

void entry_end_read(struct access *access, struct entry *entry)
{
    if (!access->transaction)
        rwlock_end_read(&entry->lock);
}

static void lock_to_write(struct access *access, struct entry *entry)
{
    access->has_closed_gates = !access->gate && (access->is_long || entry_is_slow(entry, true));
    if (access->has_closed_gates) {
        gate_close(&access->engine->gate);
        gate_close(&entry->gate);
        gate_await_empty(&access->engine->gate);
        gate_await_empty(&entry->gate);
    }
    rwlock_write(&entry->lock);
}

void entry_begin_write(struct access *access, struct entry *entry)
{
    struct transaction *transaction = access->transaction;
    if (transaction) {
        assert(transaction->scope == TRANSACTION_CATALOG || transaction_holds(transaction, entry));
        transaction_hold(transaction, entry);
    } else {
        engine_await_memory(access, 0, entry); /* it may have grown since the write began */
        lock_to_write(access, entry);
    }
}

void entry_end_write(struct access *access, struct entry *entry)
{
    if (access->transaction)
        return;
    entry_note_write(entry, 0);
    rwlock_end_write(&entry->lock);
    if (access->has_closed_gates) {
        gate_open(&entry->gate);
        gate_open(&access->engine->gate);
    }
    access->has_closed_gates = false;
}

void entries_lock_pair(struct access *access, struct entry *to_write, struct entry *to_read)
{
    for (;;) {
        lock_to_write(access, to_write);
        if (to_read == to_write || rwlock_read_soon(&to_read->lock))
            return;
        entry_end_write(access, to_write);
        rwlock_read(&to_read->lock);
        rwlock_end_read(&to_read->lock);
    }
}

void access_throttle(struct access *access, enum write_size size)
{
    if (access->engine->store && !access->transaction && !access->gate)
        store_throttle(access->engine->store, size);
}
