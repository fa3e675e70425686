/* parallel_add.h: large adds from several threads under one hold of their filter's write lock. */
#pragma once

#include "engine/state.h"
#include "filter/parallel.h"

enum { PARALLEL_MIN_KEYS = 4096 }; /* fewer do not repay a lock for each stripe */

/* Under the write lock, after a large add: notes whether the next may run in parallel. */
void parallel_add_review(struct entry *entry, const struct parallel_writes *method);

/* Makes one write's keys count as an add in progress, until parallel_add_end(). */
struct adder {
    struct access *access;
    struct entry *entry;
    const struct keys *keys;
    struct key_format format;
    uint8_t *was_new;             /* may be NULL */
    struct parallel_adds *shared; /* start with NULL: the entry's, once this adder counts there */
};

/* Adds keys from `first` on as edits would, beside other adders and on the cores that they leave,
 * and returns how many. `first` is a multiple of 8. It stops where keys need an edit of their own:
 * to grow the filter, to be refused, to spare an event loop a long wait, or since one thread alone
 * would only lose by sorting them. Not for a transaction. */
size_t parallel_add(struct adder *adder, size_t first);
void parallel_add_end(struct adder *adder);
