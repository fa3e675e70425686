/* batch.h: the crew's share of a large write to a filter's newest layer.
 *
 * Only keys with one tag can change each other's answers. So each thread takes the keys of some
 * tags, in their order, and the answers are those of one thread, though the slots may differ. The
 * caller gets what is left, such as copies and older layers. Once a key is left, so are its later
 * equals. */
#pragma once

#include "filter/cuckoo/slots.h"

enum {
    BATCH_MAX_KEYS = 65536,
    BATCH_WORDS = BATCH_MAX_KEYS / 64,
    BATCH_SLOTS_PER_KEY = 3, /* with their moves, the keys of a full table write about two */
};

struct batch {
    const uint64_t *digests;
    size_t n_keys;
    bool deleting;
    enum add_mode mode;
    /* The outcome, a bit for each key: it took or cleared a slot; it is left for the caller. */
    uint64_t written[BATCH_WORDS], left[BATCH_WORDS];
};

/* How many threads a write would repay, or 0. */
unsigned batch_threads(const struct filter *filter, size_t n_keys);

/* Writes slots, and their effects in room that the caller reserved. Counts nothing. False, with
 * nothing changed, if another has the crew. */
bool batch_write(struct batch *batch, struct change *change, unsigned n_threads);

/* Some of a batch's keys, in order. */
struct picked {
    size_t n_keys;
    uint32_t keys[RUN_KEYS];
    uint64_t digests[RUN_KEYS];
};

/* Picks the next keys whose bits are set, from word *at on. False if there are none. */
bool batch_pick(const struct batch *batch, const uint64_t *bits, size_t *at, struct picked *out);
