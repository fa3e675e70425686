/* transaction.h: several calls as one step that no other caller sees into, and one log commit.
 *
 * One thread begins, makes its calls through the same access, and commits. It must not use a
 * batcher in between. There is no rollback: a call that fails leaves the others standing. */
#pragma once

#include "engine/access.h"

/* Each allows what those before it do, except that writes cannot list. */
enum transaction_scope {
    TRANSACTION_READS,   /* finds, lookups, info and dumps, of the names given */
    TRANSACTION_LISTS,   /* counting and scanning names, while changes to the catalog wait */
    TRANSACTION_WRITES,  /* adds, deletes, merges and engine_create(), of the names given */
    TRANSACTION_CATALOG, /* anything: changes in catalog.h need this. One runs at a time */
};

/* Blocks for the locks. `names` may repeat or mean nothing, and is borrowed until the commit. Work
 * on other names goes on beside it. The time stands still for expiry. */
enum status engine_begin(struct access *access, enum transaction_scope scope,
                         const struct bytes *names, size_t n_names);

/* Raises access->log_position. If the commit cannot be logged, engine_durability() says so. */
void engine_commit(struct access *access);

/* For src/engine. Every change to the catalog is a transaction: the caller's, or else one kept in
 * `own`, for at most two names. */
void transaction_begin_change(struct access *access, struct transaction *own,
                              const struct bytes *names, size_t n_names);
void transaction_end_change(struct access *access, struct transaction *own);
