/* slots.h: putting a tag in a layer, with its effect and what takes it back. For this folder. */
#pragma once

#include "filter/cuckoo/batch.h"
#include "filter/cuckoo/cuckoo.h"

enum { MAX_MOVES = 6 };

static inline const char *bucket_at(const struct layer *layer, uint64_t bucket)
{
    return (const char *)layer->table + bucket * cuckoo_bucket_bytes(layer->shape.tag_bits);
}

static inline void prefetch_bucket(const struct layer *layer, uint64_t bucket)
{
    __builtin_prefetch(bucket_at(layer, bucket), 0, 2);
}

/* Where the tag in this slot could go. */
static inline uint64_t bucket_after_move(const struct layer *layer, uint64_t slot)
{
    return cuckoo_other_bucket(&layer->shape, slot / CUCKOO_BUCKET_SLOTS,
                               cuckoo_slot_get(layer->table, layer->shape.tag_bits, slot));
}

static inline unsigned slots_holding(const struct layer *layer, uint64_t bucket, uint32_t tag)
{
    return cuckoo_slots_holding(bucket_at(layer, bucket), layer->shape.tag_bits, tag);
}

static inline bool pair_holds(const struct layer *layer, const struct cuckoo_place *place,
                              uint32_t tag)
{
    return cuckoo_pair_holds(layer->table, layer->shape.tag_bits, place->buckets[0],
                             place->buckets[1], tag);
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

static inline void put_tag(struct change *change, const struct layer *layer, uint64_t slot,
                           uint32_t tag)
{
    if (change->undo)
        note_undo(change,
                  (struct undo){slot, layer->serial, false,
                                cuckoo_slot_get(layer->table, layer->shape.tag_bits, slot)});
    cuckoo_slot_put(layer->table, layer->shape.tag_bits, slot, tag);
    if (change->batch)
        batch_note_write(change->batch, slot / CUCKOO_BUCKET_SLOTS, BATCH_MAX_KEYS);
    if (!change->effects)
        return;
    char *to = change_append(change, EFFECT_CUCKOO_SLOTS, layer->serial, STORED_SLOT_BYTES);
    store_u64(to, slot);
    store_u32(to + 8, tag);
}

/* For a key whose buckets are both full. False, with nothing changed, if no room can be made. */
bool cuckoo_insert_by_moving(struct change *change, const struct layer *layer,
                             const struct cuckoo_place *place);

static inline bool take_empty_slot(struct change *change, const struct layer *layer,
                                   const struct cuckoo_place *place)
{
    uint64_t slot = cuckoo_choose_slot(layer->table, layer->shape.tag_bits, place, false);
    if (slot != CUCKOO_NO_SLOT)
        put_tag(change, layer, slot, place->tag);
    return slot != CUCKOO_NO_SLOT;
}

static inline bool insert(struct change *change, const struct layer *layer,
                          const struct cuckoo_place *place)
{
    return take_empty_slot(change, layer, place) || cuckoo_insert_by_moving(change, layer, place);
}
