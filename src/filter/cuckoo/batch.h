/* batch.h: many writes to one layer, with the result of making them one by one.
 *
 * Most keys are *plain*: they write one slot of their own buckets. Any number of threads plan those
 * slots from the table as it was. The caller then goes through the keys in order, and accepts each
 * plan whose buckets no earlier key wrote. It makes the other writes itself. The accepted slots are
 * written last, by the threads that have them in their caches, or sooner if the caller reads one.
 */
#pragma once

#include "filter/cuckoo/table.h"
#include "filter/state.h"

enum {
    BATCH_MAX_KEYS = 4096,
    BATCH_MAX_WRITES = BATCH_MAX_KEYS + BATCH_MAX_KEYS / 2,
    BATCH_LISTS_PER_KEY = 8,
};

/* It begins as an item of EFFECT_CUCKOO_SLOTS does. */
struct slot_plan {
    uint64_t slot; /* CUCKOO_NO_SLOT if the key is not plain, or once nothing is left to write */
    uint32_t tag;  /* that the slot gets */
    uint32_t other_bucket;
};

/* Buckets are known by their low 32 bits here: taking one for another only costs time. */
struct bucket_write {
    uint32_t bucket;
    uint16_t next; /* in its list, or 0 */
    uint16_t key;  /* whose plan it is, or BATCH_MAX_KEYS */
};

struct slot_batch {
    const struct simd *simd;
    const struct layer_state *state;
    const uint64_t *digests;
    size_t n_keys, n_writes, list_mask;
    unsigned n_parts;
    bool deleting;
    _Alignas(LINE_BYTES) struct slot_plan plans[BATCH_MAX_KEYS];
    struct bucket_write writes[1 + BATCH_MAX_WRITES];
    uint16_t lists[BATCH_LISTS_PER_KEY * BATCH_MAX_KEYS];
};

bool batch_pays(const struct filter *filter, size_t n_keys, bool deleting);

/* Plans the first batch->n_keys of the keys, for a filter of one layer. Changes nothing. */
void batch_begin(struct slot_batch *batch, const struct filter *filter, const uint64_t *digests,
                 size_t n_keys, bool deleting);

/* Accepts plans from `first` on, and returns the key that it stopped at, which is the caller's. */
size_t batch_accept(struct slot_batch *batch, size_t first, size_t end);

/* The caller's own writes: before it reads a bucket, and when it writes one. */
void batch_settle(struct slot_batch *batch, uint64_t bucket);
void batch_note_write(struct slot_batch *batch, uint64_t bucket, size_t key);

/* Makes the accepted writes, which are all among the first `n_done` keys. */
void batch_end(struct slot_batch *batch, size_t n_done);
