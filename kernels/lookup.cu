/* lookup.cu: one launch answers runs of keys for any filters.
 *
 * A block takes a tile of one run at a time, a key to a thread. The table's random reads set the
 * pace when keys are on the card, and the bus does when they are read in place. */
#include "filter/bloom/probe.h"
#include "filter/cuckoo/probe.h"
#include "filter/keys/word_digest.h"
#include "kernels/launch.cuh"

/* A tile's answers cross the bus as one write of a whole cache line. */
constexpr unsigned TILE_KEYS = 512;
constexpr unsigned WHOLE_WARP = ~0U;

struct lookup_batch {
    uint32_t n_tiles;
    uint32_t first_tile[LOOKUP_MAX_RUNS]; /* n_tiles past the last run */
    lookup_run runs[LOOKUP_MAX_RUNS];
};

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
        uint64_t block = bloom_block(hash, view.shape.n_cells);
        if (view.fold > 1)
            block /= view.fold;
        auto words = (const ulonglong2 *)view.table + 4 * (stage * view.shape.n_cells + block);
        maybe = bloom_block_has(maybe ? words : nullptr, bloom_pattern(hash));
    }
    return maybe;
}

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

/* Other warps hide the wait for the first bucket, and a hit there saves the second read. */
static __device__ bool cuckoo_has(const table_view &view, uint64_t digest)
{
    uint32_t tag = cuckoo_tag(digest, 32);
    uint64_t bucket = cuckoo_bucket(&view.shape, digest);
    return cuckoo_bucket_has(view, bucket, tag) ||
           cuckoo_bucket_has(view, cuckoo_other_bucket(&view.shape, bucket, tag), tag);
}

static __device__ bool run_has(const lookup_run &run, uint64_t key)
{
    bool in_run = key < run.n_keys, found = false;
    uint64_t word = in_run ? __ldcs(run.words + key) : 0;
    uint64_t digest = run.needs_hashing ? word_digest(word) : word;
    for (unsigned layer = run.n_views; layer-- > 0;) { /* the newest holds the most keys */
        const table_view view = run.views[layer];
        bool wanted = in_run && !found;
        found |= view.shape.kind == FILTER_BLOOM ? bloom_has(view, digest, wanted)
                                                 : wanted && cuckoo_has(view, digest);
    }
    return found;
}

static __global__ void __launch_bounds__(TILE_KEYS)
    lookup_kernel(const __grid_constant__ lookup_batch batch)
{
    /* Two, so that a tile needs only one barrier. */
    __shared__ uint64_t answers[2][TILE_KEYS / 64];
    for (unsigned tile = blockIdx.x, turn = 0; tile < batch.n_tiles; tile += gridDim.x, turn ^= 1) {
        unsigned index = 0;
        for (unsigned step = LOOKUP_MAX_RUNS / 2; step > 0; step /= 2)
            index += batch.first_tile[index + step] <= tile ? step : 0;
        const lookup_run &run = batch.runs[index];
        uint64_t first_key = (uint64_t)(tile - batch.first_tile[index]) * TILE_KEYS;

        unsigned found = __ballot_sync(WHOLE_WARP, run_has(run, first_key + threadIdx.x));
        if (threadIdx.x % 32 == 0)
            ((uint32_t *)answers[turn])[threadIdx.x / 32] = found;
        __syncthreads();
        if (threadIdx.x < TILE_KEYS / 64 && first_key + threadIdx.x * 64 < run.n_keys)
            run.bits[first_key / 64 + threadIdx.x] = answers[turn][threadIdx.x];
    }
}

extern "C" cudaError_t kernel_lookup(const lookup_run *runs, unsigned n_runs, cudaStream_t stream)
{
    lookup_batch batch = {};
    for (unsigned i = 0; i < LOOKUP_MAX_RUNS; i++) {
        batch.first_tile[i] = batch.n_tiles;
        if (i < n_runs) {
            batch.runs[i] = runs[i];
            batch.n_tiles += (uint32_t)(((uint64_t)runs[i].n_keys + TILE_KEYS - 1) / TILE_KEYS);
        }
    }
    return launch(lookup_kernel, grid_blocks(batch.n_tiles, 1), TILE_KEYS, stream, batch);
}
