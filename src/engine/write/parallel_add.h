/* parallel_add.h: large Bloom adds from several threads under one hold of their filter's write
 * lock. */
#pragma once

#include "engine/state.h"
#include "filter/bloom/stripes.h"

/* Adds at most STRIPED_MAX_KEYS, outside a transaction, as an edit would. Returns false, having
 * changed nothing, if they need an edit of their own: to grow the filter, to be refused, or to
 * spare an event loop a long wait. `was_new` may be NULL. */
bool convoy_add(struct access *access, struct entry *entry, struct striped_add *add,
                const uint64_t *digests, size_t n_keys, uint8_t *was_new);
