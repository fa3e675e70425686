/* merge.h: the union of two filters of one shape, a slice at a time. */
#pragma once

#include "filter/filter.h"

/* A merge in progress. Only `done` is for the caller. */
struct merge {
    bool done;
    size_t n_layers, layer;
    uint64_t line, n_set_bits, n_keys_before;
};

/* Changes nothing. STATUS_WRONG_KIND or STATUS_INVALID names the difference. `into` may have grown
 * further than `from`. If only one is salted, it will gain twins (twins.h). */
enum status merge_begin(const struct filter *into, const struct filter *from, struct merge *out);

/* Takes in at most 256 KiB. Call it with the same two filters until merge->done; both may take
 * writes between calls. `into` then holds every key that `from` held at merge_begin(), and
 * filter_stats() gives its key count and rate as estimated from the bits. A failed call changes
 * nothing. */
enum status merge_step(struct merge *merge, struct filter *into, const struct filter *from,
                       struct buffer *effects);
