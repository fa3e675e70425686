/* journal.h: the thread that writes the log. Any thread may call.
 *
 * Appends fill one buffer while the thread writes and syncs the other, so all that arrives during
 * one sync shares the next. A position counts the commit bytes that the directory has ever logged.
 * store.h has the calls for the store's user. */
#pragma once

#include "store/state.h"

/* Where a segment begins. */
struct log_start {
    uint64_t segment, position;
};

/* Sets the store's journal and room, or starts a stopped one again. Goes on at `position`, the end
 * of `segment`, which it takes on STATUS_OK. */
enum status journal_start(struct store *store, const struct store_options *options,
                          struct segment *segment, uint64_t position);
enum status journal_stop(struct journal *journal);
void journal_free(struct journal *journal); /* once it is stopped; NULL is fine */

uint64_t journal_append(struct journal *journal, struct buffer *commit);
enum durability journal_durability(struct journal *journal, uint64_t position);
void journal_notify(struct journal *journal); /* calls the watcher */
void journal_stats(struct journal *journal, struct store_stats *out);

uint64_t journal_position(struct journal *journal); /* the end of the last commit; lock-free */

/* These block, and fail while the log is stuck on a full disk. The last two are for one thread. */

/* Syncs up to `position`, whatever the policy. */
enum status journal_sync(struct journal *journal, uint64_t position);

/* Moves the log to a new segment, unless the present one is empty and in order. */
enum status journal_rotate(struct journal *journal, struct log_start *out);

/* Starts or ends room_lend(). */
enum status journal_lend_room(struct journal *journal, bool lends);
