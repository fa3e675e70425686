/* probe.h: a key's tag and its two buckets. C and CUDA both compile this.
 *
 * A table is n_cells buckets of four little-endian tags; 0 is an empty slot. Buckets are reduced
 * by `mod` and tags widen at the top, so keys that collide in a layer also collide in every older
 * one, whose n_cells divides its own. That is what makes a delete safe. For the same reason, all
 * layers have the first one's salt. */
#pragma once

#include "filter/layer.h"

enum { CUCKOO_BUCKET_SLOTS = 4 };

HOST_DEVICE uint32_t cuckoo_low_bits(uint32_t tag, unsigned n_bits)
{
    return tag & UINT32_MAX >> (32 - n_bits);
}

HOST_DEVICE uint64_t cuckoo_mixed(const struct layer_shape *shape, uint64_t digest)
{
    return mix64(digest ^ shape->salt);
}

/* Gives the first bucket. With a salt it borrows the tag's mixing, which costs no multiply. */
HOST_DEVICE uint64_t cuckoo_key_hash(const struct layer_shape *shape, uint64_t digest)
{
    return digest ^ (cuckoo_mixed(shape, digest) & (shape->salt ? UINT64_MAX : 0));
}

/* The low byte is never 0, so every prefix of a tag is itself a tag: the sieve keeps that byte. */
HOST_DEVICE uint32_t cuckoo_tag(const struct layer_shape *shape, uint64_t digest, unsigned tag_bits)
{
    uint64_t mixed = cuckoo_mixed(shape, digest);
    uint32_t low_byte = 1 + (uint32_t)((mixed >> 32) * 255 >> 32);
    return cuckoo_low_bits((uint32_t)mixed << 8 | low_byte, tag_bits);
}

/* hash mod n_cells. The estimated quotient is at most one short. */
HOST_DEVICE uint64_t cuckoo_bucket(const struct layer_shape *shape, uint64_t hash)
{
    uint64_t rest = hash - multiply_high(hash, shape->reciprocal) * shape->n_cells;
    return rest >= shape->n_cells ? rest - shape->n_cells : rest;
}

/* A tag's two buckets add up to this, mod n_cells. */
HOST_DEVICE uint64_t cuckoo_pair_hash(const struct layer_shape *shape, uint32_t tag)
{
    return mix64(cuckoo_low_bits(tag, shape->pair_bits));
}

HOST_DEVICE uint64_t cuckoo_paired_bucket(const struct layer_shape *shape, uint64_t bucket,
                                          uint64_t pair_hash)
{
    uint64_t sum = cuckoo_bucket(shape, pair_hash);
    return sum - bucket + (sum < bucket ? shape->n_cells : 0);
}

/* Its own inverse, so a stored tag can move without its key. */
HOST_DEVICE uint64_t cuckoo_other_bucket(const struct layer_shape *shape, uint64_t bucket,
                                         uint32_t tag)
{
    return cuckoo_paired_bucket(shape, bucket, cuckoo_pair_hash(shape, tag));
}
