/* steps.h: the steps that changes to the catalog are made of, for use inside such a change.
 *
 * A change first does all that can fail, its log commit included, and then the steps that cannot,
 * so that it happens whole or not at all. */
#pragma once

#include "engine/catalog/registry.h"
#include "engine/locking.h"

/* ---- May fail ---- */

/* *out is borrowed, and NULL if the name means nothing. Drops a filter that has expired. */
enum status step_find(struct access *access, struct bytes name, struct entry **out);

/* As step_find(), for a name that the caller will change, or give to another filter. */
enum status step_find_changeable(struct access *access, struct bytes name, struct entry **out);

/* As step_find_changeable(), but STATUS_NOT_FOUND if the name means nothing. */
enum status step_find_existing(struct access *access, struct bytes name, struct entry **out);

enum status step_drop(struct access *access, struct entry *entry); /* logs, and unlinks */

/* ---- Cannot fail ---- */

/* As registry_unlink(), after which `entry` takes no more writes, and loses the catalog's
 * reference. `kept_bytes` is as for memory_refund(). */
void step_unlink(struct access *access, struct entry *entry, uint64_t kept_bytes,
                 struct entry *successor);

/* Owed after registry_flush(). Inside a transaction it leaves those that others have locked. */
void step_drop_flushed(struct access *access, struct listed **flushed);

static inline enum status step_fail_taken(struct bytes name)
{
    return fail_with(STATUS_EXISTS, "a filter named %s exists", text_quote(name).text);
}
