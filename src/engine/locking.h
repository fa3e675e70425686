/* locking.h: how the engine's calls take entries' locks, alone or inside a transaction. */
#pragma once

#include "engine/durable.h"
#include "engine/state.h"

void entry_begin_read(struct access *access, struct entry *entry);
void entry_end_read(struct access *access, struct entry *entry);
void entry_begin_write(struct access *access, struct entry *entry);
void entry_end_write(struct access *access, struct entry *entry);

/* Outside a transaction: never waits long for one while it holds the other. They may be the same,
 * which is then only write-locked. */
void entries_lock_pair(struct access *access, struct entry *to_write, struct entry *to_read);

/* Waits if the log is far behind, unless the caller holds locks or must not wait. */
void access_throttle(struct access *access, enum write_size size);

static inline enum write_size write_size_of(const struct keys *keys)
{
    return keys->n_keys > SMALL_WRITE_KEYS ? WRITE_BULK : WRITE_SMALL;
}

/* ---- What a transaction holds ---- */

/* Write-locks `entry` until the commit, unless that is done. The second locks as the scope needs,
 * and gives up if somebody holds it for long. */
void locking_hold(struct transaction *transaction, struct entry *entry);
bool locking_try_hold(struct transaction *transaction, struct entry *entry);
bool locking_holds(const struct transaction *transaction, const struct entry *entry);

/* Lets go of a dropped entry early, so that its memory can serve the rest of the transaction. */
void locking_let_go(struct transaction *transaction, struct entry *entry);

void locking_note_commit(struct transaction *transaction, uint64_t log_position);
/* Of those that are locked for reading, only the first `n_bindings`. */
void locking_unlock_all(struct transaction *transaction, size_t n_bindings);
