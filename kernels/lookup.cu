/* lookup.cu: one launch answers runs of keys for any filters.
 *
 * A block takes a tile of one run at a time, a key to a thread. The table's random reads set the
 * pace when keys are on the card, and the bus does when they are read in place. */
#include "filter/keys/word_digest.h"
#include "kernels/layers.cuh"
#include "kernels/tiles.cuh"

/* A tile's answers cross the bus as one write of a whole cache line. */
constexpr unsigned TILE_KEYS = 512;

EXHAUSTIVE uint64_t digest_of(job_input input, uint64_t word)
{
    switch (input) {
    case JOB_DIGESTS:
        return word;
    case JOB_WORD_KEYS:
        return word_digest(word);
    case JOB_BASES:
        break;
    }
    return ON_CARD(fault());
}

static __global__ void __launch_bounds__(TILE_KEYS, BLOCKS_PER_SM)
    lookup_kernel(const __grid_constant__ tiled_runs batch)
{
    /* Two, so that a tile needs only one barrier. */
    __shared__ uint64_t answers[2][TILE_KEYS / 64];
    for (unsigned tile = blockIdx.x, turn = 0; tile < batch.n_tiles; tile += gridDim.x, turn ^= 1) {
        unsigned index = run_of_tile(batch, tile);
        const lookup_run &run = batch.runs[index];
        uint64_t first_key = (uint64_t)(tile - batch.first_tile[index]) * TILE_KEYS;

        uint64_t key = first_key + threadIdx.x;
        bool in_run = key < run.n_keys;
        uint64_t digest = digest_of((job_input)run.input, in_run ? __ldcs(run.words + key) : 0);
        bool has = layers_have(run, digest, in_run);
        if (run.wants_bytes && in_run)
            run.bytes[key] = has;
        unsigned found = __ballot_sync(WHOLE_WARP, has);
        if (threadIdx.x % 32 == 0)
            ((uint32_t *)answers[turn])[threadIdx.x / 32] = found;
        __syncthreads();
        if (!run.wants_bytes && threadIdx.x < TILE_KEYS / 64 &&
            first_key + threadIdx.x * 64 < run.n_keys)
            run.bits[first_key / 64 + threadIdx.x] = answers[turn][threadIdx.x];
    }
}

extern "C" cudaError_t kernel_lookup(const lookup_run *runs, unsigned n_runs, cudaStream_t stream)
{
    tiled_runs batch = tile_runs(runs, n_runs, TILE_KEYS);
    return launch(lookup_kernel, grid_blocks(batch.n_tiles, 1), TILE_KEYS, stream, batch);
}
