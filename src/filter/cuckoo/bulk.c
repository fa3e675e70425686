/* bulk.c: filling a cuckoo table from many threads, with no lock.
 *
 * With no reader, a tag may be out of the table for a while, so a thread swaps its tag into a full
 * bucket and carries on with the one that it got. Each swap is atomic, so no tag is lost or
 * doubled. A thread keeps many such walks going, each waiting for its prefetch. */
#include "base/random.h"
#include "filter/cuckoo/cuckoo.h"
#include "filter/cuckoo/table.h"
#include "filter/parallel.h"

enum { WALKS = 32, MAX_WALK_STEPS = 1000 };

struct walk {
    uint64_t bucket;
    uint32_t tag, n_steps;
};

/* Puts `*tag` in the slot if that is empty or `evict`, and returns in `*tag` what was there. */
#define SWAP_TAG(type, address, tag, evict)                                                        \
    do {                                                                                           \
        type old = 0;                                                                              \
        if (evict)                                                                                 \
            *(tag) = __atomic_exchange_n((type *)(address), (type) * (tag), __ATOMIC_RELAXED);     \
        else if (__atomic_compare_exchange_n((type *)(address), &old, (type) * (tag), false,       \
                                             __ATOMIC_RELAXED, __ATOMIC_RELAXED))                  \
            *(tag) = 0;                                                                            \
    } while (0)

/* Returns the tag left in hand: 0, the evicted one, or `tag` if another thread took the slot. */
static inline uint32_t swap_tag(char *bucket, unsigned tag_bits, unsigned slot, uint32_t tag,
                                bool evict)
{
    char *address = bucket + slot * tag_bits / 8;
    if (tag_bits == 8)
        SWAP_TAG(uint8_t, address, &tag, evict);
    else if (tag_bits == 16)
        SWAP_TAG(uint16_t, address, &tag, evict);
    else
        SWAP_TAG(uint32_t, address, &tag, evict);
    return tag;
}

/* Leaves walk->tag 0 once the walk has ended. A new key tries both its buckets before it evicts. */
static inline void take_step(char *table, const struct layer_shape *shape, struct walk *walk,
                             uint64_t *seed)
{
    char *bucket = table + walk->bucket * cuckoo_bucket_bytes(shape->tag_bits);
    unsigned empty = cuckoo_slots_holding(table, shape->tag_bits, walk->bucket, 0);
    if (empty) {
        walk->tag =
            swap_tag(bucket, shape->tag_bits, (unsigned)__builtin_ctz(empty), walk->tag, false);
        return;
    }
    if (walk->n_steps++ > 0)
        walk->tag = swap_tag(bucket, shape->tag_bits, random_next(seed) % CUCKOO_BUCKET_SLOTS,
                             walk->tag, true);
    walk->bucket = cuckoo_other_bucket(shape, walk->bucket, walk->tag);
}

/* Appends to `strays` the walks that did not end. */
__attribute__((always_inline)) static inline void walk_keys(const struct layer *layer,
                                                            unsigned tag_bits,
                                                            const uint64_t *digests, size_t n_keys,
                                                            struct buffer *strays)
{
    struct layer_shape shape = layer->shape;
    shape.tag_bits = (uint8_t)tag_bits; /* now a constant */
    char *table = layer->table;
    struct walk walks[WALKS] = {0};
    uint64_t seed = digests[0];
    size_t n_started = 0;
    for (bool busy = true; busy;) {
        busy = false;
        for (struct walk *walk = walks; walk < walks + WALKS; walk++) {
            if (walk->tag != 0)
                take_step(table, &shape, walk, &seed);
            if (walk->tag != 0 && walk->n_steps > MAX_WALK_STEPS) {
#pragma omp critical(bulk_strays)
                buffer_append(strays, walk, sizeof *walk);
                walk->tag = 0;
            }
            if (walk->tag == 0) {
                if (n_started == n_keys)
                    continue;
                uint64_t digest = digests[n_started++];
                *walk = (struct walk){cuckoo_bucket(&shape, cuckoo_key_hash(&shape, digest)),
                                      cuckoo_tag(&shape, digest, tag_bits), 0};
            }
            __builtin_prefetch(table + walk->bucket * cuckoo_bucket_bytes(tag_bits), 1);
            busy = true;
        }
    }
}

__attribute__((flatten)) static void fill(struct bulk *bulk, const uint64_t *digests, size_t n_keys)
{
    const struct layer *layer = &bulk->filter->layers[0]->layer;
    if (layer->shape.tag_bits == 8)
        walk_keys(layer, 8, digests, n_keys, &bulk->deferred);
    else if (layer->shape.tag_bits == 16)
        walk_keys(layer, 16, digests, n_keys, &bulk->deferred);
    else
        walk_keys(layer, 32, digests, n_keys, &bulk->deferred);
}

static enum status place_strays(struct bulk *bulk)
{
    const struct buffer *strays = &bulk->deferred;
    if (strays->failed)
        return fail_no_memory();
    struct change change = {.filter = bulk->filter};
    for (size_t at = 0; at < strays->size; at += sizeof(struct walk)) {
        struct walk walk;
        memcpy(&walk, strays->data + at, sizeof walk);
        if (!cuckoo_insert(&change, &bulk->filter->layers[0]->layer, walk.bucket, walk.tag))
            return fail_with(STATUS_FULL, "too many keys share the same two cuckoo buckets");
    }
    return STATUS_OK;
}

const struct parallel_writes cuckoo_parallel = {fill, .end_fill = place_strays};
