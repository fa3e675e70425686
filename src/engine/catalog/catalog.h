/* catalog.h: dropping, renaming, expiring and listing filters. Any thread may call.
 *
 * A filter from engine_load_file() refuses every change here with STATUS_READ_ONLY. */
#pragma once

#include "engine/engine.h"

/* STATUS_NOT_FOUND if there is no such filter, as below. */
enum status engine_drop(struct access *access, struct bytes name);

/* Takes back a creation whose first write was refused, unless the filter has been used since. It
 * leaves the status message as it is. */
void engine_drop_if_unused(struct access *access, struct bytes name, struct entry *entry);

/* Drops every filter but the read-only ones. */
enum status engine_flush(struct access *access);

/* Keeps the expiry. Without `replace`, STATUS_EXISTS if `to` is taken, even by `from`. */
enum status engine_rename(struct access *access, struct bytes from, struct bytes to, bool replace);

/* Puts an empty filter with the same settings and expiry in its place, in one step. */
enum status engine_clear(struct access *access, struct bytes name);

/* All that are given must hold. No expiry counts as later than any. */
enum expiry_conditions {
    EXPIRY_IF_NONE = 1,
    EXPIRY_IF_SET = 2,
    EXPIRY_IF_LATER = 4,
    EXPIRY_IF_EARLIER = 8,
};

/* A time that has passed drops the filter. *changed says whether the conditions held. */
enum status engine_expire(struct access *access, struct bytes name, int64_t at_unix_ms,
                          unsigned conditions, bool *changed);
enum status engine_persist(struct access *access, struct bytes name, bool *changed);

uint64_t engine_count(struct access *access);

/* Both arguments are borrowed. It may call entry_*() functions, and no engine_*() one. */
typedef void engine_visit_fn(void *context, struct bytes name, struct entry *entry);

/* Visits about `n_wanted` filters from `cursor` on, and returns the next cursor. A scan starts and
 * ends at 0, and visits exactly once each name that is there throughout. Cursors are below 2^53. */
uint64_t engine_scan(struct access *access, uint64_t cursor, uint64_t n_wanted,
                     engine_visit_fn *visit, void *context);

/* For a visitor: the highest cursor from which a scan still visits the entry. */
uint64_t entry_scan_place(const struct entry *entry);

/* A whole scan, in steps between which the catalog may change. */
void engine_each(struct access *access, engine_visit_fn *visit, void *context);
