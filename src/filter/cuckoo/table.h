/* table.h: reading and writing the slots of a cuckoo table. Slot i is in bucket i / 4. */
#pragma once

#include "base/bytes.h"
#include "filter/cuckoo/probe.h"

/* Where a key lies in one layer. Keys that agree in all of this cannot be told apart there. */
struct cuckoo_place {
    uint64_t buckets[2];
    uint32_t tag;
};

static inline struct cuckoo_place cuckoo_place_of(const struct layer_shape *shape, uint64_t digest)
{
    uint32_t tag = cuckoo_tag(shape, digest, shape->tag_bits);
    uint64_t bucket = cuckoo_bucket(shape, cuckoo_key_hash(shape, digest));
    return (struct cuckoo_place){{bucket, cuckoo_other_bucket(shape, bucket, tag)}, tag};
}

static inline size_t cuckoo_bucket_bytes(unsigned tag_bits)
{
    return CUCKOO_BUCKET_SLOTS * tag_bits / 8;
}

static inline uint32_t cuckoo_slot_get(const void *table, unsigned tag_bits, uint64_t slot)
{
    if (tag_bits == 8)
        return ((const uint8_t *)table)[slot];
    return tag_bits == 16 ? ((const uint16_t *)table)[slot] : ((const uint32_t *)table)[slot];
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

/* The top bit of each lane of `word` that equals `tag`. */
static inline uint64_t cuckoo_equal_lanes(uint64_t word, unsigned tag_bits, uint32_t tag)
{
    uint64_t ones = UINT64_MAX / (UINT64_MAX >> (64 - tag_bits));
    uint64_t lows = ~(ones << (tag_bits - 1)), differ = word ^ tag * ones;
    return ~(((differ & lows) + lows) | differ | lows);
}

static inline bool cuckoo_pair_holds(const void *table, unsigned tag_bits, uint64_t first,
                                     uint64_t second, uint32_t tag)
{
    const char *a = (const char *)table + first * cuckoo_bucket_bytes(tag_bits);
    const char *b = (const char *)table + second * cuckoo_bucket_bytes(tag_bits);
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
static inline unsigned cuckoo_slots_holding(const void *bucket, unsigned tag_bits, uint32_t tag)
{
    if (tag_bits == 8)
        return (uint32_t)cuckoo_equal_lanes(load_u32(bucket), 8, tag) * 0x204081U >> 28;
    if (tag_bits == 16)
        return cuckoo_equal_lanes(load_u64(bucket), 16, tag) * UINT64_C(0x200040008001) >> 60;
    uint64_t low = cuckoo_equal_lanes(load_u64(bucket), 32, tag);
    uint64_t high = cuckoo_equal_lanes(load_u64((const char *)bucket + 8), 32, tag);
    return (low * 0x80000001U >> 62) | (high * 0x80000001U >> 62) << 2;
}

static inline unsigned cuckoo_count_slots(unsigned slots)
{
    return UINT64_C(0x4332322132212110) >> 4 * slots & 15;
}

#define CUCKOO_NO_SLOT UINT64_MAX

static inline uint64_t cuckoo_first_slot(uint64_t bucket, unsigned slots)
{
    return bucket * CUCKOO_BUCKET_SLOTS + (unsigned)__builtin_ctz(slots);
}

/* The slot that a delete clears, or the empty one that an add takes. Taking the emptier bucket
 * keeps buckets even, which puts off the first moves. */
static inline uint64_t cuckoo_choose_slot(const char *table, unsigned tag_bits,
                                          const struct cuckoo_place *place, bool deleting)
{
    uint64_t first = place->buckets[0], second = place->buckets[1];
    uint32_t wanted = deleting ? place->tag : 0;
    unsigned in_first =
        cuckoo_slots_holding(table + first * cuckoo_bucket_bytes(tag_bits), tag_bits, wanted);
    unsigned in_second =
        cuckoo_slots_holding(table + second * cuckoo_bucket_bytes(tag_bits), tag_bits, wanted);
    if (!(in_first | in_second))
        return CUCKOO_NO_SLOT;
    /* A mask and not a branch, which would be mispredicted half the time. */
    uint64_t swap =
        -(uint64_t)(deleting ? in_first == 0
                             : cuckoo_count_slots(in_second) > cuckoo_count_slots(in_first));
    return cuckoo_first_slot(first ^ ((first ^ second) & swap),
                             in_first ^ ((in_first ^ in_second) & swap));
}
