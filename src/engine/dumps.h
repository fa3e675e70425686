/* dumps.h: filters that are being read in chunks, and what writes change meanwhile.
 *
 * A dump is a loose copy, as a snapshot is, and each chunk brings the effects since the one before.
 * If its reader falls behind, the filter's writers make the next chunks, and spool them to the
 * disk. It belongs to no connection, and holds no reference. Any thread may call. */
#pragma once

#include "engine/access.h"

enum { DUMPS_MAX_SPOOLS = 32 }; /* each holds a file descriptor */

/* As engine_dump(). Takes the entry's read lock, unless the caller has it. */
enum status dumps_chunk(struct entry *entry, bool is_locked, uint64_t cursor, struct buffer *chunk,
                        uint64_t *next_cursor);

/* Before a write, with no lock held: blocks while it spools, until no dump is behind. */
void dumps_keep_up(struct entry *entry);
bool dumps_are_behind(const struct entry *entry); /* lock-free */

/* Under its write lock. Note every change, with its effects if they were wanted. */
bool dumps_want_effects(const struct entry *entry); /* without the lock, a hint */
void dumps_note_change(struct entry *entry, struct bytes effects);

/* Effects may take a quarter of `memory`, which may be NULL. */
void dumps_init(struct engine *engine, struct budget *memory);
void dumps_end_all(struct entry *entry); /* before it is freed */

/* Also closes the spools of those that ended. Returns the Unix time to call again, or INT64_MAX. */
int64_t dumps_end_idle(struct engine *engine);
