/* groups.h: keys taken in runs, such as the n-grams of a document. Any thread may call. */
#pragma once

#include "engine/engine.h"

/* Lookups in the filter wait while a group is added: this many keys take a fraction of a second. */
enum { GROUP_MAX_ADDED_KEYS = 1 << 22 };

/* Group i is keys [offsets[i], offsets[i + 1]). `offsets` (uint32) is borrowed, and unaligned. */
struct groups {
    size_t n_groups;
    const char *offsets;
};

/* Checks that the offsets start at 0, never fall, and end at `n_keys`. */
enum status groups_from_offsets(struct bytes offsets, size_t n_keys, struct groups *out);

/* `hits` gets a uint32 for each group, and needs no alignment. Blocks as engine_query() does. */
enum status engine_query_groups(struct access *access, struct entry *entry, const struct keys *keys,
                                struct groups groups, void *hits);

/* In order, and each in one step: counts a group's hits, and adds it if they are at most
 * `max_seen_share` of its keys. `added` is a bitmap of the groups. On failure, both outputs are
 * valid for the *n_applied groups before it. STATUS_BUSY is as for engine_add(). */
enum status engine_add_groups(struct access *access, struct entry *entry, const struct keys *keys,
                              struct groups groups, double max_seen_share, uint8_t *added,
                              void *hits, size_t *n_applied);
