/* parallel.h: what a layout provides so that several threads can write to one filter.
 *
 * A table is cut into stripes, each with a lock. A thread sorts its keys by stripe, and writes a
 * stripe's share under that lock. Nothing else may use the filter meanwhile. */
#pragma once

#include <pthread.h>

#include "filter/filter.h"

struct stripe_lock {
    _Alignas(LINE_BYTES) pthread_mutex_t mutex;
};

static inline void stripe_locks_init(struct stripe_lock *locks, size_t n_locks)
{
    for (size_t i = 0; i < n_locks; i++)
        locks[i].mutex = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
}

enum { BULK_STRIPES = 64, PARALLEL_STRIPES = 32, PARALLEL_MAX_KEYS = 16384 };

struct bulk {
    struct stripe_lock locks[BULK_STRIPES];
    struct filter *filter;
    uint64_t n_keys;
    struct buffer deferred; /* what fill() leaves for end_fill() */
};

/* One thread's add, of at most PARALLEL_MAX_KEYS. */
struct striped_add {
    const uint64_t *digests;
    size_t n_keys;
    struct buffer scratch; /* the layout's; keep it for the next add, and free it after the last */
};

struct parallel_writes {
    /* A bulk fill (bulk.h) gives no answers, so it may take the stripes in any order. */
    void (*fill)(struct bulk *bulk, const uint64_t *digests, size_t n_keys); /* 1 to a batch */
    enum status (*end_fill)(struct bulk *bulk);                              /* may be NULL */

    /* Adds take them in order. If none overtakes another, then answers, bits and effects are those
     * of the adds made one after another. A layout may leave all the rest NULL. */
    uint64_t (*room)(const struct filter *filter); /* for all the adds: ask before any begins */
    /* Sorts, and changes nothing in the filter. After STATUS_OK, visit every stripe and finish. */
    enum status (*begin)(struct striped_add *add, struct filter *filter, struct buffer *effects);
    void (*visit)(struct striped_add *add, unsigned stripe);
    void (*finish)(struct striped_add *add); /* needs a lock of its own, as one more stripe */
    void (*answer)(const struct striped_add *add, uint8_t *was_new); /* then this needs none */
};

extern const struct parallel_writes bloom_parallel, cuckoo_parallel;
