/* frozen.h: the layers that another program filled, kept beside a filter's own. For src/filter
 * only.
 *
 * They lie back to back in one table, oldest first. No key is ever added to them, and only a cuckoo
 * delete changes them. docs/file-format.md has the hashes. */
#pragma once

#include "filter/state.h"

/* How keys are hashed and placed. Stored, so a new one goes last. */
enum frozen_scheme {
    SCHEME_REDIS_BLOOM,
    SCHEME_REDIS_BLOOM_32,
    SCHEME_REDIS_CUCKOO,
    SCHEME_DCSO,
    SCHEME_DCSO_ANY_CASE, /* a SHA-1 in hex is also tried in upper case */
    N_SCHEMES,
};

enum { FROZEN_MAX_LAYERS = 4096, FROZEN_MAX_PROBES = 2048, FROZEN_SLOT_BYTES = 16 };

#define FROZEN_SERIAL UINT64_MAX /* stands for the table in images */

struct frozen_layer {
    uint64_t size_bytes;
    uint64_t n_cells;  /* Bloom: bits. Cuckoo: buckets */
    uint32_t n_probes; /* Bloom: bits a key. Cuckoo: slots a bucket */
    uint64_t offset;   /* in the table; frozen_attach() sets it */
};

struct frozen {
    enum frozen_scheme scheme;
    uint64_t n_keys;
    double error_rate;  /* by estimate, as imported */
    struct layer whole; /* only a serial, a table and its size: 7 or more bytes past the layers */
    uint64_t used_bytes;
    size_t n_layers;
    struct frozen_layer layers[];
};

static inline enum filter_kind scheme_kind(enum frozen_scheme scheme)
{
    return scheme == SCHEME_REDIS_CUCKOO ? FILTER_CUCKOO : FILTER_BLOOM;
}

/* ---- frozen.c ---- */

/* Gives a filter with no layer yet zeroed layers, for the caller to shape and then to attach. The
 * filter frees them whatever follows. */
enum status frozen_new(struct filter *filter, enum frozen_scheme scheme, uint64_t n_layers);
/* Checks every field, so that no table contents make a probe unsafe, and allocates the table. */
enum status frozen_attach(struct filter *filter);

void frozen_describe(const struct frozen *frozen, struct buffer *out);
enum status frozen_load(struct filter *filter, struct bytes description); /* makes and attaches */

/* The body of EFFECT_FROZEN_SLOTS: for each emptied slot its offset u64, then n_keys u64. */
enum status frozen_replay(struct frozen *frozen, struct bytes body);

static inline uint64_t frozen_own_bytes(size_t n_layers)
{
    return sizeof(struct frozen) + n_layers * sizeof(struct frozen_layer);
}

/* ---- probe.c ---- */

enum { FROZEN_RUN_KEYS = 256 };

/* Sets the bits of the keys that a layer holds, of at most FROZEN_RUN_KEYS. Clears none. */
void frozen_query(const struct frozen *frozen, const struct keys *keys, size_t first, size_t n_keys,
                  uint8_t *present);

/* Cuckoo. `slot` is in the newest layer that matches, or NULL if emptying it could lose a key. */
struct frozen_match {
    uint64_t n_slots;
    uint8_t *slot;
};

struct frozen_match frozen_match(const struct frozen *frozen, struct bytes key);
