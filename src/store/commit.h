/* commit.h: operations on stored filters, gathered in a buffer for store_append().
 *
 * Recovery finds all of a record's operations or none. Each call adds a whole operation, or fails
 * for want of memory or disk and adds nothing, so make it before the change that it describes. A
 * name that passes to another filter needs a record_drop() of its holder first. Operations on a
 * filter that was dropped are ignored. */
#pragma once

#include "base/rwlock.h"
#include "filter/filter.h"

/* What the store knows of one filter. The caller keeps it beside the filter and its lock, starts
 * it with store_enrol() or copies it from recovery, and otherwise leaves it to the store. */
struct stored {
    uint64_t id;
    bool lost;          /* damage took its keys: the filter is a placeholder, never to be asked */
    uint64_t n_changes; /* under the filter's lock */
    int64_t kept_until_ms; /* its expiry on filter_clock_ms(): set it before record_expiry() */
    struct stored_file {
        uint64_t number; /* 0 if the filter has no file of its own */
        uint64_t checksum, size_bytes, stamp;
        uint64_t n_changes; /* the file is current while this equals the filter's */
    } file;
    struct {
        uint64_t number, size_bytes; /* as in `file`, which a snapshot may change meanwhile */
        struct stored *next;
    } saving;
};

/* `filter` is fresh from filter_new(). */
enum status record_create(struct buffer *record, const struct stored *stored, struct bytes name,
                          const struct filter *filter);

/* As record_create(), for a filter that store_save_filter() wrote and nothing has changed since. */
enum status record_adopt(struct buffer *record, const struct stored *stored, struct bytes name);

enum status record_drop(struct buffer *record, const struct stored *stored);
enum status record_rename(struct buffer *record, const struct stored *stored, struct bytes name);
enum status record_expiry(struct buffer *record, const struct stored *stored,
                          int64_t expires_at_ms); /* 0 is never */
enum status record_flush(struct buffer *record);  /* drops every filter */

/* Between these two, under the write lock, pass `record` itself to the filter as its `effects`.
 * The second returns the effects, valid until `record` grows; if there are none it takes the
 * operation out again. */
enum status record_begin_effects(struct buffer *record, const struct stored *stored, size_t *mark);
struct bytes record_end_effects(struct buffer *record, struct stored *stored, size_t mark);
