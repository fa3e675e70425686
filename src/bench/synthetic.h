/* synthetic.h: made-up keys, each a function of its shape and its index, so that none is stored. */
#pragma once

#include "bench/cell.h"
#include "bench/prose.h"

/* Members count from 0, keys added during a run from FIRST_ADDED, and the rest are never added. */
#define SYNTHETIC_FIRST_ADDED (UINT64_C(1) << 60)
#define SYNTHETIC_FIRST_POPULAR (UINT64_C(3) << 59) /* added too, in the place of others */
#define SYNTHETIC_FIRST_ABSENT (UINT64_C(1) << 61)

struct key_range {
    uint64_t first, n_keys;
};

/* A filter's members are of all three shapes, so that one fill serves them all. In one for
 * records, prose takes the place of URLs. Its key i is of paragraph i / PROSE_KEYS. */
struct key_range synthetic_members(enum key_shape shape, uint64_t n_members);

size_t synthetic_max_bytes(enum key_shape shape);

/* Writes the keys back to back from `data`, and returns their size. If `ends` is not NULL, it gets
 * where each ends, plus `first_offset`. Prose is written as whole paragraphs, with an end for each.
 */
size_t synthetic_keys(enum key_shape shape, const uint64_t *indices, size_t n_keys, char *data,
                      uint32_t *ends, size_t first_offset);

/* Replaces indices by their keys' digests. Those of prose make whole paragraphs. */
void synthetic_digests(enum key_shape shape, uint64_t *indices, size_t n_keys);
