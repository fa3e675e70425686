/* cuckoo.h: adding to and deleting from a cuckoo filter. For src/filter only. */
#pragma once

#include "filter/change.h"

/* As filter_add(), filter_add_whole() and filter_delete(), with the answers zeroed. */
enum status cuckoo_add(struct change *change, const uint64_t *digests, size_t n_keys,
                       enum add_mode mode, uint8_t *was_new, size_t *n_applied);
enum status cuckoo_add_whole(struct change *change, const uint64_t *digests, size_t n_keys,
                             uint8_t *was_new);
enum status cuckoo_delete(struct change *change, const uint64_t *digests, size_t n_keys,
                          uint8_t *removed, size_t *n_applied);

/* Stores a tag that belongs in `bucket` or its other bucket. False, with nothing changed, if no
 * room can be made. It does not count the key. */
bool cuckoo_insert(struct change *change, const struct layer *layer, uint64_t bucket, uint32_t tag);
