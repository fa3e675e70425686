/* quick.h: calls from a thread that must not wait, such as an event loop.
 *
 * It asks first whether the calls on some names would be quick. If not, it leaves them to a thread
 * that may block, which needs none of this. */
#pragma once

#include "engine/entry.h"
#include "engine/transaction.h"

/* On true, calls within `scope` on these names wait neither for the disk, nor for memory, nor
 * behind a long holder of a lock, until quick_end(), which must follow soon. `names` is borrowed
 * until then. `as_transaction` is for a caller that will use engine_begin(). */
bool quick_begin(struct access *access, enum transaction_scope scope, const struct bytes *names,
                 size_t n_names, bool as_transaction);
void quick_end(struct access *access); /* does nothing without the above */

/* The same for lookups in an entry that the caller has kept. */
bool quick_begin_lookups(struct access *access, struct entry *entry);

/* Makes long holders wait for lookups that outlast their quick_end(), and holds a reference. */
void quick_retain(struct entry *entry);
void quick_release(struct entry *entry);
