/* table.h: reading and writing the slots of a cuckoo table. Slot i is in bucket i / 4. */
#pragma once

#include "base/bytes.h"
#include "filter/cuckoo/probe.h"

/* Where a key lies in one layer. Keys that agree in all of this cannot be told apart there. */
struct cuckoo_place {
    uint64_t buckets[2];
    uint32_t tag;
};

static inline struct cuckoo_place cuckoo_place_at(const struct layer_shape *shape, uint64_t bucket,
                                                  uint32_t tag)
{
    return (struct cuckoo_place){{bucket, cuckoo_other_bucket(shape, bucket, tag)}, tag};
}

static inline struct cuckoo_place cuckoo_place_of(const struct layer_shape *shape, uint64_t digest)
{
    return cuckoo_place_at(shape, cuckoo_bucket(shape, cuckoo_key_hash(shape, digest)),
                           cuckoo_tag(shape, digest, shape->tag_bits));
}

static inline size_t cuckoo_bucket_bytes(unsigned tag_bits)
{
    return CUCKOO_BUCKET_SLOTS * tag_bits / 8;
}

/* Other threads may be writing it. */
static inline uint32_t cuckoo_slot_get(const void *table, unsigned tag_bits, uint64_t slot)
{
    if (tag_bits == 8)
        return __atomic_load_n((const uint8_t *)table + slot, __ATOMIC_RELAXED);
    return tag_bits == 16 ? __atomic_load_n((const uint16_t *)table + slot, __ATOMIC_RELAXED)
                          : __atomic_load_n((const uint32_t *)table + slot, __ATOMIC_RELAXED);
}

static inline void cuckoo_slot_put(void *table, unsigned tag_bits, uint64_t slot, uint32_t tag)
{
    if (tag_bits == 8)
        ((uint8_t *)table)[slot] = (uint8_t)tag;
    else if (tag_bits == 16)
        ((uint16_t *)table)[slot] = (uint16_t)tag;
    else
        ((uint32_t *)table)[slot] = tag;
}

/* Atomic. False, with nothing changed, unless the slot holds `old`. */
static inline bool cuckoo_slot_swap(void *table, unsigned tag_bits, uint64_t slot, uint32_t old,
                                    uint32_t tag)
{
    if (tag_bits == 8)
        return __sync_bool_compare_and_swap((uint8_t *)table + slot, old, tag);
    return tag_bits == 16 ? __sync_bool_compare_and_swap((uint16_t *)table + slot, old, tag)
                          : __sync_bool_compare_and_swap((uint32_t *)table + slot, old, tag);
}

struct cuckoo_tags {
    uint64_t words[2];
};

/* A copy of a bucket, which other threads may be writing. */
static inline struct cuckoo_tags cuckoo_bucket_get(const void *table, unsigned tag_bits,
                                                   uint64_t bucket)
{
    const uint64_t *words = (const uint64_t *)table + bucket * (tag_bits / 16);
    if (tag_bits == 8)
        return (struct cuckoo_tags){
            {__atomic_load_n((const uint32_t *)table + bucket, __ATOMIC_RELAXED)}};
    return (struct cuckoo_tags){
        {__atomic_load_n(words, __ATOMIC_RELAXED),
         tag_bits == 32 ? __atomic_load_n(words + 1, __ATOMIC_RELAXED) : 0}};
}

/* The top bit of each lane of `word` that equals `tag`. */
static inline uint64_t cuckoo_equal_lanes(uint64_t word, unsigned tag_bits, uint32_t tag)
{
    uint64_t ones = UINT64_MAX / (UINT64_MAX >> (64 - tag_bits));
    uint64_t lows = ~(ones << (tag_bits - 1)), differ = word ^ tag * ones;
    return ~(((differ & lows) + lows) | differ | lows);
}

static inline bool cuckoo_either_holds(const void *a, const void *b, unsigned tag_bits,
                                       uint32_t tag)
{
    if (tag_bits == 8)
        return cuckoo_equal_lanes(load_u32(a) | (uint64_t)load_u32(b) << 32, 8, tag) != 0;
    /* These need only the vectors that every CPU has. */
    typedef uint16_t narrow __attribute__((vector_size(16)));
    typedef uint32_t wide __attribute__((vector_size(16)));
    typedef uint64_t words __attribute__((vector_size(16)));
    words equal;
    if (tag_bits == 16) {
        equal = (words)((narrow)(words){load_u64(a), load_u64(b)} == (uint16_t)tag);
    } else {
        wide buckets[2];
        memcpy(&buckets[0], a, sizeof *buckets);
        memcpy(&buckets[1], b, sizeof *buckets);
        equal = (words)((buckets[0] == tag) | (buckets[1] == tag));
    }
    return (equal[0] | equal[1]) != 0;
}

/* Bit i says that slot i of the bucket holds `tag`. The multipliers gather the lanes' top bits. */
static inline unsigned cuckoo_slots_holding(const void *table, unsigned tag_bits, uint64_t bucket,
                                            uint32_t tag)
{
    struct cuckoo_tags tags = cuckoo_bucket_get(table, tag_bits, bucket);
    uint64_t low = cuckoo_equal_lanes(tags.words[0], tag_bits, tag);
    if (tag_bits == 8)
        return (uint32_t)low * 0x204081U >> 28;
    if (tag_bits == 16)
        return low * UINT64_C(0x200040008001) >> 60;
    uint64_t high = cuckoo_equal_lanes(tags.words[1], 32, tag);
    return (low * 0x80000001U >> 62) | (high * 0x80000001U >> 62) << 2;
}

static inline unsigned cuckoo_count_slots(unsigned slots)
{
    return UINT64_C(0x4332322132212110) >> 4 * slots & 15;
}
