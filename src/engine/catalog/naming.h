/* naming.h: the steps that changes to the catalog are made of, for use inside such a change.
 *
 * A change first does all that can fail, its log commit included, and then the steps that cannot,
 * so that it happens whole or not at all. */
#pragma once

#include "base/text.h"
#include "engine/locking.h"

/* ---- May fail ---- */

/* *out is borrowed, and NULL if the name means nothing. Drops a filter that has expired. */
enum status naming_find(struct access *access, struct bytes name, struct entry **out);

/* As naming_find(), for a name that the caller will change, or give to another filter. */
enum status naming_find_changeable(struct access *access, struct bytes name, struct entry **out);

/* As naming_find_changeable(), but STATUS_NOT_FOUND if the name means nothing. */
enum status naming_find_existing(struct access *access, struct bytes name, struct entry **out);

/* For engine_install(): a file may replace only a file, a stored filter only a stored one, and
 * either only with the same keys. The second needs no change begun, and lets a refusal come before
 * minutes of reading or writing. */
enum status naming_find_replaceable(struct access *access, struct bytes name, unsigned flags,
                                    struct key_format format, struct entry **out);
enum status naming_check_replaceable(struct access *access, struct bytes name, unsigned flags,
                                     struct key_format format);

/* Logs and drops. NULL is fine. */
enum status naming_drop(struct access *access, struct entry *entry);

/* A copy of `name`, charged to the memory limit with the entry that will bear it. */
enum status naming_copy(struct engine *engine, struct bytes name, struct bytes *out);

/* ---- Cannot fail ---- */

void naming_free_copy(struct engine *engine, struct bytes copy); /* all zeros is fine */

/* Takes `copy` and the caller's reference. The entry is locked for writing, or unshared. */
void naming_link(struct entry *entry, struct bytes copy);

/* Takes `copy`, as the entry's name from now on. */
void naming_move(struct entry *entry, struct bytes copy);

/* Takes the name from `entry`, which takes no more writes, and releases the catalog's reference.
 * The first gives the name to `successor` as naming_link() would, with `kept_bytes` as for
 * entry_refund(). */
void naming_succeed(struct access *access, struct entry *entry, uint64_t kept_bytes,
                    struct entry *successor);
void naming_unlink(struct access *access, struct entry *entry);

/* Takes `empty`, and with it all names but the files' in one step. The transaction then owes
 * naming_drop_flushed(), which inside one leaves in the list those that others have locked. */
void naming_flush(struct access *access, struct names empty);
void naming_drop_flushed(struct access *access, struct entry **flushed);

/* The entry is locked for writing, or unshared. A recovered one is kept, out of sight, until its
 * stored.kept_until_ms: the clock may be wrong. */
void naming_set_expiry(struct entry *entry, int64_t at_ms);
void naming_expire_at(struct entry *entry, struct instant at);
void naming_set_hidden(struct entry *entry, bool hidden);

/* From 0 to 35 million years, so that adding a time cannot overflow. */
static inline int64_t expiry_left_ms(int64_t at_ms, struct instant now)
{
    return at_ms <= now.unix_ms
               ? 0
               : (int64_t)min_u64((uint64_t)at_ms - (uint64_t)now.unix_ms, UINT64_C(1) << 60);
}

static inline struct instant expiry_instant(int64_t at_ms)
{
    struct instant now = instant_now();
    return (struct instant){at_ms, now.steady_ms + expiry_left_ms(at_ms, now)};
}

static inline enum status naming_fail_missing(struct bytes name)
{
    return fail_with(STATUS_NOT_FOUND, "no such filter %s", text_quote(name).text);
}

static inline enum status naming_fail_taken(struct bytes name)
{
    return fail_with(STATUS_EXISTS, "a filter named %s exists", text_quote(name).text);
}
