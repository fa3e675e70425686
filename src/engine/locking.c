/* locking.c: the locks that a transaction keeps, and those that single calls take. */
#include "engine/locking.h"

#include <assert.h>
#include <utlist.h>

#include "engine/dumps.h"
#include "engine/memory.h"
#include "engine/parts.h"

#define PART locking

static void end_hold(struct entry *entry, uint64_t log_position)
{
    durable_end_hold(entry, log_position);
    deadline_end_hold(entry);
    entry_note_size(entry);
}

/* ---- What a transaction holds ---- */

bool locking_holds(const struct transaction *transaction, const struct entry *entry)
{
    uint32_t holder = atomic_load_explicit(&WHOLE_ENTRY(entry)->holder, memory_order_relaxed);
    return holder != 0 && holder == transaction->number;
}

bool locking_try_hold(struct transaction *transaction, struct entry *entry)
{
    if (locking_holds(transaction, entry))
        return true;
    bool writes = transaction->scope >= TRANSACTION_WRITES;
    if (!(writes ? rwlock_write_soon : rwlock_read_soon)(&entry->lock))
        return false;
    entry_retain(entry);
    if (transaction->is_long)
        gate_close(&entry->gate);
    if (writes) {
        static _Atomic uint32_t last_number;
        while (transaction->number == 0)
            transaction->number = ++last_number;
        atomic_store_explicit(&WHOLE_ENTRY(entry)->holder, transaction->number,
                              memory_order_relaxed);
        DL_APPEND(transaction->held, ENTRY_PART(entry));
    }
    return true;
}

void locking_hold(struct transaction *transaction, struct entry *entry)
{
    while (!locking_try_hold(transaction, entry)) /* entries have no order: see state.h */
        ;
}

static void unlock(struct transaction *transaction, struct entry *entry)
{
    if (transaction->scope < TRANSACTION_WRITES) {
        rwlock_end_read(&entry->lock);
    } else {
        /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): it misreads the list */
        DL_DELETE(transaction->held, ENTRY_PART(entry));
        atomic_store_explicit(&WHOLE_ENTRY(entry)->holder, 0, memory_order_relaxed);
        rwlock_end_write(&entry->lock);
    }
    if (transaction->is_long)
        gate_open(&entry->gate);
    entry_release(entry);
}

void locking_let_go(struct transaction *transaction, struct entry *entry)
{
    /* Its file must stay until the commit that names it is logged. */
    if (!durable_is_saving(entry))
        unlock(transaction, entry);
}

void locking_unlock_all(struct transaction *transaction, size_t n_bindings)
{
    while (transaction->held)
        unlock(transaction, ENTRY_OF(transaction->held));
    for (size_t i = 0; transaction->scope < TRANSACTION_WRITES && i < n_bindings; i++)
        if (transaction->claims.bindings[i].entry)
            unlock(transaction, transaction->claims.bindings[i].entry);
}

void locking_note_commit(struct transaction *transaction, uint64_t log_position)
{
    for (struct hold *hold = transaction->held; hold; hold = hold->next) {
        end_hold(ENTRY_OF(hold), log_position);
        durable_end_save(ENTRY_OF(hold));
    }
}

/* ---- Single calls ---- */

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
    if (!access->gate && !access->is_freeing)
        dumps_keep_up(entry);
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
        assert(transaction->scope == TRANSACTION_CATALOG || locking_holds(transaction, entry));
        locking_hold(transaction, entry);
    } else {
        engine_await_memory(access, 0, entry); /* it may have grown since the write began */
        lock_to_write(access, entry);
    }
}

void entry_end_write(struct access *access, struct entry *entry)
{
    if (access->transaction)
        return;
    end_hold(entry, 0);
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
