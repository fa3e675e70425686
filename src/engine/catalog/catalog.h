/* catalog.h: filters by name, with a section for each file that implements it. Any thread may call.
 *
 * A filter from engine_load_file() refuses every change here with STATUS_READ_ONLY. */
#pragma once

#include "base/text.h"
#include "engine/entry.h"

enum { ENGINE_MAX_NAME_BYTES = 65536 };

static inline enum status fail_no_such_filter(struct bytes name)
{
    return fail_with(STATUS_NOT_FOUND, "no such filter %s", text_quote(name).text);
}

/* ---- listing.c ---- */

struct entry *engine_find(struct access *access, struct bytes name); /* NULL if there is none */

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

/* ---- registry.c, deadline.c ---- */

/* Lock-free; rises whenever a name starts or stops meaning some entry, or gets an expiry. While it
 * stands still, an entry with no expiry that was found after reading it is what its name means. */
uint64_t engine_catalog_version(const struct engine *engine);

int64_t entry_expires_at_ms(const struct entry *entry); /* lock-free; 0 if never */

/* ---- trust.c ---- */

/* Each fails where damage took the filter, or may have taken one of this name. */
enum status entry_check_sound(const struct entry *entry);
enum status engine_check_unknown(struct access *access, struct bytes name);

/* The same, and wherever else "absent" could not be trusted. Ask before answering a lookup. */
enum status entry_check(const struct entry *entry);
enum status engine_check_missing(struct access *access, struct bytes name);

/* ---- create.c ---- */

/* STATUS_EXISTS if the name is taken. *out, if asked for, is a new reference. */
enum status engine_create(struct access *access, struct bytes name, const struct filter_spec *spec,
                          struct entry **out);

/* Blocks until `filter` is stored and placed, then makes `name` mean it in one step. Takes the
 * filter, even on failure, unless it is borrowed. Refuses to replace a filter with other keys. */
enum status engine_install(struct access *access, struct bytes name, struct filter *filter,
                           unsigned flags);

/* Reads a filter file and installs it read-only. On failure the name keeps its filter. */
enum status engine_load_file(struct engine *engine, struct bytes name, const char *path);

/* Puts an empty filter with the same settings and expiry in its place, in one step. */
enum status engine_clear(struct access *access, struct bytes name);

/* ---- changes.c ---- */

/* STATUS_NOT_FOUND if there is no such filter, as below. */
enum status engine_drop(struct access *access, struct bytes name);

/* Takes back a creation whose first write was refused, unless the filter has been used since. It
 * leaves the status message as it is. */
void engine_drop_if_unused(struct access *access, struct bytes name, struct entry *entry);

/* Drops every filter but the read-only ones. */
enum status engine_flush(struct access *access);

/* Keeps the expiry. Without `replace`, STATUS_EXISTS if `to` is taken, even by `from`. */
enum status engine_rename(struct access *access, struct bytes from, struct bytes to, bool replace);

/* ---- expiry.c ---- */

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

/* ---- transfer.c: chunks may each come from another thread, and cursors are below 2^53 ---- */

/* Appends the chunk at `cursor`, which starts at 0, and gives the cursor that goes with it and
 * asks for the next. After the last chunk comes an empty one with cursor 0. Writes may go on, and
 * the latest chunk may be asked for again. STATUS_BUSY if the dump was given up (dumps.c). */
enum status engine_dump(struct access *access, struct entry *entry, uint64_t cursor,
                        struct buffer *chunk, uint64_t *next_cursor);

/* Takes the pairs that engine_dump() gave, in order. The last one blocks as engine_install() does,
 * and until then the name keeps its meaning. STATUS_NOT_FOUND if the chunk is not a first one and
 * no restore is waiting for it. A restore is given up when another begins for its name, at a flush,
 * or when no chunk comes.
 *
 * With a `kind` this is RedisBloom's LOADCHUNK, which takes only a dump of that kind
 * (STATUS_WRONG_KIND) and replaces nothing (STATUS_EXISTS). */
enum status engine_restore(struct access *access, struct bytes name, const enum filter_kind *kind,
                           uint64_t cursor, struct bytes chunk);

/* For the calls of store/backup.h. STATUS_UNSUPPORTED without a data directory. */
enum status engine_store_to_back_up(struct engine *engine, struct store **out);

/* ---- For src/engine ---- */

/* Drops a filter that has expired, or logs a later date for one whose date is early. Blocks. */
enum status catalog_settle_expiry(struct access *access, struct entry *entry);

/* Whether engine_install() would refuse the name: ask before minutes of reading or writing. */
enum status catalog_check_replaceable(struct access *access, struct bytes name, unsigned flags,
                                      struct key_format format);

struct store_catalog catalog_for_store(struct engine *engine); /* storing.c */
