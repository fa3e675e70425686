/* slots.h: putting a tag in a layer, with its effect and what takes it back. For this folder. */
#pragma once

#include "filter/cuckoo/cuckoo.h"
#include "filter/cuckoo/table.h"

enum { MAX_MOVES = 6, RUN_KEYS = 128 };

#define CUCKOO_NO_SLOT UINT64_MAX

static inline void prefetch_bucket(const struct layer *layer, uint64_t bucket)
{
    __builtin_prefetch(
        (const char *)layer->table + bucket * cuckoo_bucket_bytes(layer->shape.tag_bits), 0, 2);
}

static inline uint32_t tag_in(const struct layer *layer, uint64_t slot)
{
    return cuckoo_slot_get(layer->table, layer->shape.tag_bits, slot);
}

static inline unsigned slots_holding(const struct layer *layer, uint64_t bucket, uint32_t tag)
{
    return cuckoo_slots_holding(layer->table, layer->shape.tag_bits, bucket, tag);
}

static inline bool pair_holds(const struct layer *layer, const struct cuckoo_place *place,
                              uint32_t tag)
{
    unsigned tag_bits = layer->shape.tag_bits;
    struct cuckoo_tags first = cuckoo_bucket_get(layer->table, tag_bits, place->buckets[0]);
    struct cuckoo_tags second = cuckoo_bucket_get(layer->table, tag_bits, place->buckets[1]);
    return cuckoo_either_holds(&first, &second, tag_bits, tag);
}

static inline uint64_t first_slot(uint64_t bucket, unsigned slots)
{
    return bucket * CUCKOO_BUCKET_SLOTS + (unsigned)__builtin_ctz(slots);
}

/* The slot that a delete clears, or the empty one that an add takes. Taking the emptier bucket
 * keeps buckets even, which puts off the first moves. */
static inline uint64_t choose_slot(const struct layer *layer, const struct cuckoo_place *place,
                                   bool deleting)
{
    uint64_t first = place->buckets[0], second = place->buckets[1];
    unsigned in_first = slots_holding(layer, first, deleting ? place->tag : 0);
    unsigned in_second = slots_holding(layer, second, deleting ? place->tag : 0);
    if (!(in_first | in_second))
        return CUCKOO_NO_SLOT;
    /* A mask and not a branch, which would be mispredicted half the time. */
    uint64_t swap =
        -(uint64_t)(deleting ? in_first == 0
                             : cuckoo_count_slots(in_second) > cuckoo_count_slots(in_first));
    return first_slot(first ^ ((first ^ second) & swap),
                      in_first ^ ((in_first ^ in_second) & swap));
}

/* Prefetches come in tight loops of their own: mixed in with the work on each key, few of their
 * TLB misses would overlap. */
static inline void locate_run(const struct layer *layer, const uint64_t *digests, size_t n_keys,
                              struct cuckoo_place *places)
{
    const struct layer copy = *layer; /* which the stores below cannot alias */
    for (size_t i = 0; i < n_keys; i++) {
        places[i] = cuckoo_place_of(&copy.shape, digests[i]);
        prefetch_bucket(&copy, places[i].buckets[0]);
        prefetch_bucket(&copy, places[i].buckets[1]);
    }
}

/* For keys with both buckets full, the first step of the search for room. Inlined by force, or GCC
 * finds that it has no effect and drops the call. */
__attribute__((always_inline)) static inline void
prefetch_moves(const struct layer *layer, const struct cuckoo_place *places, size_t n_keys)
{
    uint64_t full[2 * RUN_KEYS];
    size_t n_full = 0;
    for (size_t i = 0; i < n_keys; i++) {
        memcpy(&full[n_full], places[i].buckets, sizeof places[i].buckets);
        n_full += 2 * !pair_holds(layer, &places[i], 0);
    }
    for (size_t i = 0; i < n_full; i++)
        for (unsigned slot = 0; slot < CUCKOO_BUCKET_SLOTS; slot++)
            prefetch_bucket(
                layer, cuckoo_other_bucket(&layer->shape, full[i],
                                           tag_in(layer, full[i] * CUCKOO_BUCKET_SLOTS + slot)));
}

/* What takes back one change. It is no larger than the change's effect. */
struct __attribute__((packed)) undo {
    uint64_t place : 56; /* a slot, or the bucket of a copy count */
    uint64_t serial : 7;
    uint64_t is_count : 1;
    uint32_t tag; /* that the slot held, or whose count rose by one */
};

_Static_assert(sizeof(struct undo) <= STORED_SLOT_BYTES && FILTER_MAX_LAYERS <= 1 << 7,
               "change_reserve() makes room for it, and it names any layer");

static inline void note_undo(struct change *change, struct undo undo)
{
    buffer_append(change->undo, &undo, sizeof undo);
}

static inline void store_slot(char *to, uint64_t slot, uint32_t tag)
{
    store_u64(to, slot);
    store_u32(to + 8, tag);
}

static inline void put_tag(struct change *change, const struct layer *layer, uint64_t slot,
                           uint32_t tag)
{
    if (change->undo)
        note_undo(change,
                  (struct undo){slot, layer->serial, false,
                                cuckoo_slot_get(layer->table, layer->shape.tag_bits, slot)});
    cuckoo_slot_put(layer->table, layer->shape.tag_bits, slot, tag);
    if (change->effects)
        store_slot(change_append(change, EFFECT_CUCKOO_SLOTS, layer->serial, STORED_SLOT_BYTES),
                   slot, tag);
}

/* The place must have its tag. */
static inline void clear_tag(struct change *change, const struct layer *layer,
                             const struct cuckoo_place *place)
{
    put_tag(change, layer, choose_slot(layer, place, true), 0);
}

/* The first slot is empty. Each gets the tag of the next, and the last gets the key's. */
struct path {
    size_t n_slots;
    uint64_t slots[MAX_MOVES + 1];
    uint32_t tags[MAX_MOVES + 1];
};

/* For a key whose buckets are both full. False if no room can be made. */
bool cuckoo_find_path(struct layer layer, const struct cuckoo_place *place, struct path *out);

/* False, with nothing changed, if no room can be made. */
static inline bool insert(struct change *change, const struct layer *layer,
                          const struct cuckoo_place *place)
{
    uint64_t slot = choose_slot(layer, place, false);
    if (slot != CUCKOO_NO_SLOT) {
        put_tag(change, layer, slot, place->tag);
        return true;
    }
    struct path path;
    if (!cuckoo_find_path(*layer, place, &path))
        return false;
    for (size_t i = 0; i < path.n_slots; i++)
        put_tag(change, layer, path.slots[i], path.tags[i]);
    return true;
}
