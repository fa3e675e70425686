/* cuckoo.h: the writes of layout.h, for cuckoo.c to list. */
#pragma once

#include "filter/change.h"

enum { STORED_SLOT_BYTES = 12 }; /* an item of EFFECT_CUCKOO_SLOTS */

uint64_t cuckoo_room(const struct filter *filter);
uint64_t cuckoo_count(const struct filter *filter, uint64_t digest);
enum status cuckoo_add(struct change *change, const uint64_t *digests, size_t n_keys,
                       enum add_mode mode, uint8_t *was_new, size_t *n_applied);
enum status cuckoo_add_whole(struct change *change, const uint64_t *digests, size_t n_keys,
                             uint8_t *was_new);
enum status cuckoo_delete(struct change *change, const uint64_t *digests, size_t n_keys,
                          uint8_t *removed, size_t *n_applied);

/* Stores a tag that belongs in `bucket` or its other bucket. False, with nothing changed, if no
 * room can be made. It does not count the key. */
bool cuckoo_insert(struct change *change, const struct layer *layer, uint64_t bucket, uint32_t tag);
