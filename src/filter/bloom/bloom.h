/* bloom.h: adding to a Bloom filter. For src/filter only. */
#pragma once

#include "filter/change.h"
#include "filter/chunk.h"

/* Sets the bits of at most CHUNK_KEYS keys, in order, and says which keys lacked any. */
void bloom_set_chunk(const struct simd *simd, const struct layer *layer, const uint64_t *digests,
                     size_t n_keys, struct chunk_bits *changed);

/* As filter_add() and filter_add_whole(), with `was_new` zeroed. */
enum status bloom_add(struct change *change, const uint64_t *digests, size_t n_keys,
                      uint8_t *was_new, size_t *n_applied);
enum status bloom_add_whole(struct change *change, const uint64_t *digests, size_t n_keys,
                            uint8_t *was_new);
