/* locking.h: how the engine's calls take their locks, alone or inside a transaction. */
#pragma once

#include "engine/state.h"
#include "engine/transaction.h"

/* The keys handled under one hold of a filter's lock: some tens of microseconds. */
enum { SLICE_KEYS = 4096 };

/* ---- transaction.c ---- */

struct transaction {
    enum transaction_scope scope;
    bool is_long; /* it has closed the engine's gate, and that of each entry that it locks */
    struct instant now;
    struct buffer commit;
    struct entry *held;    /* write-locked and retained, in a list */
    struct entry *flushed; /* taken from the catalog in one step, and not yet marked as dropped */
    bool claims_all;       /* after a flush; these three are under the engine's names_lock */
    size_t n_bindings;
    struct binding {
        struct bytes name;
        struct entry *entry; /* what it meant at the start; unused by TRANSACTION_CATALOG */
    } * bindings;            /* by name */
    struct binding own_bindings[2];
};

/* Write-locks `entry` until the commit, unless that is done. */
void transaction_hold(struct transaction *transaction, struct entry *entry);
bool transaction_holds(const struct transaction *transaction, const struct entry *entry);
/* Lets go of a dropped entry early, so that its memory can serve the rest of the transaction. */
void transaction_let_go(struct transaction *transaction, struct entry *entry);

/* Borrowed until the commit or a change to the catalog; NULL if the name means nothing. */
struct entry *transaction_find(const struct access *access, struct bytes name);

/* Whether others must wait for the commit to learn what `name` means. */
bool transaction_claims(const struct transaction *transaction, struct bytes name);

/* Every change to the catalog is a transaction: the caller's, or else one kept in `own`, for at
 * most two names. */
void catalog_begin_change(struct access *access, struct transaction *own, const struct bytes *names,
                          size_t n_names);
void catalog_end_change(struct access *access, struct transaction *own);

/* ---- locking.c ---- */

/* False if a transaction claims the name. Otherwise *out is a new reference, or NULL. */
bool catalog_try_find(struct engine *engine, struct bytes name, struct entry **out);
struct entry *catalog_find(struct engine *engine, struct bytes name); /* waits for the claim */

/* For listing. Changes to the catalog wait meanwhile. */
void catalog_begin_read(struct access *access);
void catalog_end_read(struct access *access);

void entry_begin_read(struct access *access, struct entry *entry);
void entry_end_read(struct access *access, struct entry *entry);
void entry_begin_write(struct access *access, struct entry *entry);
void entry_end_write(struct access *access, struct entry *entry);

/* Outside a transaction: never waits long for one while it holds the other. They may be the same,
 * which is then only write-locked. */
void entries_lock_pair(struct access *access, struct entry *to_write, struct entry *to_read);

/* Call at the end of each hold of the write lock, with the position of its commit or 0. */
void entry_note_write(struct entry *entry, uint64_t log_position);

/* Whether touching its tables may take long, even with the lock free. Lock-free. */
bool entry_is_slow(const struct entry *entry, bool writes);
bool names_are_slow(struct engine *engine, const struct bytes *names, size_t n_names, bool writes);

/* Waits if the log is far behind, unless the caller holds locks or must not wait. */
void access_throttle(struct access *access, enum write_size size);

/* The server runs no write of more keys than this on an event loop. */
enum { SMALL_WRITE_KEYS = 32768 };

static inline enum write_size write_size_of(const struct keys *keys)
{
    return keys->n_keys > SMALL_WRITE_KEYS ? WRITE_BULK : WRITE_SMALL;
}
