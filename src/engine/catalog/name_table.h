/* name_table.h: a hash table of names that can be scanned while it grows and shrinks. It has no
 * lock.
 *
 * The top bits of a hash choose its bucket, so buckets lie in hash order at every size, and a
 * cursor is just a point in that order. The seed is secret, so clients cannot fill one bucket. */
#pragma once

#include "base/bytes.h"
#include "base/status.h"

/* Lies inside what it names. */
struct name {
    const char *data;
    uint32_t size, hash;
    struct name *next;
};

static inline struct bytes name_text(const struct name *name)
{
    return (struct bytes){name->data, name->size};
}

struct name_table {
    struct buckets {
        struct name **heads;
        unsigned bits;
    } table, old; /* during a resize, hashes from `n_moved` up are still in the old table */
    uint64_t n_moved;
    uint64_t n_names;
    uint64_t seed;
};

enum status name_table_init(struct name_table *names, uint64_t seed);
void name_table_destroy(struct name_table *names);

struct name *name_table_find(const struct name_table *names, struct bytes text);
void name_table_insert(struct name_table *names, struct name *name,
                       struct bytes text); /* which it borrows, and is not taken */
void name_table_remove(struct name_table *names, struct name *name);

/* Visits the names in the bucket at `cursor`, and returns the next cursor, or 0 after the last. */
uint64_t name_table_scan(struct name_table *names, uint64_t cursor,
                         void (*visit)(void *, struct name *), void *context);

/* Call after each insert or remove: takes a short step toward a table that suits its names. Without
 * memory it stays as it is. */
void name_table_resize(struct name_table *names);
