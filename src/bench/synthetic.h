/* synthetic.h: made-up keys, each a function of its shape and its index, so that none is stored. */
#pragma once

#include "bench/cell.h"
#include "bench/prose.h"
#include "filter/keys/keys.h"

/* Members count from 0, keys added during a run from FIRST_ADDED, and the rest are never added. */
#define SYNTHETIC_FIRST_ADDED (UINT64_C(1) << 60)
#define SYNTHETIC_FIRST_POPULAR (UINT64_C(3) << 59) /* added too, in the place of others */
#define SYNTHETIC_FIRST_ABSENT (UINT64_C(1) << 61)

struct key_range {
    uint64_t first, n_keys;
};

/* A filter's members are of all three shapes, so that one fill serves them all. In one for
 * records, those take the place of URLs. Their key i is of record i / keys_a_group(). */
struct key_range synthetic_members(enum key_shape shape, uint64_t n_members);

struct key_format synthetic_format(enum key_shape shape);
size_t synthetic_max_bytes(enum key_shape shape); /* for each key */

/* Writes the keys back to back from `data`, and returns their size. If `ends` is not NULL, it gets
 * where each ends, plus `first_offset`. Records are written whole, with an end for each. */
size_t synthetic_keys(enum key_shape shape, const uint64_t *indices, size_t n_keys, char *data,
                      uint32_t *ends, size_t first_offset);

/* Replaces indices by their keys' digests. Those of records make whole records. */
void synthetic_digests(enum key_shape shape, uint64_t *indices, size_t n_keys);

/* A record that synthetic_keys() wrote gives keys_a_group() digests. */
void synthetic_cut(enum key_shape shape, struct bytes record, uint64_t *digests);
