/* groups.h: keys taken in runs, such as the n-grams of a document. Pure functions. */
#pragma once

#include "base/bytes.h"
#include "base/status.h"

/* Group i is keys [offsets[i], offsets[i + 1]). `offsets` (uint32) is borrowed, and unaligned. */
struct groups {
    size_t n_groups;
    const char *offsets;
};

/* Checks that the offsets start at 0, never fall, and end at `n_keys`. */
enum status groups_from_offsets(struct bytes offsets, size_t n_keys, struct groups *out);

size_t groups_find(struct groups groups, size_t key); /* the group that has it */

enum { GROUP_PAIR_BYTES = 2 * sizeof(uint32_t) };

/* From a uint32 for each group to two: its hits and its keys. Both may start at one address. */
void groups_pair_hits(struct groups groups, const void *hits, void *pairs);

static inline size_t groups_first_key(struct groups groups, size_t group)
{
    return load_u32(groups.offsets + group * sizeof(uint32_t));
}
