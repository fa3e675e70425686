/* solve.h: one shard of a static table, from its keys. */
#pragma once

#include "base/bytes.h"
#include "filter/static/probe.h"

/* One thread's room for the longest shard, of which others touch half. */
struct solver {
    struct equation {
        uint64_t picks; /* from this slot on: odd, or 0 if no key needs the slot */
        uint64_t fingerprint;
    } slots[2 * RIBBON_SHARD_UNITS * RIBBON_UNIT_SLOTS];
};

/* Writes the shard's seed and units, which do not depend on the order of the digests. False says
 * that they are too many for any seed. Threads may solve different shards at once. */
bool solve_shard(struct solver *solver, const struct ribbon *ribbon, uint64_t shard,
                 const uint64_t *digests, size_t n_keys, char *table);
