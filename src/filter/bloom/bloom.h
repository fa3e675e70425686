/* bloom.h: the writes of layout.h, for bloom.c to list. */
#pragma once

#include "filter/change.h"
#include "filter/chunk.h"
#include "filter/merge.h"

uint64_t bloom_room(const struct filter *filter);
enum status bloom_add(struct change *change, const uint64_t *digests, size_t n_keys,
                      enum add_mode mode, uint8_t *was_new, size_t *n_applied);
enum status bloom_add_whole(struct change *change, const uint64_t *digests, size_t n_keys,
                            uint8_t *was_new);
void bloom_add_groups(struct change *change, struct group_run *run);
enum status bloom_merge_lines(struct change *change, struct merge *merge, struct layer_state *state,
                              const struct layer *from);

/* Sets the bits of at most CHUNK_KEYS keys, in order, and says which keys lacked any. */
void bloom_set_chunk(const struct simd *simd, const struct layer *layer, const uint64_t *digests,
                     size_t n_keys, struct chunk_bits *changed);

/* Sets those of 1 to BULK_BATCH_KEYS keys, beside other threads with the same N_STRIPES locks. */
void bloom_set_shared(struct stripe_lock *locks, const struct layer *layer, const uint64_t *digests,
                      size_t n_keys);
