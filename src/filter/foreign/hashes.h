/* hashes.h: MurmurHash2 and FNV-1, as frozen layers were filled with them. Pure functions. */
#pragma once

#include "base/bytes.h"

#define MURMUR_64 UINT64_C(0xC6A4A7935BD1E995)
#define MURMUR_32 UINT32_C(0x5BD1E995)

/* The last `n_bytes` of the key, 1 to 7, as a number. */
static inline uint64_t load_tail(struct bytes key, size_t n_bytes)
{
    if (key.size >= 8)
        return load_u64(key.data + key.size - 8) >> (64 - 8 * n_bytes);
    uint64_t tail = 0;
    for (size_t i = 1; i <= n_bytes; i++)
        tail = tail << 8 | (uint8_t)key.data[key.size - i];
    return tail;
}

static inline uint64_t murmur_64a(struct bytes key, uint64_t seed)
{
    uint64_t hash = seed ^ key.size * MURMUR_64;
    for (size_t at = 0; at + 8 <= key.size; at += 8) {
        uint64_t word = load_u64(key.data + at) * MURMUR_64;
        hash = (hash ^ (word ^ word >> 47) * MURMUR_64) * MURMUR_64;
    }
    if (key.size % 8)
        hash = (hash ^ load_tail(key, key.size % 8)) * MURMUR_64;
    hash = (hash ^ hash >> 47) * MURMUR_64;
    return hash ^ hash >> 47;
}

static inline uint32_t murmur_32(struct bytes key, uint32_t seed)
{
    uint32_t hash = seed ^ (uint32_t)key.size;
    for (size_t at = 0; at + 4 <= key.size; at += 4) {
        uint32_t word = load_u32(key.data + at) * MURMUR_32;
        hash = hash * MURMUR_32 ^ (word ^ word >> 24) * MURMUR_32;
    }
    if (key.size % 4)
        hash = (hash ^ (uint32_t)load_tail(key, key.size % 4)) * MURMUR_32;
    hash = (hash ^ hash >> 13) * MURMUR_32;
    return hash ^ hash >> 15;
}

static inline uint64_t fnv_1(struct bytes key)
{
    uint64_t hash = UINT64_C(0xCBF29CE484222325);
    for (size_t i = 0; i < key.size; i++)
        hash = hash * UINT64_C(0x100000001B3) ^ (uint8_t)key.data[i];
    return hash;
}
