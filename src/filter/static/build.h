/* build.h: the static layout's build, as layout.h describes it, and its step for one shard. */
#pragma once

#include "filter/bulk.h"
#include "filter/static/probe.h"

enum status static_build(struct layer *layer, const struct digest_source *source);

struct static_equation {
    uint64_t picks; /* from its slot on: odd, or 0 if no key needs the slot */
    uint64_t fingerprint;
};

/* For a simd's static_solve(), which writes the shard's seed and units. They do not depend on the
 * order of the digests. Threads may solve different shards at once. */
struct static_shard {
    uint64_t index;
    const uint64_t *digests;
    size_t n_keys;
    struct static_equation *slots; /* scratch, with one for each of the shard's */
    char *table;
};
