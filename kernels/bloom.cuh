/* bloom.cuh: a warp probes a Bloom table, a key to a thread. */
#pragma once

#include "filter/bloom/probe.h"
#include "kernels/launch.cuh"

/* Four neighbouring threads read each of their four blocks together, so that a block is a single
 * 64-byte request. The whole warp must call; a thread with no `block` gets false. */
static __device__ bool bloom_block_has(const ulonglong2 *block, uint64_t pattern)
{
    unsigned quarter = threadIdx.x % 4;
    ulonglong2 words[4];
#pragma unroll
    for (unsigned owner = 0; owner < 4; owner++) {
        auto theirs = (const ulonglong2 *)__shfl_sync(WHOLE_WARP, (uintptr_t)block, owner, 4);
        words[owner] = theirs ? __ldg(theirs + quarter) : ulonglong2{0, 0};
    }
    unsigned hits = 0;
#pragma unroll
    for (unsigned owner = 0; owner < 4; owner++) {
        uint64_t theirs = __shfl_sync(WHOLE_WARP, pattern, owner, 4);
        uint64_t both = words[owner].x >> bloom_bit(theirs, 2 * quarter) &
                        words[owner].y >> bloom_bit(theirs, 2 * quarter + 1);
        hits |= (unsigned)(both & 1) << owner;
    }
    hits &= __shfl_xor_sync(WHOLE_WARP, hits, 1);
    hits &= __shfl_xor_sync(WHOLE_WARP, hits, 2);
    return hits >> quarter & 1;
}

static __device__ bool bloom_has(const table_view &view, uint64_t digest, bool maybe)
{
    for (unsigned stage = 0; stage < view.shape.n_stages && __any_sync(WHOLE_WARP, maybe);
         stage++) {
        uint64_t hash = bloom_stage_hash(digest, stage);
        uint64_t block = bloom_block(&view.shape, hash);
        if (view.fold > 1)
            block /= view.fold;
        auto words = (const ulonglong2 *)view.table + 4 * (stage * view.shape.n_cells + block);
        maybe = bloom_block_has(maybe ? words : nullptr, bloom_pattern(&view.shape, hash));
    }
    return maybe;
}
