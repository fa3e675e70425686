/* probe.c: looking keys up in frozen layers.
 *
 * A key's bits are scattered over the table, so a run of keys takes one bit each at a time: the
 * reads of a round overlap, and a key that has failed costs no more. */
#include <ctype.h>

#include "base/bitmap.h"
#include "filter/foreign/frozen.h"
#include "filter/foreign/hashes.h"

#define DCSO_PRIME (0 - UINT64_C(59))
#define DCSO_FACTOR (0 - UINT64_C(1469))
#define BYTE_ONES (UINT64_MAX / 255)

enum { SHA1_DIGITS = 40 };

struct probe {
    uint64_t hash;
    uint64_t step; /* RedisBloom: to the next bit's hash. Cuckoo: the fingerprint */
    size_t key;
};

static inline void mark(uint8_t *present, const struct probe *probe, unsigned is_held)
{
    present[probe->key / 8] |= (uint8_t)(is_held << probe->key % 8);
}

static inline uint64_t dcso_next(uint64_t hash)
{
    return hash * DCSO_FACTOR % DCSO_PRIME;
}

static inline struct probe probe_of(enum frozen_scheme scheme, struct bytes key, size_t index)
{
    uint64_t hash;
    switch (scheme) {
    case SCHEME_REDIS_BLOOM:
        hash = murmur_64a(key, MURMUR_64);
        return (struct probe){hash, murmur_64a(key, hash), index};
    case SCHEME_REDIS_BLOOM_32:
        hash = murmur_32(key, 0x9747B28C);
        return (struct probe){hash, murmur_32(key, (uint32_t)hash), index};
    case SCHEME_REDIS_CUCKOO:
        hash = murmur_64a(key, 0);
        return (struct probe){hash, hash % 255 + 1, index};
    default:
        return (struct probe){dcso_next(fnv_1(key) % DCSO_PRIME), 0, index};
    }
}

/* Whether the key is a SHA-1 in hex with a lower-case digit. If so, `upper` has it without. */
static bool raise_sha1(struct bytes key, char upper[SHA1_DIGITS])
{
    if (key.size != SHA1_DIGITS)
        return false;
    bool is_hex = true;
    for (size_t i = 0; i < SHA1_DIGITS; i++) {
        is_hex &= isxdigit((unsigned char)key.data[i]) != 0;
        upper[i] = (char)(key.data[i] - (key.data[i] >= 'a') * ('a' - 'A'));
    }
    return is_hex && memcmp(upper, key.data, SHA1_DIGITS) != 0;
}

/* ---- Bloom ---- */

static inline uint64_t reduce(uint64_t hash, uint64_t n_bits, uint64_t reciprocal)
{
    uint64_t bit = hash - multiply_high(hash, reciprocal) * n_bits;
    return min_u64(bit, bit - n_bits); /* the quotient may be 1 short */
}

/* Each step tests the bit that the round before fetched, and fetches the next if the key passed. */
__attribute__((always_inline)) static inline void
walk_bits(const uint8_t *table, const struct frozen_layer *layer, bool is_dcso,
          const struct probe *probes, size_t n_left, uint8_t *present)
{
    uint64_t n_bits = layer->n_cells, reciprocal = UINT64_MAX / n_bits;
    struct {
        uint64_t bit;
        struct probe probe;
    } left[2 * FROZEN_RUN_KEYS];
    for (size_t i = 0; i < n_left; i++) {
        left[i].probe = probes[i];
        left[i].bit = reduce(probes[i].hash, n_bits, reciprocal);
        __builtin_prefetch(table + left[i].bit / 8, 0, 2);
    }
    for (unsigned round = 1; round < layer->n_probes && n_left > 0; round++) {
        size_t n_passed = 0;
        for (size_t i = 0; i < n_left; i++) {
            uint64_t passed = bitmap_get(table, left[i].bit);
            struct probe probe = left[i].probe;
            probe.hash = is_dcso ? dcso_next(probe.hash) : probe.hash + probe.step;
            uint64_t bit = reduce(probe.hash, n_bits, reciprocal);
            __builtin_prefetch(table + (bit / 8 & -passed), 0, 2);
            left[n_passed].bit = bit;
            left[n_passed].probe = probe;
            n_passed += passed;
        }
        n_left = min_u64(n_passed, n_left); /* it is no more, which static analysis cannot see */
    }
    for (size_t i = 0; i < n_left; i++)
        mark(present, &left[i].probe, bitmap_get(table, left[i].bit));
}

static void query_bloom(const struct frozen *frozen, const struct frozen_layer *layer,
                        const struct probe *probes, size_t n_probes, uint8_t *present)
{
    const uint8_t *table = (const uint8_t *)frozen->whole.table + layer->offset;
    if (frozen->scheme >= SCHEME_DCSO)
        walk_bits(table, layer, true, probes, n_probes, present);
    else
        walk_bits(table, layer, false, probes, n_probes, present);
}

/* ---- Cuckoo ---- */

/* RedisBloom cuts the offset to 32 bits. */
static inline uint32_t bucket_at(const struct frozen_layer *layer, const struct probe *probe,
                                 bool is_second)
{
    uint64_t bucket = (probe->hash ^ is_second * probe->step * MURMUR_32) & (layer->n_cells - 1);
    return (uint32_t)(bucket * layer->n_probes);
}

/* The top bit of each byte that is 0, and perhaps of bytes above such a one. */
static inline uint64_t zero_bytes(uint64_t word)
{
    return (word - BYTE_ONES) & ~word & BYTE_ONES << 7;
}

/* A pass for each eight slots of a bucket, so usually one. */
static void query_cuckoo(const struct frozen *frozen, const struct frozen_layer *layer,
                         const struct probe *probes, size_t n_probes, uint8_t *present)
{
    const uint8_t *table = (const uint8_t *)frozen->whole.table + layer->offset;
    uint32_t buckets[FROZEN_RUN_KEYS][2];
    for (size_t i = 0; i < n_probes; i++) {
        buckets[i][0] = bucket_at(layer, &probes[i], false);
        buckets[i][1] = bucket_at(layer, &probes[i], true);
        __builtin_prefetch(table + buckets[i][0], 0, 2);
        __builtin_prefetch(table + buckets[i][1], 0, 2);
    }
    for (unsigned at = 0; at < layer->n_probes; at += 8, table += 8) {
        uint64_t slots = UINT64_MAX >> (64 - 8 * min_u64(layer->n_probes - at, 8));
        for (size_t i = 0; i < n_probes; i++) {
            uint64_t wanted = probes[i].step * BYTE_ONES;
            uint64_t matches = zero_bytes(load_u64(table + buckets[i][0]) ^ wanted) |
                               zero_bytes(load_u64(table + buckets[i][1]) ^ wanted);
            mark(present, &probes[i], (matches & slots) != 0);
        }
    }
}

/* The key whose fingerprint goes from the newest layer that matches has this key's buckets in every
 * older one, and so takes over its copy. That fails only where cut offsets make buckets overlap. */
struct frozen_match frozen_match(const struct frozen *frozen, struct bytes key)
{
    struct probe probe = probe_of(SCHEME_REDIS_CUCKOO, key, 0);
    struct frozen_match match = {0};
    for (size_t i = 0; i < frozen->n_layers; i++) {
        const struct frozen_layer *layer = &frozen->layers[i];
        bool overlaps = layer->size_bytes > 4 * GiB && 4 * GiB % layer->n_probes != 0;
        uint8_t *table = (uint8_t *)frozen->whole.table + layer->offset;
        uint8_t *buckets[] = {table + bucket_at(layer, &probe, false),
                              table + bucket_at(layer, &probe, true)};
        for (int side = buckets[0] == buckets[1]; side < 2; side++)
            for (uint8_t *slot = buckets[side]; slot < buckets[side] + layer->n_probes; slot++)
                if (*slot == probe.step)
                    match = (struct frozen_match){match.n_slots + 1, overlaps ? NULL : slot};
    }
    return match;
}

/* ---- Either ---- */

void frozen_query(const struct frozen *frozen, const struct keys *keys, size_t first, size_t n_keys,
                  uint8_t *present)
{
    struct probe probes[2 * FROZEN_RUN_KEYS];
    size_t n_probes = 0;
    for (size_t i = 0; i < n_keys; i++) {
        struct bytes key = keys_item(keys, first + i);
        char upper[SHA1_DIGITS];
        probes[n_probes++] = probe_of(frozen->scheme, key, i);
        if (frozen->scheme == SCHEME_DCSO_ANY_CASE && raise_sha1(key, upper))
            probes[n_probes++] = probe_of(SCHEME_DCSO, (struct bytes){upper, sizeof upper}, i);
    }
    /* Newest first, since that layer is the largest. */
    for (size_t layer = frozen->n_layers; layer-- > 0;) {
        size_t n_left = 0;
        for (size_t i = 0; i < n_probes; i++) {
            probes[n_left] = probes[i];
            n_left += !bitmap_get(present, probes[i].key);
        }
        n_probes = n_left;
        (frozen->scheme == SCHEME_REDIS_CUCKOO ? query_cuckoo : query_bloom)(
            frozen, &frozen->layers[layer], probes, n_probes, present);
    }
}
