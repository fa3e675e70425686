/* journal.h: the thread that writes the log. Any thread may call.
 *
 * Appends fill one buffer while the thread writes and syncs the other, so all that arrives during
 * one sync shares the next. A position counts the commit bytes that the directory has ever logged.
 * store.h describes the calls that it passes on. */
#pragma once

#include "store/room.h"
#include "store/store.h"

struct journal;

/* Where a segment begins. */
struct log_start {
    uint64_t segment, position;
};

/* Goes on at `position`, the end of `segment`, which it takes on STATUS_OK. Borrows `directory`. */
enum status journal_start(const struct directory *directory, uint64_t directory_id,
                          struct segment *segment, uint64_t position,
                          const struct store_options *options, struct journal **out);
enum status journal_stop(struct journal *journal);

struct room *journal_room(struct journal *journal);
enum status journal_writable(struct journal *journal);
uint64_t journal_append(struct journal *journal, struct buffer *commit);
bool journal_is_behind(struct journal *journal, enum write_size size);
void journal_throttle(struct journal *journal, enum write_size size);
enum durability journal_durability(struct journal *journal, uint64_t position);
void journal_watch(struct journal *journal, void (*notify)(void *context), void *context);
void journal_notify(struct journal *journal); /* calls the watcher */
void journal_stats(struct journal *journal, struct store_stats *out);

uint64_t journal_position(struct journal *journal); /* the end of the last commit; lock-free */

/* These block, are for one thread, and fail while the log is stuck on a full disk. */

/* Syncs up to `position`, whatever the policy. */
enum status journal_sync(struct journal *journal, uint64_t position);

/* Moves the log to a new segment, unless the present one is empty and in order. */
enum status journal_rotate(struct journal *journal, struct log_start *out);

/* Starts or ends room_lend(). */
enum status journal_lend_room(struct journal *journal, bool lends);
