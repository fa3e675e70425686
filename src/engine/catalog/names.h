/* names.h: a hash table of names that can be scanned while it grows and shrinks. It has no lock.
 *
 * The top bits of a hash choose its bucket, so buckets lie in hash order at every size, and a
 * cursor is just a point in that order. The seed is secret, so clients cannot fill one bucket. */
#pragma once

#include "base/bytes.h"
#include "base/status.h"

/* Lies inside what it names. */
struct name {
    struct bytes text;
    uint64_t hash;
    struct name *next;
};

struct names {
    struct buckets {
        struct name **heads;
        unsigned bits;
    } table, old; /* during a resize, hashes from `n_moved` up are still in the old table */
    uint64_t n_moved;
    uint64_t n_names;
    uint64_t seed;
};

enum { NAMES_MAX_BUCKETS_PER_NAME = 4 };

enum status names_init(struct names *names, uint64_t seed);
void names_destroy(struct names *names);

struct name *names_find(const struct names *names, struct bytes text);
void names_insert(struct names *names, struct name *name); /* with `text` set, and not taken */
void names_remove(struct names *names, struct name *name);

/* Visits the names in the bucket at `cursor`, and returns the next cursor, or 0 after the last. */
uint64_t names_scan(struct names *names, uint64_t cursor, void (*visit)(void *, struct name *),
                    void *context);
void names_each(struct names *names, void (*visit)(void *, struct name *), void *context);

/* Call after each insert or remove: takes a short step toward a table that suits its names. Without
 * memory it stays as it is. */
void names_resize(struct names *names);
