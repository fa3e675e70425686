/* commit.h: operations on stored filters, gathered in a buffer for store_append().
 *
 * Recovery finds all of a commit's operations or none. Each call adds a whole operation, or fails
 * for want of memory or disk and adds nothing, so make it before the change that it describes. A
 * name that passes to another filter needs a commit_add_drop() of its holder first. Operations on a
 * filter that was dropped are ignored. */
#pragma once

#include <errno.h>

#include "base/rwlock.h"
#include "filter/filter.h"

/* What the store knows of a filter that has a file of its own, or is about to. From malloc(). */
struct filed {
    uint64_t n_changes; /* under the filter's lock */
    struct stored_file {
        uint64_t number; /* 0 if there is none yet */
        uint64_t checksum, size_bytes, stamp;
        uint64_t n_changes; /* the file is current while this equals the filter's */
    } file;
    struct {
        uint64_t number, size_bytes; /* as in `file`, which a snapshot may change meanwhile */
        struct filed *next;
    } saving; /* the number is 0 unless store_end_save() is owed */
};

/* What the store knows of one filter. The caller keeps it beside the filter and its lock, starts
 * it with store_enrol() or takes it from recovery, and otherwise leaves it to the store. */
struct stored {
    uint64_t id : 63;
    bool lost : 1; /* damage took its keys: the filter is a placeholder, never to be asked */
    int64_t kept_until_ms; /* its expiry on filter_clock_ms(): set it before commit_add_expiry() */
    struct filed *filed; /* or NULL. Snapshots change it under the read lock; the caller frees it */
};

static inline struct stored_file stored_file(const struct stored *stored)
{
    return stored->filed ? stored->filed->file : (struct stored_file){0};
}

enum status stored_make_filed(struct stored *stored); /* unless it is there */

/* STATUS_IO if it is the disk that lacks the room. */
static inline enum status commit_reserve(struct buffer *commit, size_t size_bytes)
{
    errno = 0;
    if (buffer_reserve(commit, size_bytes))
        return STATUS_OK;
    return errno == ENOSPC ? STATUS_IO : STATUS_NO_MEMORY;
}

/* `filter` is fresh from filter_new(). */
enum status commit_add_create(struct buffer *commit, const struct stored *stored, struct bytes name,
                              const struct filter *filter);

/* As commit_add_create(), for a filter that store_save_filter() wrote and nothing has changed
 * since. */
enum status commit_add_adopt(struct buffer *commit, const struct stored *stored, struct bytes name);

enum status commit_add_drop(struct buffer *commit, const struct stored *stored);
enum status commit_add_rename(struct buffer *commit, const struct stored *stored,
                              struct bytes name);
enum status commit_add_expiry(struct buffer *commit, const struct stored *stored,
                              int64_t expires_at_ms); /* 0 is never */
enum status commit_add_flush(struct buffer *commit);  /* drops every filter */

/* Between these two, under the write lock, pass `commit` itself to the filter as its `effects`.
 * The second returns the effects, valid until `commit` grows; if there are none it takes the
 * operation out again. */
enum status commit_begin_effects(struct buffer *commit, const struct stored *stored, size_t *mark);
struct bytes commit_end_effects(struct buffer *commit, struct stored *stored, size_t mark);
