/* groups.h: the conditional add, of groups of keys that were not seen before. */
#pragma once

#include "filter/filter.h"

enum { GROUPS_AMPLE_KEYS = 1 << 17 }; /* what a call needs for full speed on many threads */

/* The arrays are borrowed. Those that are void hold little-endian numbers, and may be unaligned. */
struct group_add {
    size_t n_groups;
    const void *offsets;     /* n_groups + 1 uint32: group i has offsets[i + 1] - offsets[i] keys */
    const uint64_t *digests; /* the first key of group `n_applied`, with which it moves on */
    double max_seen_share;
    const void *receipts; /* a uint64 for each group, or NULL */
    unsigned n_threads;   /* at most, with the caller's; 0 is as 1 */

    uint8_t *added;   /* a bitmap of the groups; its other bits are left as they are */
    void *hits;       /* a uint32 for each group */
    size_t n_applied; /* the group to start at, and afterwards the first that has no answer */
};

/* With the result of taking the groups in order: counts a group's keys that are present, and adds
 * it whole if they are at most `max_seen_share` of it. Stops at the first group that does not fit,
 * as filter_add_whole() refuses it.
 *
 * A group that is added leaves its receipt in the filter, as keys that use up capacity. A group
 * whose keys and receipt are all present was added before, and is reported as added again. So a
 * repeat gets the same verdicts, though not the same hits. A group with no keys leaves none. */
enum status filter_add_groups(struct filter *filter, struct group_add *add, struct buffer *effects);

/* One step of that: at least one group, and otherwise about a millisecond's work at most. */
enum status filter_add_some_groups(struct filter *filter, struct group_add *add,
                                   struct buffer *effects);

enum { RECEIPT_MAX_KEYS = 64 };

/* How many keys a receipt takes in a filter with this spec's error rate. */
unsigned filter_receipt_keys(double error_rate);
