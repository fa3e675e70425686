/* groups.h: adding groups of keys, each only if it is mostly new. Any thread may call. */
#pragma once

#include "engine/engine.h"

/* Lookups in the filter wait while a group is added: this many keys take a fraction of a second. */
enum { GROUP_MAX_ADDED_KEYS = 1 << 22 };

/* In order, and each in one step: counts a group's hits, and adds it if they are at most
 * `max_seen_share` of its keys. `added` is a bitmap of the groups. On failure, both outputs are
 * valid for the *n_applied groups before it. STATUS_BUSY is as for engine_add(). */
enum status engine_add_groups(struct access *access, struct entry *entry, const struct keys *keys,
                              struct groups groups, double max_seen_share, uint8_t *added,
                              void *hits, size_t *n_applied);
