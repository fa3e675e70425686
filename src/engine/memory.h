/* memory.h: the filters' memory, and waiting for that of dropped ones. Any thread may call. */
#pragma once

#include "engine/access.h"

struct filter_memory engine_filter_memory(struct engine *engine); /* for engine_install() */

/* A dropped filter's share of the limit is free at once, but its pages go only after its last user.
 * So call this before a write, with no entry retained: it blocks while those pages and
 * `extra_bytes` more would pass the limit. `own` is for a caller that retains one after all. */
void engine_await_memory(struct access *access, uint64_t extra_bytes, const struct entry *own);

/* Lock-free. Whether somebody is waiting, or would wait, for the entry's last user to let go. */
bool entry_is_wanted_back(const struct entry *entry);

/* ---- For src/engine ---- */

bool memory_is_overcommitted(const struct engine *engine); /* a write would wait; lock-free */

/* Gives back the filter's share of the memory limit, less `kept_bytes`, ahead of its freeing. The
 * filter must be locked or unshared, and take no more writes. */
void memory_refund(struct entry *entry, uint64_t kept_bytes);

void memory_discard(struct entry *entry);    /* releases one that never got a name; NULL is fine */
bool memory_free_one(struct engine *engine); /* blocks; false if no entry waits to be freed */
