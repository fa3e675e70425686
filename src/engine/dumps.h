/* dumps.h: filters that are being read in chunks, and what writes change meanwhile.
 *
 * A dump is a loose copy, as a snapshot is, and each chunk brings the effects since the one before.
 * It belongs to no connection, and holds no reference. Any thread may call. */
#pragma once

#include "engine/access.h"

/* Under the entry's read lock, as engine_dump(). */
enum status dumps_chunk(struct entry *entry, uint64_t cursor, struct buffer *chunk,
                        uint64_t *next_cursor);

/* Under its write lock. Note every change, with its effects if they were wanted. */
bool dumps_want_effects(const struct entry *entry);
void dumps_note_change(struct entry *entry, struct bytes effects);

/* Effects may take a quarter of `memory`, which may be NULL. */
void dumps_init(struct engine *engine, struct budget *memory);
void dumps_end_all(struct entry *entry); /* before it is freed */
int64_t
dumps_end_idle(struct engine *engine); /* returns the Unix time to call again, or INT64_MAX */
