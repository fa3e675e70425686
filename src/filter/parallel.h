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

enum { N_STRIPES = 64, PARALLEL_MAX_KEYS = 65536 };

void stripes_init(struct stripe_lock *locks);

/* Calls `visit` under the lock of each stripe whose bit is in `wanted`, from `first` on. It passes
 * over those that are taken, so a thread that lost its core holds up only its own stripe. */
void stripes_visit(struct stripe_lock *locks, uint64_t wanted, unsigned first,
                   void (*visit)(void *context, unsigned stripe), void *context);

struct bulk {
    struct stripe_lock locks[N_STRIPES];
    struct filter *filter;
    uint64_t n_keys;
    struct buffer deferred; /* what fill() leaves for end_fill() */
};

/* An add of at most PARALLEL_MAX_KEYS. */
struct striped_add {
    const uint64_t *digests;
    size_t n_keys;
    struct buffer scratch; /* the layout's; keep it for the next add, and free it after the last */
};

struct parallel_writes {
    /* For a bulk fill (bulk.h), which gives no answers. */
    void (*fill)(struct bulk *bulk, const uint64_t *digests, size_t n_keys); /* 1 to a batch */
    enum status (*end_fill)(struct bulk *bulk);                              /* may be NULL */

    /* If each stripe meets the adds in one order, then answers, bits and effects are those of the
     * adds made one after another. A layout may leave all the rest NULL. */
    uint64_t (*room)(const struct filter *filter);    /* for all the adds: ask before any begins */
    size_t (*key_bytes)(const struct filter *filter); /* about, of scratch and effects */
    /* Sorts, and changes nothing in the filter. Unless it is given up then, all the rest follow. */
    enum status (*begin)(struct striped_add *add, struct filter *filter, struct buffer *effects);
    void (*visit)(struct striped_add *add, unsigned stripe);   /* each, from any thread */
    void (*answer)(struct striped_add *add, uint8_t *was_new); /* and appends the effects */
    void (*finish)(struct striped_add *add);                   /* one add at a time */
};

extern const struct parallel_writes bloom_parallel, cuckoo_parallel;
