/* parallel_add.h: large adds from several threads under one hold of their filter's write lock. */
#pragma once

#include "engine/state.h"
#include "filter/parallel.h"

enum { PARALLEL_MIN_KEYS = 4096 }; /* fewer do not repay a lock for each stripe */

/* One thread's part, for the length of a write. Start with the first two set and the rest zero. */
struct adder {
    struct access *access;
    struct entry *entry;
    struct striped_add add;
    struct parallel_adds *shared; /* the entry's, once this adder counts there */
};

/* Under the write lock, after a large add: notes whether the next may run in parallel. */
void parallel_add_review(struct entry *entry, const struct parallel_writes *method);

/* Counts the adder, until parallel_add_end(), and says whether others are adding too. Alone,
 * sorting the keys would only cost time. */
bool parallel_add_pays(struct adder *adder);
void parallel_add_end(struct adder *adder);

/* Makes `adder->add`, outside a transaction, as an edit would. Returns false, having changed
 * nothing, if the keys need an edit of their own: to grow the filter, to be refused, or to spare an
 * event loop a long wait. `was_new` may be NULL. */
bool parallel_add(struct adder *adder, uint8_t *was_new);
