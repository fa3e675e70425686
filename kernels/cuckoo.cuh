/* cuckoo.cuh: a thread probes a cuckoo table, comparing a bucket's four tags at once. */
#pragma once

#include "filter/cuckoo/probe.h"
#include "kernels/launch.cuh"

static __device__ bool cuckoo_bucket_has(const table_view &view, uint64_t bucket, uint32_t tag)
{
    if (view.shape.tag_bits == 8)
        return __vcmpeq4(__ldg((const unsigned *)view.table + bucket), (tag & 0xFF) * 0x01010101);
    if (view.shape.tag_bits == 16) {
        uint2 tags = __ldg((const uint2 *)view.table + bucket);
        uint32_t pair = (tag & 0xFFFF) * 0x00010001;
        return __vcmpeq2(tags.x, pair) | __vcmpeq2(tags.y, pair);
    }
    uint4 tags = __ldg((const uint4 *)view.table + bucket);
    return tags.x == tag || tags.y == tag || tags.z == tag || tags.w == tag;
}

/* Of a key that passed. */
static __device__ unsigned cuckoo_clue(const table_view &view, uint64_t digest)
{
    uint32_t tag = cuckoo_tag(&view.shape, digest, 32);
    uint64_t bucket = cuckoo_bucket(&view.shape, cuckoo_key_hash(&view.shape, digest));
    if (!cuckoo_bucket_has(view, bucket, tag))
        return CLUE_OTHER_BUCKET;
    bucket = cuckoo_other_bucket(&view.shape, bucket, tag);
    return cuckoo_bucket_has(view, bucket, tag) ? CLUE_NONE : CLUE_FIRST_BUCKET;
}

/* Other warps hide the wait for the first bucket, and a hit there saves the second read. */
static __device__ bool cuckoo_has(const table_view &view, uint64_t digest, bool wanted)
{
    if (!wanted)
        return false;
    uint32_t tag = cuckoo_tag(&view.shape, digest, 32);
    uint64_t bucket = cuckoo_bucket(&view.shape, cuckoo_key_hash(&view.shape, digest));
    return cuckoo_bucket_has(view, bucket, tag) ||
           cuckoo_bucket_has(view, cuckoo_other_bucket(&view.shape, bucket, tag), tag);
}
