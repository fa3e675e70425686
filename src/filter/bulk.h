/* bulk.h: filling a new filter on all cores. */
#pragma once

#include "filter/filter.h"

enum { BULK_BATCH_KEYS = 16384 }; /* what a source gives at once, for full speed */
#define BULK_SPARE_BYTES GiB      /* a usual limit for a source */

struct digest_range {
    uint64_t first, last;
};

#define ALL_DIGESTS ((struct digest_range){0, UINT64_MAX})

typedef void digests_fn(void *context, const uint64_t *digests, size_t n_keys);

/* Digests that can be read more than once. Only a Bloom filter takes repeats, which n_keys omits.
 */
struct digest_source {
    uint64_t n_keys;
    /* Gives out each digest of the range once, and perhaps others, from one team of OpenMP's. */
    enum status (*visit)(void *context, struct digest_range range, digests_fn *take, void *taker);
    void *context;
    uint64_t n_ranges; /* it holds them in this many equal ranges, and can skip whole ones */
    uint64_t
        spare_bytes; /* what a build may use to hold digests: with more, it visits less often */
};

/* Adds to the first layer, in any order, and makes no effects. A static filter is filled only once.
 * Keys past the capacity give STATUS_FULL, and windowed or grown filters STATUS_WRONG_KIND. After
 * any other failure the filter is fit only to be freed. */
enum status bulk_fill(struct filter *filter, const struct digest_source *source);

/* The same from an array. Give it a million keys or more at a time for full speed. */
enum status bulk_add(struct filter *filter, const uint64_t *digests, size_t n_keys);
