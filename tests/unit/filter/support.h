/* support.h: numbered keys, and short ways to fill, ask and compare filters. */
#pragma once

#include <stdlib.h>

#include "base/bitmap.h"
#include "filter/filter.h"
#include "tests/unit/unit.h"

#define ABSENT_KEYS (UINT64_C(1) << 40) /* no test adds a key numbered from here on */

#define assert_at_most(value, limit)                                                               \
    do {                                                                                           \
        if (!((double)(value) <= (double)(limit)))                                                 \
            fail_msg("%s is %g, above %s, %g", #value, (double)(value), #limit, (double)(limit));  \
    } while (0)

/* Different numbers give different digests. */
static inline uint64_t digest_of(uint64_t key)
{
    return mix64((key + 1) * MIX_GOLDEN);
}

void *allocate(size_t size_bytes);                       /* zeroed */
uint64_t *digests_of(uint64_t first_key, size_t n_keys); /* the caller frees them */

struct filter *make_filter(struct filter_spec spec); /* its clocks stand still */
struct filter_stats stats_of(const struct filter *filter);

/* Each must succeed, and returns how many answers were set. */
size_t add_keys(struct filter *filter, uint64_t first_key, size_t n_keys, struct buffer *effects);
size_t delete_keys(struct filter *filter, uint64_t first_key, size_t n_keys,
                   struct buffer *effects);
size_t count_present(const struct filter *filter, uint64_t first_key, size_t n_keys);

/* Adds keys from `first_key` on until one is refused, and returns how many were not. */
size_t add_until_refused(struct filter *filter, uint64_t first_key, enum status *refusal);

/* The most hits among `n_probes` absent keys that a true rate of `rate` would plausibly give. */
double most_hits(double rate, uint64_t n_probes);

/* A Bloom filter's rate for ideal absent digests, computed from every bit of its tables. */
double rate_from_bits(const struct filter *filter);

struct filter *copy_filter(const struct filter *filter); /* through image.h */
void assert_filters_equal(const struct filter *a, const struct filter *b);
