/* edit.h: one hold of a filter's write lock, whose changes reach the log and the card within it. */
#pragma once

#include "engine/locking.h"

struct edit {
    struct access *access;
    struct entry *entry;
    struct buffer *effects; /* to pass to the filter; NULL if there is no log, card or dump */
    size_t mark;
};

/* Locks, so call access_throttle() first. On failure nothing is held; STATUS_BUSY says that the
 * entry was dropped. */
enum status edit_begin(struct edit *edit, struct access *access, struct entry *entry);
void edit_end(struct edit *edit);

/* The same, for a caller that takes the lock itself. */
enum status edit_open(struct edit *edit, struct access *access, struct entry *entry);
void edit_close(struct edit *edit);

/* Refuses what edit_begin() would, but for a dropped entry. Needs no lock. */
enum status edit_allowed(const struct entry *entry);
