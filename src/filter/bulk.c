/* bulk.c: parallel inserts into a filter that nobody is reading. */
#include "filter/bulk.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdlib.h>

#include "base/random.h"
#include "filter/bloom/probe.h"
#include "filter/cuckoo/cuckoo.h"
#include "filter/cuckoo/table.h"
#include "filter/growth.h"
#include "filter/simd/simd.h"

enum { PARTS = 64, PART_RUN_BLOCKS = 8, BIN_KEYS = 5 * BULK_BATCH_KEYS / PARTS / 4 };

struct bulk {
    struct {
        _Alignas(LINE_BYTES) pthread_mutex_t mutex;
    } parts[PARTS];
    struct filter *filter;
    uint64_t n_keys;
    struct buffer strays; /* cuckoo: the walks that did not end */
};

/* ---- Bloom ----
 *
 * Eight atomic ORs a key would cost more than the memory access. Instead a thread sorts its hashes
 * by the part of the table that they fall in, and writes each part under that part's lock. Parts
 * are interleaved, so they stay even when the digests arrive sorted. There is no barrier, at which
 * a thread that lost its core would keep all the others spinning. */

struct bins {
    size_t n_hashes[PARTS];
    uint64_t hashes[PARTS][BIN_KEYS + 8]; /* the 8 keeps the bins out of each other's cache sets */
};

/* Returns how many digests it took before a bin filled up. */
static size_t fill_bins(struct bins *bins, const uint64_t *digests, size_t n_keys, unsigned stage,
                        uint64_t n_blocks)
{
    memset(bins->n_hashes, 0, sizeof bins->n_hashes);
    for (size_t i = 0; i < n_keys; i++) {
        uint64_t hash = bloom_stage_hash(digests[i], stage);
        size_t part = bloom_block(hash, n_blocks) / PART_RUN_BLOCKS % PARTS;
        if (bins->n_hashes[part] == BIN_KEYS)
            return i;
        bins->hashes[part][bins->n_hashes[part]++] = hash;
    }
    return n_keys;
}

/* Waits for a part only when a whole round found none free. */
static void empty_bins(struct bulk *bulk, struct bins *bins, unsigned stage, size_t first_part)
{
    const struct layer *layer = &bulk->filter->layers[0]->layer;
    for (bool waits = false, has_more = true; has_more;) {
        bool has_written = false;
        has_more = false;
        for (size_t i = 0; i < PARTS; i++) {
            size_t part = (first_part + i) % PARTS;
            pthread_mutex_t *mutex = &bulk->parts[part].mutex;
            if (bins->n_hashes[part] == 0)
                continue;
            if ((waits ? pthread_mutex_lock(mutex) : pthread_mutex_trylock(mutex)) != 0) {
                has_more = true;
                continue;
            }
            uint64_t changed[BIN_KEYS / GROUP_KEYS + 1];
            bulk->filter->simd->bloom_set(layer_stage(layer, stage), layer->shape.n_cells,
                                          bins->hashes[part], bins->n_hashes[part], changed);
            pthread_mutex_unlock(mutex);
            bins->n_hashes[part] = 0;
            has_written = true;
        }
        waits = !has_written;
    }
}

static void put_bloom(struct bulk *bulk, const uint64_t *digests, size_t n_keys)
{
    const struct layer_shape *shape = &bulk->filter->layers[0]->layer.shape;
    struct bins bins;
    for (unsigned stage = 0; stage < shape->n_stages; stage++)
        for (size_t at = 0; at < n_keys;) {
            at += fill_bins(&bins, digests + at, n_keys - at, stage, shape->n_cells);
            empty_bins(bulk, &bins, stage, digests[0] % PARTS);
        }
}

/* ---- Cuckoo ----
 *
 * With no reader, a tag may be out of the table for a while, so a thread swaps its tag into a full
 * bucket and carries on with the one that it got. Each swap is atomic, so no tag is lost or
 * doubled. A thread keeps many such walks going, each waiting for its prefetch. */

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

static inline unsigned empty_slots(const char *bucket, unsigned tag_bits)
{
    uint64_t copy[2] = {0};
    if (tag_bits == 8)
        copy[0] = __atomic_load_n((const uint32_t *)bucket, __ATOMIC_RELAXED);
    for (unsigned word = 0; word < tag_bits / 16; word++)
        copy[word] = __atomic_load_n((const uint64_t *)bucket + word, __ATOMIC_RELAXED);
    return cuckoo_slots_holding(copy, tag_bits, 0);
}

/* Leaves walk->tag 0 once the walk has ended. A new key tries both its buckets before it evicts. */
static inline void take_step(char *table, const struct layer_shape *shape, struct walk *walk,
                             uint64_t *seed)
{
    char *bucket = table + walk->bucket * cuckoo_bucket_bytes(shape->tag_bits);
    unsigned empty = empty_slots(bucket, shape->tag_bits);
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
                *walk =
                    (struct walk){cuckoo_bucket(&shape, digest), cuckoo_tag(digest, tag_bits), 0};
            }
            __builtin_prefetch(table + walk->bucket * cuckoo_bucket_bytes(tag_bits), 1);
            busy = true;
        }
    }
}

__attribute__((flatten)) static void put_cuckoo(const struct layer *layer, const uint64_t *digests,
                                                size_t n_keys, struct buffer *strays)
{
    if (layer->shape.tag_bits == 8)
        walk_keys(layer, 8, digests, n_keys, strays);
    else if (layer->shape.tag_bits == 16)
        walk_keys(layer, 16, digests, n_keys, strays);
    else
        walk_keys(layer, 32, digests, n_keys, strays);
}

static enum status place_strays(struct filter *filter, const struct buffer *strays)
{
    if (strays->failed)
        return fail_no_memory();
    struct change change = {.filter = filter};
    for (size_t at = 0; at < strays->size; at += sizeof(struct walk)) {
        struct walk walk;
        memcpy(&walk, strays->data + at, sizeof walk);
        if (!cuckoo_insert(&change, &filter->layers[0]->layer, walk.bucket, walk.tag))
            return fail_with(STATUS_FULL, "too many keys share the same two cuckoo buckets");
    }
    return STATUS_OK;
}

/* ---- Either kind ---- */

enum status bulk_begin(struct filter *filter, uint64_t n_keys, struct bulk **out)
{
    const struct layer_state *first = filter->layers[0];
    if (filter->spec.window_ms != 0 || filter->n_layers > 1)
        return fail_with(STATUS_WRONG_KIND, "a windowed or grown filter cannot be filled in bulk");
    if (n_keys > growth_room(filter))
        return fail_with(STATUS_FULL, "%" PRIu64 " keys do not fit a capacity of %" PRIu64,
                         first->layer.n_keys + first->n_repeats + n_keys, first->layer.capacity);
    struct bulk *bulk = aligned_alloc(_Alignof(struct bulk), sizeof *bulk);
    if (!bulk)
        return fail_no_memory();
    *bulk = (struct bulk){.filter = filter, .n_keys = n_keys};
    for (size_t part = 0; part < PARTS; part++)
        pthread_mutex_init(&bulk->parts[part].mutex, NULL);
    *out = bulk;
    return STATUS_OK;
}

void bulk_put(struct bulk *bulk, const uint64_t *digests, size_t n_keys)
{
    if (bulk->filter->spec.kind == FILTER_BLOOM)
        put_bloom(bulk, digests, n_keys);
    else if (n_keys > 0)
        put_cuckoo(&bulk->filter->layers[0]->layer, digests, n_keys, &bulk->strays);
}

enum status bulk_end(struct bulk *bulk)
{
    enum status status = place_strays(bulk->filter, &bulk->strays);
    bulk->filter->layers[0]->layer.n_keys += bulk->n_keys;
    for (size_t part = 0; part < PARTS; part++)
        pthread_mutex_destroy(&bulk->parts[part].mutex);
    buffer_free(&bulk->strays);
    free(bulk);
    return status;
}

enum status bulk_add(struct filter *filter, const uint64_t *digests, size_t n_keys)
{
    struct bulk *bulk;
    enum status status = bulk_begin(filter, n_keys, &bulk);
    if (status != STATUS_OK)
        return status;
#pragma omp parallel for schedule(dynamic) if (n_keys > BULK_BATCH_KEYS)
    for (size_t at = 0; at < n_keys; at += BULK_BATCH_KEYS)
        bulk_put(bulk, digests + at, min_u64(n_keys - at, BULK_BATCH_KEYS));
    return bulk_end(bulk);
}
