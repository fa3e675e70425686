/* lookup.cu: one launch answers runs of keys for any filters.
 *
 * A block takes a tile of one run at a time, a key to a thread. The table's random reads set the
 * pace when keys are on the card, and the bus does when they are read in place. */
#include "filter/keys/word_digest.h"
#include "kernels/bloom.cuh"
#include "kernels/cuckoo.cuh"
#include "kernels/exhaustive.cuh"

/* A tile's answers cross the bus as one write of a whole cache line. */
constexpr unsigned TILE_KEYS = 512;

struct lookup_batch {
    uint32_t n_tiles;
    uint32_t first_tile[LOOKUP_MAX_RUNS]; /* n_tiles past the last run */
    lookup_run runs[LOOKUP_MAX_RUNS];
};

EXHAUSTIVE uint64_t digest_of(job_input input, uint64_t word)
{
    switch (input) {
    case JOB_DIGESTS:
        return word;
    case JOB_WORD_KEYS:
        return word_digest(word);
    }
    return ON_CARD(fault());
}

/* The whole warp must call, with the same view. A thread whose key is not `wanted` gets false. */
EXHAUSTIVE bool layer_has(const table_view &view, uint64_t digest, bool wanted)
{
    switch ((filter_kind)view.shape.kind) {
    case FILTER_BLOOM:
        return ON_CARD(bloom_has(view, digest, wanted));
    case FILTER_CUCKOO:
        return ON_CARD(cuckoo_has(view, digest, wanted));
    }
    return ON_CARD(fault());
}

static __device__ bool run_has(const lookup_run &run, uint64_t key)
{
    bool in_run = key < run.n_keys, found = false;
    uint64_t digest = digest_of((job_input)run.input, in_run ? __ldcs(run.words + key) : 0);
    for (unsigned layer = run.n_views; layer-- > 0;) { /* the newest holds the most keys */
        const table_view view = run.views[layer];
        found |= layer_has(view, digest, in_run && !found);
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
